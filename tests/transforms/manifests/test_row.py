"""Rows of one's own hold what a database gives, and every one of them can cross a shuffle."""

import datetime
import decimal
import pickle
import uuid
from pathlib import Path

import apache_beam as beam
import numpy as np
import pytest

from dctshield_transforms.manifests import PhotoRow


def shuffled(row):
    coder = beam.coders.registry.get_coder(PhotoRow)
    assert isinstance(coder, beam.coders.RowCoder)
    assert coder.decode(coder.encode(row)) == pickle.loads(pickle.dumps(row)) == row
    return row


@pytest.mark.parametrize(
    ("given", "number", "extra"),
    [
        (7, 7, {}),
        (np.int64(7), 7, {}),
        (None, None, {}),
        ("A006", None, {"manifest_row": "A006"}),
        ("007", None, {"manifest_row": "007"}),
        (2**63, None, {"manifest_row": str(2**63)}),
        (uuid.UUID(int=1), None, {"manifest_row": "00000000-0000-0000-0000-000000000001"}),
    ],
)
def test_an_id_that_is_no_integer_moves_to_extra(given, number, extra):
    row = shuffled(PhotoRow("products", given, "/a.jpg"))
    assert (row.manifest_row, row.extra, row.status) == (number, extra, None)


def test_values_become_text_and_nulls_and_bytes_are_left_out():
    day = datetime.date(2020, 1, 2)
    extra = {"n": 7, "price": decimal.Decimal("1.50"), "sold": True, "day": day, "tags": ["é"]}
    extra |= {"none": None, "nan": float("nan"), "blob": memoryview(b"a\xff"), 5: "", "s": "\udce9"}
    row = shuffled(PhotoRow(None, 1, Path("/a.jpg"), "", float("nan"), extra, day, output_name=12))
    assert row[:5] == ("", 1, "/a.jpg", None, None)
    assert (row.source_version, row.output_name) == ("2020-01-02", "12")
    assert row.extra == {
        **{"n": "7", "price": "1.50", "sold": "true", "day": "2020-01-02", "tags": '["é"]'},
        **{"5": "", "s": "\\udce9"},
    }


@pytest.mark.parametrize("source", [None, "", float("nan")])
def test_a_row_without_a_source_fails_alone(source):
    row = shuffled(PhotoRow("products", 1, source, extra=None))
    assert (row.source_uri, row.status, row.error_kind) == ("", "failed", "bad_row")
