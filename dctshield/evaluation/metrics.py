"""How alike two images are. A metric that cannot be had is left out, with the reason."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from dctshield.checks import fidelity
from dctshield.checks.likeness import likeness
from dctshield.errors import WorkerError
from dctshield.evaluation import choices
from dctshield.evaluation.models import Models
from dctshield.evaluation.rows import Row
from dctshield.evaluation.scene import as_planes, as_tensor
from dctshield.models.loading import frozen, loading

#: The shortest side that leaves something in a metric's coarsest layer.
_MIN_SIDES = {"vifp": 41, "lpips": 32}


@dataclasses.dataclass(frozen=True)
class Seen:
    """An RGB image with what the networks make of it, so that a reference is looked at once."""

    image: Image.Image
    dino: Tensor | None
    inception: Tensor | None
    clip: float | None


class Metrics:
    """The protocol's metrics, as far as their weights load."""

    def __init__(self, models: Models) -> None:
        protocol, self._device = models.protocol, models.device
        loaders: dict[str, Callable[[], Any]] = {
            "psnr": lambda: _on_pixels(fidelity.psnr, self._device),
            "ssim": lambda: _on_pixels(fidelity.ssim, self._device),
            "likeness": lambda: _on_pixels(_likeness, self._device),
            "vifp": lambda: _vifp(self._device),
            "lpips": lambda: _lpips(models),
            "fid": lambda: models.inception,
            "dino": lambda: _dino(protocol.options.dino_model, self._device),
            "clip": lambda: _clip(protocol.options.clip_model, self._device),
        }
        prompted = any(editor.name != choices.ROUND_TRIP for editor in protocol.editors)
        self._loaded: dict[str, Any] = {}
        #: Why each of the others could not be loaded.
        self.missing: dict[str, str] = {}
        for name in protocol.metrics:
            try:
                if name != "clip" or prompted:
                    self._loaded[name] = loaders[name]()
            except WorkerError as error:
                self.missing[name] = str(error)

    @torch.no_grad()
    def look(self, image: Image.Image, prompt: str = "") -> Seen:
        dino, inception, clip = (self._loaded.get(name) for name in ("dino", "fid", "clip"))
        return Seen(
            image,
            dino=dino(image) if dino else None,
            inception=inception(as_tensor(image, self._device).byte()) if inception else None,
            clip=clip(image, prompt) if clip and prompt else None,
        )

    @torch.no_grad()
    def compare(self, row: Row, clean: Seen, other: Seen, **figures: float) -> Row:
        """`row`, with every metric of the two images and with the caller's own `figures`."""
        reasons = dict(self.missing)
        for name in self._loaded.keys() & ("psnr", "ssim", "likeness", "vifp", "lpips"):
            if min(clean.image.size) < _MIN_SIDES.get(name, 0):
                reasons[name] = f"it needs images of at least {_MIN_SIDES[name]} pixels a side"
            else:
                figures[name] = float(self._loaded[name](clean.image, other.image))
        if clean.dino is not None and other.dino is not None:
            figures["dino"] = float(torch.cosine_similarity(clean.dino, other.dino))
        if clean.clip is not None and other.clip is not None:
            figures.update(clip=other.clip, clip_clean=clean.clip)
        features = None
        if clean.inception is not None and other.inception is not None:
            features = torch.cat([clean.inception, other.inception]).float().cpu().numpy().tobytes()
        finite: dict[str, Any] = {n: value for n, value in figures.items() if math.isfinite(value)}
        reasons |= dict.fromkeys(figures.keys() - finite, "it is undefined for such an image")
        return dataclasses.replace(row, **finite, features=features, not_measured=reasons)


def _on_pixels(metric: Callable[..., float], device: torch.device) -> Callable[..., float]:
    return lambda *images: metric(*(as_planes(image, device) for image in images))


def _likeness(first: Tensor, second: Tensor) -> float:
    return float(likeness(first[None].float(), second[None].float()))


def _vifp(device: torch.device) -> Callable[..., Tensor]:
    with loading("VIFp"):
        from torchmetrics.functional.image import visual_information_fidelity

    # Its noise variance is meant for a range of 255. Centring keeps fp32 variances exact enough.
    return lambda clean, other: visual_information_fidelity(
        as_tensor(other, device) - 128, as_tensor(clean, device) - 128
    )


def _lpips(models: Models) -> Callable[..., Tensor]:
    distance = models.lpips
    return lambda *images: distance(*(as_tensor(i, models.device) / 127.5 - 1 for i in images))


def _dino(model: str, device: torch.device) -> Callable[[Image.Image], Tensor]:
    """The class token (1, D)."""
    with loading(model) as place:
        from transformers import BitImageProcessor, Dinov2Model

        network = frozen(Dinov2Model, **place).to(device)
        processor = BitImageProcessor.from_pretrained(**place)
    return lambda image: network(**processor(image, return_tensors="pt").to(device)).pooler_output


def _clip(model: str, device: torch.device) -> Callable[[Image.Image, str], float]:
    """CLIPScore as it was defined: 2.5 times the cosine of image and text, or 0 if negative."""
    with loading(model) as place:
        from transformers import CLIPModel, CLIPProcessor

        network = frozen(CLIPModel, **place).to(device)
        processor = CLIPProcessor.from_pretrained(**place)

    def score(image: Image.Image, prompt: str) -> float:
        inputs = processor(text=[prompt], images=image, truncation=True, return_tensors="pt")
        output = network(**inputs.to(device))
        cosine = torch.cosine_similarity(output.image_embeds, output.text_embeds)
        return 2.5 * float(cosine.clamp(min=0))

    return score
