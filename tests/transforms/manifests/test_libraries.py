"""Photo libraries as people keep them: bins, snapshots and caches, and sidecars beside photos."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stores
from dctshield_transforms.manifests import Input, read_manifests, sidecars
from dctshield_transforms.storage import Entry, Store
from dctshield_transforms.storage.remote import Bucket

BIN, SNAPSHOT = "a recycle bin", "a snapshot or backup"
CACHE, SYSTEM = "previews or other data of a photo catalogue", "a hidden or system folder"
LEFT_OUT = {
    **dict.fromkeys(("@Recycle", "#recycle", "x/#Recycle", "$RECYCLE.BIN", "RECYCLER"), BIN),
    **dict.fromkeys(("trashbox", "Network Trash Folder", "Network Recycle Bin 1"), BIN),
    **dict.fromkeys((".Trashes", ".Trash-1000", "session/Trash", "Google Photos/Bin"), BIN),
    **dict.fromkeys(("@Recently-Snapshot", "#snapshot", "~snapshot", ".zfs"), SNAPSHOT),
    **dict.fromkeys(("snapshot/c_2026_01_01__00_00_00", "Backups.backupdb"), SNAPSHOT),
    **dict.fromkeys(("Cat Previews.lrdata", "L.lrlibrary/0a/previews"), CACHE),
    **dict.fromkeys(("session/Capture/CaptureOne/Cache", "C.cocatalog/Cache"), CACHE),
    **dict.fromkeys(("New.photoslibrary/resources", "New.photoslibrary/scopes"), CACHE),
    **dict.fromkeys(("Old.photoslibrary/Thumbnails", "iPhoto Library/Data"), CACHE),
    **dict.fromkeys(("A.aplibrary/Previews", "I.migratedphotolibrary/Previews"), CACHE),
    "thumbs/0a1b2c3d-1111-2222-3333-0a1b2c3d4e5f": CACHE,
    **dict.fromkeys(("x/y/z/@eaDir", "x/.@__thumb", "__MACOSX"), SYSTEM),
}
READ = [
    *("x", "x/y/z", "Trash", "Recycled", "Cache", "Previews", "thumbs", "snapshot", "@home"),
    *("CaptureOne", "session/Capture", "C.cocatalog/Originals", "L.lrlibrary/0a/originals"),
    *("New.photoslibrary/originals/0", "Old.photoslibrary/Masters/2015/Previews"),
    "iPhoto Library/Originals",
]
LIBRARY = [
    *(f"{folder}/{name}" for folder in LEFT_OUT for name in ("a.jpg", "deeper/b.jpg")),
    *(f"{folder}/a.jpg" for folder in READ),
    "session/session.cosessiondb",
    "iPhoto Library/ThemeCache",
]
SIDECARS = {
    "a.jpg": "a.jpg.xmp",
    "b.CR2": "b.xmp",
    "b.JPG": "b.xmp",
    "c.nef": "c.nef.xmp",
    "d.e.jpg": "d.e.XMP",
    "d.jpg": None,
    "x/y/z/a.jpg": "x/y/z/a.xmp",
    "x/y/z/a.k/a.jpg": None,
}
BESIDE = {*SIDECARS, *filter(None, SIDECARS.values()), "c.xmp", "orphan.xmp"}


@pytest.fixture(scope="module")
def bucket():
    with stores.gcs() as emulator:
        yield emulator


@pytest.fixture(params=["disk", "bucket"])
def filled(request, tmp_path):
    """Writes files of the given names into a new folder, and gives it with its store."""

    def filled(names):
        root, store = str(tmp_path), Store()
        if request.param == "bucket":
            emulator = request.getfixturevalue("bucket")
            root, store = f"{emulator.url}/{tmp_path.name}", Store(emulator.options)
        for name in sorted(names):
            store.write(f"{root}/{name}", name.encode())
        return root, store

    return filled


def photos_in(root, store, given=""):
    rows = read_manifests(Input(root + given, store))
    return {row.source_uri.removeprefix(f"{root}/"): row for row in rows if not row.status}


def test_a_scan_names_each_folder_that_it_leaves_out_once(filled):
    root, store = filled(LIBRARY)
    rows = list(read_manifests(Input(root, store)))
    assert sorted(row.source_uri for row in rows if not row.status) == sorted(
        f"{root}/{folder}/a.jpg" for folder in READ
    )
    named = [(r.source_uri, r.status, r.error) for r in rows if r.error_kind == "system_folder"]
    assert sorted(named) == sorted((f"{root}/{f}", "skipped", why) for f, why in LEFT_OUT.items())


@pytest.mark.parametrize("pattern", ["/*", "/**/*.jpg"])
def test_a_glob_leaves_them_out_too(tmp_path, pattern):
    for name in LIBRARY:
        Store().write(f"{tmp_path}/{name}", b"x")
    assert set(photos_in(str(tmp_path), Store(), pattern)) == {f"{f}/a.jpg" for f in READ}


def test_a_left_out_folder_is_not_entered(tmp_path, monkeypatch):
    for name in ("a.jpg", "#snapshot/1/a.jpg"):
        Store().write(f"{tmp_path}/{name}", b"x")
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    list(read_manifests(tmp_path))
    assert listed == [str(tmp_path)]


def test_a_folder_that_is_named_as_the_input_is_read(filled):
    deleted, preview = "@Recycle/a.jpg", "P.photoslibrary/resources/derivatives/a.jpg"
    original = "P.photoslibrary/originals/a.jpg"
    root, store = filled([deleted, "@Recycle/@eaDir/a.jpg", preview, original])
    assert list(photos_in(root, store, "/@Recycle")) == [deleted]
    assert list(photos_in(root, store, "/P.photoslibrary/resources")) == [preview]
    assert list(photos_in(root, store, "/P.photoslibrary")) == [original]


def test_a_listing_skips_the_objects_in_such_folders(tmp_path):
    (tmp_path / "m.csv").write_text("bucket,name\nbkt,a.jpg\nbkt,@Recycle/a.jpg\n")
    assert [row.error_kind for row in read_manifests(tmp_path / "m.csv")] == [None, "system_file"]


def test_every_way_to_find_a_photo_finds_its_sidecar_and_that_files_version(filled):
    root, store = filled(BESIDE)
    expected = {
        photo: (f"{root}/{name}", store.info(f"{root}/{name}").version) if name else (None, None)
        for photo, name in SIDECARS.items()
    }
    ways = {"": SIDECARS, "/*.jpg": ["a.jpg", "d.e.jpg", "d.jpg"], "/x/*/z/a.jpg": ["x/y/z/a.jpg"]}
    for way, photos in (ways | {f"/{photo}": [photo] for photo in SIDECARS}).items():
        found = photos_in(root, store, way)
        assert {name: (row.sidecar_uri, row.sidecar_version) for name, row in found.items()} == {
            photo: expected[photo] for photo in photos
        }


def test_sidecars_cost_a_scan_no_request(bucket, monkeypatch):
    store, counts = Store(bucket.options), []
    for folder, names in {"with": BESIDE, "without": SIDECARS}.items():
        for name in sorted(names):
            store.write(f"{bucket.url}/{folder}/{name}", b"x")
    backend = store._backend(bucket.url)
    assert isinstance(backend, Bucket)
    for folder in ("with", "without"):
        calls = []
        for method in ("call", "_call"):
            real = getattr(backend.fs, method)
            monkeypatch.setattr(
                backend.fs, method, lambda *a, r=real, c=calls, **k: c.append(a) or r(*a, **k)
            )
        assert len(photos_in(f"{bucket.url}/{folder}", store)) == len(SIDECARS)
        counts.append(len(calls))
        monkeypatch.undo()
    assert counts[0] == counts[1] > 0


def test_a_manifest_names_a_sidecar_as_it_names_a_mask(tmp_path):
    url = "https://h.invalid/b.xmp?X-Goog-Signature=hunter2"
    (tmp_path / "m.csv").write_text(f"uri,Sidecar URI\na.jpg,x/a.xmp\nb.jpg,{url}\nc.jpg,\n")
    (tmp_path / "c.jpg.xmp").touch()
    a, b, c = read_manifests(tmp_path / "m.csv")
    assert (a.sidecar_uri, a.extra, c.sidecar_uri) == (f"{tmp_path}/x/a.xmp", {}, None)
    assert (b.sidecar_uri, b.sidecar_location) == ("https://h.invalid/b.xmp", url)
    assert "hunter2" not in repr(b)


def test_a_remote_manifest_may_not_name_a_local_sidecar(bucket):
    store = Store(bucket.options)
    store.write(f"{bucket.url}/m.csv", b"uri,sidecar_uri\na.jpg,/photos/a.xmp\n")
    [row] = read_manifests(Input(f"{bucket.url}/m.csv", store))
    assert row.error_kind == "not_allowed"


stems = st.sampled_from(["a", "a.b", "a b", "a.k/a", "a-", "b"])
suffixes = st.sampled_from([".jpg", ".JPG", ".xmp", ".XMP", ".jpg.xmp", ".JPG.XMP", ".zif"])


@given(st.sets(st.builds(str.__add__, stems, suffixes), min_size=8))
def test_batches_of_a_listing_part_no_photo_from_its_sidecar(names):
    def paired():
        listing = (Entry(f"gs://bkt/{name}") for name in sorted(names))
        found = filter(None, sidecars.with_sidecars(listing))
        return [pair for pair in found if not pair.entry.uri.lower().endswith(".xmp")]

    whole = paired()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sidecars, "BATCH_NAMES", 1)
        assert paired() == whole


def test_a_huge_prefix_is_streamed():
    listing = (Entry(f"gs://bkt/{n:07}.jpg") for n in range(3 * sidecars.BATCH_NAMES))
    next(filter(None, sidecars.with_sidecars(listing)))
    assert len(list(listing)) > sidecars.BATCH_NAMES
