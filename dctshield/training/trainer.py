"""The training loop."""

from __future__ import annotations

import copy
import dataclasses
import logging
import random
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from dctshield import devices
from dctshield.checks.visibility import octave_of
from dctshield.errors import SettingsError
from dctshield.picture import SCREEN
from dctshield.pixels import Pixels
from dctshield.proposer.network import Conditions, Network
from dctshield.proposer.proposer import Proposer, Purpose
from dctshield.settings import Settings
from dctshield.shield import Shield
from dctshield.solver.memory import PassMemory
from dctshield.training import loss
from dctshield.training.muon import Muon
from dctshield.training.options import TrainOptions, check_trainable
from dctshield.training.pieces import Pieces

log = logging.getLogger(__name__)

_RATE = 0.011
#: The rate rises over this many steps. Over the last 70% of the training it falls to a hundredth.
_WARM_UP, _DECAYING, _LAST_RATE = 30, 0.7, 0.01
#: Steps between two looks at whether the network has diverged, which make a GPU wait.
_WATCH = 100
_DIVERGED = 200


class Step(NamedTuple):
    """How far the training has come."""

    steps: int
    seconds: float
    #: From 0 to 1.
    done: float


class Score(NamedTuple):
    """How good a proposer is, for each piece of a photo."""

    #: What training lowers: the prices on the field, less the gain.
    loss: float
    #: By how much the pass lowers the objective. For the norm, this is about the drop.
    gain: float


class Trainer:
    """Trains a proposer on `photos` (H, W, 1 or 3). `earlier` is a file's bytes to go on from."""

    def __init__(
        self,
        settings: Settings,
        options: TrainOptions,
        photos: Sequence[Pixels],
        held_out: Sequence[Pixels],
        earlier: bytes | None = None,
    ) -> None:
        check_trainable(settings)
        models = Shield(dataclasses.replace(settings, proposer="none")).solver.models
        (family,), recipe, device = settings.families, settings.recipe, models.device
        (self._objective,) = models.objectives(recipe)
        self._options, self._device, self._rate = options, device, _RATE
        self._memory = PassMemory(device, self._objective.bytes_per_pixel).bytes
        self._count = options.pieces or (2 if device.type == "cpu" else 14)
        low, high = family.edit_range
        finest = min(1, max(0, octave_of((SCREEN, SCREEN), high)))
        self._usual = Conditions(finest, max(0.5, low / high), recipe.allowance)
        side = max(32, high // 32 * 16)
        self._pieces, self._held_out = (Pieces(p, side, device) for p in (photos, held_out))
        fingerprint = self._objective.encoder.fingerprint
        purpose = Purpose(family.name, fingerprint, settings.preset, recipe.objective)
        self.proposer = _resumed(earlier, purpose, device) if earlier else self._untrained(purpose)
        self._reset_optimisers()

    @property
    def progress(self) -> Step:
        purpose, options = self.proposer.purpose, self._options
        done = purpose.seconds / (60 * options.minutes)
        done = purpose.steps / options.train_steps if options.train_steps else done
        return Step(purpose.steps, purpose.seconds, min(1, done))

    def run(self) -> Iterator[Step]:
        """Train until the time or the steps are used up. `proposer` may be saved after any step."""
        network, seed = self.proposer.network, self._options.seed + self.progress.steps
        rng, generator = random.Random(seed), devices.seeded(self._device, seed)
        sound, taken = copy.deepcopy(network.state_dict()), 0
        while (progress := self.progress).done < 1:
            started, taken = time.perf_counter(), taken + 1
            decay = _LAST_RATE + (1 - _LAST_RATE) * min(1, (1 - progress.done) / _DECAYING)
            strength = self._step(self._rate * min(1, taken / _WARM_UP) * decay, rng, generator)
            seconds = progress.seconds + time.perf_counter() - started
            purpose = self.proposer.purpose
            self.proposer.purpose = dataclasses.replace(
                purpose, steps=purpose.steps + 1, seconds=seconds
            )
            if taken % _WATCH == 0 or self.progress.done == 1:
                if strength < _DIVERGED:
                    sound = copy.deepcopy(network.state_dict())
                else:
                    log.warning("The network diverged, and goes back to go on at a lower rate")
                    network.load_state_dict(sound)
                    self._rate *= 0.8
                    self._reset_optimisers()
            yield self.progress

    @torch.no_grad()
    def score(self) -> Score:
        """On pieces of the held-out photos. The pieces and their views are the same every time."""
        rng, generator = random.Random(0), devices.seeded(self._device, 0)
        pieces = self._held_out.draw(max(4, self._count), rng, generator)
        images, price, _ = loss.changed(self.proposer.network, pieces, self._usual, generator)
        views, sources = loss.views_of(images, pieces, self._usual, rng)[0]
        with torch.enable_grad():
            before, after = (
                loss.slopes(self._objective, seen, sources, self._memory)[0]
                for seen in (sources, views)
            )
        gain = float((before - after).mean())
        return Score(float(price) / len(pieces) - gain, gain)

    def _step(self, rate: float, rng: random.Random, generator: torch.Generator) -> torch.Tensor:
        network, conditions = self.proposer.network, self._conditions(rng)
        pieces = self._pieces.draw(self._count, rng, generator)
        images, price, strength = loss.changed(network, pieces, conditions, generator)
        total = price
        for views, sources in loss.views_of(images, pieces, conditions, rng):
            _, gradients = loss.slopes(self._objective, views, sources, self._memory)
            total = total + (views * gradients).sum()
        network.zero_grad()
        (total * 4096).backward()  # So that clipping gives every step's gradient the same size.
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for weight in network.parameters():
            assert weight.grad is not None
            weight.grad.nan_to_num_(0, 0, 0)
        self._muon.step(rate)
        self._adam.param_groups[0]["lr"] = rate / 15
        self._adam.step()
        return strength

    def _conditions(self, rng: random.Random) -> Conditions:
        """Mostly those of a large photo under the preset, and at times any that a run may meet."""
        conditions = self._usual
        if rng.random() > 0.62:
            if rng.random() < 0.3:
                conditions = conditions._replace(finest=rng.uniform(0, conditions.finest))
            else:
                conditions = conditions._replace(finest=0, low=rng.choice(loss.LOWS))
        if rng.random() > 0.55:
            conditions = conditions._replace(allowance=0.6 * 4 ** rng.random())
        return conditions

    def _untrained(self, purpose: Purpose) -> Proposer:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self._options.seed)
            network = Network()
        return Proposer(network.to(self._device, memory_format=torch.channels_last), purpose)  # type: ignore[call-overload]

    def _reset_optimisers(self) -> None:
        weights = dict(self.proposer.network.requires_grad_().named_parameters())
        hidden = {name for name, w in weights.items() if w.dim() == 4 and "leave" not in name}
        self._muon = Muon(w for name, w in weights.items() if name in hidden)
        others = [w for name, w in weights.items() if name not in hidden]
        self._adam = torch.optim.Adam(others, betas=(0.9, 0.98))


def _resumed(data: bytes, wanted: Purpose, device: torch.device) -> Proposer:
    try:
        proposer = Proposer.read(data, device)
    except ValueError as error:
        raise SettingsError(f"the file exists and cannot be resumed: {error}") from None
    found = proposer.purpose
    if dataclasses.replace(found, vae=wanted.vae, steps=0, seconds=0) != wanted:
        raise SettingsError(
            f"the file holds a proposer for the VAE {found.vae} and the preset {found.preset}; "
            "give this one another name"
        )
    return proposer
