"""The marker by which dctshield knows its own files, and when it may copy one through."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from dctshield.errors import PhotoError
from dctshield.figures import Likeness, Measured
from dctshield.models.families import Family
from dctshield.photos.formats.parts import Parts
from dctshield.photos.photo import Photo
from dctshield.photos.writing import join, mask_digest, split
from dctshield.result import Protected
from dctshield.settings import Settings

VERSION = 3
_DAMAGE = (ValueError, LookupError, TypeError, OverflowError, RecursionError)
_MAX_ENCODERS = 32
#: A recipe's views, and the recipes' views that a file made with them also serves.
_SERVES = {
    "own": {"own"},
    "edits": {"edits"},
    "edits+crops": {"own", "edits", "edits+crops"},
    "grids": {"grids"},
}


def with_mark(
    result: Protected, settings: Settings, measured: Mapping[str, Measured] | None = None
) -> Protected:
    """The same result, with its figures and what they were measured against in its file.

    `measured` gives the likeness under each VAE, of which a result holds only the worst.
    """
    parts = split(result.data)
    fields = {
        "version": VERSION,
        "image": _image_digest(parts),
        **_figures(vars(result)),
        "weak": bool(result.weak),
        "preset": settings.preset,
        "views": settings.recipe.views,
        "enlarged": True,
        "encoders": {
            model_digest(family.model): {
                "edit_range": [int(side) for side in family.edit_range],
                "ratio": float(result.latent_ratios.get(family.name, result.latent_ratio)),
                "control": result.control_ratios.get(family.name),
                "likeness": measured[family.name].likeness if measured else None,
            }
            for family in settings.families
        },
        "mask": json.loads(parts.marker or "{}").get("mask"),
    }
    metadata = parts.metadata.under(settings.metadata)
    data = join(parts, parts.colour.profile, metadata, _encode(fields))
    return dataclasses.replace(result, data=data)


def with_new_metadata(data: bytes, photo: Photo) -> bytes:
    """A protected file with the metadata of `photo`. Its image, profile and marker stay."""
    parts = split(data)
    return join(parts, parts.colour.profile, photo.metadata, parts.marker)


def with_verdict(data: bytes, weak: bool) -> bytes:
    """A protected file whose marker gives a new verdict, after a limit has changed."""
    parts = split(data)
    fields = _fields(parts)
    if fields is None or fields["weak"] == weak:
        return data
    metadata = parts.metadata.under("all")
    return join(parts, parts.colour.profile, metadata, _encode(fields | {"weak": weak}))


def read_marker(data: bytes) -> dict[str, Any] | None:
    """The marker's fields, if dctshield wrote this very image. Decodes no pixels."""
    try:
        return _fields(split(data))
    except PhotoError:
        return None


def is_marked(data: bytes) -> bool:
    """Whether dctshield wrote this very image, under any settings and in any release."""
    try:
        parts = split(data)
        return bool(json.loads(parts.marker)["image"] == _image_digest(parts))
    except (PhotoError, *_DAMAGE):
        return False


def earlier_result(parts: Parts, photo: Photo, settings: Settings) -> Protected | None:
    """The file as a finished result, if its marker vouches for all that `settings` ask."""
    fields = _fields(parts)
    if not (
        fields
        and all(_covers(fields, family, photo, settings) for family in settings.families)
        and fields["mask"] in (None, None if photo.mask is None else mask_digest(photo.mask))
        and fields["psnr"] >= (settings.min_psnr or 0)
        and parts.format in (("jpeg", "png") if settings.format == "auto" else (settings.format,))
    ):
        return None
    asked = {f.name: fields["encoders"][model_digest(f.model)] for f in settings.families}
    measured = {n: Measured(f["ratio"], f["control"], f["likeness"]) for n, f in asked.items()}
    return Protected.of(
        measured,
        data=join(parts, photo.profile, photo.metadata, _encode(fields)),
        format=parts.format,
        width=photo.size[0],
        height=photo.size[1],
        weak=settings.misses(measured, fields["psnr"]),
        copied=True,
        **_figures(fields),
    )


def model_digest(model: str) -> str:
    """How a marker names an encoder, whose own name may be a folder's path."""
    return hashlib.sha256(model.encode()).hexdigest()[:16]


def _fields(parts: Parts) -> dict[str, Any] | None:
    """The known fields alone, so that nothing else is published inside a marker."""
    try:
        fields = json.loads(parts.marker)
        if fields["version"] not in (1, 2, VERSION) or fields["image"] != _image_digest(parts):
            return None
        if fields["version"] == 1:  # It has one range and one ratio for all its encoders.
            shared = {"edit_range": fields["edit_range"], "ratio": fields["latent_ratio"]}
            fields["encoders"] = dict.fromkeys(fields["vae"], shared)
        encoders = list(fields["encoders"].items())[:_MAX_ENCODERS]
        return {
            "version": VERSION,
            "image": fields["image"],
            **_figures(fields),
            "weak": bool(fields["weak"]),
            "preset": str(fields["preset"])[:32],
            "views": str(fields["views"])[:32],
            # Before version 3, a photo below the edit range was checked only at its own size.
            "enlarged": bool(fields.get("enlarged")),
            "encoders": {str(digest)[:16]: _measurement(found) for digest, found in encoders},
            "mask": fields["mask"],
        }
    except (*_DAMAGE, AttributeError):
        return None


def _figures(values: dict[str, Any]) -> dict[str, Any]:
    names = ("psnr", "ssim", *["visibility"] * (values.get("visibility") is not None))
    return {name: float(values[name]) for name in names}


def _measurement(found: dict[str, Any]) -> dict[str, Any]:
    low, high = map(int, found["edit_range"])
    control = found.get("control") and float(found["control"])
    return {
        "edit_range": [low, high],
        "ratio": float(found["ratio"]),
        "control": control or None,
        "likeness": Likeness(*map(float, found["likeness"])) if found.get("likeness") else None,
    }


def _covers(fields: dict[str, Any], family: Family, photo: Photo, settings: Settings) -> bool:
    if not (found := fields["encoders"].get(model_digest(family.model))):
        return False
    shortest, longest = found["edit_range"]
    views = set(_SERVES.get(fields["views"], ()))
    if views and max(photo.size) <= longest:  # Then its own size was among the views.
        views.add("own")
    low, high = family.edit_range
    inside = shortest <= low <= high <= longest
    recipe, side = settings.recipe, max(photo.size)
    if side < low and recipe.views != "own":  # It must have been enlarged to this very size.
        inside &= fields["enlarged"] and shortest == low
    same_measure = (found["likeness"] is not None) == recipe.is_round_trip
    sound = all(figure >= -1 for figure in found["likeness"] or ()) and found["ratio"] >= 0
    return bool(recipe.views in views and inside and same_measure and sound)


def _encode(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode()


def _image_digest(parts: Parts) -> str:
    digest = hashlib.sha256()
    for stretch in parts.image_data:
        digest.update(stretch)
    return digest.hexdigest()
