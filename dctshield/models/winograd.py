"""Frozen 3×3 convolutions by Winograd's F(4×4, 3×3), for CPUs that compute in fp32.

Each 6×6 patch is mapped to a basis in which the convolution is 36 independent matrix products,
a quarter of the direct method's multiplications. The weights are mapped once, and serve the input's
gradient too.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)
#: Patches handled at a time: enough to reuse the weights, few enough to stay in cache.
_PATCHES = 192


def _evaluation(terms: int) -> Tensor:
    """(6, terms): evaluates a polynomial at `_POINTS`, and at infinity."""
    finite = torch.vander(torch.tensor(_POINTS, dtype=torch.float64), terms, increasing=True)
    return torch.cat([finite, torch.eye(terms, dtype=torch.float64)[-1:]])


#: Toom-Cook matrices along one axis of a patch (6, 6) and of its output (4, 6).
_PATCH = torch.linalg.inv(_evaluation(6)).T.float().contiguous()
_OUTPUT = _evaluation(4).T.float().contiguous()
#: The same along both axes of the weights (36, 9).
_WEIGHT = torch.kron(_evaluation(3), _evaluation(3)).float()


def _bands(count: int, rows: int, columns: int) -> Iterator[tuple[slice, slice]]:
    """Slices of images and of patch rows that hold about `_PATCHES` patches each."""
    images = max(1, _PATCHES // (rows * columns))
    step = -(-rows // max(1, round(rows * columns / _PATCHES)))
    for image in range(0, count, images):
        for row in range(0, rows, step):
            yield slice(image, image + images), slice(row, row + step)


def _patches(planes: Tensor, side: int) -> Tensor:
    """A view of (N, H, W, C) as (side, side, N, rows, columns, C), one patch every 4 pixels."""
    return planes.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3)


class _Products:
    """Matrix products that take turns in two buffers, which stay in the cache from band to band."""

    def __init__(self, size: int) -> None:
        self._buffers = list(torch.empty(2, size))

    def blank(self, *shape: int) -> Tensor:
        """Room that overwrites the result before the last."""
        self._buffers.reverse()
        return self._buffers[0][: math.prod(shape)].view(shape)

    def __call__(self, left: Tensor, right: Tensor) -> Tensor:
        return torch.bmm(left, right, out=self.blank(*left.shape[:2], right.shape[2]))

    def in_basis(self, matrix: Tensor, patches: Tensor) -> Tensor:
        """Patches of (6, 6, …) values, with `matrix` applied down and then across."""
        down = self(matrix[None], patches.view(1, 6, -1))
        return self(matrix.expand(len(matrix), -1, -1), down.view(len(matrix), 6, -1))


def _convolved(x: Tensor, before: Tensor, weights: Tensor, after: Tensor, bias: Tensor) -> Tensor:
    """Change the basis of each patch of `x`, mix its channels, and change the basis back."""
    count, channels, height, width = x.shape
    rows, columns = -(-height // 4), -(-width // 4)
    source = x.permute(0, 2, 3, 1)
    result = x.new_empty(count, 4 * rows, 4 * columns, weights.shape[2])
    target, bands = _patches(result, 4), list(_bands(count, rows, columns))
    most = target[0, 0][bands[0]].shape[:3].numel()
    products = _Products(36 * most * max(weights.shape[1:]))
    for images, band in bands:
        # Each band is padded apart, while it is in the cache.
        top, bottom = 4 * band.start - 1, 4 * min(band.stop, rows) + 1
        border = (0, 0, 1, 4 * columns - width + 1, max(0, -top), max(0, bottom - height))
        patches = _patches(functional.pad(source[images, max(0, top) : bottom], border), 6)
        mapped = products.in_basis(before, products.blank(*patches.shape).copy_(patches))
        outputs = products.in_basis(after, products(mapped.view(36, -1, channels), weights))
        place = target[:, :, images, band]
        torch.add(outputs.view(place.shape), bias, out=place)
    return result[:, :height, :width].permute(0, 3, 1, 2)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        ctx.weights = weights
        return _convolved(x, _PATCH, weights, _OUTPUT, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        # The gradient is a convolution with the mirrored kernel. Mirroring each patch and its
        # output has the same effect, and needs no second copy of the weights.
        mirrored = _PATCH.flip(1), ctx.weights.mT, _OUTPUT.flip(0)
        return _convolved(gradients[0], *mirrored, torch.zeros(())), None, None


class WinogradConv(nn.Module):
    """Stands in for a frozen `nn.Conv2d` that `suits` it."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        outputs, inputs = conv.weight.shape[:2]
        taps = conv.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
        self.weights = (_WEIGHT @ taps).view(36, inputs, outputs)
        self.bias = torch.zeros(outputs) if conv.bias is None else conv.bias.detach()

    @staticmethod
    def suits(module: nn.Conv2d) -> bool:
        """Whether `module` is a plain 3×3 convolution with channels enough to gain."""
        return (
            (module.kernel_size, module.stride, module.padding) == ((3, 3), (1, 1), (1, 1))
            and (module.dilation, module.groups, module.padding_mode) == ((1, 1), 1, "zeros")
            and min(module.in_channels, module.out_channels) >= 64
        )

    def forward(self, x: Tensor) -> Tensor:
        """Convolve (N, C, H, W)."""
        return _Convolve.apply(x, self.weights, self.bias)
