"""Storage faults, sorted by what a caller can do about them."""

from __future__ import annotations

import errno

from dctshield.errors import ErrorOfKind

_BY_ERRNO = {
    errno.ENOENT: "missing",
    errno.ENOTDIR: "missing",
    errno.EACCES: "forbidden",
    errno.EPERM: "forbidden",
    errno.EROFS: "forbidden",
    errno.ENOSPC: "disk_full",
    errno.EDQUOT: "disk_full",
    errno.EISDIR: "bad_location",
    errno.EEXIST: "bad_location",
    errno.ELOOP: "bad_location",
    errno.ENAMETOOLONG: "bad_location",
    errno.EINVAL: "bad_location",
}
_BY_STATUS = {
    400: "bad_location",
    401: "forbidden",
    403: "forbidden",
    404: "missing",
    410: "missing",
}
_NO_CREDENTIALS = ("NoCredentialsError", "PartialCredentialsError", "DefaultCredentialsError")


class StorageError(ErrorOfKind):
    """A storage call failed. The message names the location and holds no secret.

    | `kind` | Meaning |
    |---|---|
    | `missing` | No such file, folder or bucket |
    | `forbidden` | No permission, or no credentials |
    | `transient` | A time-out or a server's fault that outlasted the retries |
    | `disk_full` | No space or quota left |
    | `too_large` | Past the caller's byte limit |
    | `bad_location` | Not a file, or a name that the store cannot hold |
    | `unsupported` | No such scheme, its package is not installed, or its options are wrong |
    """


def is_stall(error: BaseException) -> bool:
    """Whether the server fell silent, however fsspec has wrapped that."""
    return isinstance(error, TimeoutError) or isinstance(error.__cause__, TimeoutError)


def is_damaged_upload(error: BaseException) -> bool:
    """Whether GCS refused an upload for its checksum. Only the text tells that from a bad name."""
    return "match calculated MD5 hash" in str(error)


def kind_of(error: BaseException) -> str:
    """Sort an exception of the operating system, gcsfs, s3fs or aiohttp."""
    if is_damaged_upload(error):
        return "transient"
    cause = error.__cause__
    for candidate in (error, cause):
        status = getattr(candidate, "status", None) or getattr(candidate, "code", None)
        if isinstance(status, int) and status >= 400:
            return _BY_STATUS.get(status, "transient")
    if isinstance(error, FileNotFoundError):
        # fsspec's web client reports any failure, a refused connection too, as a missing file.
        unreachable = isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError)
        return "transient" if unreachable else "missing"
    if isinstance(error, PermissionError) or type(error).__name__ in _NO_CREDENTIALS:
        return "forbidden"
    if isinstance(error, OSError):
        if str(error).startswith("Forbidden"):  # gcsfs
            return "forbidden"
        return _BY_ERRNO.get(error.errno or 0, "transient")
    if isinstance(error, ValueError) or type(error).__name__ == "ParamValidationError":
        return "bad_location"
    return "unsupported" if isinstance(error, TypeError | NotImplementedError) else "transient"
