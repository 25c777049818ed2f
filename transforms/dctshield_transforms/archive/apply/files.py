"""The only module that writes, replaces or removes a photo's files.

Files that dctshield did not write are never touched. A fault of the files' store is raised as a
`StorageError`, and one of the ledger's as a `RunError`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from dctshield import PhotoError
from dctshield.photos import is_marked
from dctshield_transforms.archive.model import names
from dctshield_transforms.archive.model.records import Record
from dctshield_transforms.archive.model.rows import now
from dctshield_transforms.archive.state.ledger import Ledger
from dctshield_transforms.archive.state.output import Output
from dctshield_transforms.archive.state.pictures import SET_ASIDE, Pictures
from dctshield_transforms.runtime.faults import fatal
from dctshield_transforms.storage import sha256
from dctshield_transforms.storage.threads import thread_map


def read(output: Output, record: Record) -> list[bytes] | None:
    """The bytes of each of a record's files, or None if one of them is missing or changed."""
    contents = []
    for path, file in record.paths.items():
        # A file is set aside before it is overwritten, so in this order one of them has it.
        places = [*output.uris(path), output.uri(f"{SET_ASIDE}/{file.output_sha256}")]
        found = filter(None, map(output.store.read_if_there, places))
        if not (data := next((d for d in found if sha256(d) == file.output_sha256), None)):
            return None
        contents.append(data)
    return contents


def with_digests(record: Record, contents: Sequence[bytes]) -> Record:
    """A record whose files have these bytes."""
    files = (
        file._replace(output_bytes=len(data), output_sha256=sha256(data))
        for file, data in zip(record.files, contents, strict=True)
    )
    return record._replace(files=tuple(files))


def place(
    output: Output,
    record: Record,
    contents: Sequence[bytes],
    past: Sequence[Record],
    run_id: str,
    *,
    listed: Collection[str] | None = None,
    pictures: Pictures | None = None,
) -> Record:
    """Store a record and write its files. `past` are the photo's earlier records.

    `listed` are the locations that have a file, if that is known. Copies in old image folders are
    replaced too. Whatever else lies under the name is left for `remove`.
    """
    latest = max((earlier.recorded_at or "" for earlier in past), default="")
    record = output.located(record)._replace(recorded_at=now(after=latest))
    ledger, store, files = Ledger(output), output.store, record.paths
    writes: list[tuple[str, str, bytes]] = []
    for path, data in zip(files, contents, strict=False):
        for uri in reversed(output.uris(path)):  # Its own place is last, as that completes it.
            there = store.read_if_there(uri) if listed is None or uri in listed else None
            if there != data and _make_room(output, uri, there, record, past):
                writes.append((path, uri, data))
    with fatal("cannot keep the state of the run"):
        stored_at = ledger.add(record, pending=run_id) if writes else None
        if contents:
            (pictures or Pictures(output)).add(record)
    entries = {}
    for path, uri, data in writes:
        entries[uri] = store.write(
            uri, data, f"image/{names.format_of(path)}", staging=output.drafts
        )
    for path, data in zip(list(files), contents, strict=False):
        entry = entries.get(output.uri(path)) or store.file_info(output.uri(path))
        # If another run has replaced the file meanwhile, the next one will look at it.
        version = entry.version if entry.size == len(data) else None
        files[path] = files[path]._replace(output_version=version)
    record = record._replace(files=tuple(files.values()))
    with fatal("cannot keep the state of the run"):
        ledger.add(record, stored_at)
    return record


def refuse_if_foreign(uri: str, data: bytes | None, past: Iterable[Record]) -> None:
    if data is not None and not _is_ours(uri, data, past):
        raise PhotoError(
            "output_exists", f"{uri} is in the way, and dctshield did not write it; move it"
        )


def remove(output: Output, name: str, keep: Record | None, past: Sequence[Record]) -> list[str]:
    """Delete every file under a name but those of `keep`. Return the public ones that went."""
    paths = {f"{top}/{path}" for top in (names.IMAGES, names.WEAK) for path in names.paths_of(name)}
    removed = []
    for path in sorted(paths.difference(keep.paths if keep else ())):
        for uri in output.uris(path):
            data = output.store.read_if_there(uri)
            if data is not None and _is_ours(uri, data, past):
                output.store.delete(uri)
                removed += [uri] * path.startswith(names.IMAGES)
    return removed


def clear_set_aside(output: Output) -> None:
    uris = [entry.uri for entry in output.store.files(output.uri(SET_ASIDE))]
    for _ in thread_map(output.store.delete, uris):
        pass


def _make_room(
    output: Output, uri: str, there: bytes | None, record: Record, past: Sequence[Record]
) -> bool:
    """Whether to write at a location. Another picture's file there is set aside first."""
    if uri not in map(output.uri, record.paths):
        return there is not None and _is_ours(uri, there, past)
    refuse_if_foreign(uri, there, past)
    same = (r for r in past if r.name == record.name and r.has_picture_of(record.source))
    if there is not None and not any(r.files for r in same):
        output.write(f"{SET_ASIDE}/{sha256(there)}", there)
    return True


def _is_ours(uri: str, data: bytes, records: Iterable[Record]) -> bool:
    """A file is ours if it has the marker, or the bytes or the very location of a recorded file."""
    files = [file for record in records for file in record.files]
    recorded = any(uri == file.output_uri for file in files)
    return recorded or is_marked(data) or sha256(data) in {file.output_sha256 for file in files}
