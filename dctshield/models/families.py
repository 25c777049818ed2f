"""Editor families, as data. The editors of one family share a VAE."""

from __future__ import annotations

from dataclasses import dataclass

DEFAULT_VAE = "stabilityai/sd-vae-ft-mse"
DEFAULT_RANGE = (512, 1024)
#: The long side of a square megapixel, which is where all but the first family begin.
_SQUARE = 1024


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
    #: Its limit on the ratio, where that is not the preset's.
    max_ratio: float | None = None
    #: How much of the limit's drop a file must also have against the control.
    control_share: float = 0.5
    #: Its weight beside other families. More for one whose latent is hard to move.
    weight: float = 1.0
    #: The commit that a hub name stands for.
    revision: str | None = None


def _unmeasured(name: str, model: str, longest: int, revision: str | None = None) -> Family:
    """Nothing is known of what noise does to it, so the whole limit is relative to the control."""
    sides, types = (_SQUARE, longest), ("bfloat16",)
    return Family(name, model, sides, types, max_ratio=0.95, control_share=1, revision=revision)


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
            (_SQUARE, 1344),
            ("bfloat16",),
            max_ratio=0.96,
            weight=1.4,
            revision="6f5909a7e596173e25d4e97b07fd19cdf9611c76",
        ),
        _unmeasured("sd3", "stabilityai/stable-diffusion-3.5-medium", 1344),
        # Kontext takes the nearest of a list of sizes. The next two scale a photo to one
        # megapixel, and these are their long sides at 16:9.
        _unmeasured(
            "flux1", "diffusers/FLUX.1-vae", 1568, "da548cfb003bdeebaff6da0211fc8fbc67cb563a"
        ),
        _unmeasured("flux2", "black-forest-labs/FLUX.2-klein-4B", 1360),
        _unmeasured("qwen", "Qwen/Qwen-Image-Edit", 1376),
    )
}


def family_of(model: str) -> Family:
    """The family of a model that was named with `--vae`."""
    if model == DEFAULT_VAE:
        return FAMILIES["sd15"]
    return Family(f"./{model}" if model in FAMILIES else model, model)
