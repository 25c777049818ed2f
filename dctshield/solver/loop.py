"""The optimiser's loop: one step for any number of photos."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch

from dctshield.solver.search import Pass


def batches(passes: Sequence[Pass], memory: float) -> Iterator[list[Pass]]:
    """Passes of one objective and one shape, as many at a time as fit in `memory` bytes.

    Views are never padded to fit: GroupNorm and attention would see the padding.
    """
    by_shape = defaultdict(list)
    for due in passes:
        by_shape[due.objective, due.view.shape].append(due)
    for alike in by_shape.values():
        count = max(1, int(memory // alike[0].memory))
        for start in range(0, len(alike), count):
            yield alike[start : start + count]


def accumulate(batch: Sequence[Pass]) -> None:
    """Take a batch through its objective, and add each view's gradient to its own photo's."""
    started = time.perf_counter()
    views, backwards = zip(*(due.search.render(due.view) for due in batch), strict=True)
    images = torch.stack([view.detach() for view in views])
    contexts = [due.search.context(due.view, due.seed) for due in batch]
    gradients = batch[0].objective.gradients(images, contexts)
    for due, backward, gradient in zip(batch, backwards, gradients, strict=True):
        backward(gradient * due.share)
    seconds = time.perf_counter() - started
    for due in batch:
        due.search.seconds += seconds / len(batch)
