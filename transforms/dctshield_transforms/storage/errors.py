"""Storage faults, sorted by what a caller can do about them."""

from __future__ import annotations

import errno
import http.client

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError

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
    | `transient` | A time-out, a cut connection or a server's fault that outlasted the retries |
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


def lacks_credentials(error: BaseException) -> bool:
    """Whether the client found no credentials. It would never look for them again."""
    return type(error).__name__ in _NO_CREDENTIALS


def kind_of(error: BaseException) -> str:
    """Sort an exception of the operating system, gcsfs, s3fs or aiohttp."""
    error = _unwrapped(error)
    if is_damaged_upload(error) or _is_broken_answer(error):
        return "transient"
    if status := _status_of(error):
        return _BY_STATUS.get(status, "transient")
    if isinstance(error, FileNotFoundError):
        return "missing"
    if isinstance(error, PermissionError) or lacks_credentials(error):
        return "forbidden"
    if str(error).startswith(("Forbidden", "Bucket is requester pays")):  # gcsfs
        return "forbidden"
    if isinstance(error, aiohttp.ClientConnectionError):
        return "transient"
    if isinstance(error, OSError):
        return _BY_ERRNO.get(error.errno or 0, "transient")
    if isinstance(error, ValueError) or type(error).__name__ == "ParamValidationError":
        return "bad_location"
    return "unsupported" if isinstance(error, TypeError | NotImplementedError) else "transient"


def cause_of(error: BaseException) -> str:
    """What went wrong, in words for a message. They may hold a secret."""
    error = _unwrapped(error)
    if kind_of(error) == "missing":
        return "no such file or folder"
    if isinstance(error, FileExistsError) and not error.errno:  # How gcsfs reports a 412.
        return "another writer has changed it meanwhile"
    if is_stall(error):
        return "the server stopped answering"
    if _is_broken_answer(error):
        return "the server's answer was cut short or garbled"
    if status := _status_of(error):
        said = str(getattr(error, "message", "")).removesuffix(f", {status}")
        return f"the server answered {status} {said or http.client.responses.get(status, '')}"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _unwrapped(error: BaseException) -> BaseException:
    """fsspec's web client reports any failure, even a refused connection, as a missing file."""
    cause = error.__cause__
    hidden = isinstance(cause, aiohttp.ClientError | OSError)
    return cause if cause and hidden and isinstance(error, FileNotFoundError) else error


def _is_broken_answer(error: BaseException) -> bool:
    """aiohttp gives an answer that it cannot parse the status 400, as if the request were bad."""
    broken = aiohttp.ClientPayloadError | aiohttp.ServerDisconnectedError | HttpProcessingError
    return isinstance(error, broken) or isinstance(error.__cause__, broken)


def _status_of(error: BaseException) -> int | None:
    if type(error).__name__ == "ProxyError" and not error.args:  # How gcsfs reports a 502.
        return 502
    status = getattr(error, "status", None) or getattr(error, "code", None)
    return status if isinstance(status, int) and status >= 400 else None
