"""`decide` on plain values. Each line of a table is one situation."""

import collections

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dctshield import Settings
from dctshield_transforms import PhotoRow, Run, RunOptions
from dctshield_transforms.archive import Cause, Output, decide
from dctshield_transforms.archive.model.records import Failure, Record
from dctshield_transforms.archive.model.rows import File
from dctshield_transforms.archive.model.rules import Barred, Rules, Takedown
from dctshield_transforms.archive.model.task import Found, Place, Rest, Solve, Step
from dctshield_transforms.archive.plan import identity
from dctshield_transforms.archive.plan.context import Context
from dctshield_transforms.storage import Entry, Store

(FETCH, DECODE), SOLVE = Step, Solve()
PHOTO = PhotoRow("/in/m.csv", 1, "/in/a.jpg", source_version="v1")
REPROTECT, KEEP = {"given_choice": "reprotect"}, {"given_choice": "keep"}
RETRY = {"retry_failed": True}
#: What a worker knows of the recorded source once it has read it, and of two changed ones.
READ = {"source_sha256": "s", "picture_sha256": "p", "rendering_sha256": "r"}
CAPTIONED = READ | {"source_version": "v2", "source_sha256": "s2"}
EDITED = CAPTIONED | {"picture_sha256": "p2", "rendering_sha256": "r2"}
NO_MASK = Failure("failed", "mask_unreachable", "")
EMPTY = Failure("failed", "empty", "")


def context(target=None, timeout=300, **settings):
    options = RunOptions(source_root="/in", decode_timeout=timeout)
    run = Run(output="/out", settings=Settings(**settings), options=options)
    return Context(run, Output("/out", Store(), "/in"), None, Rules(), target)


def made(status="protected", ratio=0.5, **settings):
    task = context(**settings).task_for(PHOTO)
    figures = {"likeness": 0.4, "source_likeness": 0.8, "control_likeness": 0.8, "psnr": 33.0}
    file = File(status, "a.jpg", output_version="o1", latent_ratio=ratio, **figures)
    source = task.source._replace(**READ)
    return Record("a.jpg", task.listing, source, task.settings, (file,), recorded_at="2026-01-01")


def failed(kind):
    return DONE._replace(files=(), failure=Failure("failed", kind, ""))


def with_rendition(record, **columns):
    file = record.file._replace(rendition="640", side=640, output_sha256="small", **columns)
    return record._replace(files=(record.file, file))


def with_settings(record, **columns):
    return record._replace(settings=record.settings._replace(**columns))


def outdated(record):
    return with_settings(record, recipe_hash="of an earlier release")


def decided(record, changes):
    """`changes` are any mix of settings, rules, columns of the source and fields of the task."""
    task = context().task_for(PHOTO)
    rest = dict(changes)
    source, fields = (
        {name: rest.pop(name) for name in kind._fields if name in rest and name != "renditions"}
        for kind in (task.source, task)
    )
    rules = {name: rest.pop(name) for name in Rules._fields if name in rest and name != "metadata"}
    run = context(**rest)
    found = [Found(path, Entry("", version="o1")) for path in (record.paths if record else ())]
    task = run.task_for(PHOTO)._replace(records=[record] if record else [], found=found)
    task = task._replace(source=task.source._replace(**source), **fields)
    return decide(task, Rules(run_id="5", metadata=run.run.settings.metadata, **rules))


DONE, WEAK = made(), made("weak", 0.95)
BOTH, WEAK_640 = with_rendition(DONE), with_rendition(DONE, status="weak", latent_ratio=0.95)
SIZES = {"renditions": "640"}
#: Published under a default limit that a later release has made stricter.
LENIENT = outdated(made(ratio=0.99))
ANOTHERS = DONE._replace(name="b.jpg", source=DONE.source._replace(source_uri="/in/b.jpg"))
BARS_THE_PICTURE = {"barred": Barred([Takedown("/in/b.jpg", picture_sha256="p")], ["/in"])}
BARS_THE_NAME = {"barred": Barred([Takedown("/in/b.jpg", name="a.jpg")], ["/in"])}


@pytest.mark.parametrize(
    ("earlier", "changes", "action", "reason"),
    [
        (None, {}, FETCH, "new"),
        (None, {"source_sha256": "s"}, DECODE, "new"),
        (None, READ, SOLVE, "new"),
        (None, READ | {"lookalikes": [ANOTHERS]}, Place, "new"),
        (None, EDITED | {"lookalikes": [ANOTHERS]}, SOLVE, "new"),
        (None, READ | {"lookalikes": [ANOTHERS], "quality": 11}, SOLVE, "new"),
        (None, READ | {"solved": {"": EMPTY}}, Rest, "new"),
        (None, READ | BARS_THE_PICTURE, Rest, None),
        (DONE, {}, Rest, "unchanged"),
        (DONE, BARS_THE_NAME, Rest, "unchanged"),
        (DONE, {"device": "cpu", "batch_size": 2, "max_pixels": 9}, Rest, "unchanged"),
        (DONE, {"quality": 11, **REPROTECT}, FETCH, "settings"),
        (DONE, {"quality": 11, **KEEP}, Rest, "unchanged"),
        (DONE, {"vae": "another", **REPROTECT}, FETCH, "settings"),
        (DONE, {"target": "another digest", **REPROTECT}, FETCH, "settings"),
        (DONE, {"metadata": "none"}, FETCH, "metadata"),
        (DONE, {"metadata": "none", "quality": 11, **KEEP, **READ}, Place, "metadata"),
        (DONE, {"metadata": "all", **KEEP}, Rest, "unchanged"),
        (with_settings(DONE, metadata_version=None), {}, FETCH, "metadata"),
        (with_settings(DONE, metadata_filtered=True), {}, FETCH, "metadata"),
        (DONE, {"max_ratio": 0.6, "min_psnr": 30, **REPROTECT}, Rest, "unchanged"),
        (DONE, {"min_psnr": 40, **REPROTECT}, FETCH, "settings"),
        (made(steps=9), {"steps": 9, "max_ratio": 0.4, **REPROTECT}, Place, "floor"),
        (made(preset="fast"), {"preset": "fast", "max_ratio": 0.4, **REPROTECT}, FETCH, "settings"),
        (DONE, {"source_version": "v2"}, FETCH, "changed"),
        (DONE, {"source_version": "v2", "source_sha256": "s"}, Rest, "refreshed"),
        (DONE, CAPTIONED, Place, "metadata"),
        (DONE, EDITED, SOLVE, "changed"),
        (DONE, {"mask_uri": "/in/m.png", "mask_version": "m1"}, FETCH, "changed"),
        (DONE, {"sidecar_uri": "/in/a.xmp", "sidecar_version": "x1"}, FETCH, "changed"),
        (DONE, READ | {"sidecar_uri": "/in/a.xmp"}, Place, "metadata"),
        (DONE, READ | {"sidecar_uri": "/in/a.xmp", "rendering_sha256": "turned"}, SOLVE, "changed"),
        (DONE, {"name": "b.jpg"}, Place, "renamed"),
        (DONE, {"found": []}, Place, "missing"),
        (DONE, {"lost": frozenset({("a.jpg", None)})}, FETCH, "missing"),
        (DONE, {"failure": NO_MASK}, Rest, "changed"),
        (DONE, {"failure": NO_MASK, "source_version": "v2"}, FETCH, "changed"),
        (DONE, {"quality": 11, "solved": {"": EMPTY}, **REPROTECT, **READ}, Place, "settings"),
        (outdated(DONE), {}, Rest, "unchanged"),
        (outdated(DONE), REPROTECT, FETCH, "reprotect"),
        (DONE, REPROTECT | RETRY, Rest, "unchanged"),
        (WEAK, RETRY | {"found": []}, Rest, "unchanged"),
        (WEAK, {"steps": 999, **KEEP}, FETCH, "settings"),
        (WEAK, {"max_ratio": 0.96}, Place, "floor"),
        (WEAK, {"max_ratio": 0.2}, Rest, "unchanged"),
        (outdated(made("weak", 0.1)), {}, Rest, "unchanged"),
        (made("weak", 0.95, min_psnr=33), {"min_psnr": 30}, FETCH, "settings"),
        (
            made("weak", preset="scramble"),
            {"preset": "scramble", "max_likeness": 0.6},
            Place,
            "floor",
        ),
        (DONE, SIZES, FETCH, "renditions"),
        (DONE, SIZES | READ, Solve("640"), "renditions"),
        (DONE, SIZES | READ | {"solved": {"640": EMPTY}}, Place, "renditions"),
        (DONE, SIZES | READ | {"lookalikes": [with_rendition(ANOTHERS)]}, Place, "renditions"),
        (BOTH, SIZES, Rest, "unchanged"),
        (BOTH, SIZES | EDITED, SOLVE, "changed"),
        (BOTH, SIZES | READ | {"lost": {("a.jpg", "small")}}, Solve("640"), "missing"),
        (BOTH, KEEP, Rest, "unchanged"),
        (BOTH, REPROTECT, Place, "renditions"),
        (WEAK_640, SIZES, Rest, "unchanged"),
        (WEAK_640, SIZES | {"max_ratio": 0.96}, Place, "floor"),
        (WEAK_640, SIZES | READ | {"quality": 11, **KEEP}, Solve("640"), "settings"),
        (failed("truncated"), {}, Rest, "unchanged"),
        (failed("truncated"), {"max_bytes": 2**40}, Rest, "unchanged"),
        (failed("truncated"), RETRY, FETCH, "retry"),
        (failed("truncated"), {"source_version": "v2"}, FETCH, "changed"),
        (failed("too_large"), {}, Rest, "unchanged"),
        (failed("too_large"), {"max_bytes": 2**40}, FETCH, "retry"),
        (failed("decoder_timeout"), {"timeout": 999}, FETCH, "retry"),
        (failed("out_of_memory"), {}, FETCH, "retry"),
        (failed("taken_down"), {}, FETCH, "retry"),
    ],
)
def test_the_next_action(earlier, changes, action, reason):
    decision = decided(earlier, changes)
    assert action in (decision.action, type(decision.action))
    assert [row.reason for row in decision.rows] == [reason]


UNLISTED = {"listing": None}
GONE = UNLISTED | {"is_gone": True}
BROKEN = {"source_version": "v2", "source_sha256": "s2", "error": EMPTY, "unreadable": EMPTY}
TIMED_OUT = EMPTY._replace(error_kind="decoder_timeout")


@pytest.mark.parametrize(
    ("earlier", "changes", "causes"),
    [
        (DONE, {}, []),
        (DONE, UNLISTED, []),
        (DONE, GONE, ["orphan"]),
        (DONE._replace(picture_since="2"), GONE | {"retired_in": "3"}, ["superseded"]),
        (DONE._replace(picture_since="3"), GONE | {"retired_in": "3"}, ["orphan"]),
        (DONE, UNLISTED | {"retired_in": "3", "is_gone": False}, []),
        (DONE, UNLISTED | {"pruned": Cause.UNWANTED}, ["unwanted"]),
        (DONE, UNLISTED | BARS_THE_PICTURE, ["taken_down"]),
        (DONE, UNLISTED | BARS_THE_NAME, []),
        (DONE, UNLISTED | {"metadata": "credit"}, ["metadata"]),
        (DONE, UNLISTED | {"metadata": "all"}, []),
        (with_settings(DONE, metadata_version=None), UNLISTED, ["metadata"]),
        (DONE, {"failure": NO_MASK}, ["note"]),
        (DONE, CAPTIONED | {"failure": NO_MASK}, ["note"]),
        (DONE, EDITED | {"failure": NO_MASK}, ["changed"]),
        (DONE, BROKEN, ["no_photo"]),
        (DONE, BROKEN | {"error": TIMED_OUT, "unreadable": TIMED_OUT}, ["note"]),
        (WEAK, {"found": [Found("images/a.jpg", Entry(""))]}, ["leftover"]),
        (DONE, {"records": [DONE, DONE._replace(name="b.jpg")]}, []),
        (DONE, {"records": [DONE, DONE._replace(name="b.jpg")], "is_named": True}, ["duplicate"]),
    ],
)
def test_the_amendments(earlier, changes, causes):
    assert [amendment.cause for amendment in decided(earlier, changes).amendments] == causes


@pytest.mark.parametrize(
    ("earlier", "changes", "guarded"),
    [
        (DONE, {"max_side": 128}, ("replace", (("max_side", None, "128"),))),
        (made(max_ratio=0.99), {"max_ratio": 0.099}, ("remove", (("max_ratio", "0.99", "0.099"),))),
        (DONE, {"metadata": "all"}, ("add metadata to", (("metadata", "safe", "all"),))),
        (
            made(preset="scramble"),
            {"preset": "scramble", "max_likeness": 0.4},
            ("remove", (("max_likeness", None, "0.4"),)),
        ),
        (
            DONE,
            {"preset": "fast", "edit_range": "64-128", "metadata": "none", "device": "cpu"},
            ("replace", (("preset", "robust", "fast"), ("edit_range", "512-1024", "64-128"))),
        ),
        (
            DONE,
            {"proposer": "https://me:hunter2@h/w"},
            ("replace", (("proposer", None, "https://h/w"),)),
        ),
        (DONE, {"quality": Settings().recipe.quality}, None),
        (made(vae="vae/"), {"vae": "./vae"}, None),
        (made(vae=("a", "b")), {"vae": ("b", "a")}, None),
        (DONE, {"max_ratio": 0.6, "metadata": "none"}, None),
        (WEAK, {"max_side": 128}, None),
        (DONE, SIZES, None),
        (BOTH, {}, ("remove", (("renditions", "640", None),))),
        (WEAK_640, {}, None),
        (LENIENT, {}, None),
        (LENIENT, {"min_psnr": 30, "metadata": "none"}, None),
    ],
)
def test_which_settings_need_consent(earlier, changes, guarded):
    for touched in ({}, {"source_version": "touched"}):
        assert decided(earlier, changes | touched).guarded_changes == [guarded] * bool(guarded)


def test_a_preset_that_the_settings_do_not_allow_fails_its_row():
    task = context(preset="paper", epsilon=0.5).task_for(PHOTO._replace(preset="fast"))
    assert task.failure.error_kind == "bad_preset"


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["/in/a.jpg", "/in/a.png", "/in/a.png.jpg", "/out/images/a.jpg"]),
            st.sampled_from([None, None, "/in/mask.png"]),
            st.sampled_from([None, "robust", "fast"]),
            st.sampled_from([None, None, "a.jpg", "7.jpg", "../bad.jpg"]),
        )
    ),
    st.sampled_from([[], [DONE], [WEAK], [failed("truncated")], [DONE, ANOTHERS]]),
)
def test_rows_in_equal_rows_out_and_no_name_or_source_is_worked_on_twice(lines, records):
    run, by_name = context(), collections.defaultdict(list)
    listed = [
        run.task_for(PhotoRow("m", number, *line, {"n": str(number)}, "v1", output_name=name))
        for number, (*line, name) in enumerate(lines)
    ]
    for uri in {photo.source.source_uri for photo in (*listed, *records)}:
        of_source = ([p for p in some if p.source.source_uri == uri] for some in (listed, records))
        for task in identity.photos_of(*of_source, ["/in"], lambda *_: False):
            by_name[task.name].append(task)
    rows, work = [], []
    for tasks in by_name.values():
        for task in identity.claims(tasks, [], Barred(), ["/in"], lambda *_: False):
            decision = decide(task, Rules(**KEEP))
            rows += decision.rows
            work += [] if isinstance(decision.action, Rest) else [task]
    rows.sort(key=lambda row: row.manifest_row)
    assert [(row.source_uri, row.mask_uri, row.extra["n"]) for row in rows] == [
        (source, mask, str(number)) for number, (source, mask, *_) in enumerate(lines)
    ]
    assert len(work) == len({t.source.source_uri for t in work}) == len({t.name for t in work})
