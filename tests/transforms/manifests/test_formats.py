import csv
import datetime
import gzip
import io
import json
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dctshield_transforms.manifests import Input, InputError, check_input, read_manifests

CLEAN = 'uri,mask_uri,preset,id\né #1%*[.jpg,m.png,fast,007\n"x/b, c.jpg",,,1.50\n'
JSON = (
    '{"uri": "é #1%*[.jpg", "maskUri": "m.png", "preset": "fast", "id": "007"}\n\n'
    '{"URI": "x/b, c.jpg", "mask_uri": null, "id": 1.50}\n'
)
SEMICOLONS = "uri;mask_uri;preset;id\né #1%*[.jpg;m.png;fast;007\nx/b, c.jpg;;;1.50\n"
SAVED = {
    "clean.csv": CLEAN,
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "unended.csv": CLEAN.strip(),
    "semicolons.csv": SEMICOLONS,
    "sep.csv": "sep=;\n" + SEMICOLONS,
    "tabs.tsv": SEMICOLONS.replace(";", "\t"),
    "tabs.txt": SEMICOLONS.replace(";", "\t"),
    "header.CSV": CLEAN.replace("uri,mask_uri,preset", " URI ,Mask URI,Preset"),
    "title.csv": 'Photos; "spring, 2020,,,\n\n,,,\n' + CLEAN,
    "empty-rows.csv": CLEAN.replace("\n", "\n,,,\n \n"),
    "empty-columns.csv": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "spaced.csv": "uri, mask_uri, preset, id\né #1%*[.jpg , m.png, Fast, 007\n"
    '"x/b, c.jpg", , , 1.50',
    "joined.csv": CLEAN.replace('\n"', '\n\ufeffuri,mask_uri,preset,id\n"'),
    "backslash.csv": CLEAN.replace("x/", "x\\"),
    "total.csv": CLEAN + "Total,,,8.5\n",
    "fenced.csv": f"```csv\n{CLEAN}```\n\n",
    "fenced.jsonl": f"\n```jsonl\n{JSON}```",
    "fenced.json": "~~~json\n[" + JSON.replace("\n\n", ",\n") + "]\n~~~\n",
    "lines.jsonl": JSON,
    "part-00000": JSON,
    "array.json": "[\n " + JSON.replace("\n\n", ",\n") + "]",
    "json_agg": "\ufeff[" + JSON.replace("\n\n", ", ").strip() + "]",
    "psql-unaligned": SEMICOLONS.replace(";", "|") + "(2 rows)\n",
    "psql": "     uri     | mask_uri | preset |  id  \n-------------+----------+--------+------\n"
    " é #1%*[.jpg | m.png    | fast   | 007 \n x/b, c.jpg  |          |        | 1.50\n"
    "(2 rows)\n\n",
}


def rows_of(folder, name, content, **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    source = Input(str(folder / name), **options)
    check_input(source)
    return list(read_manifests(source))


@pytest.mark.parametrize("form", ["plain", "zipped", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, name, form):
    data, zipped = SAVED[name].encode(), form == "zipped"
    if form.startswith("utf"):
        data = ("\ufeff" + SAVED[name].removeprefix("\ufeff")).encode(form)
    rows = rows_of(tmp_path, name + ".gz" * zipped, gzip.compress(data) if zipped else data)
    assert [(*row[1:6], row.status) for row in rows] == [
        (1, f"{tmp_path}/é #1%*[.jpg", f"{tmp_path}/m.png", "fast", {"id": "007"}, None),
        (2, f"{tmp_path}/x/b, c.jpg", None, None, {"id": "1.50"}, None),
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.txt", '# photos\na.jpg\r\n\n#1, 2.jpg\n"b c.jpg"'),
        ("m.txt", "uri\na.jpg\n#1, 2.jpg\nb c.jpg"),
        ("m.txt", "```\r\na.jpg\r\n#1, 2.jpg\r\nb c.jpg\r\n```\r\n"),
        ("m.json", '["a.jpg", "#1, 2.jpg", "b c.jpg"]'),
        ("m.csv", 'a.jpg\n"#1, 2.jpg"\nb c.jpg'),
        ("m.csv", 'URI\na.jpg\n#1, 2.jpg\n"b c.jpg"'),
    ],
)
def test_lists(tmp_path, name, text):
    found = [row.source_uri for row in rows_of(tmp_path, name, text)]
    assert found == [f"{tmp_path}/{photo}" for photo in ("a.jpg", "#1, 2.jpg", "b c.jpg")]


def test_output_name_is_a_column_of_its_own(tmp_path):
    rows = rows_of(tmp_path, "m.csv", "uri,Output Name\na.heic, web/007.jpg\nb.jpg,\n")
    assert [(row.output_name, row.extra) for row in rows] == [("web/007.jpg", {}), (None, {})]


def test_a_fence_inside_a_value_stays(tmp_path):
    [row] = rows_of(tmp_path, "m.csv", 'uri,note\na.jpg,"run\n```\n\nls\n```\n"\n')
    assert row.extra == {"note": "run\n```\n\nls\n```\n"}


def test_a_row_that_names_a_photo_is_no_total(tmp_path):
    rows = rows_of(tmp_path, "m.csv", "brand,uri\nTotal,/a.jpg\nTotal,\n")
    assert [row.source_uri for row in rows] == ["/a.jpg"]


def test_a_byte_that_is_not_text_makes_no_folder(tmp_path):
    _, row = rows_of(tmp_path, "m.csv", "uri,note\na.jpg,\ncafé.jpg,©\n".encode("cp1252"))
    assert (row.error_kind, row.source_uri) == ("bad_row", f"{tmp_path}/caf\\udce9.jpg")


def test_parquet_values_become_text(tmp_path):
    columns = {
        "Path": ["a.jpg", None, "c.jpg"],
        "n": [7, None, 2**62],
        "tags": [["é"], None, []],
        "day": [datetime.date(2020, 1, 2), None, None],
    }
    pq.write_table(pa.table(columns), tmp_path / "m", row_group_size=2)
    rows = list(read_manifests(Input(str(tmp_path / "m"), uri_column="path")))
    assert [(row.manifest_row, row.status, row.extra) for row in rows] == [
        (1, None, {"n": "7", "tags": '["é"]', "day": "2020-01-02"}),
        (2, "failed", {}),
        (3, None, {"n": str(2**62), "tags": "[]"}),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b",,x", "uri is empty"),
        (b"b, c.jpg,fast,x", "4 values for the 3 columns"),
        (b'"b.jpg,x', "quotes do not pair up"),
        (b"b.jpg,quick,x", "preset must be one of robust"),
        (b"caf\xe9.jpg,,x", "save it as UTF-8"),
        (b"b\0.jpg,,x", "holds a NUL"),
        (b"C:\\photos\\b.jpg,,x", "Windows path"),
    ],
)
def test_a_bad_row_fails_alone(tmp_path, line, cause):
    rows = rows_of(
        tmp_path, "m.csv", b"uri,preset,note\na.jpg,,x\n" + line + b'\nc.jpg,,"y"\nd.jpg'
    )
    assert [row.error_kind for row in rows] == [None, "bad_row", None, None]
    assert rows[1].error.startswith(f"{tmp_path}/m.csv, line 3: ")
    assert cause in rows[1].error
    assert json.dumps(rows, ensure_ascii=False).encode()


def test_a_bad_json_line_fails_alone(tmp_path):
    lines = ['{"uri": "a', "[1]", '{"id": 1}', '{"uri": "\\ud800"}', '{"uri": "a", "o": {"n": 1}}']
    rows = rows_of(tmp_path, "m.jsonl", "\n".join(lines))
    assert [row.status for row in rows] == ["failed"] * 4 + [None]
    assert rows[-1].extra == {"o": '{"n": 1}'}


def test_quotes_in_a_tsv_that_never_quotes_are_kept(tmp_path):
    rows = rows_of(
        tmp_path, "m.tsv", 'uri\tnote\na.jpg\t"Hi" she said\nb.jpg\t"open\nc.jpg\t5"\x20x\n'
    )
    assert [row.extra["note"] for row in rows] == ['"Hi" she said', '"open', '5" x']


def test_repeated_and_unnamed_columns_lose_nothing(tmp_path):
    [row] = rows_of(tmp_path, "m.csv", "uri,tag,tag,\na.jpg, x ,y\0,z\n")
    assert row.extra == {"tag": " x ", "tag 3": "y\0", "column 4": "z"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.csv", "Title\npath;id\na.jpg;1\n", r"m.csv, line 2: .* 'path', 'id'.*--uri-column"),
        ("m.csv", "path\na.jpg\n", "line 1: .* found are 'path'"),
        ("m.txt", "id,path\n1,a.jpg\n", "line 1: .* found are 'id', 'path'"),
        ("m.csv", "a.jpg,1\nuri,id\nb.jpg,2\n", "line 1: no column"),
        ("m.csv", "uri,URI\na.jpg,b.jpg\n", "line 1: several columns mean 'uri'"),
        ("m.jsonl", '{"path": "a.jpg"}', "line 1: .* found are 'path'"),
        ("m.json", '{\n"photos": []\n}', "give an array of objects"),
        ("m.json", '[{"uri": "a.jpg"},\n{"uri"', "not valid: .* line 2"),
        ("m.json", '[{"path": "a.jpg"}]', "row 1: .* found are 'path'"),
        ("m.json", "[]", "no photos"),
        ("m.csv", b"uri\x01\0\x02", "--manifest-encoding"),
        ("m.xlsx", b"PK\x03\x04", "not a sound workbook"),
        ("m.txt", "2024-01-02 03:04:05       1451 a.jpg\n", "give the s3:// prefix itself"),
        ("m.avro", b"Obj\1\4\0", "neither a manifest nor a photo"),
        ("m.duckdb", b"12345678DUCK@\0\0\0", "duckdb -csv"),
        ("m.parquet", b"PAR1 cut", "damaged or cut short"),
        pytest.param("m.txt", "a" * 2**21, "line 1: over the limit", id="long"),
        ("m.csv", "uri\n\n", "no photos"),
        ("m.csv", "", "no photos"),
    ],
)
def test_an_unusable_manifest_is_explained(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        rows_of(tmp_path, name, content)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_can_be_named(tmp_path, encoding):
    [row] = rows_of(tmp_path, "m.csv", "uri\né.jpg\n".encode(encoding), encoding=encoding)
    assert row.source_uri == f"{tmp_path}/é.jpg"


def test_a_typed_accent_finds_the_file_that_a_mac_saved(tmp_path):
    photo = tmp_path / "é" / unicodedata.normalize("NFD", "é.jpg")
    photo.parent.mkdir()
    photo.touch()
    [row] = rows_of(tmp_path, "m.txt", "é/é.jpg")
    assert photo.samefile(row.source_uri)


def test_a_manifest_that_is_cut_short_says_so_in_a_row(tmp_path):
    data = gzip.compress("".join(f"{n}.jpg\n" for n in range(4000)).encode())
    *rows, last = rows_of(tmp_path, "m.txt.gz", data[:-20])
    assert [row.source_uri for row in rows] == [f"{tmp_path}/{n}.jpg" for n in range(len(rows))]
    assert (last.error_kind, last.manifest_uri) == ("bad_manifest", f"{tmp_path}/m.txt.gz")


def test_signatures_are_kept_for_fetching_only(tmp_path):
    url = "https://me:hunter2@h.invalid/a.jpg?sig=hunter2&sv=2024-11-04"
    [row] = rows_of(tmp_path, "m.csv", f"uri,mask_uri\n{url},{url}\n")
    assert row.source_uri == row.mask_uri == "https://h.invalid/a.jpg"
    assert row.source_location == row.mask_location == url
    assert "hunter2" not in repr(row)


cells = st.text(st.sampled_from('ab0 é,;\t|"\n\r#%*[/.\\'), max_size=8)


@given(st.lists(st.tuples(cells, cells), min_size=1), st.sampled_from([*",;\t", "json", "parquet"]))
def test_rows_in_equal_rows_out(tmp_path_factory, table, form):
    records = [{"uri": uri, "id": str(n), "note": note} for n, (uri, note) in enumerate(table)]
    if form == "parquet":
        buffer = io.BytesIO()
        pq.write_table(pa.Table.from_pylist(records), buffer, row_group_size=3)
    elif form == "json":
        buffer = io.StringIO("\n".join(map(json.dumps, records)))
    else:
        writer = csv.DictWriter(buffer := io.StringIO(), records[0], delimiter=form)
        writer.writeheader()
        writer.writerows(records)
    rows = rows_of(tmp_path_factory.getbasetemp(), "property", buffer.getvalue())
    assert [(row.manifest_row, row.extra) for row in rows] == [
        (n + 1, {"id": str(n), "note": note}) for n, (_, note) in enumerate(table)
    ]
