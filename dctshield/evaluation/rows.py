"""One row of an evaluation."""

from __future__ import annotations

import dataclasses

MEASURED = "measured"
FAILED = "failed"
SKIPPED = "skipped"

#: The figures that a single photo has. FID is a figure of many.
FIGURES = (
    "psnr",
    "ssim",
    "vifp",
    "lpips",
    "dino",
    "clip",
    "clip_clean",
    "latent_ratio",
    "seconds",
    "likeness",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Row:
    """A protected photo against the clean one or, with an `editor`, the edits of the two.

    A row that failed or was skipped names as much of its experiment as was settled by then.
    """

    source_uri: str = ""
    manifest_row: int | None = None
    prompt: str = ""
    masked: bool = False
    method: str | None = None
    #: Whether this is random noise with the method's PSNR, in place of the method itself.
    control: bool = False
    purifier: str | None = None
    editor: str | None = None
    status: str = MEASURED
    error_kind: str | None = None
    error: str | None = None
    psnr: float | None = None
    ssim: float | None = None
    #: The correlation of the two images' detail, as the check of `scramble` takes it.
    likeness: float | None = None
    vifp: float | None = None
    lpips: float | None = None
    dino: float | None = None
    #: CLIPScore against the prompt, of this edit and of the clean photo's.
    clip: float | None = None
    clip_clean: float | None = None
    #: ‖E(protected)‖ / ‖E(clean)‖, of the two as the editor is given them.
    latent_ratio: float | None = None
    #: What the method took.
    seconds: float | None = None
    #: For each metric that was asked for and is missing, why.
    not_measured: dict[str, str] = dataclasses.field(default_factory=dict)
    #: For FID: the Inception features of the clean image and of this one, (2, D) in float32.
    features: bytes | None = dataclasses.field(default=None, repr=False)
