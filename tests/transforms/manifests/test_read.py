import os
import tracemalloc

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to

import samples
import stores
from dctshield_transforms.manifests import (
    Input,
    InputError,
    PhotoRow,
    ReadManifests,
    check_input,
    default_source_root,
    is_manifest_name,
    read_manifests,
)
from dctshield_transforms.storage import Store
from dctshield_transforms.storage.local import LocalDisk


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"x")


def kinds_in(folder, **options):
    rows = list(read_manifests(Input(str(folder), **options)))
    kinds = {os.path.relpath(row.source_uri, folder): row.error_kind for row in rows}
    assert len(kinds) == len(rows)
    return kinds


def pipeline(*flags):
    return beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner", *flags]))


def test_a_scan_skips_what_is_no_photo(tmp_path):
    expected = {
        "a.JPG": None,
        "x/no suffix": None,
        "a.MOV": "video",
        "a.JPG.xmp": "sidecar",
        "notes.txt": "not_a_photo",
        "._a.JPG": "system_file",
        "x/Thumbs.db": "system_file",
    }
    make(tmp_path / ".in", *expected)
    assert kinds_in(tmp_path / ".in") == expected


def test_a_manifest_is_known_by_its_name():
    names = ["a.CSV", "gs://b/a.jsonl.gz", "a.xlsx", "a.jpg", "a.csv/b"]
    assert list(filter(is_manifest_name, names)) == names[:3]


def test_a_scan_follows_links_but_not_in_circles_or_into_the_output(tmp_path):
    make(tmp_path, "in/a.jpg", "elsewhere/b.jpg", "in/out/images/a.jpg")
    links = {"in/linked": "elsewhere", "elsewhere/back": "in", "alias": "in/out", "in/c.jpg": "no"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    found = kinds_in(tmp_path / "in", exclude=(str(tmp_path / "alias"),))
    assert set(found) == {"a.jpg", "linked/b.jpg", "c.jpg"}


OTHER_OUTPUT = ("dctshield.json", "images/a.jpg", "weak/x/b.jpg")


@pytest.mark.parametrize("pattern", ["", "/*", "/**/*.jpg"])
def test_any_runs_output_is_left_out(tmp_path, pattern):
    make(tmp_path, "a.jpg", "x/images/b.jpg")
    for output in ("trial", "x/y/trial"):
        make(tmp_path / output, *OTHER_OUTPUT)
    rows = list(read_manifests(f"{tmp_path}{pattern}"))
    photos = {row.source_uri for row in rows if not row.status}
    assert photos == {f"{tmp_path}/a.jpg", f"{tmp_path}/x/images/b.jpg"}
    if not pattern:
        assert kinds_in(tmp_path)["x/y/trial"] == "output_folder"


def test_an_output_deep_in_a_bucket_is_left_out():
    with stores.gcs() as bucket:
        store, kept = Store(bucket.options), ["x/y/a.jpg", "x/y/trial2/images/b.jpg"]
        for name in sorted([*kept, *(f"x/y/trial/{name}" for name in OTHER_OUTPUT)]):
            store.write(f"{bucket.url}/{name}", b"x")
        rows = list(read_manifests(Input(bucket.url, store)))
    assert {row.source_uri.removeprefix(f"{bucket.url}/"): row.error_kind for row in rows} == {
        **dict.fromkeys(kept),
        "x/y/trial": "output_folder",
    }


def test_an_output_is_no_input_but_its_images_may_be(tmp_path):
    make(tmp_path, *OTHER_OUTPUT)
    with pytest.raises(InputError, match="is the output of a run"):
        check_input(Input(str(tmp_path)))
    assert kinds_in(tmp_path / "images") == {"a.jpg": None}


def test_the_output_may_hold_the_input_but_not_be_it(tmp_path):
    make(tmp_path, "in/a.jpg")
    assert kinds_in(tmp_path / "in", exclude=(str(tmp_path),)) == {"a.jpg": None}
    with pytest.raises(InputError, match="both the input and the output"):
        check_input(Input(str(tmp_path), exclude=(str(tmp_path),)))


def test_an_unreadable_folder_or_name_fails_alone(tmp_path, monkeypatch):
    def scandir(folder, real=os.scandir):
        if str(folder).endswith(("locked", "lost+found")):
            raise PermissionError(13, "Permission denied")
        return real(folder)

    make(tmp_path, "a.jpg", "locked/b.jpg", "lost+found/c")
    expected = {"a.jpg": None, "locked": "unlisted", "lost+found": "system_folder"}
    try:
        make(tmp_path, "caf\udce9.jpg")
        expected["caf\\udce9.jpg"] = "bad_name"
    except OSError:
        pass  # This disk holds no such name.
    monkeypatch.setattr(os, "scandir", scandir)
    assert kinds_in(tmp_path) == expected


@pytest.mark.parametrize("name", ["a[1].jpg", "no suffix"])
def test_one_photo(tmp_path, name):
    (tmp_path / name).write_bytes(samples.encoded(samples.Image.new("RGB", (8, 8))))
    [row] = read_manifests(tmp_path / name)
    assert (row.source_uri, row.scanned, row.status) == (str(tmp_path / name), False, None)


@pytest.mark.parametrize("given", ["", "/", "/m.csv", "/*.csv", "/**/a.jpg", "/*/a.jpg"])
def test_default_source_root(tmp_path, given):
    make(tmp_path, "in [1]/m.csv")
    assert default_source_root(Input(f"{tmp_path}/in [1]{given}")) == f"{tmp_path}/in [1]"


@pytest.mark.parametrize(("given", "message"), [("none.csv", "no such file"), ("", "no photos")])
def test_an_input_without_photos_is_an_error(tmp_path, given, message):
    make(tmp_path, "a.mov")
    for read in (check_input, lambda source: list(read_manifests(source))):
        with pytest.raises(InputError, match=message):
            read(Input(str(tmp_path / given)))


def test_the_check_stops_early(tmp_path, monkeypatch):
    listed = []
    make(tmp_path, *(f"{n}/a.mov" for n in range(100)))
    children = LocalDisk.children
    monkeypatch.setattr(LocalDisk, "children", lambda s, f: listed.append(f) or children(s, f))
    check_input(Input(str(tmp_path)))
    assert len(listed) < 25


def test_a_manifest_is_streamed(tmp_path):
    (tmp_path / "m.csv").write_text("uri,note\n" + f"a.jpg,{'x' * 10_000}\n" * 1000)
    tracemalloc.start()
    count = sum(1 for _ in read_manifests(tmp_path / "m.csv"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1000
    assert peak < (tmp_path / "m.csv").stat().st_size / 4


def test_the_transform_gives_the_function_s_rows(tmp_path):
    make(tmp_path, "x/a.jpg", "x/y/z/w/b.jpg", "x/y/c.mov")
    (tmp_path / "m.csv").write_text("uri,id\na.jpg,007\n,8\n")
    (tmp_path / "wrong.csv").write_text("path\na.jpg\n")
    pq.write_table(pa.table({"uri": list("abcde")}), tmp_path / "m.parquet", row_group_size=2)
    expected = list(read_manifests(tmp_path / "*"))
    assert len(expected) == 11
    with pipeline("--direct_num_workers=2", "--direct_running_mode=multi_threading") as begin:
        rows = begin | ReadManifests(tmp_path / "*")
        assert rows.element_type is PhotoRow
        assert_that(rows | beam.Reshuffle(), equal_to(expected))


def test_the_transform_reads_nothing_at_launch_and_fails_without_photos(tmp_path):
    job = pipeline()
    _ = job | ReadManifests(tmp_path / "later")
    make(tmp_path, "later/a.mov")
    with pytest.raises(Exception, match="no photos"):
        job.run()
