"""The marker by which dctshield knows its own files, and when it may copy one through."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from typing import Any

from dctshield.errors import PhotoError
from dctshield.photos.formats.parts import Parts
from dctshield.photos.photo import Photo
from dctshield.photos.writing import join, mask_digest, split
from dctshield.result import Protected
from dctshield.settings import Settings

VERSION = 1
_DAMAGE = (ValueError, LookupError, TypeError, OverflowError, RecursionError)
_FIGURES = ("latent_ratio", "psnr", "ssim")
#: A marker may lack these.
_LATER_FIGURES = ("visibility", "control_ratio")
#: A recipe's views, and the recipes' views that a file made with them also serves.
_SERVES = {
    "own": {"own"},
    "edits": {"edits"},
    "edits+crops": {"own", "edits", "edits+crops"},
}


def with_mark(result: Protected, settings: Settings) -> Protected:
    """The same result, with its figures and what they were measured against in its file."""
    parts = split(result.data)
    fields = {
        "version": VERSION,
        "image": _image_digest(parts),
        **_figures(vars(result)),
        "weak": bool(result.weak),
        "preset": settings.preset,
        "views": settings.recipe.views,
        "edit_range": [int(side) for side in settings.edit_range],
        "vae": _vae_digests(settings),
        "mask": json.loads(parts.marker or "{}").get("mask"),
    }
    metadata = parts.metadata.under(settings.metadata)
    data = join(parts, parts.colour.profile, metadata, _encode(fields))
    return dataclasses.replace(result, data=data)


def with_new_metadata(data: bytes, photo: Photo) -> bytes:
    """A protected file with the metadata of `photo`. Its image, profile and marker stay."""
    parts = split(data)
    return join(parts, parts.colour.profile, photo.metadata, parts.marker)


def is_marked(data: bytes) -> bool:
    """Whether dctshield wrote this very image, under any settings. Decodes no pixels."""
    try:
        parts = split(data)
        return bool(json.loads(parts.marker)["image"] == _image_digest(parts))
    except (PhotoError, *_DAMAGE):
        return False


def earlier_result(parts: Parts, photo: Photo, settings: Settings) -> Protected | None:
    """The file as a finished result, if its marker vouches for all that `settings` ask."""
    try:
        fields = json.loads(parts.marker)
        if fields["version"] != VERSION or fields["image"] != _image_digest(parts):
            return None
        figures = _figures(fields)
        ratio, psnr = figures["latent_ratio"], figures["psnr"]
        if not (
            ratio >= 0 and psnr >= (settings.min_psnr or 0) and _covers(fields, photo, settings)
        ):
            return None
        marker = _encode(_vetted(fields))
    except _DAMAGE:
        return None
    if settings.format not in ("auto", parts.format):
        return None
    return Protected(
        data=join(parts, photo.profile, photo.metadata, marker),
        format=parts.format,
        width=photo.size[0],
        height=photo.size[1],
        weak=settings.is_weak(ratio, psnr, figures.get("control_ratio")),
        copied=True,
        **figures,
    )


def _figures(values: dict[str, Any]) -> dict[str, Any]:
    names = (*_FIGURES, *(name for name in _LATER_FIGURES if values.get(name) is not None))
    return {name: float(values[name]) for name in names}


def _covers(fields: dict[str, Any], photo: Photo, settings: Settings) -> bool:
    shortest, longest = fields["edit_range"]
    views = set(_SERVES[fields["views"]])
    if max(photo.size) <= longest:  # Then its own size was among the views.
        views.add("own")
    return (
        settings.recipe.views in views
        and shortest <= settings.edit_range[0] <= settings.edit_range[1] <= longest
        and set(_vae_digests(settings)) <= set(fields["vae"])
        and fields["mask"] in (None, None if photo.mask is None else mask_digest(photo.mask))
    )


def _vetted(fields: dict[str, Any]) -> dict[str, Any]:
    """The known fields alone, so that nothing else is published inside a marker."""
    return {
        **{name: fields[name] for name in ("version", "image")},
        **_figures(fields),
        "weak": bool(fields["weak"]),
        "preset": str(fields["preset"])[:32],
        **{name: fields[name] for name in ("views", "edit_range")},
        "vae": [str(digest)[:16] for digest in fields["vae"][:32]],
        "mask": fields["mask"],
    }


def _encode(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode()


def _image_digest(parts: Parts) -> str:
    digest = hashlib.sha256()
    for stretch in parts.image_data:
        digest.update(stretch)
    return digest.hexdigest()


def _vae_digests(settings: Settings) -> list[str]:
    """Digests, because a name may be a folder's path."""
    return sorted(hashlib.sha256(name.encode()).hexdigest()[:16] for name in settings.vae)
