"""What a report covers, and how much work its gallery may take."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from dctshield import Settings
from dctshield.options import at_least, check_options, option
from dctshield_transforms.archive import storage_option

LATEST = "latest"
ALL = "all"


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class ReportOptions:
    """The options of `dctshield report`."""

    run: str = option(
        LATEST, "a run's id, latest, or all for every photo that the output holds", metavar="ID"
    )
    gallery: int = option(
        2,
        "photos in each of the gallery's three groups; 0 reads no photo and loads no model",
        parse=int,
        metavar="PHOTOS",
    )
    vae: str | None = option(
        None, "VAE for the round trips (default: the one each photo was made for)", metavar="MODEL"
    )
    vae_window: int = option(
        512,
        "longest side sent through the VAE, cut from the middle of the editor's view; 0 for none",
        parse=int,
        metavar="PIXELS",
    )
    device: str = option("auto", "for the round trips: auto, cpu, mps, cuda or cuda:N")
    source_storage_options: Mapping[str, Any] | None = storage_option("the sources")

    def __post_init__(self) -> None:
        window = "0 or from 16 to 1024", lambda side: not side or 16 <= side <= 1024
        check_options(self, gallery=at_least(0, 50), vae_window=window)
        Settings(device=self.device)  # Refuses a name that is no device's.
