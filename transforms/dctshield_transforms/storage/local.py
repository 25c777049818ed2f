"""The local disk, where a write has to be made atomic by hand."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
import threading
import unicodedata
import uuid
from collections.abc import Iterator
from typing import BinaryIO

from dctshield_transforms.storage.entry import INODE_TIME, Entry, Headers

_DRAFT = re.compile(r"\.dctshield-[0-9a-f]{32}\.tmp")
_naming = threading.Lock()


class LocalDisk:
    """Takes absolute paths."""

    retries_itself = False

    def info(self, path: str) -> Entry:
        found = os.stat(path)
        if stat.S_ISDIR(found.st_mode):
            return Entry(path, is_folder=True)
        # An editor can put the modification time back, and cannot do that to the inode's time.
        version = f"size-time:{found.st_size}:{found.st_mtime_ns}{INODE_TIME}{found.st_ctime_ns}"
        return Entry(path, found.st_size, version, found.st_mtime)

    file_info = info

    def open(self, path: str) -> BinaryIO:
        # Reading a pipe or a device might never end.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise OSError(errno.EINVAL, "not a regular file")
        return open(path, "rb")

    def read(self, path: str, limit: int | None) -> bytes:
        with self.open(path) as file:
            return file.read()

    def write(self, path: str, data: bytes, headers: Headers, staging: str | None) -> Entry | None:
        folder = os.path.dirname(path)
        # The folders above the one that holds `staging` are spelled as the user typed them.
        top = os.path.dirname(staging or path)
        os.makedirs(folder, exist_ok=True)
        if staging:
            os.makedirs(staging, exist_ok=True)
        if not staging or os.stat(staging).st_dev != os.stat(folder).st_dev:
            staging = folder
        draft = os.path.join(staging, f".dctshield-{uuid.uuid4().hex}.tmp")
        try:
            if not _write_unnamed(draft, data):
                with open(draft, "xb") as file:
                    _fill(file, data)
            with _naming:
                if any(map(_is_alias, _steps(path, top))):
                    raise OSError(errno.EEXIST, "this disk holds the name in another letter case")
                os.replace(draft, path)
                return self.info(path)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(draft)
            raise

    def delete(self, path: str) -> None:
        if not _is_alias(path):
            os.unlink(path)

    def children(self, folder: str) -> Iterator[Entry]:
        with os.scandir(folder) as found:
            for child in found:
                if _DRAFT.fullmatch(child.name):
                    continue
                try:
                    entry = self.info(child.path)
                except OSError as error:
                    # A broken link or a locked file is listed, and reading it gives the cause.
                    if child.is_symlink() or not isinstance(error, FileNotFoundError):
                        yield Entry(child.path)
                    continue
                if not (entry.is_folder and child.is_symlink() and _loops(child.path)):
                    yield entry


def _write_unnamed(draft: str, data: bytes) -> bool:
    """On Linux, fill a file that gets its name only once complete. False where that cannot be."""
    folder = os.open(os.path.dirname(draft), os.O_RDONLY)
    try:
        handle = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o666, dir_fd=folder)
        with open(handle, "wb") as file:
            _fill(file, data)
            os.link(f"/proc/self/fd/{handle}", os.path.basename(draft), dst_dir_fd=folder)
    except (AttributeError, OSError):
        return False
    finally:
        os.close(folder)
    return True


def _fill(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()
    os.fsync(file.fileno())


def _steps(path: str, top: str) -> Iterator[str]:
    """`path`, and those of its folders that lie below `top`."""
    yield path
    while (path := os.path.dirname(path)).startswith(f"{top}/"):
        yield path


def _is_alias(path: str) -> bool:
    """Whether `path` opens what is stored as `a.JPG` for `a.jpg`, as on a Mac's disk it would."""
    folder, name = os.path.split(path)
    swapped = os.path.join(folder, name.swapcase())
    if swapped == path or not (os.path.exists(swapped) and os.path.exists(path)):
        return False
    stored = {unicodedata.normalize("NFC", other) for other in os.listdir(folder)}
    return unicodedata.normalize("NFC", name) not in stored


def _loops(link: str) -> bool:
    """Whether a link leads to a folder that the walk to it came through."""
    target = os.path.join(os.path.realpath(link), "")
    while link != (link := os.path.dirname(link)):
        if os.path.join(os.path.realpath(link), "").startswith(target):
            return True
    return False
