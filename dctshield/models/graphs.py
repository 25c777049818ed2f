"""CUDA graphs for the few small shapes of input that keep coming back."""

from __future__ import annotations

import logging
from collections import Counter
from typing import Any

import torch
from torch import Tensor

from dctshield import devices
from dctshield.models.forms import Forward, compare, response

log = logging.getLogger(__name__)

USES_BEFORE_CAPTURE = 16
_MAX_GRAPHS = 16
#: A pass over more pixels than this keeps a GPU busy while its kernels are launched one by one.
MAX_PIXELS = 3 * 512**2


class Graphs:
    """Runs `forward`, by a graph where it has one.

    The graphs share one memory pool, which is safe because each forward pass is followed by its
    own backward pass before any other begins. `cell` is the pixels of the image that one position
    of the input stands for: 1 for an encoder, and 64 for a decoder.
    """

    def __init__(self, forward: Forward, cell: int = 1) -> None:
        self._cell = cell
        self.captured: dict[torch.Size, Forward] = {}
        self._forward = forward
        self._uses: Counter[torch.Size] = Counter()
        self._pool = torch.cuda.graph_pool_handle()
        self._capturing = True

    def __call__(self, images: Tensor) -> Tensor:
        small = images[:, 0].numel() * self._cell <= MAX_PIXELS
        if small and self._capturing and len(self.captured) < _MAX_GRAPHS:
            self._uses[images.shape] += 1
            if self._uses[images.shape] == USES_BEFORE_CAPTURE:
                self._capture(images.detach())
        return self.captured.get(images.shape, self._forward)(images)

    def drop(self) -> bool:
        """Free the graphs' memory and capture no more. Returns whether there were any."""
        held, self._capturing = bool(self.captured), False
        self.captured.clear()
        return held

    def _capture(self, images: Tensor) -> None:
        try:
            graph: Any = torch.cuda.make_graphed_callables(
                lambda x: self._forward(x), (images.clone().requires_grad_(),), pool=self._pool
            )
            compare(response(graph, images), response(self._forward, images))
        except RuntimeError as error:
            # A failed capture may leak its pool, so one is the last. It reports as a CUDA error.
            self._capturing = False
            if devices.is_out_of_memory(error):
                raise
            log.warning("No CUDA graph for %s, nor any later shape: %s", tuple(images.shape), error)
        else:
            self.captured[images.shape] = graph
