"""What a run learns from storage before it looks at any row."""

from __future__ import annotations

import dataclasses
import functools

from dctshield import Settings
from dctshield_transforms import locations
from dctshield_transforms.archive import changes, names, run_files
from dctshield_transforms.archive.faults import RunError, fatal
from dctshield_transforms.archive.output import Output
from dctshield_transforms.archive.records import Making
from dctshield_transforms.archive.run import Run
from dctshield_transforms.archive.takedowns import Takedowns
from dctshield_transforms.manifests import default_source_root
from dctshield_transforms.storage import sha256

KEEP = "keep"
REPROTECT = "reprotect"


@dataclasses.dataclass(frozen=True)
class Context:
    """A run, with its output opened and its source root and target settled."""

    run: Run
    output: Output
    takedowns: Takedowns
    target_sha256: str | None = None

    @classmethod
    def open(cls, run: Run) -> Context:
        """Reads, and writes nothing."""
        output = open_output(run)
        target = None
        if run.settings.target:
            with fatal("cannot read the target"):
                target = sha256(run.source_store.read(run.settings.target))
        root = output.source_root or default_source_root(run.manifests)
        root = locations.public(locations.as_folder(root))
        output = dataclasses.replace(output, source_root=root)
        return cls(run, output, Takedowns.read(output), target)

    def begin(self, found_photos: bool) -> None:
        """Make the first writes. An input that led to no photo does not fix the source root."""
        recorded = Output.open(self.output.url, self.output.store)
        root = recorded.source_root
        if root not in (None, *self.output.roots) and not self.run.options.source_root:
            raise RunError(f"another run has just started this output from {root}; run again")
        with fatal("cannot write to the output"):
            if found_photos and recorded != self.output:
                self.output.record()
            run_files.mark_running(self.output, self.run)

    @property
    def roots(self) -> tuple[str, ...]:
        """The folders that names start from. A root that the run was given stands alone."""
        return self.output.roots[:1] if self.run.options.source_root else self.output.roots

    def name_of(self, source_uri: str) -> str:
        """The name that mirrors a source's path."""
        return names.source_key(source_uri, *self.roots)

    def making(self, preset: str | None) -> Making:
        """How a row with this preset is to be made."""
        timeout = self.run.options.decode_timeout
        return _making(self.run.settings, preset, self.target_sha256, timeout)

    @property
    def given_choice(self) -> str | None:
        options = self.run.options
        return REPROTECT if options.reprotect else KEEP if options.keep_published else None

    def choice(self, change: str) -> str | None:
        """What the user wants done with the published files that a change of settings touches."""
        return self.given_choice or self.output.choices.get(change)


def open_output(run: Run) -> Output:
    """The run's output, with the run's options over what earlier runs recorded."""
    with fatal("cannot read the output"):
        output = Output.open(run.output, run.output_store)
    return output.moved(run.options.source_root, run.options.images_output)


@functools.lru_cache(64)
def _making(settings: Settings, preset: str | None, target: str | None, timeout: float) -> Making:
    limits = f"{settings.max_bytes} bytes, {settings.max_pixels} pixels, {timeout:g} s"
    return changes.making_of(settings.with_preset(preset), target, limits)
