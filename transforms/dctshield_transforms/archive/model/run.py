"""One run: where it reads and writes, with what settings, and under which id."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import json
import os
import re
import secrets
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dctshield import Settings, SettingsError, Shield
from dctshield.options import at_least, check_options, option, positive
from dctshield.renditions import Rendition
from dctshield_transforms import locations
from dctshield_transforms.runtime.decoders import DECODE_TIMEOUT, TIMEOUT_LIMIT
from dctshield_transforms.storage import Store

if TYPE_CHECKING:
    from dctshield_transforms.manifests import Input


def parse_storage_options(text: str) -> dict[str, Any]:
    """Read a JSON object, or `@FILE` that holds one. Errors never quote it: it may be secret."""
    try:
        options = json.loads(Path(text[1:]).expanduser().read_bytes() if text[:1] == "@" else text)
    except OSError as error:
        raise SettingsError(f"cannot read {text[1:]}: {error.strerror}") from None
    except ValueError:
        options = None
    if not isinstance(options, dict):
        raise SettingsError('must be a JSON object, such as {"token": "anon"}, or @FILE')
    return options


def storage_option(side: str) -> Any:
    """The field that holds one side's fsspec options."""
    explanation = f"fsspec options for {side}: a JSON object, or @FILE to keep secrets out of sight"
    return option(None, explanation, parse=parse_storage_options, metavar="JSON")


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class RunOptions:
    """What a run does and where, as opposed to what it does to a photo."""

    uri_column: str = option("uri", "the manifest's column of photos", metavar="NAME")
    manifest_encoding: str = option("utf-8-sig", "encoding of text manifests", metavar="NAME")
    allow_scheme: tuple[str, ...] = option(
        (),
        "let a manifest in a bucket name local files (file) or web addresses (https); repeatable",
        metavar="SCHEME",
        repeatable=True,
    )
    source_root: str | None = option(
        None,
        "outputs mirror the paths below this; later runs remember it (default: the input's folder "
        "at the first run)",
        metavar="URL",
    )
    images_output: str | None = option(
        None, "put the protected files here, not in images/; later runs remember it", metavar="URL"
    )
    cache_control: str | None = option(
        None,
        "the Cache-Control header of the public files that are written to a bucket; later runs "
        "remember it",
        metavar="HEADER",
    )
    limit: int | None = option(
        None, "work on at most this many photos, and defer the rest", parse=int, metavar="PHOTOS"
    )
    max_hours: float | None = option(
        None, "start no photo this long after launch, and defer the rest", parse=float
    )
    reprotect: bool = option(
        False, "apply new settings to published photos too, and redo what an upgrade has outdated"
    )
    keep_published: bool = option(False, "apply new settings to new and changed photos only")
    retry_failed: bool = option(False, "try again now all the photos that have failed")
    all_gone: bool = option(
        False, "accept that many files are removed because their sources are no longer photos"
    )
    decode_timeout: float = option(
        DECODE_TIMEOUT, "fail a photo that takes longer to decode", parse=float, metavar="SECONDS"
    )
    source_storage_options: Mapping[str, Any] | None = storage_option("the input")
    output_storage_options: Mapping[str, Any] | None = storage_option("the output")

    def __post_init__(self) -> None:
        for name in ("source_root", "images_output"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, _folder(name, getattr(self, name)))
        if self.reprotect and self.keep_published:
            raise SettingsError("reprotect and keep_published contradict each other; give one")
        if not re.fullmatch("[ -~]*", self.cache_control or ""):
            raise SettingsError('cache_control must be one line of ASCII, such as "max-age=86400"')
        check_options(self, limit=at_least(0), max_hours=positive(), decode_timeout=TIMEOUT_LIMIT)

    def public(self) -> dict[str, Any]:
        """The options that may be stored and shown."""
        values = dataclasses.asdict(self)
        return {name: value for name, value in values.items() if "storage_options" not in name}

    def __repr__(self) -> str:
        return f"RunOptions({self.public()})"


def new_id() -> str:
    """An id that sorts by time and is unique across machines."""
    return f"{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S%fZ}-{secrets.token_hex(3)}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    """Everything that the transforms share. Making one reads and writes nothing.

    Make a new one for each launch: its id and its clock start here.
    """

    #: Manifests, a folder or one photo. Leave it out to bring rows of your own.
    input: str | None = dataclasses.field(default=None, repr=False)
    #: Further inputs, as a shell's `*.jpg` gives them.
    more_inputs: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    output: str
    settings: Settings = dataclasses.field(default_factory=Settings)
    options: RunOptions = dataclasses.field(default_factory=RunOptions)
    id: str = dataclasses.field(default_factory=new_id)
    #: Seconds since the epoch.
    started: float = dataclasses.field(default_factory=time.time)
    #: A folder in which the workers of a local run leave their progress for the launcher.
    progress_folder: str | None = None
    #: Called once in each worker process, as `Shield` is, to load the model.
    shield: Callable[..., Shield] = Shield

    def __post_init__(self) -> None:
        object.__setattr__(self, "output", _folder("output", self.output))
        if self.input is not None:
            object.__setattr__(self, "input", os.fspath(self.input))
        elif self.options.source_root is None:
            raise SettingsError("a run without an input needs RunOptions(source_root=...)")
        images = self.options.images_output
        if images and locations.relative_to(f"{self.output}/", images) is not None:
            raise SettingsError(
                "images_output must not hold the output, whose tables and weak files are private"
            )
        asked, kind = self.settings.renditions, self.settings.format
        for one in asked:
            may_be_main = one.format in (("jpeg", "png") if kind == "auto" else (kind,))
            if may_be_main and Rendition(one.side) in asked:
                raise SettingsError(
                    f"the renditions {one.side} and {one} can be the same file; give both a format"
                )

    @functools.cached_property
    def source_store(self) -> Store:
        return Store(self.options.source_storage_options)

    @functools.cached_property
    def output_store(self) -> Store:
        return Store(self.options.output_storage_options)

    @property
    def manifests(self) -> Input:
        """The input as `ReadManifests` takes it, with this run's own output left out."""
        from dctshield_transforms.manifests import Input

        if self.input is None:
            raise SettingsError("this run has no input")
        return Input(
            self.input,
            store=self.source_store,
            uri_column=self.options.uri_column,
            exclude=tuple(filter(None, (self.output, self.options.images_output))),
            encoding=self.options.manifest_encoding,
            allow_schemes=self.options.allow_scheme,
            more=self.more_inputs,
        )

    @functools.cached_property
    def recorded_settings(self) -> Settings:
        """The settings to hash. A proposer's URL that is signed anew names the same proposer."""
        proposer = self.settings.proposer
        return dataclasses.replace(self.settings, proposer=proposer and locations.public(proposer))

    @property
    def launched_locally(self) -> bool:
        """Whether a launcher on this machine runs the job, and watches its progress."""
        return self.progress_folder is not None

    @property
    def out_of_time(self) -> bool:
        hours = self.options.max_hours
        return hours is not None and time.time() >= self.started + hours * 3600

    def redact(self, text: str) -> str:
        """`text` without either side's secrets."""
        return self.output_store.redact(self.source_store.redact(text))


def _folder(name: str, location: str) -> str:
    if not os.fspath(location).strip():
        raise SettingsError(f"{name} is empty")
    folder = locations.as_folder(location)
    if locations.public(folder) != folder:
        raise SettingsError(f"{name} is stored in the results: give its secret as storage options")
    return folder
