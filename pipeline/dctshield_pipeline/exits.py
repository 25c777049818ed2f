"""Exit statuses, and the cause of an error that has come through a runner."""

from __future__ import annotations

import pkgutil
import re

from dctshield import SettingsError, WorkerError
from dctshield_transforms import RunError
from dctshield_transforms.storage import StorageError

OK = 0
BROKEN = 1
USAGE = 2
SOME_FAILED = 3
INTERRUPTED = 130

_RELAYED = re.compile(r"^(dctshield[\w.]*\.[A-Z]\w*): (.*)", re.MULTILINE)
_STEP = re.compile(r" \[while running '.*")


class Abandoned(KeyboardInterrupt):
    """Ctrl-C while a local runner works. That cannot be cancelled, so the process has to end."""


def explain(error: BaseException) -> tuple[int, str] | None:
    """The exit status and message for an error of our own, or None for an unexpected one.

    Beam wraps an error raised on a worker or, across processes, relays only its traceback's text.
    """
    cause: BaseException | None = error
    while cause:
        relayed = [(_class_of(name), text) for name, text in _RELAYED.findall(str(cause))]
        for kind, message in [(type(cause), str(cause)), *reversed(relayed)]:
            if status := _status_of(kind):
                return status, _STEP.sub("", message)
        cause = cause.__cause__ or cause.__context__
    return None


def _status_of(kind: type) -> int | None:
    if issubclass(kind, SettingsError):
        return USAGE
    return BROKEN if issubclass(kind, RunError | StorageError | WorkerError) else None


def _class_of(name: str) -> type:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):  # A worker's image may hold another release.
        return Exception
