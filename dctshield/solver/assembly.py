"""From settings to a running solver."""

from __future__ import annotations

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from dctshield.devices import resolve_device
from dctshield.models.diffusion import Denoiser
from dctshield.models.encoder import Encoder
from dctshield.models.loading import loading
from dctshield.photos import read_photo
from dctshield.settings import Settings
from dctshield.solver.objectives import Objective
from dctshield.solver.solver import MAX_TILE, Solver
from dctshield.tensors import to_tensor

log = logging.getLogger(__name__)


def build_solver(settings: Settings, read: Callable[[str], bytes]) -> Solver:
    """Load the models that `settings` name onto their device."""
    device = resolve_device(settings.device)
    target = None if settings.objective == "norm" else _target(settings.target, read).to(device)
    edit = Denoiser(settings.diffusion_model, device).edit if settings.diffusion_model else None
    objectives = []
    for family in settings.families:
        encoder = Encoder(family, device, tune=settings.tuning == "auto")
        log.info("Loaded %s on %s as %s", family.model, device, encoder.form.name)
        objectives.append(Objective(encoder, target, edit))
    return Solver(objectives, device, settings.batch_size)


def _target(location: str | None, read: Callable[[str], bytes]) -> Tensor:
    """The target as (1 or 3, H, W) from 0 to 255."""
    if location is None:
        return torch.full((3, 1, 1), 128.0)
    with loading("the target image"):
        photo = read_photo(read(location), Settings(max_side=MAX_TILE))
    return to_tensor(photo.pixels)
