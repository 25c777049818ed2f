"""Which failures pass, which last, and which end the run."""

from __future__ import annotations

from dctshield import PhotoError
from dctshield_transforms.storage import StorageError


class RunError(RuntimeError):
    """The run cannot go on: its output, its sources or its worker fail for every photo."""


_READ_KINDS = {
    "missing": "missing",
    "forbidden": "forbidden",
    "too_large": "too_large",
    "bad_location": "bad_location",
    "unsupported": "unsupported_location",
}

#: Failures to fetch a source.
UNREACHABLE = frozenset({*_READ_KINDS.values(), "storage"} - {"too_large"})

#: Failures that say nothing against the photo itself. The next run tries again, and an earlier
#: output stays. Every other kind lasts until the source, the mask or the settings change.
PASSING = UNREACHABLE | {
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

#: Lasting failures that are tried again when a limit changes.
OVER_A_LIMIT = frozenset({"too_large", "decoder_timeout"})


def unread(error: StorageError, *, mask: bool = False) -> PhotoError:
    """The failure of a photo whose source or mask could not be fetched."""
    if error.kind == "too_large":
        return PhotoError("too_large", f"{error}; --max-bytes raises it")
    kind = "mask_unreachable" if mask else _READ_KINDS.get(error.kind, "storage")
    return PhotoError(kind, str(error))
