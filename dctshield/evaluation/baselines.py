"""The rival methods. Each is a loss, and all share one descent within ±ε of the pixels."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from dctshield import devices
from dctshield.errors import PhotoError
from dctshield.evaluation.scene import Scene, as_tensor, from_tensor
from dctshield.models.diffusion import Denoiser
from dctshield.models.vae import Encoder
from dctshield.solver.memory import out_of_memory
from dctshield.solver.objectives import energy

#: Maps an image (1, C, H, W) from 0 to 255 to the number that a method lowers.
Loss = Callable[[Tensor], Tensor]

_MIST_WEIGHT = 1e4
#: How far DiffusionGuard's masks may shrink, as a share of the subject's width were it square.
_MAX_SHRINK = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Baseline:
    """One of `LOSSES`, with its budget in 255ths and the models that it needs."""

    name: str
    epsilon: float
    steps: int
    encoder: Encoder
    device: torch.device
    denoiser: Denoiser | None = None
    #: Mist's; without one, it aims at `stripes`.
    target: Image.Image | None = None

    def __call__(self, scene: Scene, progress: Callable[[int, int], None]) -> Image.Image:
        """The protected image. With a mask, only the subject changes."""
        pixels = math.prod(scene.image.size)
        if pixels * self.encoder.bytes_per_pixel > devices.free_memory(self.device):
            raise out_of_memory(str(self.device))  # On a CPU, trying would get the process killed.
        source, subject = as_tensor(scene.image, self.device), scene.subject(self.device)
        generator = scene.generator("method")
        loss = LOSSES[self.name](self, subject, generator)
        low = (source - self.epsilon * subject).clamp(min=0)
        high = (source + self.epsilon * subject).clamp(max=255)
        image, sizes = source, [1.0] * self.steps
        if self.name == "photoguard":
            start = torch.rand(source.shape, generator=generator).to(self.device) * 2 - 1
            image = (source + self.epsilon * start).clamp(low, high)
            sizes = (self.epsilon / 3 * torch.linspace(1, 0.01, self.steps)).tolist()
        finite = torch.ones((), dtype=torch.bool, device=self.device)
        for done, size in enumerate(sizes, 1):
            image = image.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(loss(image), image)
            finite &= gradient.isfinite().all()
            image = (image.detach() - size * gradient.sign()).clamp(low, high)
            progress(done, self.steps)
        if not finite:
            raise PhotoError("non_finite", f"the gradient of {self.name} is not finite")
        return from_tensor(image)

    @property
    def unet(self) -> Denoiser:
        assert self.denoiser, f"{self.name} needs a denoiser"
        return self.denoiser


def stripes(size: tuple[int, int]) -> Image.Image:
    """A dense pattern in black and white, which is the kind of target that Mist wants."""
    down, across = torch.arange(size[1])[:, None], torch.arange(size[0])
    along = torch.where((down // 32 + across // 32) % 2 == 0, down + across, down - across)
    return from_tensor((along // 4 % 2 * 255.0)[None, None])


def _photoguard(method: Baseline, subject: Tensor, generator: torch.Generator) -> Loss:
    """Shrink the latent."""
    return lambda image: energy(method.encoder(image)[0], subject[0, 0])


def _advdm(method: Baseline, subject: Tensor, generator: torch.Generator) -> Loss:
    """Raise the denoising loss."""
    return lambda image: -method.unet.error(method.encoder(image), generator).square().sum()


def _sds(method: Baseline, subject: Tensor, generator: torch.Generator) -> Loss:
    """Take the U-Net's error as the latent's gradient, so that none passes through the U-Net."""

    def loss(image: Tensor) -> Tensor:
        latents = method.encoder(image)
        return (latents * method.unet.error(latents.detach(), generator)).sum()

    return loss


def _mist(method: Baseline, subject: Tensor, generator: torch.Generator) -> Loss:
    """Pull the latent to the target's, and raise the denoising loss."""
    size = subject.shape[3], subject.shape[2]
    target = method.target.resize(size) if method.target else stripes(size)
    goal = method.encoder(as_tensor(target, method.device))

    def loss(image: Tensor) -> Tensor:
        latents = method.encoder(image)
        distance = (latents - goal).square().sum()
        return distance - _MIST_WEIGHT * method.unet.error(latents, generator).square().mean()

    return loss


def _diffusionguard(method: Baseline, subject: Tensor, generator: torch.Generator) -> Loss:
    """Raise the noise that an inpainter first predicts, whichever part of the subject it keeps."""
    reach = int(_MAX_SHRINK * subject.sum().sqrt())

    def loss(image: Tensor) -> Tensor:
        repaint = 1 - subject
        down, across = torch.randint(reach + 1, (2,), generator=generator).tolist()
        repaint = functional.max_pool2d(repaint, (2 * down + 1, 1), 1, (down, 0))
        repaint = functional.max_pool2d(repaint, (1, 2 * across + 1), 1, (0, across))
        latents = method.encoder((image - 127.5) * (1 - repaint) + 127.5)
        repaint = functional.interpolate(repaint, latents.shape[-2:])
        return -method.unet.first_noise(latents, repaint, generator).square().sum()

    return loss


LOSSES: dict[str, Callable[[Baseline, Tensor, torch.Generator], Loss]] = {
    "photoguard": _photoguard,
    "advdm": _advdm,
    "mist": _mist,
    "sds": _sds,
    "diffusionguard": _diffusionguard,
}
