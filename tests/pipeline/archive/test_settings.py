"""No option loses a published file unasked, and none pays for pixels that cannot change."""

import dataclasses
import functools
import time

import pytest
from PIL import Image

from archives import command, files_in
from dctshield import PhotoError, SettingsError
from dctshield.presets import PRESETS
from dctshield_pipeline import arguments, job
from dctshield_pipeline.dataflow import check
from dctshield_pipeline.local import launch
from dctshield_transforms import Run
from dctshield_transforms.archive.model import changes, failures
from dctshield_transforms.archive.plan import context
from quick_archives import caption_in


@pytest.fixture
def done(quick):
    """a.jpg and b.jpg, published at a latent_ratio of 0.5 under a limit of 0.99."""
    quick.add("a.jpg", "b.jpg")
    quick.caption("a.jpg", "first")
    assert quick.protect("--max-ratio", "0.99").status == 0
    quick.take()
    return quick


def everything_in(archive):
    return archive.published(archive.output)


def test_a_wrong_option_stops_every_kind_of_run_before_any_work(done):
    done.add("new.jpg")
    done.touch("a.jpg")
    before = everything_in(done)
    wrong = ("--max-side", "16", "--distortion-price", "4")
    for printed in (done.protect(*wrong), done.plan(*wrong)):
        assert printed.status == 2
        assert (
            "--distortion-price (was not given, now 4.0), --max-side (was not given, now 16) "
            "would replace 2 published files"
        ) in printed.err
        assert "--reprotect" in printed.err
        assert "--keep-published" in printed.err
    settings = dataclasses.replace(done.settings(), max_ratio=0.099)
    run = Run(input=done.photos, output=done.output, settings=settings)
    for build in (job.build, check.build):
        with pytest.raises(SettingsError, match=r"was 0.99, now 0.099\) would remove 2 published"):
            launch.run_locally(lambda p, build=build: build(p, run), launch.pipeline_options([]))
    assert everything_in(done) == before
    assert done.take() == (0, 0)


def test_keep_published_is_remembered_and_applies_to_new_and_changed_photos(done):
    kept = done.published()["a.jpg"]
    done.add("b.jpg", "c.jpg")
    printed = done.protect("--max-side", "16", "--keep-published")
    assert "Published files: 1 replaced, 0 removed." in printed.out
    assert done.outcomes("width") == {"a.jpg": 24, "b.jpg": 16, "c.jpg": 16}
    assert done.published()["a.jpg"] == kept

    done.take()
    done.caption("a.jpg", "second")
    assert done.totals("--max-side", "16")["outdated"] == 1
    assert caption_in(done.published()["a.jpg"]) == "second"
    assert (done.outcomes("width")["a.jpg"], done.take()) == (24, (0, 0))


def test_reprotect_is_remembered_for_its_own_change_only(done):
    new = ("--max-side", "16")
    assert done.plan(*new, "--reprotect", "--json").json["replaced"] == 2
    assert done.totals(*new, "--reprotect", "--limit", "1")["replaced"] == 1
    assert done.totals(*new)["replaced"] == 1
    assert done.take()[1] == 2
    assert done.totals("--reprotect")["replaced"] == 2
    assert done.protect(*new).status == 2


@pytest.mark.parametrize("fails", [False, True])
def test_a_new_attempt_that_is_weak_or_fails_leaves_the_file_and_is_not_repeated(done, fails):
    def ratio(photo, settings):
        if fails:
            raise PhotoError("too_small", "no room for a block")
        return 1.5

    done.ratio, before = ratio, done.published()
    options = ("--max-ratio", "0.99", "--steps", "3", "--reprotect")
    totals = done.totals(*options)
    assert (totals["failed" if fails else "weak"], totals["removed"]) == (2, 0)
    assert done.published() == before
    done.take()
    done.caption("a.jpg", "second")
    assert done.protect(*options).status == 3
    assert (done.take(), caption_in(done.published()["a.jpg"])) == ((0, 0), "second")
    assert done.problems() == {}


def test_a_limit_on_size_unpublishes_nothing(done):
    before = done.published()
    done.touch("a.jpg")
    assert done.totals("--max-bytes", "100")["failures"]["too_large"]["count"] == 1
    assert done.published() == before
    assert done.plan("--max-bytes", "100", "--json").json["to_do"] == 0
    assert (done.protect().status, done.take()) == (0, (0, 0))


def test_a_changed_limit_judges_the_stored_figures(done):
    before = done.published()
    strict = ("--max-ratio", "0.4", "--reprotect")
    assert "up to 0 replaced, 2 removed" in done.plan(*strict).out
    printed = done.protect(*strict)
    assert (printed.status, done.images()) == (3, [])
    for text in (printed.out, command("status", done.output).out):
        assert f"{done.photos}/a.jpg (latent_ratio 0.500, 30.0 dB)" in text
        assert all(way in text for way in ("--preset strong", "--min-psnr", "--max-ratio"))
    assert "0 replaced, 2 removed" in printed.out

    assert done.protect("--max-ratio", "0.6").status == 0
    assert (done.published(), files_in(done.output / "weak")) == (before, [])
    assert done.take() == (0, 0)


def test_new_metadata_and_another_spelling_need_no_model(done):
    done.caption("b.jpg", "second")
    printed = done.protect("--vae", "./vae/")
    assert "0 replaced, 0 removed, 1 given new metadata" in printed.out
    assert [caption_in(data) for data in done.published().values()] == ["first", "second"]
    assert done.totals("--metadata", "none")["rewritten"] == 2
    assert [caption_in(data) for data in done.published().values()] == [None, None]
    assert done.plan("--metadata", "none", "--json").json["to_do"] == 0
    assert (done.take(), done.problems()) == ((0, 0), {})


def test_an_upgrade_redoes_and_judges_nothing_until_asked(quick, monkeypatch, request):
    def forget_presets():
        for cached in (context._recorded, changes.between, changes.solve_hash, changes.with_policy):
            cached.cache_clear()

    quick.arguments = lambda *options, source: [
        *map(str, (quick.photos, "--output", quick.output, "--preset", "fast", *options))
    ]
    quick.add("a.jpg", "b.jpg")
    quick.protect()
    quick.take()
    monkeypatch.setitem(PRESETS, "fast", dataclasses.replace(PRESETS["fast"], max_ratio=0.4))
    forget_presets()
    request.addfinalizer(forget_presets)
    quick.caption("a.jpg", "second")
    printed = quick.protect("--metadata", "credit")
    assert (printed.status, quick.take()) == (0, (0, 0))
    assert "2 were made by an earlier release" in printed.out

    quick.ratio = lambda photo, settings: 0.3
    quick.protect("--metadata", "credit", "--reprotect", "--limit", "1")
    assert quick.outcomes() == {"a.jpg": "protected", "b.jpg": "deferred"}
    assert quick.take() == (1, 1)


def test_a_photo_that_keeps_failing_backs_off_and_its_stale_picture_goes(done, monkeypatch):
    def starve(photo, settings):
        raise PhotoError("out_of_memory", "no room")

    def to_do(*options):
        return done.plan("--json", *options).json["to_do"]

    done.add("a.jpg")
    done.ratio = lambda photo, settings: starve(photo, settings) if photo.mask is None else 0.5
    for _ in range(failures.PROMPT_ATTEMPTS):
        assert to_do() == 1
        printed = done.protect()
        assert done.images() == ["b.jpg"]
    assert "1 keep failing" in printed.out
    assert (to_do(), to_do("--retry-failed")) == (0, 1)
    later = functools.partial(Run, started=time.time() + 2 * 86_400)
    monkeypatch.setattr(arguments, "Run", later)
    assert to_do() == 1
    pauses = [failures.retry_after(n, "2999-01-01T00:00:00+00:00")[5:10] for n in (3, 4, 5, 99)]
    assert pauses == ["01-02", "01-04", "01-08", "02-01"]


def test_the_summary_says_that_a_mask_leaves_the_rest_unprotected(quick):
    quick.add("a.jpg", "b.jpg")
    Image.new("L", (24, 16), 255).save(quick.photos / "mask.png")
    printed = quick.protect(
        source=quick.manifest({"uri": "a.jpg", "mask_uri": "mask.png"}, "b.jpg")
    )
    assert "1 have a mask. Outside it nothing is protected" in printed.out
