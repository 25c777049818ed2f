"""The only module that writes, replaces or removes a photo's files.

Files that dctshield did not write are never touched. A fault of the files' store is raised as a
`StorageError`, and one of the ledger's as a `RunError`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from dctshield import PhotoError
from dctshield.photos import is_marked
from dctshield_transforms.archive.model import names
from dctshield_transforms.archive.model.records import Record
from dctshield_transforms.archive.model.rows import MAIN, now
from dctshield_transforms.archive.state import purges
from dctshield_transforms.archive.state.ledger import Ledger
from dctshield_transforms.archive.state.output import Output
from dctshield_transforms.archive.state.pictures import SET_ASIDE, Pictures
from dctshield_transforms.runtime.faults import fatal
from dctshield_transforms.storage import Entry, sha256
from dctshield_transforms.storage.threads import thread_map


def read(output: Output, record: Record) -> dict[str, bytes]:
    """By rendition, the bytes of those of a record's files that are neither missing nor changed."""
    contents = {}
    for path, file in record.paths.items():
        # A file is set aside before it is overwritten, so in this order one of them has it.
        places = [*output.uris(path), output.uri(f"{SET_ASIDE}/{file.output_sha256}")]
        found = filter(None, map(output.store.read_if_there, places))
        if data := next((d for d in found if sha256(d) == file.output_sha256), None):
            contents[file.rendition] = data
    return contents


def with_digests(record: Record, contents: Mapping[str, bytes]) -> Record:
    """A record whose files have these bytes."""
    files = (
        file._replace(output_bytes=len(data), output_sha256=sha256(data))
        if (data := contents.get(file.rendition))
        else file
        for file in record.files
    )
    return record._replace(files=tuple(files))


def place(
    output: Output,
    record: Record,
    contents: Mapping[str, bytes],
    past: Sequence[Record],
    run_id: str,
    *,
    listed: Collection[str] | None = None,
    pictures: Pictures | None = None,
) -> tuple[Record, int]:
    """Store a record and write its files. Return it, and the number of public files that went.

    `past` are the photo's earlier records, and `listed` the locations under the name that have a
    file, if that is known. Copies in old image folders are replaced too. Files of another picture
    are set aside and deleted first, so that no kill leaves two pictures under one name. Whatever
    else lies under the name is left for `remove`.
    """
    latest = max((earlier.recorded_at or "" for earlier in past), default="")
    record = output.located(record)._replace(recorded_at=now(after=latest))
    ledger, store, files = Ledger(output), output.store, record.paths
    here = [earlier for earlier in past if earlier.name == record.name and earlier.files]
    before = next((earlier for earlier in here if earlier.has_picture_of(record.source)), None)
    new = {path: contents[f.rendition] for path, f in files.items() if f.rendition in contents}
    writes, in_the_way = _differences(output, new, past, None if before else listed)
    stale = [p for p, uri in writes if uri != output.uri(p) or any(p in r.paths for r in here)]
    with fatal("cannot keep the state of the run"):
        purges.note(output, {*stale, *in_the_way})
    cleared = [] if before else _clear(output, in_the_way, next(iter(new), None))
    writing = [files[path].rendition for path, uri in writes if uri == output.uri(path)]
    with fatal("cannot keep the state of the run"):
        stored_at = ledger.announce(record, run_id, writing, before) if writing else None
        if contents:
            (pictures or Pictures(output)).add(record)
    entries = {uri: _write(output, path, uri, new[path]) for path, uri in writes}
    for path, data in new.items():
        entry = entries.get(output.uri(path)) or store.file_info(output.uri(path))
        # If another run has replaced the file meanwhile, the next one will look at it.
        version = entry.version if entry.size == len(data) else None
        files[path] = files[path]._replace(output_version=version)
    record = record._replace(files=tuple(files.values()))
    with fatal("cannot keep the state of the run"):
        ledger.add(record, stored_at)
    return record, _losses(output, set(cleared).difference(new), record)


def refuse_if_foreign(uri: str, data: bytes | None, past: Iterable[Record]) -> None:
    if data is not None and not _is_ours(uri, data, past):
        raise PhotoError(
            "output_exists", f"{uri} is in the way, and dctshield did not write it; move it"
        )


def remove(output: Output, name: str, keep: Record | None, past: Sequence[Record]) -> int:
    """Delete every file under a name but those of `keep`. Return how many public ones went."""
    kept = keep.paths if keep else {}
    recorded = {path for record in past for path in record.paths}.difference(kept)
    ours = {
        uri: path
        for path in sorted(output.paths_under(name).difference(kept) | recorded)
        for uri in output.uris(path)
        if (data := output.store.read_if_there(uri)) is not None and _is_ours(uri, data, past)
    }
    # A cache may hold a recorded file that somebody has deleted by hand.
    purges.note(output, recorded.union(ours.values()))
    for uri in ours:
        output.store.delete(uri)
    return _losses(output, set(ours.values()), keep)


def clear_set_aside(output: Output) -> None:
    uris = [entry.uri for entry in output.store.files(output.uri(SET_ASIDE))]
    for _ in thread_map(output.store.delete, uris):
        pass


def _differences(
    output: Output, new: Mapping[str, bytes], past: Sequence[Record], listed: Collection[str] | None
) -> tuple[list[tuple[str, str]], dict[str, bytes]]:
    """Each path and location to write, and by path the other files of ours that lie there now."""
    writes, in_the_way = [], {}
    for path in dict.fromkeys([*new, *filter(None, map(output.path_of, listed or ()))]):
        for uri in reversed(output.uris(path)):  # Its own place is last, as that completes it.
            there = output.store.read_if_there(uri) if listed is None or uri in listed else None
            if there == new.get(path):
                continue
            is_own_place = uri == output.uri(path)
            is_ours = there is not None and _is_ours(uri, there, past)
            if path in new and (is_own_place or is_ours):
                refuse_if_foreign(uri, there, past)
                writes.append((path, uri))
            if there is not None and is_ours and is_own_place:
                in_the_way[path] = there
    return writes, in_the_way


def _clear(output: Output, files: Mapping[str, bytes], written_first: str | None) -> list[str]:
    """Set files aside, and delete all but the one that the first write replaces in one step."""
    for data in files.values():
        output.write(f"{SET_ASIDE}/{sha256(data)}", data)
    doomed = [path for path in files if path != written_first]
    for path in doomed:
        output.delete(path)
    return doomed


def _write(output: Output, path: str, uri: str, data: bytes) -> Entry | None:
    header = output.cache_control if path.startswith(names.IMAGES) else None
    kind = f"image/{names.format_of(path)}"
    return output.store.write(uri, data, kind, staging=output.drafts, cache_control=header)


def _losses(output: Output, paths: set[str], holder: Record | None) -> int:
    """How many of these were public. A main file that has only changed its format is no loss."""
    public = [path.partition("/")[2] for path in paths if path.startswith(names.IMAGES)]
    has_main = holder is not None and MAIN in holder.published
    return sum(not has_main or bool(names.folder_among(path, output.kinds)) for path in public)


def _is_ours(uri: str, data: bytes, records: Iterable[Record]) -> bool:
    """A file is ours if it has the marker, or the bytes or the very location of a recorded file."""
    files = [file for record in records for file in record.files]
    recorded = any(uri == file.output_uri for file in files)
    return recorded or is_marked(data) or sha256(data) in {file.output_sha256 for file in files}
