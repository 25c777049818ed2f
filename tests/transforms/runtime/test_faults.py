"""Whose fault a storage error is: one photo's, which `Protect` reports, or every photo's."""

import itertools

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import scripted_gcs
from dctshield_transforms import Protect
from dctshield_transforms.runtime.decoders import sample_photo
from dctshield_transforms.runtime.faults import Sources
from dctshield_transforms.storage import StorageError, Store
from stand_ins import PlainShield

FOR_ALL = "none of the input's photos can be read"


@pytest.fixture
def gcs():
    with scripted_gcs.serving("photos") as gcs:
        for name in ("a", "b", "c", "odd"):
            gcs.put(f"photos/{name}.jpg", sample_photo())
        yield gcs


def protect(gcs, wanted, element=lambda name: (name, f"gs://photos/{name}.jpg")):
    """Run one bundle of these names, and expect each one's error kind, or `ok`."""
    with beam.Pipeline("FnApiRunner") as pipeline:
        photos = pipeline | beam.Create(list(map(element, wanted)), reshuffle=False)
        outcomes = photos | Protect(storage_options=gcs.options, shield=PlainShield)
        sound = outcomes.protected | beam.MapTuple(lambda name, _: (name, "ok"))
        failed = outcomes.failed | beam.MapTuple(lambda name, failure: (name, failure.kind))
        assert_that((sound, failed) | beam.Flatten(), equal_to(list(wanted.items())))


@pytest.mark.parametrize("names", ["a", "abc"])
@pytest.mark.parametrize("status", [401, 403, 503])
def test_a_fault_for_all_fails_the_bundle(gcs, status, names):
    gcs.fault = lambda action, path: status
    with pytest.raises(RuntimeError, match=f"{FOR_ALL}, such as gs://photos/"):
        protect(gcs, dict.fromkeys(names))


def test_so_does_a_grant_to_list_the_photos_but_not_to_read_them(gcs):
    gcs.fault = lambda action, path: action == "read" and path in gcs.objects and 403
    with pytest.raises(RuntimeError, match=FOR_ALL):
        protect(gcs, dict.fromkeys("abc"))


def test_so_does_an_outage_of_the_masks(gcs):
    gcs.fault = lambda action, path: 503
    with pytest.raises(RuntimeError, match=FOR_ALL):
        protect(gcs, {"a": None}, lambda name: (name, sample_photo(), "gs://photos/b.jpg"))


def test_so_does_an_outage_that_begins_after_a_sound_photo(gcs):
    reads = itertools.count()
    gcs.fault = lambda action, path: action == "read" and next(reads) > 0 and 503
    with pytest.raises(RuntimeError, match=FOR_ALL):
        protect(gcs, dict.fromkeys("ab"))


@pytest.mark.parametrize("others", ["", "ab"], ids=["alone in its bundle", "among sound ones"])
@pytest.mark.parametrize(
    ("status", "kind"), [(403, "forbidden"), (404, "missing"), (500, "storage")]
)
def test_one_photos_fault_fails_that_photo(gcs, status, kind, others):
    gcs.fault = lambda action, path: "odd" in path and status
    protect(gcs, {"odd": kind} | dict.fromkeys(others, "ok"))


def test_many_forbidden_photos_before_a_sound_one_fail_alone(gcs):
    gcs.fault = lambda action, path: "locked" in path and 403
    protect(gcs, {f"locked/{n}": "forbidden" for n in range(30)} | {"a": "ok"})


def test_an_outage_that_has_ended_costs_no_photo(gcs):
    refusals = itertools.count()
    gcs.fault = lambda action, path: "odd" in path and next(refusals) < 6 and 503
    protect(gcs, {"odd": "ok", "a": "ok"})


def test_many_deleted_photos_fail_alone_unless_their_bucket_is_gone_too(gcs):
    deleted = {f"deleted/{n}": "missing" for n in range(120)}
    protect(gcs, deleted)
    gcs.buckets.clear()
    with pytest.raises(RuntimeError, match=FOR_ALL):
        protect(gcs, deleted)


def test_a_missing_photo_fails_alone_though_earlier_links_have_expired(gcs):
    sources = Sources(Store(gcs.options), 2**20)
    sources.fetch("gs://photos/a.jpg")
    gcs.fault = lambda action, path: path == "photos/a.jpg" and 403
    with pytest.raises(StorageError, match="no such file"):
        sources.fetch("gs://photos/deleted.jpg")
    sources.check()


@given(st.text(st.sampled_from("/.:?#%*~\0 aé\\"), min_size=1), st.sampled_from([403, 404]))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_no_name_among_sound_ones_fails_the_bundle(gcs, name, status):
    gcs.fault = lambda action, path: path != "photos/a.jpg" and status
    sources = Sources(Store(gcs.options), 2**20)
    sources.fetch("gs://photos/a.jpg")
    with pytest.raises(StorageError):
        sources.fetch(f"gs://photos/{name}.png")
    sources.check()


def test_a_disk_that_is_not_mounted_fails_the_bundle(gcs, tmp_path):
    names = dict.fromkeys(map(str, range(20)))
    with pytest.raises(RuntimeError, match=FOR_ALL):
        protect(gcs, names, lambda name: (name, f"{tmp_path}/mount/{name}.jpg"))
