"""One contract for local disk, GCS and S3, and reading inputs from each."""

import gzip
import io
import pickle
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stores
from dctshield_transforms.manifests import Input, InputError, check_input, read_manifests
from dctshield_transforms.storage import StorageError, Store
from dctshield_transforms.storage.remote import Bucket

ODD_NAMES = ["a#1", "50%25.jpg", "*.jpg", "[a].jpg", "q?versionId=1", "a::b.jpg", "é +/{x}.jpg"]


@pytest.fixture(scope="module", params=["local", "gcs", "s3"])
def side(request, tmp_path_factory):
    if request.param == "local":
        yield Store(), str(tmp_path_factory.mktemp("store"))
        return
    with getattr(stores, request.param)() as emulator:
        yield pickle.loads(pickle.dumps(Store(emulator.options))), emulator.url


@pytest.fixture
def store(side):
    return side[0]


@pytest.fixture
def folder(side):
    return f"{side[1]}/{uuid.uuid4().hex}"


def test_names_are_literal(store, folder):
    for name in ODD_NAMES:
        store.write(f"{folder}/{name}", name.encode())
    listed = {entry.uri: entry for entry in store.files(folder)}
    assert set(listed) == {f"{folder}/{name}" for name in ODD_NAMES}
    for name in ODD_NAMES:
        data, entry = store.fetch(f"{folder}/{name}")
        assert (data, entry[:3]) == (name.encode(), listed[entry.uri][:3])
        with store.open(entry.uri) as file:
            assert file.read() == data
    store.delete(f"{folder}/*.jpg")
    assert {entry.uri for entry in store.files(folder)} == set(listed) - {f"{folder}/*.jpg"}


def test_another_writer_s_change_is_seen_at_once(store, folder):
    store.write(f"{folder}/a", b"one")
    [before] = store.files(folder)
    pickle.loads(pickle.dumps(store)).write(f"{folder}/a", b"other")
    [after] = store.files(folder)
    assert before.version != after.version == store.info(f"{folder}/a").version


def test_a_write_gives_the_version_that_a_listing_will(store, folder):
    written = store.write(f"{folder}/a", b"one")
    [listed] = store.files(folder)
    assert written is None if folder.startswith("s3:") else written[:3] == listed[:3]


def test_folders_and_absence(store, folder):
    for name in ("a/b/c", "a/d", "ab"):
        store.write(f"{folder}/{name}", b"x")
    found = {(entry.uri, entry.is_folder) for entry in store.children(f"{folder}/a")}
    assert found == {(f"{folder}/a/b", True), (f"{folder}/a/d", False)}
    assert store.info(f"{folder}/a").is_folder
    assert list(store.files(f"{folder}/none")) == []
    assert not store.exists(f"{folder}/none")
    store.delete(f"{folder}/none")
    with pytest.raises(StorageError, match="none: no such file") as raised:
        store.read(f"{folder}/none")
    assert raised.value.kind == "missing"


def test_a_large_file_is_refused_unread(store, folder, monkeypatch):
    store.write(f"{folder}/a", b"12345")
    assert store.read(f"{folder}/a", max_bytes=5) == b"12345"
    monkeypatch.setattr(type(store._backend(folder)), "read", None)
    with pytest.raises(StorageError, match="limit of 4 bytes") as raised:
        store.read(f"{folder}/a", max_bytes=4)
    assert raised.value.kind == "too_large"


def test_buckets_keep_headers_and_checksum(store, folder):
    backend = store._backend(folder)
    if not isinstance(backend, Bucket):
        pytest.skip("a disk has neither")
    for name in "ab":
        store.write(f"{folder}/{name}", b"same", "image/jpeg", cache_control="max-age=60")
    found = backend.fs.info(f"{folder}/a")
    assert found.get("contentType", found.get("ContentType")) == "image/jpeg"
    if folder.startswith("gs://"):  # S3's header is looked at in tests/pipeline/test_buckets.py.
        assert found["cacheControl"] == "max-age=60"
    assert len({entry.version for entry in store.files(folder)}) == 1


def test_globs_of_manifests(store, folder):
    table = io.BytesIO()
    pq.write_table(pa.table({"uri": ["c.jpg"]}), table)
    store.write(f"{folder}/m [1]/m1.csv", b"uri\n../a.jpg\n")
    store.write(f"{folder}/m [1]/m2.csv.gz", gzip.compress(b"uri\nb #1.jpg\n") + b"\0")
    store.write(f"{folder}/m [1]/x/m3.parquet", table.getvalue())
    store.write(f"{folder}/m [1]/other.csv", b"uri\nno.jpg\n")
    source = Input(f"{folder}/m [1]/**/m?.*", store)
    check_input(source)
    assert sorted(row.source_uri for row in read_manifests(source)) == [
        f"{folder}/{name}" for name in ("a.jpg", "m [1]/b #1.jpg", "m [1]/x/c.jpg")
    ]
    with pytest.raises(InputError, match="no photos"):
        check_input(Input(f"{folder}/*.csv", store))


def test_a_scan_gives_versions_and_leaves_out_the_output(store, folder):
    for name in ("a.jpg", "x/y/b.png", "x/out/images/a.jpg", "x/outer.jpg"):
        store.write(f"{folder}/{name}", name.encode())
    rows = list(read_manifests(Input(f"{folder}/", store, exclude=(f"{folder}/x/out/",))))
    assert sorted(row.source_uri for row in rows) == [
        f"{folder}/{name}" for name in ("a.jpg", "x/outer.jpg", "x/y/b.png")
    ]
    for row in rows:
        assert (row.source_uri, row.size, row.source_version) == store.info(row.source_uri)[:3]


def test_only_a_local_manifest_may_name_local_files_and_the_web(store, folder):
    lines = ["/x/a.jpg,", "FILE:///x/a.jpg,", "a.jpg,local:///x/m.png", "https://h.invalid/a,"]
    store.write(f"{folder}/m.csv", "\n".join(["uri,mask_uri", *lines, "gs://b/a,"]).encode())

    def kinds(**options):
        return [
            row.error_kind for row in read_manifests(Input(f"{folder}/m.csv", store, **options))
        ]

    refused = None if folder.startswith("/") else "not_allowed"
    assert kinds() == [refused] * 4 + [None]
    assert kinds(allow_schemes=("file",)) == [None] * 3 + [refused, None]
    assert kinds(allow_schemes=("file", "https")) == [None] * 5
