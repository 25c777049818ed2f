import collections

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dctshield import Settings
from dctshield_transforms import PhotoRow, Run, RunOptions
from dctshield_transforms.archive.output import Output
from dctshield_transforms.archive.planning import claims
from dctshield_transforms.archive.planning.context import Context
from dctshield_transforms.archive.planning.decisions import Need, decide
from dctshield_transforms.archive.planning.settling import settle
from dctshield_transforms.archive.planning.tasks import Stored, Task, task_for
from dctshield_transforms.archive.records import Failure, File, Record
from dctshield_transforms.archive.takedowns import Takedowns
from dctshield_transforms.storage import Entry, Store

NOTHING, RECORD, METADATA, SOLVE = Need
PHOTO = PhotoRow("/in/m.csv", 1, "/in/a.jpg", source_version="v1")
REPROTECT, KEEP = {"options": {"reprotect": True}}, {"options": {"keep_published": True}}
RETRY = {"options": {"retry_failed": True}}


def context(target=None, options=None, **settings):
    options = RunOptions(source_root="/in", **options or {})
    run = Run(output="/out", settings=Settings(**settings), options=options)
    output = Output("/out", Store(), "/in")
    return Context(run, output, Takedowns(output), target)


def made(status="protected", ratio=0.5, **settings):
    task = task_for(PHOTO, context(**settings))
    file = File(status, "a.jpg", output_version="o1", latent_ratio=ratio, psnr=33.0)
    record = Record("a.jpg", task.listing, task.source, task.making, file, recorded_at="2026-01-01")
    return record.located(context().output)


def failed(kind):
    return DONE._replace(file=None, failure=Failure("failed", kind, ""))


def with_source(record, **columns):
    return record._replace(source=record.source._replace(**columns))


def outdated(record):
    return record._replace(making=record.making._replace(recipe_hash="of an earlier release"))


def stored(record):
    files = {record.path: Entry("", version="o1")} if record and record.file else {}
    return Stored(record, files)


def decided(record, now, whole=True, **source):
    run = context(**now)
    task = task_for(PHOTO, run)._replace(earlier=stored(record))
    return decide(task._replace(source=task.source._replace(**source)), record, whole, run)


DONE, WEAK = made(), made("weak", 0.95)
#: Published under a default floor that a later release has made stricter.
LENIENT = outdated(made(ratio=0.99))


@pytest.mark.parametrize(
    ("earlier", "now", "need", "reason"),
    [
        (None, {}, SOLVE, "new"),
        (DONE, {}, NOTHING, "unchanged"),
        (DONE, {"device": "cpu", "batch_size": 2, "max_pixels": 9}, NOTHING, "unchanged"),
        (DONE, {"quality": 11, **REPROTECT}, SOLVE, "settings"),
        (DONE, {"quality": 11, **KEEP}, NOTHING, "unchanged"),
        (DONE, {"vae": "another", **REPROTECT}, SOLVE, "settings"),
        (DONE, {"target": "another digest", **REPROTECT}, SOLVE, "settings"),
        (DONE, {"metadata": "none"}, METADATA, "metadata"),
        (DONE, {"metadata": "none", "quality": 11, **KEEP}, METADATA, "metadata"),
        (DONE, {"max_ratio": 0.6, "min_psnr": 30, **REPROTECT}, NOTHING, "unchanged"),
        (DONE, {"min_psnr": 40, **REPROTECT}, SOLVE, "settings"),
        (made(steps=9), {"steps": 9, "max_ratio": 0.4, **REPROTECT}, RECORD, "floor"),
        (made(preset="fast"), {"preset": "fast", "max_ratio": 0.4, **REPROTECT}, SOLVE, "settings"),
        (with_source(DONE, source_version="v0"), {}, SOLVE, "changed"),
        (with_source(DONE, mask_uri="/in/m.png", mask_version="m1"), {}, SOLVE, "changed"),
        (DONE._replace(name="b.jpg"), {}, RECORD, "renamed"),
        (outdated(DONE), {}, NOTHING, "unchanged"),
        (outdated(DONE), REPROTECT, SOLVE, "reprotect"),
        (DONE, {"options": {"reprotect": True, "retry_failed": True}}, NOTHING, "unchanged"),
        (WEAK, RETRY, NOTHING, "unchanged"),
        (WEAK, {"steps": 999, **KEEP}, SOLVE, "settings"),
        (WEAK, {"max_ratio": 0.96}, RECORD, "floor"),
        (WEAK, {"max_ratio": 0.2}, NOTHING, "unchanged"),
        (outdated(made("weak", 0.1)), {}, NOTHING, "unchanged"),
        (made("weak", 0.95, min_psnr=33), {"min_psnr": 30}, SOLVE, "settings"),
        (failed("truncated"), {}, NOTHING, "unchanged"),
        (failed("truncated"), {"max_bytes": 2**40}, NOTHING, "unchanged"),
        (failed("truncated"), RETRY, SOLVE, "retry"),
        (with_source(failed("truncated"), source_version="v0"), {}, SOLVE, "changed"),
        (failed("too_large"), {}, NOTHING, "unchanged"),
        (failed("too_large"), {"max_bytes": 2**40}, SOLVE, "retry"),
        (failed("too_large"), {"max_pixels": 2**40}, SOLVE, "retry"),
        (failed("decoder_timeout"), {"options": {"decode_timeout": 999}}, SOLVE, "retry"),
        (failed("out_of_memory"), {}, SOLVE, "retry"),
        (failed("missing_extra"), {}, SOLVE, "retry"),
    ],
)
def test_what_a_photo_needs(earlier, now, need, reason):
    assert decided(earlier, now)[:2] == (need, reason)


@pytest.mark.parametrize(
    ("earlier", "now", "change"),
    [
        (DONE, {"max_side": 128}, "--max-side (was not given, now 128)"),
        (made(max_ratio=0.99), {"max_ratio": 0.099}, "--max-ratio (was 0.99, now 0.099)"),
        (
            DONE,
            {"preset": "fast", "edit_range": "64-128", "metadata": "all", "device": "cpu"},
            "--preset (was robust, now fast), --edit-range (was 512-1024, now 64-128)",
        ),
        (DONE, {"quality": Settings().recipe.quality}, None),
        (made(vae="vae/"), {"vae": "./vae"}, None),
        (made(vae=("a", "b")), {"vae": ("b", "a")}, None),
        (DONE, {"max_ratio": 0.6, "metadata": "none"}, None),
        (WEAK, {"max_side": 128}, None),
        (LENIENT, {}, None),
        (LENIENT, {"min_psnr": 30, "metadata": "none"}, None),
    ],
)
def test_which_settings_put_a_published_file_at_stake(earlier, now, change):
    assert decided(earlier, now).change == change
    assert decided(with_source(earlier, source_version="touched"), now).change == change


def test_each_digest_of_a_changed_source_may_spare_work():
    known = with_source(DONE, source_version="v0", source_sha256="s", rendering_sha256="r")
    assert decided(known, {}, source_sha256="s").need == NOTHING
    assert decided(known, {}, source_sha256="other").need == SOLVE
    assert decided(known, {}, source_sha256="other", rendering_sha256="r").need == METADATA
    assert decided(known, {}, source_sha256="other", rendering_sha256="other").need == SOLVE


def test_only_a_published_file_is_missed():
    assert decided(DONE, {}, whole=False)[:2] == (SOLVE, "missing")
    assert decided(WEAK, {}, whole=False).need == NOTHING


def test_a_preset_that_the_settings_do_not_allow_fails_its_row():
    task = task_for(PHOTO._replace(preset="fast"), context(preset="paper", epsilon=0.5))
    assert task.failure.error_kind == "bad_preset"


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["/in/a.jpg", "/in/a.png", "/in/a.png.jpg", "/out/images/a.jpg"]),
            st.sampled_from([None, None, "/in/mask.png"]),
            st.sampled_from([None, "robust", "fast"]),
            st.sampled_from([None, None, "a.jpg", "7.jpg"]),
        )
    ),
    st.sampled_from([None, DONE, WEAK, failed("truncated")]),
)
def test_rows_in_equal_rows_out_and_no_name_or_source_is_worked_on_twice(lines, earlier):
    run = context(**KEEP)
    by_name, by_source = collections.defaultdict(list), collections.defaultdict(list)
    for number, (*line, name) in enumerate(lines):
        photo = PhotoRow("m", number, *line, {"n": str(number)}, "v1", output_name=name)
        task = task_for(photo, run)
        by_name[task.name].append(task)
    for name, tasks in by_name.items():
        for task in claims.claim(tasks, stored(earlier if name == "a.jpg" else None)):
            by_source[task.source.source_uri].append(task)
    rows, work = [], []
    for uri, tasks in by_source.items():
        elsewhere = [stored(earlier)] if earlier and uri == "/in/a.jpg" else []
        for task in claims.gather(tasks, elsewhere, run):
            outcome, _ = settle(task, run)
            work += [outcome] if isinstance(outcome, Task) else []
            rows += task.results(outcome.row() if isinstance(outcome, Task) else outcome)
    rows.sort(key=lambda row: row.manifest_row)
    assert [(row.source_uri, row.mask_uri, row.extra["n"]) for row in rows] == [
        (source, mask, str(number)) for number, (source, mask, *_) in enumerate(lines)
    ]
    assert len(work) == len({task.location for task in work}) == len({task.name for task in work})
