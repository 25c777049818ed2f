"""What a storage fault means for the photo that was being fetched."""

from __future__ import annotations

from dctshield import PhotoError
from dctshield_transforms.storage import StorageError

_KINDS = {
    "missing": "missing",
    "forbidden": "forbidden",
    "bad_location": "bad_location",
    "unsupported": "unsupported_location",
}

#: Failures to fetch a source.
UNREACHABLE = frozenset({*_KINDS.values(), "storage"})


def unread(error: StorageError, *, mask: bool = False, sidecar: bool = False) -> PhotoError:
    """The failure of a photo whose source, mask or sidecar could not be fetched."""
    if sidecar:  # No option raises a sidecar's limit.
        kind = "sidecar_unreadable" if error.kind == "too_large" else "sidecar_unreachable"
        return PhotoError(kind, str(error))
    if error.kind == "too_large":
        return PhotoError("too_large", f"{error}; --max-bytes raises it")
    kind = "mask_unreachable" if mask else _KINDS.get(error.kind, "storage")
    return PhotoError(kind, str(error))
