"""What a second run does, and what it leaves alone."""

import dataclasses
import os

import pytest
from PIL import Image

from archives import command, files_in, picture
from dctshield import PhotoError
from dctshield_transforms.storage.local import LocalDisk


@pytest.fixture
def reads(monkeypatch):
    """The files opened through any store."""
    opened, real = [], LocalDisk.open
    monkeypatch.setattr(
        LocalDisk, "open", lambda disk, path: opened.append(path) or real(disk, path)
    )
    return opened


def test_only_what_changed_is_read_or_solved(archive, solver, reads):
    archive.add("a.jpg", "b.jpg", "sub/c.png", "cut.jpg")
    archive.truncate("cut.jpg")
    (archive.photos / "clip.mp4").write_bytes(b"video")
    (archive.photos / "notes.qqq").write_text("not a photo")
    (archive.photos / "text.jpg").write_text("not a photo")
    archive.protect()
    first = archive.outcomes("output_sha256")
    assert solver.take() == (1, 3)

    reads.clear()
    assert archive.protect("--batch-size", "3", "--device", "auto").status == 3
    assert archive.outcomes("status") == {
        **dict.fromkeys(["a.jpg", "b.jpg", "sub/c.png"], "unchanged"),
        **dict.fromkeys(["clip.mp4", "notes.qqq"], "skipped"),
        **dict.fromkeys(["cut.jpg", "text.jpg"], "failed"),
    }
    assert archive.outcomes("output_sha256") == first
    assert solver.take() == (0, 0)
    assert reads
    assert [path for path in reads if not path.endswith((".json", ".parquet", ".txt"))] == []

    archive.add("b.jpg")
    reads.clear()
    archive.protect()
    assert [path for path in reads if path.endswith((".jpg", ".png"))] == [
        f"{archive.photos}/b.jpg",
        f"{archive.output}/images/b.jpg",  # It is set aside, in case another photo needs it.
    ]
    assert [
        name for name, sha in archive.outcomes("output_sha256").items() if sha != first[name]
    ] == ["b.jpg"]
    assert solver.take() == (1, 1)
    assert not any("/results/" in path for path in reads)


def test_each_kind_of_change_leaves_the_right_files(archive, solver):
    names = [
        "touched",
        "lost",
        "damaged",
        "broken",
        "weakened",
        "starved",
        "masked",
        "spoilt",
        "gone",
    ]
    archive.add(*(f"{name}.jpg" for name in names), "cutout.png")
    for mask in ("mask.png", "spoilt.png"):
        Image.new("L", (24, 16), 255).save(archive.photos / mask)
    masks = {"masked": "mask.png", "spoilt": "spoilt.png"}
    rows = [{"uri": f"{name}.jpg", "mask_uri": masks.get(name, "")} for name in names]
    manifest = archive.manifest(*rows, "cutout.png")
    assert archive.protect(source=manifest).status == 0
    solver.take()

    os.utime(archive.photos / "touched.jpg", (1, 1))
    (archive.output / "images/lost.jpg").unlink()
    (archive.output / "images/damaged.jpg").write_bytes(b"damaged")
    archive.truncate("broken.jpg")
    archive.add("weakened.jpg", size=(40, 16))
    archive.add("starved.jpg", size=(48, 16))
    half = Image.new("L", (24, 16))
    half.paste(255, (0, 0, 16, 16))
    half.save(archive.photos / "mask.png")
    (archive.photos / "spoilt.png").write_bytes(b"no mask")
    (archive.photos / "gone.jpg").unlink()
    cutout = picture(99).convert("RGBA")
    cutout.putalpha(half)
    cutout.save(archive.photos / "cutout.png")

    def starve(photo):
        if photo.size[0] == 48:
            raise PhotoError("out_of_memory", "no room")

    solver.before = starve
    solver.after = lambda photo, result: dataclasses.replace(result, weak=photo.size[0] == 40)
    archive.protect(source=manifest)
    expected = {
        "touched.jpg": "unchanged",
        "lost.jpg": "protected",
        "damaged.jpg": "protected",
        "broken.jpg": "truncated",
        "weakened.jpg": "weak",
        "starved.jpg": "out_of_memory",
        "masked.jpg": "protected",
        "spoilt.jpg": "mask_unreadable",
        "gone.jpg": "missing",
        "cutout.png": "protected",
    }
    assert archive.outcomes() == expected
    assert archive.images() == sorted(set(expected) - {"broken.jpg", "weakened.jpg", "starved.jpg"})
    assert files_in(archive.output / "weak") == ["weakened.jpg"]
    assert command("verify", archive.output).status == 0
    assert len(archive.current()) == len(expected)

    solver.take()
    solver.before = lambda photo: None
    archive.protect(source=manifest)
    expected = {name: was.replace("protected", "unchanged") for name, was in expected.items()}
    assert archive.outcomes() == expected | {"starved.jpg": "protected"}
    assert solver.take() == (1, 1)


def test_manifests_share_an_output_and_limits_defer(archive, solver):
    archive.add("a.jpg", "b.jpg", "c.jpg", "d.jpg")
    first = archive.manifest("c.jpg", "a.jpg", "a.jpg", "b.jpg", name="first.csv")
    assert archive.protect("--limit", "2", source=first).status == 0
    assert archive.outcomes() == {"c.jpg": "protected", "a.jpg": "protected", "b.jpg": "deferred"}
    assert solver.take() == (1, 2)

    second = archive.manifest("a.jpg", "b.jpg", "d.jpg", name="second.csv")
    planned = command("plan", *archive.arguments("--json", source=second)).json
    assert (planned["new"], planned["changed"], planned["unchanged"]) == (2, 0, 1)
    seconds = sum(row["seconds"] for row in archive.current())
    assert planned["estimated_gpu_hours"] == pytest.approx(seconds / 3600)
    assert len(files_in(archive.output / "runs")) == 1

    assert archive.protect("--max-hours", "1e-9", source=second).status == 0
    assert archive.outcomes() == {"a.jpg": "unchanged", "b.jpg": "deferred", "d.jpg": "deferred"}
    assert sorted(row["name"] for row in archive.current()) == ["a.jpg", "c.jpg"]
    assert solver.take() == (0, 0)
