"""Renditions, and the lists of paths to purge. test_histories.py mixes them with all else."""

import io
import shutil

import pytest
from PIL import Image

from archives import command, files_in, killed_after_writing
from dctshield import PhotoError
from dctshield.photos.marker import read_marker
from dctshield_transforms.runtime.decoders import Decoder
from dctshield_transforms.storage import StorageError, Store
from quick_archives import caption_in, seed_in

SIZES = ("--renditions", "20,16.webp")


def paths(*names):
    return sorted(p for name in names for p in (name, f"_20/{name}", f"_16/{name}.webp"))


def urls(*names):
    return [f"/{path}" for path in paths(*names)]


def renditions(archive, column):
    return {file["rendition"]: file[column] for file in archive.rows()[0]["renditions"]}


@pytest.fixture
def site(quick):
    """a.jpg and b.jpg, published with the pictures 1 and 2 and two renditions each."""
    quick.add("a.jpg", "b.jpg")
    assert quick.protect(*SIZES).status == 0
    assert (quick.take(), quick.images(), quick.purged()) == ((1, 6), paths("a.jpg", "b.jpg"), [])
    return quick


def test_a_source_is_fetched_and_decoded_once_and_no_rendition_is_enlarged(quick, monkeypatch):
    quick.add("a.jpg")
    calls = []

    def counted(name, real):
        return lambda *args, **options: calls.append(name) or real(*args, **options)

    for owner, method in ((Store, "fetch"), (Decoder, "read")):
        monkeypatch.setattr(owner, method, counted(method, getattr(owner, method)))
    printed = quick.protect("--renditions", "20,16.webp,999")
    assert (calls, "Renditions: 3 protected." in printed.out) == (["fetch", "read"], True)
    assert renditions(quick, "width") == {"999": 24, "20": 20, "16.webp": 16}
    for file in quick.current()[0]["renditions"]:
        image = Image.open(quick.output / file["output_path"])
        assert (image.width, image.format.lower()) == (file["width"], file["format"])


def test_a_quiet_night_repeats_the_renditions_and_reads_no_photo(site):
    assert site.plan(*SIZES, "--json").json["to_do"] == 0
    totals = site.totals(*SIZES)
    assert (totals["unchanged"], totals["solved"], site.take()) == (2, 0, (0, 0))
    assert [totals["renditions"][key] for key in ("protected", "solved")] == [4, 0]
    assert "Renditions: 4 protected." in command("status", site.output).out


@pytest.mark.parametrize(("side", "weak"), [(20, "_20/a.jpg"), (None, "a.jpg")])
def test_a_weak_file_holds_back_no_other_and_is_solved_alone_under_new_settings(quick, side, weak):
    quick.add("a.jpg")
    quick.ratio = lambda photo, asked: 0.95 if (asked.max_side, asked.steps) == (side, 2) else 0.5
    options = (*SIZES, "--max-ratio", "0.9")
    for solves in (3, 0):
        printed = quick.protect(*options)
        assert (printed.status, quick.take()[1]) == (3, solves)
        assert ("rendition 20: latent_ratio 0.950" in printed.out) == bool(side)
    assert (files_in(quick.output / "weak"), weak in quick.images()) == ([weak], False)
    before = quick.published()
    for choice, solves in ((["--keep-published"], 1), ([], 0)):
        assert (quick.protect(*options, "--steps", 3, *choice).status, quick.take()[1]) == (
            0,
            solves,
        )
    assert (quick.images(), quick.published().items() > before.items()) == (paths("a.jpg"), True)
    assert (files_in(quick.output / "weak"), quick.problems()) == ([], {})
    quick.protect(*options, "--steps", 3, "--reprotect")
    assert quick.take()[1] == 2


def test_a_weak_attempt_leaves_the_published_rendition_and_is_paid_for_once(site):
    before, limit = site.published(), ("--max-ratio", "0.9")
    site.ratio = lambda photo, asked: 0.95 if (asked.max_side, asked.steps) == (20, 3) else 0.5
    for choice, solves in ((["--reprotect"], 6), ([], 0)):
        printed = site.protect(*SIZES, *limit, "--steps", 3, *choice)
        assert (printed.status, site.take()[1]) == (3, solves)
        assert renditions(site, "error_kind") == {"20": "weak", "16.webp": None}
    assert {path for path, _ in site.published().items() & before.items()} == {
        "_20/a.jpg",
        "_20/b.jpg",
    }
    assert (site.protect(*SIZES, *limit, "--keep-published").status, site.take()[1]) == (0, 0)


def test_a_new_mask_reaches_every_file(site):
    Image.new("L", (24, 16), 255).save(site.photos / "mask.png")
    manifest = site.manifest({"uri": "a.jpg", "mask_uri": "mask.png"})
    site.ratio = lambda photo, asked: 0.5 if asked.max_side else 0.95
    for solves in (3, 0):  # The main file stays as it was, and the renditions get the mask.
        site.protect(*SIZES, "--max-ratio", "0.9", source=manifest)
        assert site.take()[1] == solves
    markers = {path: read_marker(site.published()[path])["mask"] for path in paths("a.jpg")}
    assert [path for path, mask in markers.items() if not mask] == ["a.jpg"]


def test_a_rendition_that_cannot_be_made_fails_alone_and_once(quick):
    def ratio(photo, settings):
        if settings.max_side == 16:
            raise PhotoError("too_small", "less than a block")
        return 0.5

    quick.add("a.jpg")
    quick.ratio = ratio
    for solves in (2, 0):
        printed = quick.protect(*SIZES)
        assert (printed.status, quick.take()[1]) == (3, solves)
        assert "rendition 16.webp: less than a block" in printed.out
        assert renditions(quick, "status") == {"20": "protected", "16.webp": "failed"}
    assert quick.plan(*SIZES, "--json").json["to_do"] == 0
    quick.ratio = lambda photo, settings: 0.5
    assert (quick.protect(*SIZES, "--retry-failed").status, quick.take()[1]) == (0, 1)


def test_adding_a_rendition_solves_only_that_one(site):
    before, more = site.published(), ("--renditions", "20,18,16.webp")
    expected = site.plan(*more, "--json").json
    assert [expected[key] for key in ("to_solve", "renditions_to_solve", "replaced")] == [0, 2, 0]
    assert expected["estimated_gpu_hours"] == pytest.approx(2 / 3600)
    totals = site.totals(*more)
    assert [settings.max_side for _, settings in site.solves] == [18, 18]
    assert (totals["solved"], totals["renditions"]["solved"], totals["replaced"]) == (0, 2, 0)
    assert (site.published().items() > before.items(), site.purged()) == (True, [])


def test_dropping_a_rendition_needs_consent_each_time(site):
    fewer = ("--renditions", "20")
    for _ in range(2):
        printed = site.protect(*fewer)
        assert (printed.status, site.images()) == (2, paths("a.jpg", "b.jpg"))
        assert "--renditions without 16.webp would remove 2 published files" in printed.err
        assert site.plan(*fewer, "--reprotect", "--json").json["removed"] == 2
        assert site.totals(*fewer, "--reprotect")["removed"] == 2
        assert site.purged() == ["/_16/a.jpg.webp", "/_16/b.jpg.webp"]
        assert (len(site.images()), site.take()[1], site.problems()) == (4, 0, {})
        site.protect(*SIZES)
        site.take()


def test_a_kept_rendition_follows_its_photo_until_the_picture_changes(site):
    site.protect("--keep-published")
    site.add("b.jpg")
    site.caption("a.jpg", "new")
    site.protect(source=site.manifest({"uri": "a.jpg", "output_name": "x.jpg"}, "b.jpg"))
    captions = {path: caption_in(data) for path, data in site.published().items()}
    assert (captions, site.take()[1]) == (dict.fromkeys(paths("x.jpg"), "new") | {"b.jpg": None}, 1)


def test_a_redaction_replaces_every_file_and_removes_one_that_is_now_weak(site):
    site.add("a.jpg")
    site.ratio = lambda photo, settings: 0.95 if settings.max_side == 20 else 0.5
    summary = site.protect(*SIZES, "--max-ratio", "0.9", "--json").json
    seeds = {path: seed_in(data) for path, data in site.published().items() if "a.jpg" in path}
    assert seeds == {"a.jpg": 3, "_16/a.jpg.webp": 3}
    assert [summary["totals"][key] for key in ("replaced", "removed", "to_purge")] == [2, 1, 3]
    assert summary["purge_list"] == f"{site.output}/purge/{summary['run_id']}.txt"
    assert site.purged() == urls("a.jpg")


def test_a_changed_limit_judges_each_file_by_its_own_figures(quick):
    quick.add("a.jpg")
    quick.ratio = lambda photo, settings: 0.8 if settings.max_side == 20 else 0.5
    quick.protect(*SIZES)
    assert "would remove 1 published file." in quick.protect(*SIZES, "--max-ratio", "0.6").err
    quick.protect(*SIZES, "--max-ratio", "0.6", "--reprotect")
    assert (quick.images(), quick.purged()) == (["_16/a.jpg.webp", "a.jpg"], ["/_20/a.jpg"])
    quick.protect(*SIZES, "--max-ratio", "0.85")
    assert (quick.images(), quick.take()[1], quick.problems()) == (paths("a.jpg"), 3, {})


@pytest.mark.parametrize("how", ["source", "a rendition's path", "prune"])
def test_a_removal_reaches_every_file(site, how):
    (site.output / "images/_20/a.jpg").unlink()  # A cache may still have it.
    if how == "prune":
        (site.photos / "a.jpg").unlink()
        printed = command("prune", site.output, "--yes")
    else:
        printed = site.take_down("a.jpg" if how == "source" else "../out/images/_16/a.jpg.webp")
    assert (printed.status, site.images(), site.purged()) == (0, paths("b.jpg"), urls("a.jpg"))
    assert f"Purge the paths in {site.output}/purge/" in printed.out


def test_a_missing_or_altered_rendition_is_found_and_made_again_alone(site):
    (site.output / "images/_20/a.jpg").unlink()
    (site.output / "images/_16/b.jpg.webp").write_bytes(b"altered")
    assert site.problems() == {"missing": 1, "altered": 1}
    site.protect(*SIZES)
    assert (site.take()[1], site.problems()) == (2, {})


def test_a_missing_rendition_does_not_unpublish_a_photo_whose_source_is_away(site, monkeypatch):
    def away(*_):
        raise StorageError("transient", "timed out")

    (site.output / "images/_20/a.jpg").unlink()
    monkeypatch.setattr(Store, "fetch", away)
    assert (site.protect(*SIZES).status, len(site.images())) == (3, 5)


@pytest.mark.parametrize(
    ("change", "last", "solves"),
    [
        ("picture", "/images/_20/a.jpg", 3),  # The old picture's rendition is deleted first.
        ("picture", "/images/a.jpg", 2),
        ("policy", "/images/a.jpg", 0),
        ("policy", "/images/_20/a.jpg", 0),
    ],
)
def test_a_run_killed_between_a_photos_files(site, change, last, solves):
    site.caption("a.jpg", "private")
    site.protect(*SIZES)
    site.purged()
    site.add(*["a.jpg"] * (change == "picture"))
    options = (*SIZES, "--metadata", "none")
    with killed_after_writing(last):
        assert site.protect(*options, source=site.manifest("a.jpg")).status == 1
    assert len({seed_in(data) for path, data in site.published().items() if "a." in path}) == 1
    site.protect(*options, source=site.manifest("b.jpg"))
    assert not any(map(caption_in, site.published().values()))
    assert (site.problems(), set(site.purged()) >= set(urls("a.jpg"))) == ({}, True)
    site.take()
    site.protect(*options)
    assert site.images() == paths("a.jpg", "b.jpg")
    assert site.take()[1] == solves


def test_a_source_folder_named_like_that_of_a_rendition_cannot_collide(site):
    site.add("_20/a.jpg", "_2019/a.jpg")
    site.protect("--keep-published")
    seeds = {path: seed_in(data) for path, data in site.published().items()}
    assert (seeds["_20/a.jpg"], seeds["_2019/a.jpg"]) == (1, 4)
    assert [seed for path, seed in seeds.items() if path.startswith("_20~")] == [3]
    site.protect(*SIZES, source=site.manifest({"uri": "b.jpg", "output_name": "_20/a.jpg"}))
    assert site.outcomes() == {"b.jpg": "bad_output_name"}


def test_renditions_do_not_move_into_a_folder_of_published_photos(quick):
    quick.add("a.jpg", "_20/a.jpg")
    quick.protect()
    before, printed = quick.published(), quick.protect(*SIZES, "--reprotect")
    assert (printed.status, quick.published()) == (2, before)
    assert "renditions would go to _20/" in printed.err
    assert quick.protect("--renditions", "21").status == 0


def test_renditions_that_could_be_one_file_are_refused(quick):
    assert "can be the same file" in quick.protect("--renditions", "20,20.jpg").err


def test_renditions_follow_the_public_files_to_another_folder(site, tmp_path):
    site.protect(*SIZES, "--images-output", tmp_path / "public")
    assert (files_in(tmp_path / "public"), site.take()[1]) == (paths("a.jpg", "b.jpg"), 0)
    assert renditions(site, "output_path")["20"] == "_20/a.jpg"
    site.take_down("a.jpg")
    assert files_in(tmp_path / "public") == site.images() == paths("b.jpg")


def test_a_renamed_source_reuses_its_renditions_without_the_cache(site):
    shutil.rmtree(site.output / "pictures")
    site.rename("a.jpg", "c.jpg")
    site.protect(*SIZES)
    small = Image.open(io.BytesIO(site.published()["_20/c.jpg"]))
    assert (small.width, site.take()[1]) == (20, 0)
