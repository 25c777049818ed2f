"""Muon, the optimiser for the proposer's hidden convolutions. Adam learns next to nothing here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from dctshield import devices

_MOMENTUM = 0.9
_DECAY = 0.08
#: The coefficients of the Newton-Schulz iteration that makes a matrix nearly orthogonal.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315


class Muon:
    """Steps along the orthogonalised momentum. Weights of one shape are handled together.

    Torch's own Muon takes only matrices, and is not in every release that dctshield supports.
    """

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self._groups: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for weight in weights:
            self._groups[weight.shape].append(weight)
        self._momenta: dict[torch.Size, Tensor] = {}

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for shape, weights in self._groups.items():
            gradients = torch.stack([w.grad for w in weights if w.grad is not None]).flatten(2)
            momentum = self._momenta[shape] = _MOMENTUM * self._momenta.get(shape, 0) + gradients
            moves = _orthogonalised(gradients + _MOMENTUM * momentum)
            for weight, move in zip(weights, moves, strict=True):
                weight.mul_(1 - _DECAY * rate).sub_(move.view(shape), alpha=rate)


def _orthogonalised(matrices: Tensor) -> Tensor:
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if "bfloat16" in devices.half_precisions(x.device) else x
    for _ in range(5):
        gram = x @ x.mT
        terms = torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        x = torch.baddbmm(x, terms, x, beta=_LINEAR)
    return x
