"""Beam transforms that protect photos.

`Protect` takes and gives bytes in any pipeline. `ReadManifests`, `Immunize` and `WriteResults`
keep an archive.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dctshield_transforms.archive.faults import RunError
    from dctshield_transforms.archive.immunize import Immunize
    from dctshield_transforms.archive.results import WriteResults
    from dctshield_transforms.archive.rows import ResultRow
    from dctshield_transforms.archive.run import Run, RunOptions
    from dctshield_transforms.manifests import PhotoRow, ReadManifests
    from dctshield_transforms.protect import Failure, Protect

# Imported on first use: Beam takes seconds to load, and reading an output does not need it.
_MODULES = {
    "Failure": "protect",
    "Immunize": "archive.immunize",
    "PhotoRow": "manifests",
    "Protect": "protect",
    "ReadManifests": "manifests",
    "ResultRow": "archive.rows",
    "Run": "archive.run",
    "RunError": "archive.faults",
    "RunOptions": "archive.run",
    "WriteResults": "archive.results",
}

__all__ = [
    "Failure",
    "Immunize",
    "PhotoRow",
    "Protect",
    "ReadManifests",
    "ResultRow",
    "Run",
    "RunError",
    "RunOptions",
    "WriteResults",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
