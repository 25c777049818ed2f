"""What an attacker may do to a photo before editing it. Each takes and gives a scene in RGB."""

from __future__ import annotations

import dataclasses
import functools
import io
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from dctshield.evaluation import choices
from dctshield.evaluation.editors import generate
from dctshield.evaluation.models import Models
from dctshield.evaluation.scene import Scene, as_tensor, from_tensor
from dctshield.models.loading import load_vae

Purify = Callable[[Scene], Scene]


def load_purifier(choice: choices.Choice, models: Models) -> Purify:
    """The two that run a large model work at the editor's size, as an attacker's would."""
    side = models.protocol.edit_side
    if choice.name in choices.JPEG_QUALITIES:
        return functools.partial(jpeg, quality=choices.JPEG_QUALITIES[choice.name])
    if choice.name == "impress":
        name = models.protocol.settings.families[0].model
        distance, vae = models.lpips, load_vae(name).to(models.device)
        return lambda scene: impress(scene.fitted(side), vae, distance, **choice.values)
    if choice.name == "upscale":
        upscaler = models.pipeline("upscale")
        return lambda scene: noisy_upscale(scene.fitted(side), upscaler, **choice.values)
    return functools.partial(_PLAIN[choice.name], **choice.values)


def jpeg(scene: Scene, quality: int) -> Scene:
    scene.image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return scene.showing(Image.open(file).convert("RGB"))


def resize(scene: Scene, scale: float) -> Scene:
    """Shrink the photo and leave it small, as a web site does."""
    width, height = (max(1, round(side * scale)) for side in scene.image.size)
    return scene.resized((width, height))


def crop_and_resize(scene: Scene) -> Scene:
    """Cut an eighth from each side, which is the paper's 64 of 512 pixels, and enlarge the rest."""
    width, height = size = scene.image.size
    return scene.resized(size, (width // 8, height // 8, width - width // 8, height - height // 8))


def gaussian_noise(scene: Scene, sigma: float) -> Scene:
    """`sigma` is a share of the full range."""
    image = as_tensor(scene.image, torch.device("cpu"))
    noise = torch.randn(image.shape, generator=scene.generator("purifier"))
    return scene.showing(from_tensor(image + 255 * sigma * noise))


def advclean(scene: Scene) -> Scene:
    """Smooth away all but the edges, then bring detail back with the input as the guide."""
    import cv2

    cleaned = guide = np.asarray(scene.image, np.float32)
    for _ in range(64):
        cleaned = cv2.bilateralFilter(cleaned, 5, 8, 8)
    for _ in range(4):
        cleaned = cv2.ximgproc.guidedFilter(guide, cleaned, 4, 16)
    return scene.showing(Image.fromarray(cleaned.round().clip(0, 255).astype(np.uint8)))


def impress(scene: Scene, vae: Any, lpips: Callable[[Tensor, Tensor], Tensor], steps: int) -> Scene:
    """Find an image near the given one that the VAE reconstructs well, as it does clean ones."""
    given = as_tensor(scene.image, vae.device) / 127.5 - 1
    noise = torch.randn(given.shape, generator=scene.generator("purifier")).to(vae.device)
    image = (given + 0.05 * noise).clamp(-1, 1).requires_grad_()
    optimiser = torch.optim.Adam([image], lr=0.005)
    for _ in range(steps):
        error = vae.decode(vae.encode(image).latent_dist.mean).sample - image
        loss = error.square().mean() + 0.01 * (lpips(image, given) - 0.1).relu()
        (image.grad,) = torch.autograd.grad(loss, image)
        optimiser.step()
        image.data.clamp_(-1, 1)
    return scene.showing(from_tensor((image + 1) * 127.5))


def noisy_upscale(scene: Scene, upscaler: Any, steps: int) -> Scene:
    """Drown the perturbation in noise, let a diffusion upscaler repaint, and shrink back."""
    noisy = dataclasses.replace(gaussian_noise(scene, 0.1), prompt="")
    large = generate(upscaler, noisy, "upscaler", num_inference_steps=steps, noise_level=320)
    return scene.showing(large.resize(scene.image.size, Image.Resampling.LANCZOS))


_PLAIN: dict[str, Callable[..., Scene]] = {
    choices.NO_PURIFIER: lambda scene: scene,
    "resize": resize,
    "crop": crop_and_resize,
    "noise": gaussian_noise,
    "advclean": advclean,
}
