"""A table may hold the photos themselves. Their bytes must reach no row and no message."""

import base64
import csv
import hashlib
import json
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import samples
from dctshield_transforms.manifests import Input, InputError, PhotoRow, check_input, read_manifests

PICTURE = samples.Image.effect_noise((24, 24), 60)
JPEG = samples.encoded(PICTURE, "JPEG")
COLUMNS = {
    "binary": pa.array([JPEG]),
    "large": pa.array([JPEG], pa.large_binary()),
    "dictionary": pa.array([JPEG]).dictionary_encode(),
    "struct": pa.array([{"bytes": JPEG, "path": "a.jpg"}]),
    "list": pa.array([[JPEG]]),
    "map": pa.array([[("a", JPEG)]], pa.map_(pa.string(), pa.binary())),
}
SPELLINGS = {
    "base64": lambda data: base64.b64encode(data).decode(),
    "data URL": lambda data: "data:image/x;base64," + base64.b64encode(data).decode(),
    "PostgreSQL": lambda data: "\\x" + data.hex(),
    "pandas": repr,
    "nested": lambda data: json.dumps({"bytes": base64.b64encode(data).decode()}),
}


def refusal(path, **options):
    with pytest.raises(InputError, match="`Protect`") as caught:
        check_input(Input(str(path), **options))
    assert len(str(caught.value)) < len(str(path)) + 400


def write_csv(path, *rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_parquet_column_of_photos_is_refused_or_left_unread(tmp_path, kind):
    path = tmp_path / "m.parquet"
    pq.write_table(pa.table({"image": COLUMNS[kind], "url": ["/a.jpg"], "label": [7]}), path)
    refusal(path, uri_column="image")
    refusal(path)
    [row] = read_manifests(Input(str(path), uri_column="url"))
    assert (row.source_uri, row.extra) == ("/a.jpg", {"label": "7"})


def test_a_column_of_masks_is_refused_rather_than_ignored(tmp_path):
    pq.write_table(pa.table({"uri": ["/a.jpg"], "mask_uri": [JPEG]}), tmp_path / "m.parquet")
    refusal(tmp_path / "m.parquet")


def test_locations_and_ids_that_are_stored_as_bytes_are_read(tmp_path):
    ids = pa.array([uuid.UUID(int=1).bytes] * 2, pa.uuid())
    pq.write_table(pa.table({"uri": [b"/a.jpg", JPEG], "id": ids}), tmp_path / "m.parquet")
    good, bad = read_manifests(tmp_path / "m.parquet")
    assert (good.source_uri, good.extra) == ("/a.jpg", {"id": str(uuid.UUID(int=1))})
    assert (bad.source_uri, bad.error) == ("", f"{tmp_path}/m.parquet, row 2: uri is not text")


@pytest.mark.parametrize("name", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "AVIF"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_photo_that_is_written_as_text(tmp_path, spelling, name):
    text = SPELLINGS[spelling](samples.encoded(PICTURE, name))
    refusal(write_csv(tmp_path / "all.csv", ["uri"], [text], [text]))
    mixed = write_csv(
        tmp_path / "m.csv", ["uri", "image", "id"], [text, "", 1], ["/a.jpg", text, 2]
    )
    bad, good = read_manifests(mixed)
    assert (bad.source_uri, bad.error_kind, good.extra) == ("", "bad_row", {"id": "2"})
    assert len(bad.error) < len(str(mixed)) + 200


def test_long_values_that_are_no_photos_stay(tmp_path):
    values = ["ffd8ff" + hashlib.sha512().hexdigest()[6:], "https://h.invalid/9j/" + "a" * 99]
    [row] = read_manifests(write_csv(tmp_path / "m.csv", ["uri", "a", "b"], ["a.jpg", *values]))
    assert list(row.extra.values()) == values


def test_a_row_of_ones_own_keeps_no_bytes():
    row = PhotoRow("db", 1, b"/a.jpg", extra={"image": {"bytes": JPEG}, "raw": JPEG, "id": 7})
    assert (row.source_uri, row.extra) == ("/a.jpg", {"id": "7"})
    failed = PhotoRow("db", 1, memoryview(JPEG))
    assert (failed.source_uri, failed.error_kind) == ("", "bad_row")
