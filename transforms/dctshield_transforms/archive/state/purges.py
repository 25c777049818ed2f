"""`purge/`: lists of the public paths whose files were replaced or removed, for a CDN's purge.

A path is noted in `state/purge/` before its file changes. The end of a run or of `prune` gathers
the notes into one list, so the next list has whatever a killed run has changed.
"""

from __future__ import annotations

import uuid
from collections.abc import Iterable
from urllib.parse import quote

from dctshield_transforms.archive.model.names import IMAGES
from dctshield_transforms.archive.state.output import PURGE_LIST, Output
from dctshield_transforms.storage.threads import thread_map

_NOTES = "state/purge"


def note(output: Output, paths: Iterable[str]) -> None:
    """Note those of these paths that are public, as a URL has them: `/_640/my%20dog.jpg`."""
    public = [quote(path.removeprefix(IMAGES)) for path in paths if path.startswith(IMAGES)]
    _write(output, f"{_NOTES}/{uuid.uuid4().hex}.txt", public)


def gather(output: Output, run_id: str) -> int:
    """Turn all notes into this run's list, and return its length. An empty list is not written."""
    notes = [f"{_NOTES}/{name}" for name in output.names_in(_NOTES)]
    # The list is there already if the runner is trying this step again.
    texts = thread_map(output.read, [*notes, PURGE_LIST.format(run_id)])
    lines = {line for text in texts for line in (text or b"").decode().split()}
    _write(output, PURGE_LIST.format(run_id), lines)
    for _ in thread_map(output.delete, notes):
        pass
    return len(lines)


def _write(output: Output, path: str, lines: Iterable[str]) -> None:
    if text := "".join(f"{line}\n" for line in sorted(lines)):
        output.write(path, text.encode(), "text/plain")
