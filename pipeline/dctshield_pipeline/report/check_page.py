"""The web page of `dctshield check`."""

from __future__ import annotations

from dctshield import Shield
from dctshield.copies import Audit, Copy
from dctshield.models.round_trip import round_trip
from dctshield_pipeline.report import pictures
from dctshield_pipeline.report.page import asset, template

#: The page shows the middle of a larger view, since decoding costs memory.
_WINDOW = 512


def render_check(copy: Copy, audit: Audit, shield: Shield, file: str, source: str) -> str:
    """The HTML with a copy's verdict and figures, and what each VAE gives back of it."""
    seen, models = {}, shield.solver.models
    for family, halves in zip(shield.settings.families, models.round_trips, strict=True):
        vae = halves.encoder, halves.decoder
        served, reference = (
            pictures.middle(pictures.at_side(image, family.edit_range[0]), _WINDOW)
            for image in (copy.served, copy.reference)
        )
        seen[family.name] = {
            "The file, at the editor's size": pictures.embedded(served),
            "What the VAE gives back of the source": pictures.embedded(round_trip(reference, *vae)),
            "What the VAE gives back of the file": pictures.embedded(round_trip(served, *vae)),
        }
    return template("check.html").render(
        audit=audit,
        size=copy.served.size,
        seen=seen,
        file=file,
        source=source,
        style=asset("page.css"),
    )
