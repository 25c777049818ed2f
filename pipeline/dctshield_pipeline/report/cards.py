"""A gallery card for a row: its files fetched, checked against the row, and pictured."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from PIL import Image

from dctshield import PhotoError, Settings, SettingsError, WorkerError
from dctshield.models.families import DEFAULT_RANGE, DEFAULT_VAE
from dctshield.photos import read_photo
from dctshield.settings import parse_range
from dctshield_pipeline.report import pictures
from dctshield_pipeline.report.pictures import Picture, embedded
from dctshield_pipeline.report.scope import ReportOptions
from dctshield_transforms import ResultRow
from dctshield_transforms.archive import Output, read_unchanged
from dctshield_transforms.storage import StorageError, Store

#: Below this long side a VAE's reconstruction is poor whether or not the photo is protected.
_TELLING_SIDE = 128


@dataclasses.dataclass
class Card:
    """Each pair is before and after. What could not be made is absent, and `notes` say why."""

    row: ResultRow
    whole: tuple[Picture, Picture] | None = None
    crop: tuple[Picture, Picture] | None = None
    crop_box: tuple[int, int, int, int] | None = None
    difference: Picture | None = None
    seen: tuple[Picture, Picture] | None = None
    notes: list[str] = dataclasses.field(default_factory=list)


class _UnavailableError(Exception):
    """Part of a card cannot be made."""


class CardMaker:
    """Makes cards one at a time, loading each VAE when a card first needs it."""

    def __init__(self, output: Output, options: ReportOptions) -> None:
        self._output = output
        self._options = options
        self._sources = Store(options.source_storage_options)
        self._round_trips: dict[str, Callable[[Image.Image], Image.Image] | str] = {}

    def __call__(self, row: ResultRow) -> Card:
        card = Card(row)
        try:
            # The output comes first: a photo that was taken down must not be shown either.
            stored = self._output.uri(self._output.path_of_row(row))
            after = _load("protected file", self._output.store, stored, row.output_sha256, row)
            source = row.source_uri or "", row.source_sha256
            before = _load("source", self._sources, *source, row, row.sidecar_uri)
            _add_comparisons(card, before, after)
            if self._options.vae_window:
                self._add_round_trips(card, before, after)
        except _UnavailableError as error:
            card.notes.append(str(error))
        return card

    def _add_round_trips(self, card: Card, before: Image.Image, after: Image.Image) -> None:
        vae = self._options.vae or (card.row.vae or DEFAULT_VAE).split(",")[0]
        round_trip = self._round_trip(vae)
        ranges = card.row.edit_range
        side = (parse_range(ranges.split(",")[0]) if ranges else DEFAULT_RANGE)[0]
        views = [pictures.shrunk(image, side) for image in (before, after)]
        windows = [pictures.middle(view, self._options.vae_window) for view in views]
        card.seen = embedded(round_trip(windows[0])), embedded(round_trip(windows[1]))
        shown = f"the photo at {views[0].width} × {views[0].height} px"
        if windows[0].size != views[0].size:
            shown = f"the middle {windows[0].width} × {windows[0].height} px of {shown}"
        card.notes.append(f"The VAE ({vae}) was given {shown}.")
        if max(windows[0].size) < _TELLING_SIDE:
            card.notes.append("At this size it reconstructs any photo poorly, protected or not.")

    def _round_trip(self, vae: str) -> Callable[[Image.Image], Image.Image]:
        if vae not in self._round_trips:
            from dctshield.devices import resolve_device  # Imports torch.
            from dctshield.models.round_trip import RoundTrip

            try:
                self._round_trips[vae] = RoundTrip(vae, resolve_device(self._options.device))
            except (SettingsError, WorkerError) as error:
                self._round_trips[vae] = str(error)
        found = self._round_trips[vae]
        if isinstance(found, str):
            raise _UnavailableError(f"What the VAE sees is not shown: {found}")
        return found


def _load(
    noun: str,
    store: Store,
    uri: str,
    sha256: str | None,
    row: ResultRow,
    sidecar_uri: str | None = None,
) -> Image.Image:
    """A file as the run saw it: upright, and at the size of the output."""
    size = (row.width or 0, row.height or 0)
    try:
        data = read_unchanged(store, uri, sha256)
        sidecar = read_unchanged(store, sidecar_uri, row.sidecar_sha256) if sidecar_uri else None
        photo = read_photo(data, Settings(max_side=max(size), metadata="none"), None, sidecar)
    except (StorageError, PhotoError) as error:
        raise _UnavailableError(f"No pictures: the {noun} cannot be used. {error}") from None
    if photo.size != size:
        raise _UnavailableError(f"No pictures: the {noun} no longer decodes to the measured size.")
    return pictures.flattened(photo)


def _add_comparisons(card: Card, before: Image.Image, after: Image.Image) -> None:
    small = [pictures.shrunk(image, pictures.PREVIEW_SIDE) for image in (before, after)]
    card.whole = embedded(small[0]), embedded(small[1])
    card.crop_box = pictures.most_changed(before, after)
    crops = before.crop(card.crop_box), after.crop(card.crop_box)
    card.crop = embedded(crops[0], exact=True), embedded(crops[1], exact=True)
    card.difference = embedded(pictures.amplified(*crops))
