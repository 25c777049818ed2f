"""One side's storage: its options, and every call that the product makes on it."""

from __future__ import annotations

import contextlib
import logging
import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, TypeVar

import fsspec

from dctshield_transforms import locations
from dctshield_transforms.storage.entry import Entry, Headers
from dctshield_transforms.storage.errors import (
    StorageError,
    cause_of,
    is_damaged_upload,
    is_stall,
    kind_of,
    lacks_credentials,
)
from dctshield_transforms.storage.local import LocalDisk
from dctshield_transforms.storage.reader import guarded_reader
from dctshield_transforms.storage.remote import S3, Bucket, Gcs, Remote, Web

T = TypeVar("T")
Backend = LocalDisk | Remote

#: Seconds before each retry, where the store's own library makes none.
BACKOFF = (0.5, 1.0, 2.0, 4.0)

_REMOTES: dict[str, type[Remote]] = {"gs": Gcs, "s3": S3, "http": Web, "https": Web}
_SECRET_OPTION = re.compile("key|secret|token|pass|credential|auth|cookie|header|connection", re.I)
_connecting = threading.Lock()
_log = logging.getLogger(__name__)


class Store:
    """Reads, writes and lists locations. Picklable and thread-safe; raises only `StorageError`.

    `options` are fsspec's storage options. Plain ones go to every bucket; those under a scheme's
    name, as in `{"s3": {"profile": "archive"}}`, go to that scheme alone. Web addresses get only
    the second kind.
    """

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self._options = dict(options or {})
        self._clients: dict[tuple[int, str, str], Remote] = {}

    def __reduce__(self) -> tuple[type[Store], tuple[dict[str, Any]]]:
        return Store, (self._options,)

    def __repr__(self) -> str:
        return f"Store(options for {sorted(self._options)})" if self._options else "Store()"

    def info(self, location: str) -> Entry:
        """The file or folder at `location`."""
        return self._call(location, lambda backend, uri: backend.info(uri))

    def file_info(self, location: str) -> Entry:
        """The file at `location`, in one request. A folder is an error."""
        entry = self._call(location, lambda backend, uri: backend.file_info(uri))
        if entry.is_folder:
            raise StorageError("bad_location", f"{locations.public(location)}: is a folder")
        return entry

    def exists(self, location: str) -> bool:
        """Whether a file or a folder is there. Any fault other than its absence is raised."""
        with _unless_missing():
            self.info(location)
            return True
        return False

    def is_file(self, location: str) -> bool:
        """Like `exists`, but a folder of that name does not count."""
        with _unless_missing():
            return not self.info(location).is_folder
        return False

    def read_if_there(self, location: str) -> bytes | None:
        with _unless_missing():
            return self.read(location)
        return None

    def read(self, location: str, max_bytes: int | None = None) -> bytes:
        """A whole file. One larger than `max_bytes` is refused before it is downloaded."""
        if max_bytes is not None:
            return self.fetch(location, max_bytes)[0]
        return self._call(location, lambda backend, uri: backend.read(uri, None))

    def fetch(self, location: str, max_bytes: int | None = None) -> tuple[bytes, Entry]:
        """A whole file and its entry, whose version is never newer than the bytes."""
        entry = self.file_info(location)
        _check_size(location, entry.size or 0, max_bytes)
        data = self._call(location, lambda backend, uri: backend.read(uri, max_bytes))
        _check_size(location, len(data), max_bytes)
        return data, entry

    def open(self, location: str) -> BinaryIO:
        """A seekable file, fetched a block at a time, for the caller to close."""
        file = self._call(location, lambda backend, uri: backend.open(uri))
        return guarded_reader(file, lambda action: self._call(location, lambda *_: action()))

    def write(
        self,
        location: str,
        data: bytes,
        content_type: str = "application/octet-stream",
        *,
        staging: str | None = None,
        cache_control: str | None = None,
    ) -> Entry | None:
        """Create or replace a file in one step, and give its entry if the store's answer has one.

        On a local disk the file is drafted under a hidden name that listings leave out, and a
        killed process may leave that draft behind. `staging` names a folder on the same disk to
        hold drafts, so that none is ever inside a published folder. Only GCS and S3 store
        `content_type` and `cache_control`, and serve them as headers.
        """
        local = staging and locations.scheme_of(staging) == locations.LOCAL
        drafts = locations.canonical(staging) if staging and local else None
        headers = Headers(content_type, cache_control)
        return self._call(location, lambda to, uri: to.write(uri, data, headers, drafts))

    def delete(self, location: str) -> None:
        """Remove a file, if it is there."""
        with _unless_missing():
            self._call(location, lambda backend, uri: backend.delete(uri))

    def generation(self, location: str) -> int:
        """The number that GCS gave a file when it was last written, or 0 if there is no file."""
        with _unless_missing():
            return self._call(location, lambda backend, uri: _gcs(backend).generation(uri))
        return 0

    def write_if(self, location: str, generation: int, data: bytes, content_type: str) -> int:
        """Write a file in GCS if it still has this generation, and give its new one.

        If another writer came first, the error's kind is `transient`.
        """
        headers = Headers(content_type)

        def upload(backend: Backend, uri: str) -> dict[str, Any]:
            return _gcs(backend).upload(uri, data, headers, ifGenerationMatch=str(generation))

        return int(self._call(location, upload)["generation"])

    def delete_if(self, location: str, generation: int) -> None:
        """Remove a file from GCS, if it is there. It fails as `write_if` does."""
        with _unless_missing():
            self._call(location, lambda backend, uri: _gcs(backend).delete_if(uri, generation))

    def children(self, folder: str, start: str = "") -> Iterator[Entry]:
        """The files and folders directly in `folder` whose names begin with `start`, streamed.

        A missing folder has none.
        """
        uri = self._listed(folder)
        backend = self._backend(uri)
        with _unless_missing(), self._faults(uri):
            if isinstance(backend, Bucket):
                yield from backend.files(uri, "/", start)
            else:
                found = backend.children(uri)
                yield from (e for e in found if locations.name_of(e.uri).startswith(start))

    def files(self, folder: str) -> Iterator[Entry]:
        """Every file below `folder`, streamed, in no set order. A missing folder has none."""
        uri = self._listed(folder)
        backend = self._backend(uri)
        if isinstance(backend, Bucket):
            with _unless_missing(), self._faults(uri):
                yield from backend.files(uri)
            return
        for entry in self.children(uri):
            yield from self.files(entry.uri) if entry.is_folder else [entry]

    def redact(self, text: str) -> str:
        """`text` without the secrets of these options, or of any URL in it."""
        for secret in sorted(_secrets(self._options), key=len, reverse=True):
            text = text.replace(secret, "***")
        return locations.redact(text)

    @staticmethod
    def _listed(folder: str) -> str:
        return locations.canonical(folder).removesuffix("/") or "/"

    def _call(self, location: str, action: Callable[[Backend, str], T]) -> T:
        uri = locations.canonical(location)
        backend = self._backend(uri)
        pauses = list(BACKOFF)
        while True:
            with self._faults(uri):
                try:
                    return action(backend, uri)
                except Exception as error:
                    retried = backend.retries_itself and not is_damaged_upload(error)
                    if retried or not pauses or kind_of(error) != "transient":
                        raise
                    if is_stall(error):
                        _log.warning("%s has stalled; trying again.", locations.public(uri))
            time.sleep(pauses.pop(0) * random.uniform(0.5, 1.5))

    @contextlib.contextmanager
    def _faults(self, uri: str) -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except Exception as error:
            if lacks_credentials(error) and (client := self._clients.pop(_client_key(uri), None)):
                client.fs.clear_instance_cache()
            cause = self.redact(" ".join(cause_of(error).split()))
            # The original is left out of the traceback, since its text may hold a secret.
            raise StorageError(kind_of(error), f"{locations.public(uri)}: {cause}") from None

    def _backend(self, uri: str) -> Backend:
        scheme = locations.scheme_of(uri)
        if scheme == locations.LOCAL:
            return LocalDisk()
        key = _client_key(uri)
        if not (client := self._clients.get(key)):
            with _connecting, self._faults(uri):
                client = self._clients[key] = self._connect(scheme, uri)
        return client

    def _connect(self, scheme: str, uri: str) -> Remote:
        schemes = fsspec.available_protocols()
        if scheme not in schemes:
            raise StorageError("unsupported", f"{locations.public(uri)}: unknown scheme {scheme}")
        options: dict[str, Any] = {}
        if scheme not in locations.WEB:
            options = {k: v for k, v in self._options.items() if k not in schemes}
        for name, scoped in self._options.items():
            if name in schemes and locations.scheme_of(f"{name}://") == scheme:
                options |= scoped
        try:
            return _REMOTES.get(scheme, Remote)(uri, options)
        except ImportError as error:
            advice = "S3 needs an extra: pip install 'dctshield[s3]'" if scheme == "s3" else error
            raise StorageError("unsupported", f"{locations.public(uri)}: {advice}") from None


def _gcs(backend: Backend) -> Gcs:
    if not isinstance(backend, Gcs):
        raise NotImplementedError("only files in GCS have generations")
    return backend


def _client_key(uri: str) -> tuple[int, str, str]:
    """Clients do not survive a fork, so each process makes its own."""
    scheme, host, _ = locations.split(uri)
    return os.getpid(), scheme, "" if scheme in _REMOTES else host


@contextlib.contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        if error.kind != "missing":
            raise


def _check_size(location: str, size: int, max_bytes: int | None) -> None:
    if max_bytes is not None and size > max_bytes:
        shown = locations.public(location)
        raise StorageError("too_large", f"{shown}: over the limit of {max_bytes:,} bytes a file")


def _secrets(value: Any, secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secrets(inner, secret or bool(_SECRET_OPTION.search(str(name))))
    elif secret and isinstance(value, str) and len(value) > 4:  # Spares words such as "anon".
        yield value
