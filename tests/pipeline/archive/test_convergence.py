"""Ways in which ordinary commands have leaked, lost or mixed up published photos.

Each test uses only the command line and the stored files.
"""

import contextlib
import hashlib
import http.server
import re
import shutil
import threading
from urllib.parse import parse_qs, urlsplit

import duckdb
import pytest

import samples
from archives import command, files_in, killed_after_writing, picture, query_in_docs
from dctshield.photos.marker import read_marker
from dctshield_transforms.storage import StorageError, Store
from quick_archives import caption_in, seed_in


def seeds(archive):
    return {name: seed_in(data) for name, data in archive.published().items()}


def captions(archive):
    return {name: caption_in(data) for name, data in archive.published().items()}


def named(archive, pairs, **more):
    return archive.manifest(*({"uri": s, "output_name": n, **more} for s, n in pairs.items()))


def listing(archive, name, *sources):
    path = archive.photos.parent / name
    path.write_text("".join(f"{archive.photos / source}\n" for source in sources))
    return path


@pytest.fixture
def done(quick):
    """a.jpg, b.jpg and c.jpg, published with the pictures 1, 2 and 3."""
    quick.add("a.jpg", "b.jpg", "c.jpg")
    assert quick.protect().status == 0
    quick.take()
    return quick


@pytest.fixture
def site():
    """A web server on loopback. `site.body` gives the answer to a path and its query."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            url = urlsplit(self.path)
            body = server.body(url.path, {k: v[0] for k, v in parse_qs(url.query).items()})
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest()[:8])
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()


def jpeg(seed):
    return samples.encoded(picture(int(seed)), "JPEG")


@pytest.mark.parametrize(
    ("columns", "kind"),
    [
        ({"mask_uri": "absent.png"}, "mask_unreachable"),
        ({"output_name": "b.jpg"}, "name_taken"),
        ({"output_name": "../a.jpg"}, "bad_output_name"),
        ({"preset": "misspelt"}, "bad_row"),
        ({"mask_uri": "c.jpg.txt"}, "mask_unreadable"),
    ],
)
def test_a_redaction_reaches_a_photo_whose_row_fails(done, columns, kind):
    (done.photos / "c.jpg.txt").write_text("no mask")
    manifest = done.manifest("b.jpg", {"uri": "a.jpg", **columns})
    done.caption("a.jpg", "the same picture")
    done.protect(source=manifest)
    assert (done.outcomes()["a.jpg"], seeds(done)["a.jpg"]) == (kind, 1)
    assert done.plan("--json", source=manifest).json["to_do"] == 0

    done.add("a.jpg")
    assert done.totals(source=manifest)["removed"] == 1
    assert (done.outcomes()["a.jpg"], seeds(done)) == (kind, {"b.jpg": 2, "c.jpg": 3})
    done.protect()
    assert (seeds(done)["a.jpg"], done.problems()) == (4, {})


@pytest.mark.parametrize("trouble", ["no cache", "fault of the source", "fault of the output"])
def test_a_redaction_reaches_the_name_before_a_rename(done, monkeypatch, trouble):
    done.rename("a.jpg", "renamed.jpg")
    done.protect()
    done.add("renamed.jpg")
    if trouble == "no cache":
        shutil.rmtree(done.output / "pictures")
    folder = done.photos if "source" in trouble else done.output / "images"
    faults, real = [f"{folder}/a.jpg"] * ("fault" in trouble), Store._call

    def call(store, location, action):
        if location in faults:
            raise StorageError("transient", f"{faults.pop()}: timed out")
        return real(store, location, action)

    monkeypatch.setattr(Store, "_call", call)
    if done.protect().status == 1:  # It may fail, but it may not succeed and leave the file.
        done.protect()
    assert (seeds(done), faults) == ({"b.jpg": 2, "c.jpg": 3, "renamed.jpg": 4}, [])


@pytest.mark.parametrize("then", ["nothing", "redaction", "takedown", "prune"])
def test_a_run_killed_while_names_change_leaves_no_file_without_an_owner(quick, then):
    quick.add("a.jpg")
    quick.protect(source=named(quick, {"a.jpg": "x/a.jpg"}))
    with killed_after_writing("/images/y/"):
        assert quick.protect(source=named(quick, {"a.jpg": "y/a.jpg"})).status == 1
    assert quick.images() == ["x/a.jpg", "y/a.jpg"]
    if then == "takedown":
        quick.take_down("a.jpg")
    elif then == "prune":
        (quick.photos / "a.jpg").unlink()
        command("prune", quick.output, "--yes")
    else:
        quick.add(*["a.jpg"] * (then == "redaction"))
        quick.protect(source=named(quick, {"a.jpg": "x/a.jpg"}))
    expected = {"nothing": {"x/a.jpg": 1}, "redaction": {"x/a.jpg": 2}}
    assert (seeds(quick), quick.problems()) == (expected.get(then, {}), {})


@pytest.mark.parametrize("meanwhile", [(), ("--steps", "3", "--reprotect")])
def test_a_takedown_reaches_a_protected_copy_whatever_became_of_the_original(done, meanwhile):
    shutil.copy(done.output / "images/a.jpg", done.photos / "copy.jpg")
    done.protect()
    done.caption("a.jpg", "five stars")
    done.protect(*meanwhile)
    done.take_down("a.jpg")
    assert done.images() == ["b.jpg", "c.jpg"]


def test_every_list_counts(done):
    first, second = listing(done, "1.txt", "a.jpg"), listing(done, "2.txt", "b.jpg")
    assert command("prune", done.output, "--not-in", first, "--not-in", second, "--yes").status == 0
    assert done.images() == ["a.jpg", "b.jpg"]
    for _ in range(2):
        printed = command("prune", done.output, "--takedown", first, "--takedown", second, "--yes")
        assert (printed.status, done.images()) == (0, [])


@pytest.mark.parametrize("entries", [["misspelt.jpg"], ["a.jpg", "misspelt.jpg"]])
def test_a_takedown_that_matches_nothing_exits_3(done, entries):
    printed = done.take_down(*entries)
    assert printed.status == 3
    assert "misspelt.jpg" in printed.out


def test_publishing_more_metadata_needs_consent_each_time(quick):
    quick.add("a.jpg", "b.jpg")
    quick.caption("a.jpg", "private")
    quick.caption("b.jpg", "private")
    for _ in range(2):
        quick.protect("--metadata", "none", source=quick.manifest("a.jpg"))
        for source in ("a.jpg", "b.jpg"):
            printed = quick.protect(source=quick.manifest(source))
            assert (printed.status, captions(quick)) == (2, {"a.jpg": None})
            assert "--metadata (was none, now safe)" in printed.err
        quick.protect("--reprotect", source=quick.manifest("a.jpg"))
        assert captions(quick) == {"a.jpg": "private"}

    quick.protect("--metadata", "none", source=quick.manifest("a.jpg"))
    quick.protect("--keep-published")
    quick.caption("a.jpg", "still private")
    assert quick.protect().status == 0
    assert (captions(quick), quick.take()[1]) == ({"a.jpg": None, "b.jpg": "private"}, 2)


def test_a_stricter_metadata_policy_reaches_every_public_file(done):
    for name in ("a.jpg", "b.jpg", "c.jpg"):
        done.caption(name, "private")
    done.protect()
    done.rename("a.jpg", "renamed.jpg")
    manifest = done.manifest("renamed.jpg", {"uri": "b.jpg", "mask_uri": "absent.png"})
    done.protect("--metadata", "none", source=manifest)
    assert captions(done) == dict.fromkeys(["a.jpg", "b.jpg", "c.jpg", "renamed.jpg"])
    assert (done.take(), done.problems()) == ((0, 0), {})


def test_a_taken_down_photos_other_columns_leave_the_current_table(done):
    done.copy("a.jpg", "copy.jpg")
    done.copy("a.jpg", "later.jpg")
    rows = [{"uri": name, "person": "Jo"} for name in ("a.jpg", "copy.jpg", "later.jpg")]
    done.protect(source=done.manifest(*rows[:2]))
    done.take_down("a.jpg")
    assert "Jo" not in str(done.current())
    done.protect(source=done.manifest(*rows))
    assert "Jo" not in str(done.current())


def test_the_summary_counts_published_photos_whose_source_is_gone(done):
    (done.photos / "a.jpg").unlink()
    (done.photos / "b.jpg").unlink()
    assert "2 are still published though their source is gone" in done.protect().out
    assert done.totals(source=done.manifest("a.jpg"))["orphaned"] == 2
    command("prune", done.output, "--yes")
    assert "source is gone" not in done.protect().out


@pytest.mark.parametrize(
    "query", ["download?key={}.jpg", "photo.jpg?token=hunter{}", "get?id=x/{}"]
)
def test_addresses_that_differ_only_in_a_parameter_are_different_photos(quick, site, query):
    site.body = lambda path, values: jpeg(re.search(r"\d", "".join(values.values()))[0])
    manifest = quick.manifest(*(f"{site.url}/{query.format(seed)}" for seed in (1, 2)))
    assert quick.protect(source=manifest).status == 0
    files = [(quick.output / row["output_path"]).read_bytes() for row in quick.rows()]
    assert [seed_in(data) for data in files] == [1, 2]
    assert all(re.fullmatch(r"_outside/\w+/[a-z.]+~\w{16}\.jpg", name) for name in quick.images())
    assert "hunter" not in f"{quick.rows()} {quick.current()}"
    assert quick.plan("--json", source=manifest).json["to_do"] == 0


@pytest.mark.parametrize("address", ["{n}.jpg?ex={night}&hm=f{night}", "get?n={n}&ex={night}"])
def test_an_address_that_is_signed_anew_adds_no_second_copy(quick, site, address):
    site.body = lambda path, values: jpeg(values.get("n") or path[1])

    def night(number, *photos):
        rows = (f"{site.url}/{address.format(n=n, night=number)}" for n in photos)
        assert quick.protect(source=quick.manifest(*rows)).status == 0
        assert len(quick.current()) == len(quick.images())
        return seeds(quick)

    first = night(7001, 1, 2)
    assert night(7002, 2, 1) == first
    third = night(7003, 3, 1)
    assert (sorted(third.values()), third.items() > first.items()) == ([1, 2, 3], True)
    assert quick.take()[1] == 3
    assert not any("700" in name.partition("~")[0].rpartition("/")[2] for name in third)


def test_a_redaction_reaches_a_photo_that_is_signed_anew(quick, site):
    for night in (1, 2):
        site.body = lambda path, values: jpeg(values["ex"])
        quick.protect(source=quick.manifest(f"{site.url}/a.jpg?ex={night}&hm=f{night}"))
    assert list(seeds(quick).values()) == [2]


def test_a_takedown_bars_a_photo_and_never_a_name(quick):
    quick.add("1.jpg", "2.jpg", "3.jpg")
    quick.protect(source=named(quick, {"1.jpg": "2.jpg", "2.jpg": "3.jpg"}))
    quick.take_down("2.jpg")
    assert seeds(quick) == {"2.jpg": 1}
    quick.protect(source=named(quick, {"1.jpg": "2.jpg", "2.jpg": "3.jpg", "3.jpg": "3.jpg"}))
    assert seeds(quick) == {"2.jpg": 1, "3.jpg": 3}


@pytest.mark.parametrize("names", ["bac", "bca", "cab"])
def test_any_permutation_of_names_settles_in_one_run(done, names):
    shutil.rmtree(done.output / "pictures")
    manifest = named(done, {f"{s}.jpg": f"{n}.jpg" for s, n in zip("abc", names, strict=True)})
    assert done.protect(source=manifest).status == 0
    assert seeds(done) == {f"{name}.jpg": seed for seed, name in enumerate(names, 1)}
    assert (done.take(), done.problems(), len(done.current())) == ((0, 0), {}, 3)
    assert files_in(done.output / "pictures/set-aside") == []


@pytest.mark.parametrize("content", [b"", b"<!doctype html><html>Sign in</html>"])
def test_sources_that_all_stop_being_photos_unpublish_nothing(done, content):
    sources, before = done.published(done.photos), done.published()

    def spoil():
        for name in sources:
            (done.photos / name).write_bytes(content)

    spoil()
    for _ in range(2):
        printed = done.protect()
        assert (printed.status, done.published()) == (1, before)
        assert "--all-gone" in printed.err
    for name, data in sources.items():
        (done.photos / name).write_bytes(data)
    assert (done.protect().status, done.published(), done.take()) == (0, before, (0, 0))

    spoil()
    assert (done.totals("--all-gone")["removed"], done.images()) == (3, [])


def test_each_change_of_the_target_needs_consent(quick, tmp_path):
    quick.add("a.jpg")
    target = ("--objective", "target", "--target", tmp_path / "target.png")
    for seed, choice, status in [(7, (), 0), (8, ("--reprotect",), 0), (9, (), 2)]:
        picture(seed).save(tmp_path / "target.png")
        assert quick.protect(*target, *choice).status == status
    assert quick.take()[1] == 2


@pytest.mark.parametrize("cache", [True, False])
def test_renumbering_solves_nothing(quick, cache):
    quick.add(*(f"{number:02}.jpg" for number in range(24)))
    quick.protect()
    quick.take()
    for number in reversed(range(24)):
        quick.rename(f"{number:02}.jpg", f"{number + 1:02}.jpg")
    if not cache:
        shutil.rmtree(quick.output / "pictures")
    assert quick.protect().status == 0
    assert quick.take() == (0, 0)
    assert seeds(quick) == {f"{number:02}.jpg": number or 1 for number in range(25)}


def test_a_weak_attempt_is_not_repeated_from_another_working_folder(done, tmp_path):
    done.ratio = lambda photo, settings: 1.5
    options = ("--max-ratio", "0.99", "--steps", "3", "--reprotect")
    for folder, solves in ((tmp_path, 3), (done.photos, 0)):
        with contextlib.chdir(folder):
            # Another timeout changes no file, and keeps this process's caches from hiding a fault.
            assert done.totals(*options, "--decode-timeout", 60 + solves)["weak"] == 3
        assert done.take()[1] == solves


def test_the_marker_follows_a_changed_limit(done):
    done.protect("--max-ratio", "0.4", "--reprotect")
    assert read_marker((done.output / "weak/a.jpg").read_bytes())["weak"] is True
    done.ratio = lambda photo, settings: 0.5
    done.add("new.jpg")
    done.protect("--max-ratio", "0.4")
    done.protect("--max-ratio", "0.6")
    assert [read_marker(data)["weak"] for data in done.published().values()] == [False] * 4


def test_the_query_from_asset_to_url_covers_every_manifest_of_an_output(quick):
    quick.add("a.jpg", "b.jpg", "c.jpg")
    rows = [{"uri": f"{name}.jpg", "asset_id": name.upper()} for name in "abc"]
    quick.protect(source=quick.manifest(rows[0], rows[2], name="first.csv"))
    quick.protect(source=quick.manifest(rows[1], name="second.csv"))
    quick.take_down("c.jpg")
    with contextlib.chdir(quick.output.parent), duckdb.connect() as database:
        found = database.sql(query_in_docs("asset_id")).fetchall()
    assert sorted(found) == [("A", "https://example.com/a.jpg"), ("B", "https://example.com/b.jpg")]
