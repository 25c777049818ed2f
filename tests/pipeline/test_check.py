"""`check` and `--against` on small random models. test_real_vae.py has the real verdicts."""

import functools
import http.server
import threading

import pytest
from PIL import Image

import samples
import tiny_models
from archives import command

QUICK = ("--preset", "fast", "--epsilon", "4", "--steps", "8")
AGAINST = (
    "--against",
    "sd15,sdxl",
    "--max-ratio",
    "0.995",
    "--tuning",
    "off",
    "--edit-range",
    "64",
)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with `photos/a.jpg`, and its output against two families."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "photos").mkdir()
    samples.photo(size=(64, 48)).save(folder / "photos/a.jpg")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DCTSHIELD_MODELS", tiny_models.families(tmp_path_factory))
        patch.chdir(folder)
        yield command("protect", "photos", "-o", "out", *QUICK, *AGAINST)


def check(file, *options):
    return command("check", file, "--source", "photos/a.jpg", *AGAINST, *options)


def test_each_familys_figure_is_in_the_summary_and_the_report(site):
    assert site.status == 0
    assert "(sd15 0." in site.out
    assert ", sdxl 0." in site.out
    assert command("report", "out", "--vae-window", "0").status == 0
    with open("report.html") as page:
        assert "<bdi>sdxl</bdi> <b>0." in page.read()
    assert command("verify", "out", "--measure").status == 0


def test_a_family_added_later_stops_the_run_and_is_named(site):
    printed = command("protect", "photos", "-o", "out", *QUICK, *AGAINST, "--against=qwen")
    assert printed.status == 2
    assert "--against (was sd15,sdxl, now sd15,sdxl,qwen)" in printed.err


def test_a_stripped_copy_on_a_server_is_measured_for_each_family(site):
    Image.open("out/images/a.jpg").save("copy.png")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=".")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        printed = check(f"http://127.0.0.1:{server.server_port}/copy.png", "--json", "--to=s.html")
        server.shutdown()
    assert (printed.status, list(printed.json["families"])) == (0, ["sd15", "sdxl"])
    assert all(found["ratio"] < found["control"] for found in printed.json["families"].values())
    with open("s.html") as page:
        html = page.read()
    assert html.count("<img") == 6
    assert "<title>Protected: copy.png</title>" in html
    assert "<bdi>photos/a.jpg</bdi>" in html


def test_the_source_is_not_protected(site):
    printed = check("photos/a.jpg")
    assert printed.status == 3
    assert "sdxl: NOT protected\n  ratio 1.000" in printed.out
    assert "\n  likeness " in printed.out


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (samples.encoded(samples.photo("coffee")), "another picture"),
        (b"text", "cannot compare"),
        (None, "cannot read"),
        (samples.encoded(samples.photo(size=(1, 1))), "less than one 8 × 8 block"),
    ],
    ids=["another", "no image", "missing", "one pixel"],
)
def test_what_cannot_be_compared_is_refused(site, tmp_path, data, cause):
    if data:
        (tmp_path / "x.png").write_bytes(data)
    printed = check(tmp_path / "x.png")
    assert (printed.status, cause in printed.err) == (2, True)


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["out/images/a.jpg"], 0, "marker says protected, by the preset fast, with a ratio of 0."),
        (["out/images/a.jpg", "--against", "qwen"], 3, "nothing of qwen"),
        (["photos/a.jpg"], 3, "no marker"),
    ],
)
def test_without_a_source_only_the_marker_is_read(site, solver, words, status, said):
    printed = command("check", *words)
    assert (printed.status, solver.loads) == (status, 0)
    assert said in printed.out
    assert "Nothing was measured" in printed.out


def test_a_manifest_gives_a_row_for_each_copy_and_loads_the_model_once(site, solver):
    rows = ["out/images/a.jpg,photos/a.jpg", "photos/a.jpg,photos/a.jpg", "gone.jpg,photos/a.jpg"]
    with open("site.csv", "w") as file:
        file.write("\n".join(["uri,source", *rows, "out/images/a.jpg,"]))
    printed = command("check", "site.csv", *AGAINST, "--json")
    assert (printed.status, solver.loads) == (3, 1)
    found = [(r["protected"], r["measured"], bool(r["error"])) for r in printed.json["copies"]]
    assert found == [(True, True, False), (False, True, False), *[(False, False, True)] * 2]
    with open("good.csv", "w") as file:
        file.write(f"uri,source\n{rows[0]}\n")
    printed = command("check", "good.csv", *AGAINST)
    assert (printed.status, printed.out.splitlines()[-1]) == (0, "1 of 1 copies are protected.")


def test_a_manifest_with_no_column_of_sources_is_refused(site):
    with open("bare.csv", "w") as file:
        file.write("uri\nphotos/a.jpg\n")
    printed = command("check", "bare.csv")
    assert (printed.status, "source" in printed.err) == (2, True)
