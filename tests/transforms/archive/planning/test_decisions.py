import collections

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dctshield import Settings
from dctshield_transforms import PhotoRow, Run, RunOptions
from dctshield_transforms.archive.output import Output
from dctshield_transforms.archive.planning.context import Context
from dctshield_transforms.archive.planning.decisions import decide, task_for
from dctshield_transforms.storage import Store

PHOTO = PhotoRow("/in/m.csv", 1, "/in/a.jpg", source_version="v1")
FILES = {"images/a.jpg": "o1"}


def context(target=None, options=None, **settings):
    options = RunOptions(source_root="/in", **options or {})
    run = Run(output="/out", settings=Settings(**settings), options=options)
    return Context(run, Output("/out", Store()), "/in", target)


BLANK = task_for(PHOTO, context()).row._replace(recorded_at="2026")
DONE = BLANK._replace(
    status="protected",
    output_path="images/a.jpg",
    output_uri="/out/images/a.jpg",
    output_version="o1",
)
WEAK = DONE._replace(status="weak", output_path="weak/a.jpg", output_uri="/out/weak/a.jpg")
OLD = DONE._replace(recipe_hash="of an earlier release")


@pytest.mark.parametrize(
    ("earlier", "files", "now", "reason"),
    [
        (None, {}, {}, "new"),
        (DONE, FILES, {}, "unchanged"),
        (DONE, FILES, {"device": "cpu", "batch_size": 2, "max_pixels": 9}, "unchanged"),
        (DONE, FILES, {"quality": Settings().recipe.quality}, "unchanged"),
        (DONE, FILES, {"quality": 11}, "settings"),
        (DONE, FILES, {"vae": "another"}, "settings"),
        (DONE, FILES, {"target": "another digest"}, "settings"),
        (DONE._replace(source_version="v0"), FILES, {}, "changed"),
        (DONE._replace(mask_uri="/in/m.png", mask_version="m1"), FILES, {}, "changed"),
        (DONE._replace(extra={"id": "1"}), FILES, {}, "refreshed"),
        (DONE, {}, {}, "missing"),
        (DONE, {"images/a.jpg": "o2"}, {}, "missing"),
        (DONE, FILES | {"images/a.jpg.png": "stray"}, {}, "missing"),
        (OLD, FILES, {}, "unchanged"),
        (OLD, FILES, {"options": {"reprotect": True}}, "reprotect"),
        (DONE, FILES, {"options": {"reprotect": True, "retry_failed": True}}, "unchanged"),
        (WEAK, {}, {"options": {"retry_failed": True}}, "unchanged"),
        (WEAK, {}, {"steps": 999}, "settings"),
        (BLANK.failed("truncated", ""), {}, {}, "unchanged"),
        (BLANK.failed("truncated", ""), {}, {"max_bytes": 2**40}, "unchanged"),
        (BLANK.failed("truncated", ""), {}, {"options": {"retry_failed": True}}, "retry"),
        (BLANK.failed("truncated", "")._replace(source_version="v0"), {}, {}, "changed"),
        (BLANK.failed("too_large", ""), {}, {}, "unchanged"),
        (BLANK.failed("too_large", ""), {}, {"max_bytes": 2**40}, "retry"),
        (BLANK.failed("too_large", ""), {}, {"max_pixels": 2**40}, "retry"),
        (BLANK.failed("decoder_timeout", ""), {}, {"options": {"decode_timeout": 999}}, "retry"),
        (BLANK.failed("out_of_memory", ""), {}, {}, "retry"),
        (BLANK.failed("missing_extra", ""), {}, {}, "retry"),
    ],
)
def test_why_a_photo_needs_work(earlier, files, now, reason):
    run = context(**now)
    [task] = decide([task_for(PHOTO, run)], earlier, files, run)
    assert task.row.reason == reason
    assert task.is_open == (reason not in ("unchanged", "refreshed"))
    assert task.row.outdated == (earlier is OLD and reason == "unchanged")


def test_a_preset_that_the_settings_do_not_allow_fails_its_row():
    task = task_for(PHOTO._replace(preset="fast"), context(preset="paper", epsilon=0.5))
    assert task.row.error_kind == "bad_preset"


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["/in/a.jpg", "/in/a.png", "/in/a.png.jpg", "/out/images/a.jpg"]),
            st.sampled_from([None, None, "/in/mask.png"]),
            st.sampled_from([None, "robust", "fast"]),
        )
    ),
    st.sampled_from([None, DONE, WEAK, BLANK.failed("truncated", "")]),
)
def test_rows_in_equal_rows_out(lines, earlier):
    run, by_name = context(), collections.defaultdict(list)
    for number, line in enumerate(lines):
        task = task_for(PhotoRow("m", number, *line, {"n": str(number)}, "v1"), run)
        by_name[task.row.name].append(task)
    tasks = [task for group in by_name.values() for task in decide(group, earlier, FILES, run)]
    rows = sorted((row for task in tasks for row in task.results()), key=lambda r: r.manifest_row)
    assert [(row.source_uri, row.mask_uri, row.extra["n"]) for row in rows] == [
        (source, mask, str(number)) for number, (source, mask, _) in enumerate(lines)
    ]
    work = [task.source for task in tasks if task.is_open]
    assert len(work) == len(set(work))
