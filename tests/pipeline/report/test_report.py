"""The report of a real run, made by the command and opened in a browser."""

import base64
import io
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import samples
from dctshield.models import round_trip
from dctshield_pipeline import cli
from dctshield_transforms.archive.state.ledger import Ledger
from dctshield_transforms.archive.state.output import Output

HOSTILE = "<img src=x onerror=alert(1)>.jpg"
MISSING = "<script>alert(2)<\\script>{{7*7}}.jpg"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def archive(tmp_path_factory, tiny_vae):
    folder = tmp_path_factory.mktemp("archive")
    turned = Image.Exif()
    turned[0x0112] = 6
    samples.photo("astronaut", (64, 64)).save(folder / HOSTILE)
    samples.photo("coffee", (96, 64)).save(folder / "turned.jpg", exif=turned)
    cut_out = samples.photo("chelsea", (48, 32)).convert("LA")
    cut_out.paste((0, 0), (0, 0, 8, 8))
    cut_out.save(folder / "cut-out.png")
    names = [HOSTILE, "turned.jpg", "cut-out.png", "turned.jpg", f"./{MISSING}"]
    (folder / "photos.txt").write_text("\n".join(names))
    flags = ["--preset=fast", "--steps=2", "--max-ratio=inf", "--max-side=64", f"--vae={tiny_vae}"]
    flags.append("--renditions=32,32.webp")
    assert cli.main(["protect", f"{folder}/photos.txt", f"--output={folder}/out", *flags]) == 3
    return folder


def report(archive, to, *flags):
    assert cli.main(["report", f"{archive}/out", f"--to={to}", *flags]) == 0
    return to.read_text()


@pytest.fixture(scope="module")
def html(archive):
    return report(archive, archive / "report.html")


@pytest.fixture(scope="module")
def opened(archive, html):
    """The page, and every request, console message, error and dialog that it has caused."""
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page, events = browser.new_page(), []
        page.on("request", lambda request: events.append(request.url))
        for event in ("console", "pageerror"):
            page.on(event, lambda message: events.append(str(message)))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.goto((archive / "report.html").as_uri())
        yield page, events
        browser.close()


def pixels(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"), int)


def test_it_opens_with_no_request_and_no_error(archive, opened):
    page, events = opened
    assert events == [(archive / "report.html").as_uri()]
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 3 * 7
    assert all(widths)


def test_names_and_errors_stay_text(opened):
    page, _ = opened
    assert HOSTILE in page.locator(".card h4").all_inner_texts()
    assert page.locator("#failures").inner_text().count(MISSING) == 2
    assert page.locator("img[onerror]").count() == 0
    assert page.locator("script").count() == 1


def test_totals_and_histograms_count_the_rows(opened):
    page, _ = opened
    words = page.locator(".tiles").inner_text().split()
    totals = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    assert (totals["rows"], totals["failed"], totals["protected"] + totals["unchanged"]) == (
        5,
        1,
        4,
    )
    assert "solved 3 photos" in page.locator("#throughput").inner_text()
    for chart in page.locator(".chart").all():
        bars = chart.locator("[data-photos]").all()
        assert sum(int(bar.get_attribute("data-photos")) for bar in bars) == 3


def test_each_card_lists_its_renditions(opened):
    page, _ = opened
    assert page.locator("#renditions").inner_text() == "Renditions: 6 protected."
    rows = page.locator(".card", has_text="turned.jpg").locator(".renditions tr").all_inner_texts()
    assert [row.split()[:5] for row in rows[1:]] == [
        [name, "protected", "22", "×", "32"] for name in ("32", "32.webp")
    ]


def test_the_runs_limit_is_drawn_where_it_lies_among_the_bars(archive, tmp_path, tiny_vae):
    flags = ["--preset=fast", "--steps=1", "--max-ratio=0.2", "--max-side=32", f"--vae={tiny_vae}"]
    assert cli.main(["protect", f"{archive}/turned.jpg", f"--output={tmp_path}/out", *flags]) == 3
    page = report(tmp_path, tmp_path / "report.html", "--gallery=0")
    [limit] = re.findall(r'class="limit" d="M([\d.]+)', page)
    assert ">limit 0.2<" in page
    assert 60 <= float(limit) < float(re.search(r'<rect x="([\d.]+)', page)[1])


def test_the_slider_uncovers_each_picture(archive, opened):
    page, events = opened
    compare = page.locator(".card", has_text=HOSTILE).locator(".crop .compare")
    compare.scroll_into_view_if_needed()
    box = compare.bounding_box()
    page.mouse.move(box["x"] + 32, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 100, box["y"] + 20)
    page.mouse.up()
    dragged_right = pixels(compare.screenshot())
    page.keyboard.press("Home")
    keyed_left = pixels(compare.screenshot())

    def shows(shot, path):
        # The picture may lie between two rows of the screen's pixels.
        wanted = pixels(path.read_bytes())[8:24, 16:48]
        return any(np.array_equal(shot[8 + y : 24 + y, 16:48], wanted) for y in (0, 1))

    source, protected = archive / HOSTILE, archive / "out/images" / HOSTILE
    assert (shows(dragged_right, source), shows(dragged_right, protected)) == (True, False)
    assert (shows(keyed_left, source), shows(keyed_left, protected)) == (False, True)
    assert len(events) == 1


def test_the_round_trips_are_the_vae_s(archive, html, tiny_vae):
    [card] = (card for card in html.split("<article") if "onerror" in card.split("</h4>")[0][-80:])
    shown = [pixels(base64.b64decode(data)) for data in re.findall(r'base64,([^"]+)', card)[-2:]]
    through = round_trip.RoundTrip(tiny_vae)
    for picture, path in zip(shown, (archive, archive / "out/images"), strict=True):
        photo = Image.open(path / HOSTILE)
        # The picture is lossy, and keeps the reconstruction's brightness better than its colour.
        error, other = (
            abs((picture - np.asarray(i)).mean(2)).mean() for i in (through(photo), photo)
        )
        assert error < other / 5


def test_the_round_trips_run_on_the_best_device_or_the_one_named(archive, tmp_path, monkeypatch):
    used = []
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr(
        round_trip, "RoundTrip", lambda _, on: used.append(on.type) or (lambda i: i)
    )
    report(archive, tmp_path / "r.html")
    report(archive, tmp_path / "r.html", "--device=cpu")
    assert used == ["cuda", "cpu"]
    assert cli.main(["report", f"{archive}/out", "--device=gpu"]) == 2


def test_the_whole_output_has_one_row_a_photo(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(round_trip, "RoundTrip", None)
    page = report(archive, tmp_path / "all.html", "--run=all", "--gallery=0")
    assert "<dt>protected</dt><dd>3</dd>" in page
    assert "data:image" not in page


def test_a_run_that_never_finished_is_reported_from_its_records(archive, tmp_path):
    finished, broken = Output.open(f"{archive}/out"), Output.open(f"{tmp_path}/out")
    shutil.copytree(archive / "out", tmp_path / "out", ignore=lambda *_: ["runs", "current"])
    for record in Ledger(finished).records():
        Ledger(broken).add(record)
    assert report(tmp_path, tmp_path / "r.html", "--vae-window=0").count('class="whole"') == 3


def test_what_cannot_be_shown_is_said(archive, html, tmp_path):
    shutil.copytree(archive / "out", tmp_path / "out")
    (tmp_path / "out/images/cut-out.png").unlink()
    (tmp_path / "no-vae").mkdir()
    original = (archive / "turned.jpg").read_bytes()
    try:
        (archive / "turned.jpg").write_bytes(original + b"edited")
        page = report(tmp_path, tmp_path / "r.html", f"--vae={tmp_path}/no-vae")
    finally:
        (archive / "turned.jpg").write_bytes(original)
    assert "the protected file cannot be used" in page
    assert "turned.jpg has changed since it was measured" in page
    assert "What the VAE sees is not shown: cannot load" in page
    assert page.count("data:image") == 5


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--to=out/images/r.html", "unprotected previews"),
        ("--to=out/x/../Images/a/r.html", "unprotected previews"),
        ("--to=link/r.html", "unprotected previews"),
        ("--to=turned.jpg", "must name an .html file"),
        ("--run=yesterday", "no finished run 'yesterday'; the latest are: 2"),
        ("--gallery=-1", "gallery must be"),
    ],
)
def test_refusals(archive, html, monkeypatch, capsys, flag, message):
    monkeypatch.chdir(archive)
    if not (archive / "link").exists():
        (archive / "link").symlink_to(archive / "out/images")
    assert cli.main(["report", "out", flag]) == 2
    assert message in capsys.readouterr().err
    assert not list((archive / "out").rglob("*.html"))
    assert "never written under <code>images/</code>" in html
