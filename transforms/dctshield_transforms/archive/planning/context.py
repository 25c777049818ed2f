"""What a run learns from storage before it looks at any row."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from typing import Any

from dctshield import Settings
from dctshield_transforms import locations
from dctshield_transforms.archive import names, run_files
from dctshield_transforms.archive.faults import RunError
from dctshield_transforms.archive.output import Output
from dctshield_transforms.archive.run import Run
from dctshield_transforms.manifests import default_source_root
from dctshield_transforms.storage import StorageError


@dataclasses.dataclass(frozen=True)
class Context:
    """A run, with its output opened and its source root and target settled."""

    run: Run
    output: Output
    source_root: str
    target_sha256: str | None

    @classmethod
    def open(cls, run: Run) -> Context:
        """Reads, and writes nothing."""
        output = open_output(run)
        target = None
        if run.settings.target:
            try:
                target = hashlib.sha256(run.source_store.read(run.settings.target)).hexdigest()
            except StorageError as error:
                raise RunError(f"cannot read the target: {error}") from None
        root = output.source_root or default_source_root(run.manifests)
        root = locations.public(locations.as_folder(root))
        return cls(run, dataclasses.replace(output, source_root=root), root, target)

    def begin(self, found_photos: bool) -> None:
        """Make the first writes. An input that led to no photo does not fix the source root."""
        recorded = Output.open(self.output.url, self.output.store)
        root = recorded.source_root or self.source_root
        if root != self.source_root and not self.run.options.source_root:
            raise RunError(f"another run has just started this output from {root}; run again")
        wanted = dataclasses.replace(self.output, source_root=root)
        try:
            if found_photos and wanted != recorded:
                wanted.record()
            run_files.mark_running(self.output, self.run)
        except StorageError as error:
            raise RunError(f"cannot write to the output: {error}") from None

    def name_of(self, source_uri: str) -> str:
        """What the ledger calls a source."""
        return names.source_key(source_uri, self.source_root)

    def columns(self, preset: str | None) -> dict[str, Any]:
        """The columns that say how a row with this preset is to be made."""
        return {
            **_settings_columns(self.run.settings, preset, self.run.options.decode_timeout),
            "target_sha256": self.target_sha256,
        }


def open_output(run: Run) -> Output:
    """The run's output, with the run's options over what earlier runs recorded."""
    try:
        output = Output.open(run.output, run.output_store)
    except StorageError as error:
        raise RunError(f"cannot read the output: {error}") from None
    return dataclasses.replace(
        output,
        source_root=run.options.source_root or output.source_root,
        images_output=run.options.images_output or output.images_output,
    )


@functools.lru_cache(64)
def _settings_columns(settings: Settings, preset: str | None, timeout: float) -> dict[str, Any]:
    settings = settings.with_preset(preset)
    return {
        "preset": settings.preset,
        "vae": ",".join(settings.vae),
        "edit_range": "-".join(map(str, settings.edit_range)),
        "settings_hash": settings.settings_hash,
        "recipe_hash": settings.recipe_hash,
        "limits": f"{settings.max_bytes} bytes, {settings.max_pixels} pixels, {timeout:g} s",
    }
