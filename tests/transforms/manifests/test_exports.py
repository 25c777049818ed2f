"""Inputs as cloud tools, spreadsheets, databases and shells hand them over."""

import datetime
import gzip
import io
import os
import sqlite3
import sys
import tarfile
import zipfile

import apache_beam as beam
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to

import samples
from dctshield_transforms.manifests import (
    Input,
    InputError,
    ReadManifests,
    check_input,
    default_source_root,
    json_rows,
    read_manifests,
)

WHEN = "2024-05-06T07:08:09Z"


def write(path, content="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def outcomes(location, **options):
    source = Input(str(location), **options)
    check_input(source)
    return [(row.source_uri, row.error_kind) for row in read_manifests(source)]


@pytest.mark.parametrize(
    "lines",
    [
        [
            "gs://bkt/a, b.jpg",
            "",
            "gs://bkt/x/:",
            "gs://bkt/x/",
            "gs://bkt/x/c.mov",
            "gs://bkt/y/:",
        ],
        ["gs://bkt/a, b.jpg", "gs://bkt/x/", "gs://bkt/x/c.mov"],
        [
            f"     12345  {WHEN}  gs://bkt/a, b.jpg",
            "gs://bkt/x/:",
            f"         0  {WHEN}  gs://bkt/empty/",
            f"  1.42 KiB  {WHEN}  gs://bkt/x/c.mov",
            "TOTAL: 3 objects, 13799 bytes (13.48 KiB)",
        ],
    ],
    ids=["-r", "**", "-lr"],
)
@pytest.mark.parametrize("name", ["list.txt", "list.csv"])
@pytest.mark.parametrize("ending", ["\r\n", "  \n"], ids=["windows", "copied from a terminal"])
def test_a_bucket_listing_gives_its_objects(tmp_path, name, lines, ending):
    found = outcomes(write(tmp_path / name, ending.join(lines)))
    assert found == [("gs://bkt/a, b.jpg", None), ("gs://bkt/x/c.mov", "video")]


def test_a_folder_that_a_listing_did_not_enter_is_not_lost_silently(tmp_path):
    listing = f"  5  {WHEN}  gs://bkt/a.jpg\n{' ' * 33}gs://bkt/x/\n"
    _, folder = read_manifests(write(tmp_path / "list.txt", listing))
    assert (folder.status, folder.source_uri) == ("failed", "gs://bkt/x/")
    assert "list it with -r" in folder.error


@pytest.mark.parametrize("options", [{}, {"uri_column": "name"}])
def test_a_gcs_inventory(tmp_path, options):
    report = (
        "project,bucket,name,timeDeleted\n1,bkt,x/../a+%20.jpg,\n1,bkt,x/,\n1,bkt,a.xmp,\n"
        f"1,bkt,old.jpg,{WHEN}\n1,s3://other,b.jpg,\n1,,c.jpg,\n"
    )
    assert outcomes(write(tmp_path / "report.csv", report), **options) == [
        ("gs://bkt/x/../a+%20.jpg", None),
        ("gs://bkt/x/", "not_a_photo"),
        ("gs://bkt/a.xmp", "sidecar"),
        ("gs://bkt/old.jpg", "old_version"),
        ("s3://other/b.jpg", None),
        (f"{tmp_path}/c.jpg" if options else "", "bad_row"),
    ]


@pytest.mark.parametrize(
    "name", ["bkt/daily/data/1.csv.gz", "0a1b2c3d-1111-2222-3333-0a1b2c3d4e5f.csv.gz", "1.parquet"]
)
def test_an_s3_inventory_with_all_versions(tmp_path, name):
    if name.endswith("parquet"):
        columns = {"bucket": ["bkt"] * 3, "key": ["my trip/é+.jpg", "b.jpg", "b.jpg"]}
        columns |= {"is_latest": [True, True, False], "is_delete_marker": [False, True, False]}
        pq.write_table(pa.table(columns), tmp_path / name)
    else:
        rows = (
            '"bkt","my+trip/%C3%A9%2B.jpg","v1","true","false","9"\n'
            '"bkt","b.jpg","v3","true","true",""\n"bkt","b.jpg","v2","false","false","9"\n'
        )
        write(tmp_path / name, gzip.compress(rows.encode()))
    old = ("s3://bkt/b.jpg", "old_version")
    assert outcomes(tmp_path / name) == [("s3://bkt/my trip/é+.jpg", None), old, old]


def test_other_tables_are_not_taken_for_inventories(tmp_path):
    own = write(tmp_path / "own.csv", "uri,bucket,name\na.jpg,square,Ada\n")
    assert outcomes(own) == [(f"{tmp_path}/a.jpg", None)]
    with pytest.raises(InputError, match="no column is called 'uri'"):
        outcomes(
            write(tmp_path / "portraits/bare.csv", '"portraits","a.jpg"\n"portraits","b.jpg"\n')
        )


def test_a_file_url_loses_its_escapes_unless_it_exists_as_typed(tmp_path):
    write(tmp_path / "50%25.jpg")
    urls = ["file://{}/my%20trip.jpg", "file://localhost{}/caf%C3%A9.jpg", "file:{}/a%23.jpg"]
    urls += ["file://{}/50%25.jpg", "{}/b%20c.jpg"]
    write(tmp_path / "my list.txt", "\n".join(url.format(tmp_path) for url in urls))
    names = ["my trip.jpg", "café.jpg", "a#.jpg", "50%25.jpg", "b%20c.jpg"]
    found = outcomes((tmp_path / "my list.txt").as_uri())
    assert found == [(f"{tmp_path}/{name}", None) for name in names]


@pytest.mark.parametrize("pattern", ["*", "**/*"])
def test_sparks_markers_are_no_manifests(tmp_path, pattern):
    write(tmp_path / "part-0.csv", "uri\n/a.jpg\n")
    for name in ("_SUCCESS", "_started_7", "_committed_7", "_metadata", ".part-0.csv.crc"):
        write(tmp_path / name, '{"added": []}')
    write(tmp_path / "_temporary/0/part-1.csv", "uri\n/half.jpg\n")
    found = outcomes(tmp_path / pattern)
    assert [row for row in found if row[1] not in ("system_file", "system_folder")] == [
        ("/a.jpg", None)
    ]


def test_a_json_array_may_be_one_long_line_up_to_its_limit(tmp_path, monkeypatch):
    path = write(tmp_path / "m.json", f'[{{"uri": "/a.jpg", "note": "{"x" * 2**20}"}}, 7]')
    assert outcomes(path) == [("/a.jpg", None), ("", "bad_row")]
    monkeypatch.setattr(json_rows, "MAX_ARRAY_CHARS", 2**20)
    with pytest.raises(InputError, match="over the limit"):
        outcomes(path)


def workbook(path, hidden=(), **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("given", ["m.xlsx", "*.xlsx"])
def test_a_workbook_gives_the_sheet_that_lists_photos(tmp_path, given):
    photos = [
        [],
        [None, "Spring, 2020"],
        [None, "URI", "id", "price", "day", "note"],
        [None, "é, b.jpg", 7, 1.5, datetime.date(2020, 1, 2), 'two\n"lines"'],
        [],
        [None, None, "008"],
    ]
    old = [["uri"], ["old.jpg"]]
    workbook(tmp_path / "m.xlsx", ["old"], cover=[["Read me"]], old=old, photos=photos)
    first, second = read_manifests(tmp_path / given)
    assert (first.manifest_row, first.source_uri) == (1, f"{tmp_path}/é, b.jpg")
    assert first.extra == {"id": "7", "price": "1.5", "day": "2020-01-02", "note": 'two\n"lines"'}
    assert (second.extra["id"], second.error) == ("008", f"{tmp_path}/m.xlsx, line 6: uri is empty")


def test_a_workbook_that_is_unclear_is_explained(tmp_path):
    table = [["uri"], ["a.jpg"]]
    with pytest.raises(InputError, match="sheets 'live', 'withdrawn': each lists photos"):
        outcomes(workbook(tmp_path / "two.xlsx", live=table, withdrawn=table))
    with pytest.raises(InputError, match="the columns found are 'path'"):
        outcomes(workbook(tmp_path / "other.xlsx", live=[["path"], ["a.jpg"]]))


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz", "zip"])
def test_an_archive_is_told_to_unpack(tmp_path, name):
    photo = write(tmp_path / "a.jpg")
    if name.endswith("zip"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.write(photo)
    else:
        with tarfile.open(tmp_path / name, "w:" + name[6:]) as archive:
            archive.add(photo)
    with pytest.raises(InputError, match="an archive, is not read; unpack it"):
        outcomes(tmp_path / name)


def test_a_workbook_without_its_suffix_is_no_archive(tmp_path):
    path = workbook(tmp_path / "export", live=[["uri"], ["/a.jpg"]])
    assert outcomes(path) == [("/a.jpg", None)]


@pytest.mark.parametrize("name", ["catalogue.db", "Lightroom.lrcat", "catalogue", "m.csv"])
def test_a_database_file_is_told_how_to_export(tmp_path, name):
    database = sqlite3.connect(tmp_path / name)
    database.execute("CREATE TABLE photos (uri)")
    database.close()
    with pytest.raises(InputError, match="sqlite3 -header -csv"):
        outcomes(tmp_path / name)


@pytest.mark.parametrize(
    ("address", "way"),
    [("bq://p.d.t", "bq extract"), ("postgresql://h.invalid/d?pass=hunter2", "psql --csv")],
)
def test_a_database_address_is_told_how_to_export(address, way):
    with pytest.raises(InputError, match=way) as caught:
        Input(address)
    assert "hunter2" not in str(caught.value)


def test_standard_input_serves_the_check_the_function_and_the_transform(tmp_path, monkeypatch):
    reading, writing = os.pipe()
    os.write(writing, b"uri,id\nx/a.jpg,7\n")
    os.close(writing)
    monkeypatch.chdir(tmp_path)
    with open(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        check_input(Input("-"))
        [row] = read_manifests("-")
        with beam.Pipeline("FnApiRunner") as pipeline:
            assert_that(pipeline | ReadManifests("-"), equal_to([row]))
    assert row[:3] == ("-", 1, f"{tmp_path}/x/a.jpg")
    assert default_source_root(Input("-")) == str(tmp_path)


@pytest.mark.parametrize(
    ("data", "message"), [(b"", "no photos"), (b"\xff\xd8\xff\xe0\0", "neither a manifest")]
)
def test_standard_input_that_lists_nothing_is_an_error(monkeypatch, data, message):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    with pytest.raises(InputError, match=message):
        check_input(Input("-"))


def test_a_glob_that_the_shell_expanded_gives_what_the_quoted_one_does(tmp_path):
    for name in ("a.jpg", "a.mov", "trip/b.jpg", "out/images/a.jpg", "trial/dctshield.json"):
        write(tmp_path / name)
    write(tmp_path / "m.csv", "uri\nelsewhere/c.jpg\n")
    first, *more = sorted(map(str, tmp_path.iterdir()))
    exclude = (str(tmp_path / "out"),)
    found = outcomes(first, more=more, exclude=exclude)
    assert sorted(found) == sorted(outcomes(tmp_path / "*", exclude=exclude))
    photos = [os.path.relpath(uri, tmp_path) for uri, kind in found if not kind]
    assert photos == ["a.jpg", "elsewhere/c.jpg", "trip/b.jpg"]
    with pytest.raises(InputError, match=r"none\.jpg: no such file"):
        check_input(Input(first, more=[str(tmp_path / "none.jpg")]))


@pytest.mark.parametrize(
    ("other", "root"), [("trip/b.jpg", "trip"), ("trip 2/c.jpg", ""), ("trip 2", ""), ("/", "trip")]
)
def test_the_root_of_several_inputs_holds_them_all(tmp_path, other, root):
    first, *_ = [write(tmp_path / n) for n in ("trip/a.jpg", "trip/b.jpg", "trip 2/c.jpg")]
    assert default_source_root(Input(first, more=[tmp_path / other])) == str(tmp_path / root)


SHARED = samples.SHARED / "inputs"
BUCKET = "gs://no-bucket"


@pytest.mark.skipif(not SHARED.exists(), reason="needs the collection of reported inputs")
@pytest.mark.parametrize(
    ("name", "sources"),
    [
        ("excel-unicode-text.txt", ["a.jpg", "café.jpg"]),
        ("excel-cp1252.csv", ["a.jpg", "caf\\udce9.jpg"]),
        ("file-urls.txt", ["/photos/my trip.jpg", "/photos/café.jpg", "/photos/a.jpg"]),
        ("gsutil-ls-l.txt", [f"{BUCKET}/a.jpg", f"{BUCKET}/b.jpg"]),
        ("gsutil-ls-r.txt", [f"{BUCKET}/2024/a.jpg", f"{BUCKET}/2025/b.jpg"]),
        ("gcs-inventory.csv", [f"{BUCKET}/2024/a.jpg"]),
        ("array.json", ["a.jpg", "b.jpg"]),
        ("spark/*", ["/photos/a.jpg"]),
    ],
)
def test_a_reported_manifest(name, sources):
    found = [(uri.removeprefix(f"{SHARED}/"), kind) for uri, kind in outcomes(SHARED / name)]
    assert found == [(uri, "bad_row" if "\\" in uri else None) for uri in sources]
