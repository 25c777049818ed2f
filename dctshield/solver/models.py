"""The models that a solver works with, on their device."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from dctshield import devices
from dctshield.errors import SettingsError
from dctshield.models.diffusion import Denoiser
from dctshield.models.loading import loading
from dctshield.models.vae import Decoder, Encoder
from dctshield.photos import read_photo
from dctshield.presets import Recipe
from dctshield.proposer.proposer import SHIPPED, Proposer
from dctshield.settings import Settings
from dctshield.solver.memory import MAX_TILE
from dctshield.solver.objectives import LatentObjective, Objective, RoundTripObjective
from dctshield.tensors import to_tensor

log = logging.getLogger(__name__)


class Models:
    """Loads what `settings` name. `read` fetches their target image and their proposer."""

    def __init__(self, settings: Settings, read: Callable[[str], bytes]) -> None:
        self.device = device = devices.resolve_device(settings.device)
        self._tune = settings.tuning == "auto"
        target = edit = None
        if settings.objective in ("target", "diffusion"):
            target = _target(settings.target, read).to(device)
        if settings.diffusion_model:
            edit = Denoiser(settings.diffusion_model, device).edit
        #: One for each of the settings' families.
        self.encoders = [Encoder(family, device, tune=self._tune) for family in settings.families]
        self._latent = [LatentObjective(encoder, target, edit) for encoder in self.encoders]
        log.info("Loaded %s on %s", ", ".join(f.model for f in settings.families), self.form)
        self._proposer = self._suitable_proposer(settings, read)
        self.objectives(settings.recipe)

    @property
    def form(self) -> str:
        """The device, and the form in which the encoders run on it."""
        forms = dict.fromkeys(encoder.form.name for encoder in self.encoders)
        return f"{devices.describe(self.device)}, {' and '.join(forms)}"

    @functools.cached_property
    def round_trips(self) -> list[RoundTripObjective]:
        """One for each family. The first use loads the decoders."""
        decoders = (Decoder(encoder, tune=self._tune) for encoder in self.encoders)
        return [RoundTripObjective(*pair) for pair in zip(self.encoders, decoders, strict=True)]

    def objectives(self, recipe: Recipe) -> Sequence[Objective]:
        """One for each family."""
        return self.round_trips if recipe.is_round_trip else self._latent

    def proposer(self, recipe: Recipe) -> Proposer | None:
        """The proposer that δ starts from under this recipe, if there is one."""
        usable = self._proposer and self._proposer.purpose.objective == recipe.objective
        return self._proposer if usable and recipe.proposal != "none" else None

    def drop_graphs(self) -> bool:
        """Free the memory of all CUDA graphs, and say whether there were any."""
        decoders = [objective.decoder for objective in vars(self).get("round_trips", ())]
        return any([half.drop_graphs() for half in (*self.encoders, *decoders)])  # noqa: C419

    def _suitable_proposer(
        self, settings: Settings, read: Callable[[str], bytes]
    ) -> Proposer | None:
        """The shipped one is left out where it does not suit. One that was asked for must suit."""
        if settings.proposer == "none":
            return None
        with loading(settings.proposer or SHIPPED.name, "the proposer", extra=""):
            data = read(settings.proposer) if settings.proposer else SHIPPED.read_bytes()
            proposer = Proposer.read(data, self.device)
        purpose, recipe = proposer.purpose, settings.recipe
        suits = any(map(proposer.suits, self._latent))
        if settings.proposer and not (suits and purpose.objective == recipe.objective):
            raise SettingsError(
                f"the proposer was trained for the VAE {purpose.vae} and the objective "
                f"{purpose.objective}, which this run does not use; make one with dctshield train"
            )
        if not suits and recipe.proposal == "result":
            if not recipe.steps:
                raise SettingsError("steps 0 is the proposer's pass alone, and none suits this VAE")
            log.info("No proposer suits this VAE, so each photo takes the solver's steps")
        return proposer if suits else None


def _target(location: str | None, read: Callable[[str], bytes]) -> Tensor:
    """The target as (1 or 3, H, W) from 0 to 255."""
    if location is None:
        return torch.full((3, 1, 1), 128.0)
    with loading("the target image"):
        photo = read_photo(read(location), Settings(max_side=MAX_TILE))
    return to_tensor(photo.pixels)
