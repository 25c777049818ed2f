import io
import typing
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dctshield_transforms.archive import ledger, rows
from dctshield_transforms.archive.faults import RunError
from dctshield_transforms.archive.output import Output
from dctshield_transforms.archive.records import Failure, File, Record
from dctshield_transforms.archive.rows import ResultRow

FIRST, SECOND, THIRD = [n for n in map(str, range(400)) if ledger.shard_of(n) == "00"][:3]


def done(name, at):
    return Record(name, file=File("protected", f"images/{name}"), recorded_at=at)


@pytest.fixture
def book(tmp_path):
    return ledger.Ledger(Output.open(str(tmp_path)))


def test_overlapping_folds_lose_nothing_and_leave_one_table(book, tmp_path):
    book.add(done(FIRST, "1"), "work")
    book.add(done(SECOND, "1"), "work")

    def overtake(_):
        book.add(done(SECOND, "2"), "more work")
        book.add(done(THIRD, "2"), "work")
        book.fold("00")

    book.fold("00", overtake)
    [table] = (tmp_path / "current").iterdir()
    stored = {row.name: row.recorded_at for row in rows.from_parquet(table.read_bytes())}
    assert stored == {FIRST: "1", SECOND: "2", THIRD: "2"}
    assert book.unfolded_shards() == []


def test_a_transient_failure_does_not_unpublish_and_an_old_row_does_not_displace():
    known = {FIRST: done(FIRST, "2"), SECOND: done(SECOND, "2")}
    stale = done(SECOND, "1").as_row()._replace(reason="refreshed", extra={"id": "old"})
    failure = Failure("failed", "storage", "timed out")
    ledger.note(known, [ResultRow(name=FIRST, **failure._asdict()), stale])
    assert known == {FIRST: done(FIRST, "2")._replace(failure=failure), SECOND: done(SECOND, "2")}


def test_a_forgotten_name_leaves_the_table(book):
    book.add(record := done(FIRST, rows.now()), "work")
    book.add(done(SECOND, rows.now()), "work")
    book.fold("00")
    book.forget(record)
    assert list(book.read("00")) == [SECOND]
    book.fold("00")
    assert [row.name for row in book.rows()] == [SECOND]


def test_a_record_holds_every_column_of_its_row():
    values = {str: "x", int: 7, float: 0.5, bool: True}
    hints = typing.get_type_hints(ResultRow)
    filled = {
        column: values.get(hint) or values[typing.get_args(hint)[0]]
        for column, hint in hints.items()
        if column not in ("extra", "outdated", "schema_version")
    }
    row = ResultRow(**filled, extra={"id": "1"})
    assert Record.from_row(row).as_row() == row


def test_a_record_is_later_than_the_one_it_replaces_whatever_the_clock():
    future = "2999-01-01T00:00:00.000000+00:00"
    assert rows.now(after=future) > future


def test_columns_may_come_and_go_but_a_later_version_is_refused():
    def stored(version):
        buffer = io.BytesIO()
        pq.write_table(pa.table({"name": ["a"], "novel": [1], "schema_version": [version]}), buffer)
        return list(rows.from_parquet(buffer.getvalue()))

    assert stored(1) == [ResultRow(name="a", schema_version=1)]
    with pytest.raises(RunError, match="upgrade dctshield"):
        stored(rows.SCHEMA_VERSION + 1)


COLUMNS = {
    "name": st.none() | st.text(),
    "extra": st.dictionaries(st.text(), st.text(), max_size=3),
    "latent_ratios": st.dictionaries(st.text(), st.floats(0, 2), max_size=2),
}


@given(st.lists(st.fixed_dictionaries(COLUMNS).map(lambda columns: ResultRow(**columns))))
def test_rows_come_back_from_parquet_as_they_were(written):
    with mock.patch.object(rows, "_BATCH_ROWS", 5):
        data = rows.to_parquet(written)
    with mock.patch.object(rows, "_BATCH_ROWS", 3):
        assert list(rows.from_parquet(data)) == written
