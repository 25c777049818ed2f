"""Inventories as S3 and GCS deliver them: anew each day, with the earlier ones left in place."""

import gzip
import io
import json

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to

import stores
from dctshield_transforms.manifests import (
    Input,
    InputError,
    ReadManifests,
    check_input,
    default_source_root,
    read_manifests,
)
from dctshield_transforms.storage import Store

CONFIG = "0a1b2c3d-1111-2222-3333-0a1b2c3d4e5f"
#: The objects in each day's delivery, by file. One photo is deleted after the first day.
DAYS = {1: [["deleted.jpg", "a.jpg"]], 2: [["a.jpg"], ["my trip/é+.jpg"]]}
ENCODED = {"my trip/é+.jpg": "my+trip/%C3%A9%2B.jpg"}
LIVE = ["a.jpg", "my trip/é+.jpg"]


def as_parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


def deliver_s3(root, store, kind="CSV", bucket="bkt"):
    """Writes both deliveries, and gives the newer manifest."""
    for day, files in DAYS.items():
        keys = []
        for number, names in enumerate(files):
            suffix = "csv.gz" if kind == "CSV" else kind.lower()
            keys.append(f"inv/{bucket}/daily/data/{day}{number}{CONFIG[2:]}.{suffix}")
            rows = "".join(f'"{bucket}","{ENCODED.get(name, name)}","9"\n' for name in names)
            table = as_parquet(bucket=[bucket] * len(names), key=names, size=["9"] * len(names))
            store.write(
                f"{root}/{keys[-1]}", gzip.compress(rows.encode()) if kind == "CSV" else table
            )
        manifest = {
            "sourceBucket": bucket,
            "destinationBucket": "arn:aws:s3:::photos",
            "fileFormat": kind,
            "fileSchema": "Bucket, Key, Size" if kind == "CSV" else "message s3.inventory { }",
            "files": [{"key": key, "size": 1} for key in keys],
        }
        uri = f"{root}/inv/{bucket}/daily/2026-01-0{day}T01-00Z/manifest.json"
        store.write(uri, json.dumps(manifest, indent=2).encode())
    return uri


def deliver_gcs(root, options, **overrides):
    columns = ["project", "bucket", "name", "size"]
    csv = options.get("csvOptions")
    for day, files in DAYS.items():
        start, shards = f"{CONFIG}_2026-01-0{day}T00:54", []
        for number, names in enumerate(files):
            shards.append(f"{start}_{number}.{'csv' if csv else 'parquet'}")
            data = as_parquet(bucket=["bkt"] * len(names), name=names, size=["9"] * len(names))
            if csv:
                rows = [columns] * csv.get("headerRequired", 0) + [
                    ["1", "bkt", n, "9"] for n in names
                ]
                data = "".join(csv["delimiter"].join(row) + "\r\n" for row in rows).encode()
            Store().write(f"{root}/{shards[-1]}", data)
        report = {"metadataFields": columns, "storageFilters": {"bucket": "bkt"}}
        manifest = {
            "report_config": {**options, "objectMetadataReportOptions": report},
            "shard_count": len(shards),
            "report_shards_file_names": shards,
        }
        uri = f"{root}/{start}_manifest.json"
        Store().write(uri, json.dumps(manifest | overrides).encode())
    return uri


def sources(source):
    check_input(source)
    return [row.source_uri if not row.status else row.error_kind for row in read_manifests(source)]


@pytest.mark.parametrize("kind", ["CSV", "Parquet"])
def test_a_copy_of_an_s3_inventory_is_read_from_its_manifest(tmp_path, kind):
    source = Input(deliver_s3(tmp_path, Store(), kind))
    assert sources(source) == [f"s3://bkt/{name}" for name in LIVE]
    assert default_source_root(source) == "s3://bkt"


def test_an_s3_inventory_in_its_bucket_is_read_by_the_transform():
    with stores.s3() as bucket:
        store = Store(bucket.options)
        source = Input(deliver_s3(bucket.url, store), store)
        with beam.Pipeline("FnApiRunner") as pipeline:
            rows = pipeline | ReadManifests(source) | beam.Map(lambda r: (r.source_uri, r.extra))
            extra = {"Bucket": "bkt", "Size": "9"}
            assert_that(rows, equal_to([(f"s3://bkt/{name}", extra) for name in LIVE]))


@pytest.mark.parametrize(
    "options",
    [
        {"csvOptions": {"delimiter": ","}},
        {"csvOptions": {"delimiter": "^", "headerRequired": True}},
        {"parquetOptions": {}},
    ],
    ids=["no header", "header", "parquet"],
)
def test_a_gcs_inventory_is_read_from_its_manifest(tmp_path, options):
    source = Input(deliver_gcs(tmp_path, options))
    assert sources(source) == [f"gs://bkt/{name}" for name in LIVE]
    assert default_source_root(source) == "gs://bkt"


def assert_refused(source):
    for read in (check_input, lambda source: next(read_manifests(source))):
        with pytest.raises(InputError, match=r"different deliveries.*give the manifest\.json"):
            read(source)


@pytest.mark.parametrize("kind", ["CSV", "Parquet"])
@pytest.mark.parametrize("pattern", ["data/*", "*/manifest.json"])
def test_several_s3_deliveries_are_refused(tmp_path, kind, pattern):
    deliver_s3(tmp_path, Store(), kind)
    assert_refused(Input(f"{tmp_path}/inv/bkt/daily/{pattern}"))
    first, *more = map(str, tmp_path.glob(f"inv/bkt/daily/{pattern}"))
    assert_refused(Input(first, more=more))


@pytest.mark.parametrize("pattern", ["*.csv", "*manifest.json"])
def test_several_gcs_deliveries_are_refused(tmp_path, pattern):
    deliver_gcs(tmp_path, {"csvOptions": {"delimiter": ",", "headerRequired": True}})
    assert_refused(Input(f"{tmp_path}/{pattern}"))
    assert len(sources(Input(f"{tmp_path}/*-02T{pattern}"))) == len(LIVE)


def test_a_glob_may_match_one_delivery_each_of_several_inventories(tmp_path):
    for bucket in ("one", "two"):
        deliver_s3(tmp_path, Store(), bucket=bucket)
    found = sources(Input(f"{tmp_path}/inv/*/daily/2026-01-02*/manifest.json"))
    assert sorted(found) == [f"s3://{bucket}/{name}" for bucket in ("one", "two") for name in LIVE]


def test_other_tables_are_not_taken_for_deliveries(tmp_path):
    for number in "12":
        Store().write(f"{tmp_path}/data/{number}{CONFIG[1:]}.parquet", as_parquet(uri=["/a.jpg"]))
        Store().write(f"{tmp_path}/manifest.json", b'{"uri": "/b.jpg", "sourceBucket": "x"}\n' * 2)
    assert sources(Input(f"{tmp_path}/data/*")) == ["/a.jpg"] * 2
    assert sources(Input(f"{tmp_path}/manifest.json")) == ["/b.jpg"] * 2


def test_a_missing_file_makes_the_input_incomplete(tmp_path):
    manifest = deliver_s3(tmp_path, Store())
    next(tmp_path.glob("inv/bkt/daily/data/21*")).unlink()
    assert sources(Input(manifest)) == ["s3://bkt/a.jpg", "bad_manifest"]


def test_a_delivery_that_cannot_be_read_is_explained(tmp_path):
    headerless = {"csvOptions": {"delimiter": ","}}
    Store().write(hive := f"{tmp_path}/hive/dt=2026-01-02-01-00/symlink.txt", b"s3://b/1.csv.gz")
    cases = {
        deliver_s3(tmp_path, Store(), "ORC"): "CSV or Parquet",
        deliver_gcs(tmp_path / "a", headerless, shard_count=3): "counts 3 shards, but names 2",
        deliver_gcs(tmp_path / "b", headerless, report_config={}): "is not complete",
        str(next(tmp_path.glob("a/*_0.csv"))): "has no header; give the manifest.json",
        hive: "give the manifest.json",
    }
    for location, message in cases.items():
        with pytest.raises(InputError, match=message):
            check_input(Input(location))
