"""The options of an evaluation, as the user gives them."""

from __future__ import annotations

import dataclasses
from typing import Any

from dctshield.evaluation import choices
from dctshield.options import at_least, check_options, option, options_of
from dctshield.settings import MIN_SIDE, Settings


def _several(what: str, catalogue: choices.Catalogue) -> Any:
    return option((), f"{what}; repeatable: {', '.join(catalogue)}", repeatable=True)


def _model(default: str, use: str) -> Any:
    return option(default, f"hub name or folder, for {use}", metavar="MODEL")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """What to compare, and with which models. An empty list leaves the protocol's own."""

    protocol: str = option(
        "quick",
        "quick needs only the VAE; paper is the paper's grid, with the real editors at 512 × 512",
        choices=("quick", "paper"),
    )
    method: tuple[str, ...] = _several("a preset or a baseline", choices.METHODS)
    purifier: tuple[str, ...] = _several("an attempt to remove the noise", choices.PURIFIERS)
    editor: tuple[str, ...] = _several("what edits the photo", choices.EDITORS)
    metric: tuple[str, ...] = _several("measure only these", choices.METRICS)
    sweep: bool = option(False, "also run each method at the paper's four budgets, unpurified")
    square: bool = option(False, "use each photo's central square")
    edit_side: int | None = option(
        None,
        "long side to which editors shrink a photo (default: the low end of --edit-range)",
        parse=int,
        metavar="PIXELS",
    )
    prompt: str = option("", "the edit, for rows that have no prompt", metavar="TEXT")
    seed: int = option(0, "changes the noise of baselines, controls and editors", parse=int)
    sample: int | None = option(
        None, "use only this many photos, the same in every run", parse=int, metavar="PHOTOS"
    )
    objective: str | None = option(
        None,
        "the objective of every preset (default: each one's own)",
        choices=options_of(Settings)["objective"].choices,
    )
    target: str | None = option(
        None, "image for mist and for the target and diffusion objectives", metavar="URL"
    )
    diffusion_model: str = _model(
        "stable-diffusion-v1-5/stable-diffusion-v1-5",
        "img2img, advdm, mist, sds and the diffusion objective",
    )
    ip2p_model: str = _model("timbrooks/instruct-pix2pix", "ip2p")
    inpaint_model: str = _model(
        "stable-diffusion-v1-5/stable-diffusion-inpainting", "inpaint and diffusionguard"
    )
    upscale_model: str = _model("stabilityai/stable-diffusion-x4-upscaler", "upscale")
    clip_model: str = _model("openai/clip-vit-base-patch32", "CLIPScore")
    dino_model: str = _model("facebook/dinov2-small", "DINOv2 similarity")
    lpips_net: str = option(
        "alex", "backbone of LPIPS, in the tables and in impress", choices=("alex", "vgg")
    )

    def __post_init__(self) -> None:
        check_options(self, edit_side=at_least(MIN_SIDE), sample=at_least(1))
        for name, spec in options_of(type(self)).items():
            if spec.repeatable and isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, (value,))
