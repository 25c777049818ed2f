"""The three ways in which protection fails: the settings, one photo, or the whole worker."""

from __future__ import annotations


class SettingsError(ValueError):
    """The settings are wrong, whatever the photo."""


class ErrorOfKind(Exception):
    """Its `kind` is a short snake_case cause to group by, such as `truncated` or `too_large`."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message

    def __str__(self) -> str:
        return self.message


class PhotoError(ErrorOfKind):
    """This photo cannot be protected; others may well be."""


class WorkerError(RuntimeError):
    """Every photo would fail alike: no model, no such device, a broken CUDA context."""
