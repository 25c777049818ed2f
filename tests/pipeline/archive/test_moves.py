"""One source has one published file, wherever it goes, and no stale picture stays public."""

import contextlib
import os
import re
import shutil

import duckdb
import pytest

from archives import command, picture, query_in_docs
from dctshield_transforms.archive.model import names
from quick_archives import seed_in


@pytest.fixture
def done(quick):
    quick.add("a.jpg", "sub/b.jpg")
    quick.protect()
    quick.take()
    return quick


def seeds(archive):
    return {name: seed_in(data) for name, data in archive.published().items()}


def prune(archive, *options):
    return command("prune", archive.output, "--yes", *options)


@pytest.mark.parametrize("keep_the_old", [False, True])
def test_a_moved_archive_is_not_published_twice(done, tmp_path, keep_the_old):
    before, old = done.published(), done.photos
    done.photos = shutil.copytree(old, tmp_path / "new", copy_function=shutil.copy)
    if not keep_the_old:
        shutil.rmtree(old)
    printed = done.protect()
    assert (printed.status, done.published()) == (2, before)
    assert "--source-root" in printed.err

    assert done.totals("--source-root", done.photos)["unchanged"] == 2
    assert (done.published(), done.take()) == (before, (0, 0))
    done.add("a.jpg", "c.jpg")
    done.protect()
    assert seeds(done) == {"a.jpg": 3, "c.jpg": 4, "sub/b.jpg": 2}


def test_another_root_changes_no_published_name_and_takes_none(done, tmp_path):
    done.add("a.jpg")
    done.protect("--source-root", tmp_path)
    assert seeds(done) == {"a.jpg": 3, "sub/b.jpg": 2}

    done.photos = tmp_path / "second"
    done.add("a.jpg")
    done.protect("--source-root", done.photos)
    assert (done.outcomes(), seeds(done)["a.jpg"]) == ({"a.jpg": "name_taken"}, 3)


def test_a_source_outside_the_root_shows_only_its_file_name(done, tmp_path):
    (tmp_path / "private").mkdir()
    picture(9).save(tmp_path / "private/c.jpg")
    done.protect(source=done.manifest("a.jpg", "../private/c.jpg"))
    assert re.fullmatch(r"_outside/[0-9a-f]{16}/c\.jpg", done.images()[0])


def test_second_copies_from_schema_1_are_found_and_reached(done, tmp_path, monkeypatch):
    done.photos = done.photos.rename(tmp_path / "new")
    with monkeypatch.context() as patch:
        patch.setattr(names, "mirrored_name", lambda uri, *roots: f"_outside/file{uri}")
        patch.setattr(names, "place_of", lambda uri, roots: uri)
        done.protect("--source-root", tmp_path / "photos")
    assert len(done.images()) == 4
    done.protect("--source-root", done.photos)
    assert (len(done.images()), done.problems()) == (4, {"duplicate": 2})

    done.add("a.jpg")
    assert done.protect().status == 0
    assert sorted(seeds(done).values()) == [2, 2, 3]
    prune(done)
    assert (done.images(), done.problems()) == (["a.jpg", "sub/b.jpg"], {})


def test_a_renamed_photo_is_not_solved_again_and_its_redaction_reaches_the_old_name(done):
    done.copy("a.jpg", "copy.jpg")
    done.rename("a.jpg", "renamed.jpg")
    done.caption("renamed.jpg", "five stars")
    done.protect()
    assert (len(done.images()), done.take()) == (4, (0, 0))
    done.add("renamed.jpg")
    assert done.totals()["removed"] == 1
    assert seeds(done) == {"copy.jpg": 1, "renamed.jpg": 3, "sub/b.jpg": 2}


def test_a_source_rewritten_with_its_size_and_time_is_noticed(quick):
    quick.add("a.bmp")
    quick.protect()
    before = (quick.photos / "a.bmp").stat()
    quick.add("a.bmp")
    os.utime(quick.photos / "a.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (quick.photos / "a.bmp").stat().st_size == before.st_size
    quick.protect()
    assert seeds(quick) == {"a.bmp.jpg": 2}


def test_a_file_that_became_a_folder_is_pruned(done):
    (done.photos / "a.jpg").unlink()
    done.add("a.jpg/inner.jpg")
    prune(done)
    assert done.images() == ["sub/b.jpg"]


def catalogue(archive, **photos):
    rows = (
        {"uri": uri, "output_name": f"{key}.jpg", "asset_id": key} for key, uri in photos.items()
    )
    return archive.manifest(*rows)


def test_output_names(done):
    done.add("c.jpg", "d.jpg")
    manifest = catalogue(done, A1="a.jpg", A2="a.jpg", C="c.jpg", **{"../D": "d.jpg"})
    assert done.totals(source=manifest)["renamed"] == 1
    assert seeds(done) == {"A1.jpg": 1, "C.jpg": 3, "sub/b.jpg": 2}
    assert (done.outcomes()["d.jpg"], done.take()) == ("bad_output_name", (1, 1))

    done.protect(source=catalogue(done, A2="a.jpg", A1="a.jpg", C2="c.jpg", C="d.jpg"))
    assert seeds(done) == {"A1.jpg": 1, "C.jpg": 4, "C2.jpg": 3, "sub/b.jpg": 2}
    assert sorted(row["name"] for row in done.current()) == done.images()

    with contextlib.chdir(done.output.parent), duckdb.connect() as database:
        assert sorted(database.sql(query_in_docs("asset_id")).fetchall()) == [
            (key, f"https://example.com/{name}.jpg")
            for key, name in [("A1", "A1"), ("A2", "A1"), ("C", "C"), ("C2", "C2")]
        ]

    done.add("a.jpg")
    done.protect()
    assert (seeds(done)["A1.jpg"], len(done.images()), done.problems()) == (5, 4, {})


def test_a_name_passes_on_only_once_its_photos_source_is_gone(done):
    done.add("c.jpg")
    manifest = catalogue(done, a="c.jpg")
    done.protect(source=manifest)
    assert (done.outcomes(), seeds(done)["a.jpg"]) == ({"c.jpg": "name_taken"}, 1)
    (done.photos / "a.jpg").unlink()
    assert done.totals(source=manifest)["orphaned"] == 0
    assert (seeds(done)["a.jpg"], done.problems()) == (3, {})


def test_a_named_photo_at_a_new_location_is_still_guarded(done):
    done.rename("a.jpg", "elsewhere/z.jpg")
    manifest = catalogue(done, a="elsewhere/z.jpg")
    assert "would replace 1 published file" in done.protect("--steps", "3", source=manifest).err
    assert (done.protect(source=manifest).status, done.take()) == (0, (0, 0))
    assert len(done.current()) == 2


def test_prune_withdraws_what_a_whole_manifest_no_longer_lists(done):
    listed = done.manifest("a.jpg")
    assert command("prune", done.output, "--not-in", listed, "--json").json["count"] == 1
    (done.photos / "lists").mkdir()
    done.manifest("../a.jpg", name="lists/1.csv")
    (done.photos / "lists/2.parquet").write_bytes(b"PAR1 cut short")
    assert prune(done, "--not-in", done.photos / "lists/*.*").status == 2
    assert prune(done, "--not-in", done.manifest("a.jpg", name="lists/wrong.csv")).status == 1
    assert done.images() == ["a.jpg", "sub/b.jpg"]

    assert (prune(done, "--not-in", listed).status, done.images()) == (0, ["a.jpg"])
    done.protect(source=done.manifest("a.jpg", "sub/b.jpg"))
    assert done.images() == ["a.jpg", "sub/b.jpg"]
