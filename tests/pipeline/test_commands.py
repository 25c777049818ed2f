"""`status`, `verify` and `prune`."""

import errno
import shutil

import pytest

from archives import Archive, command, files_in
from dctshield_transforms.archive.state.ledger import Ledger, shard_of
from dctshield_transforms.archive.state.output import Output
from dctshield_transforms.storage.local import LocalDisk

NAMES = ["a.jpg", "b.png", "trip/c.jpg", "trip/d.jpg"]
IMAGES = ["a.jpg", "b.png.jpg", "copy.jpg", "trip/c.jpg", "trip/d.jpg"]


@pytest.fixture(scope="module")
def original(tmp_path_factory, tiny_vae):
    archive = Archive(tmp_path_factory.mktemp("commands"), tiny_vae)
    archive.add(*NAMES, "cut.jpg", size=(48, 32))
    archive.truncate("cut.jpg")
    shutil.copy(archive.photos / "a.jpg", archive.photos / "copy.jpg")
    archive.protect("--max-side", "40")
    return archive


@pytest.fixture
def done(original, tmp_path):
    """The finished archive, put back afterwards as it was."""
    folder = original.photos.parent
    shutil.copytree(folder, tmp_path / "kept")
    yield original
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "kept", folder)


def test_status(done):
    state = command("status", done.output, "--json").json
    assert state["photos"] == {"protected": 5, "weak": 0, "failed": 1}
    assert state["failures"]["truncated"]["source_uri"] == f"{done.photos}/cut.jpg"
    assert (state["last_run"]["totals"]["rows"], state["unfinished_runs"]) == (6, [])
    assert "5 protected, 1 failed" in command("status", done.output).out


def test_verify_finds_missing_altered_and_unrecorded_files(done):
    assert command("verify", done.output).status == 0
    (done.output / "images/a.jpg").rename(done.output / "images/stray.jpg")
    shutil.copy(done.photos / "trip/c.jpg", done.output / "images/trip/c.jpg")
    printed = command("verify", done.output, "--json")
    assert printed.status == 3
    assert {found["kind"]: found["output_uri"] for found in printed.json["examples"]} == {
        "missing": f"{done.output}/images/a.jpg",
        "altered": f"{done.output}/images/trip/c.jpg",
        "unrecorded": f"{done.output}/images/stray.jpg",
    }


def test_verify_measures_again(done):
    def flatter(records):
        record = records["a.jpg", f"{done.photos}/a.jpg"]
        file = record.file._replace(latent_ratio=record.file.latent_ratio - 0.03)
        records[record.key] = record._replace(files=(file,))

    Ledger(Output.open(str(done.output))).fold(shard_of("a.jpg"), flatter)
    done.add("b.png")
    found = command("verify", done.output, "--measure", "--device", "cpu", "--json").json
    assert (found["sound"], found["problems"]) == (3, {"weaker": 1, "not_measured": 1})


def test_prune_deletes_only_with_yes(done):
    shutil.rmtree(done.photos / "trip")
    sources = files_in(done.photos)
    assert command("prune", done.output, "--json").json["count"] == 2
    assert done.images() == IMAGES
    assert command("prune", done.output, "--yes").status == 0
    assert done.images() == IMAGES[:3]
    assert files_in(done.photos) == sources
    assert len(done.current()) == 4
    assert command("verify", done.output).status == 0


def test_prune_refuses_an_incomplete_listing(done, monkeypatch):
    def children(disk, folder, *rest, real=LocalDisk.children):
        if folder == f"{done.photos}/trip":
            raise OSError(errno.EIO, "Input/output error")
        return real(disk, folder, *rest)

    (done.photos / "a.jpg").unlink()
    monkeypatch.setattr(LocalDisk, "children", children)
    printed = command("prune", done.output, "--yes")
    assert (printed.status, done.images()) == (1, IMAGES)
    assert "listing is incomplete" in printed.err


def test_prune_takes_an_empty_archive_for_an_unmounted_one(done):
    shutil.rmtree(done.photos)
    done.photos.mkdir()
    assert (command("prune", done.output, "--yes").status, done.images()) == (1, IMAGES)
    assert command("prune", done.output, "--yes", "--all-gone").status == 0
    assert done.images() == []


def test_a_takedown_holds_in_later_runs(done):
    listed = done.photos.parent / "takedown.txt"
    listed.write_text("photos/a.jpg\nout/images/b.png.jpg\nphotos/future.jpg\n")
    assert "never seen 1 of" in command("prune", done.output, "--takedown", listed).out
    assert done.images() == IMAGES
    assert command("prune", done.output, "--takedown", listed, "--yes").status == 3
    assert done.images() == IMAGES[3:]

    done.add("future.jpg", "b.png")
    shutil.copy(done.photos / "a.jpg", done.photos / "trip/a.jpg")
    done.protect("--max-side", "40")
    left_out = {name for name, outcome in done.outcomes().items() if outcome == "taken_down"}
    assert left_out == {"a.jpg", "copy.jpg", "b.png", "future.jpg", "trip/a.jpg"}
    assert done.images() == IMAGES[3:]
