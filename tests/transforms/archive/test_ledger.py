import io
import typing
from collections.abc import Sequence
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dctshield_transforms import Run, RunError
from dctshield_transforms.archive.model import rows
from dctshield_transforms.archive.model.records import Failure, Record, Source
from dctshield_transforms.archive.model.rows import File, ResultRow
from dctshield_transforms.archive.state import ledger, run_files
from dctshield_transforms.archive.state.output import Output
from dctshield_transforms.storage import sha256

FIRST, SECOND, THIRD = [n for n in map(str, range(400)) if ledger.shard_of(n) == "00"][:3]


def done(name, at, source=None, data=b""):
    file = File("protected", f"images/{name}.jpg", output_sha256=sha256(data))
    return Record(name, source=Source(f"/in/{source or name}"), files=(file,), recorded_at=at)


@pytest.fixture
def output(tmp_path):
    return Output.open(str(tmp_path))


@pytest.fixture
def book(output):
    return ledger.Ledger(output)


def test_overlapping_folds_lose_nothing_and_leave_one_table(book, tmp_path):
    book.add(done(FIRST, "1"))
    book.add(done(SECOND, "1"))

    def overtake(_):
        book.add(done(SECOND, "2"))
        book.add(done(THIRD, "2"))
        book.fold("00")

    book.fold("00", overtake)
    [table] = (tmp_path / "current").iterdir()
    stored = {row.name: row.recorded_at for row in rows.from_parquet(table.read_bytes())}
    assert stored == {FIRST: "1", SECOND: "2", THIRD: "2"}
    assert book.unfolded_shards() == []


def test_a_names_files_belong_to_the_last_photo_and_the_other_keeps_its_record(book):
    book.add(done(FIRST, "1", "a"))
    book.add(done(FIRST, "2", "b"))
    book.add(done(FIRST, "3", "c")._replace(files=(), failure=Failure("failed", "empty", "")))
    found = {r.source.source_uri: r.failure and r.failure.error_kind for r in book.records()}
    assert found == {"/in/a": "name_taken", "/in/b": None, "/in/c": "empty"}


def test_a_rename_that_schema_2_left_unfolded_forgets_the_old_name(book):
    book.add(done(FIRST, "1"))
    book.add(Record(FIRST, recorded_at="2"))
    assert book.read("00") == {}


def test_a_pending_record_counts_once_its_file_is_there(book, output):
    run = Run(input=".", output=output.url)
    run_files.mark_running(output, run)
    book.add(done(FIRST, "1", data=b"old"))
    book.announce(done(FIRST, "2", data=b"new"), run.id, [""], None)
    book.announce(done(SECOND, "2", data=b"never written"), run.id, [""], None)
    for data, counting in ((b"old", "1"), (b"new", "2")):
        output.write(f"images/{FIRST}.jpg", data)
        book.fold("00")
        assert [record.recorded_at for record in book.records()] == [counting]
    assert book.unfolded_shards() == ["00"]
    book.fold("00", ended=run.id)
    assert book.unfolded_shards() == []


def test_a_record_holds_every_column_of_its_row():
    values = {str: "x", int: 7, float: 0.5, bool: True}
    values[Sequence[File]] = (File("weak", "x", rendition="9"), File("failed", rendition="8"))
    filled = {
        column: values.get(hint) or values[typing.get_args(hint)[0]]
        for column, hint in typing.get_type_hints(ResultRow).items()
        if column not in ("outdated", "schema_version")
    }
    row = ResultRow(**filled)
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
    "aliases": st.lists(st.text(), max_size=2).map(tuple),
    "latent_ratios": st.dictionaries(st.text(), st.floats(0, 2), max_size=2),
}
RENDITION = st.tuples(st.text(), COLUMNS["latent_ratios"]).map(
    lambda drawn: File("weak", error=drawn[0], latent_ratios=drawn[1])
)
COLUMNS["renditions"] = st.lists(RENDITION, max_size=2).map(tuple)


@given(st.lists(st.fixed_dictionaries(COLUMNS).map(lambda columns: ResultRow(**columns))))
def test_rows_come_back_from_parquet_as_they_were(written):
    with mock.patch.object(rows, "_BATCH_ROWS", 5):
        data = rows.to_parquet(written)
    with mock.patch.object(rows, "_BATCH_ROWS", 3):
        assert list(rows.from_parquet(data)) == written
