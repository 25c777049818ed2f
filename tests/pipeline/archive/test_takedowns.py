"""A takedown holds under any name, and whenever it is made."""

import shutil

import pytest

from archives import command
from dctshield_transforms.archive.model.rules import Takedown
from dctshield_transforms.archive.state.output import Output
from dctshield_transforms.archive.state.takedowns import Takedowns
from dctshield_transforms.storage import sha256
from quick_archives import seed_in


@pytest.fixture
def done(quick):
    quick.add("a.jpg", "other.jpg")
    quick.protect()
    quick.take()
    return quick


def takedowns(archive):
    return Takedowns(Output.open(str(archive.output)))


def test_a_picture_stays_down_when_renamed_copied_or_captioned(done):
    done.copy("a.jpg", "published copy.jpg")
    done.caption("published copy.jpg", "one star")
    done.protect()
    shutil.copy(done.output / "images/a.jpg", done.output.parent / "protected.jpg")
    done.take_down("a.jpg")
    assert done.images() == ["other.jpg"]

    done.copy("a.jpg", "copy.jpg")
    done.rename("a.jpg", "best/renamed.jpg")
    done.caption("best/renamed.jpg", "five stars")
    shutil.copy(done.output.parent / "protected.jpg", done.photos)
    assert done.totals()["skipped"] == 4
    assert (done.images(), done.take()) == (["other.jpg"], (0, 0))
    assert done.plan("--json").json["to_do"] == 0

    shutil.rmtree(done.output / "takedowns")
    done.protect()
    assert len(done.images()) == 5


def test_a_takedown_during_a_solve_stops_the_photo(done):
    done.add("late.jpg")
    done.ratio = lambda photo, settings: done.take_down("late.jpg").status + 0.5
    done.protect()
    assert done.outcomes()["late.jpg"] == "taken_down"
    assert done.images() == ["a.jpg", "other.jpg"]


def test_verify_reports_a_file_that_outlived_its_takedown_and_any_run_removes_it(done):
    takedowns(done).add([Takedown(f"{done.photos}/a.jpg")])
    assert done.problems() == {"taken_down": 1}
    assert done.plan("--json").json["removed"] == 1
    assert done.totals(source=done.manifest("other.jpg"))["removed"] == 1
    assert (done.images(), done.problems()) == (["other.jpg"], {})


@pytest.mark.parametrize("renamed_first", [False, True])
def test_a_takedown_that_was_stored_without_its_picture_learns_it(done, renamed_first):
    done.add("old.jpg")
    digest = sha256((done.photos / "old.jpg").read_bytes())
    takedowns(done).add([Takedown(f"{done.photos}/old.jpg", source_sha256=digest)])
    name = "renamed.jpg" if renamed_first else "old.jpg"
    done.rename("old.jpg", name)
    done.protect()
    done.rename(name, "again.jpg")
    done.caption("again.jpg", "five stars")
    done.protect()
    assert done.images() == ["a.jpg", "other.jpg"]


def test_takedowns_and_redactions_reach_an_old_images_folder(done, tmp_path):
    done.add("edited.jpg", "captioned.jpg")
    done.protect("--images-output", tmp_path / "first")
    done.protect("--images-output", tmp_path / "public")
    assert done.take()[1] == 2
    done.take_down("a.jpg")
    done.add("edited.jpg", "other.jpg")
    done.caption("captioned.jpg", "second")
    done.protect()
    public = done.published(tmp_path / "public")
    assert [seed_in(data) for data in public.values()] == [4, 5, 6]
    assert done.published(tmp_path / "first") == public
    assert done.published() == {"other.jpg": public["other.jpg"]}
    for row in [row for row in done.current() + done.rows() if row["status"] != "skipped"]:
        assert row["output_uri"] == f"{tmp_path}/public/{row['output_path']}"

    (done.output / "images/other.jpg").write_bytes(public["edited.jpg"] + b"stale")
    assert done.problems() == {"altered": 1}
    done.protect()
    assert command("verify", done.output).status == 0


@pytest.mark.parametrize("listed", [slice(2), slice(1, 2)], ids=["both", "only the published one"])
def test_a_move_is_noticed_when_the_manifest_gives_the_names(quick, listed):
    rows = [{"uri": f"{name}.jpg", "output_name": f"x/{name}.jpg"} for name in "ab"]
    quick.add("a.jpg", "b.jpg")
    quick.protect(source=quick.manifest(*rows))
    quick.take_down("a.jpg")
    quick.add("a.jpg")  # Now only its place in the archive says that it is taken down.
    quick.photos = quick.photos.rename(quick.photos.with_name("moved"))
    assert "seems to have moved" in quick.protect(source=quick.manifest(*rows[listed])).err
    assert quick.protect("--source-root", quick.photos, source=quick.manifest(*rows)).status == 0
    assert quick.images() == ["x/b.jpg"]
