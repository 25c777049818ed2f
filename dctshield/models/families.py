"""Editor families, as data. The editors of one family share a VAE."""

from __future__ import annotations

from dataclasses import dataclass

DEFAULT_VAE = "stabilityai/sd-vae-ft-mse"
DEFAULT_RANGE = (512, 1024)
#: Editors that work at one megapixel, from a square to 16:9.
_MEGAPIXEL = (1024, 1344)


@dataclass(frozen=True)
class Family:
    """An encoder, and how its editors use it. Its latent's centre and scale come with the model."""

    #: Its key in `latent_ratios`.
    name: str
    #: A hub name, `name@revision` or a folder.
    model: str
    #: The long sides at which its editors work.
    edit_range: tuple[int, int] = DEFAULT_RANGE
    #: The 16-bit types in which it does not overflow, the best first.
    precisions: tuple[str, ...] = ("bfloat16", "float16")
    #: Its floor, where that is not the preset's.
    max_ratio: float | None = None
    #: How much of the floor's drop a file must also have against the control.
    control_share: float = 0.5
    #: Its weight beside other families. More for one whose latent is hard to move.
    weight: float = 1.0
    #: The commit that a hub name stands for.
    revision: str | None = None


def _unmeasured(name: str, model: str) -> Family:
    """Nothing is known of what noise does to it, so the whole floor is relative to the control."""
    return Family(name, model, _MEGAPIXEL, ("bfloat16",), max_ratio=0.95, control_share=1)


FAMILIES = {
    family.name: family
    for family in (
        Family(
            "sd15",
            DEFAULT_VAE,
            precisions=("float16", "bfloat16"),
            revision="31f26fdeee1355a5c34592e401dd41e45d25a493",
        ),
        Family(
            "sdxl",
            "stabilityai/sdxl-vae",
            _MEGAPIXEL,
            ("bfloat16",),
            max_ratio=0.96,
            weight=1.4,
            revision="6f5909a7e596173e25d4e97b07fd19cdf9611c76",
        ),
        _unmeasured("sd3", "stabilityai/stable-diffusion-3.5-medium"),
        _unmeasured("flux1", "black-forest-labs/FLUX.1-Kontext-dev"),
        _unmeasured("flux2", "black-forest-labs/FLUX.2-dev"),
        _unmeasured("qwen", "Qwen/Qwen-Image-Edit"),
    )
}


def family_of(model: str) -> Family:
    """The family of a model that was named with `--vae`."""
    if model == DEFAULT_VAE:
        return FAMILIES["sd15"]
    return Family(f"./{model}" if model in FAMILIES else model, model)
