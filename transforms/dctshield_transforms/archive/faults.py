"""Which failures are transient, which are permanent, and which end the run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from dctshield_transforms.runtime.fetching import UNREACHABLE
from dctshield_transforms.storage import StorageError


class RunError(RuntimeError):
    """The run cannot go on: its output, its sources or its worker fail for every photo."""


@contextlib.contextmanager
def fatal(what: str) -> Iterator[None]:
    """Ends the run on a storage fault, with `what` before its cause."""
    try:
        yield
    except StorageError as error:
        raise RunError(f"{what}: {error}") from None


#: Failures that say nothing against the photo itself. Later runs try again, and an earlier output
#: stays. Any other kind is permanent: it stands until the source, the mask or the settings change.
TRANSIENT = UNREACHABLE | {
    "conflict",
    "inside_output",
    "internal",
    "mask_unreachable",
    "missing_extra",
    "name_taken",
    "out_of_memory",
    "output_exists",
    "unwritable",
}

#: The `error_kind` of a photo that is skipped because a takedown list named it.
TAKEN_DOWN = "taken_down"

#: Permanent failures that are tried again when a limit changes.
OVER_A_LIMIT = frozenset({"too_large", "decoder_timeout"})
