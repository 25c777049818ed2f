"""Frozen 3×3 convolutions by Winograd's F(4×4, 3×3), for CPUs that compute in fp32.

Each 6×6 patch is mapped to a basis in which the convolution is 36 independent matrix products,
a quarter of the direct method's multiplications. The weights are mapped once, and the input's
gradient runs the same steps transposed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)
#: Patches handled at a time: enough to reuse the weights, few enough to stay in cache.
_PATCHES = 192


def _bases() -> tuple[Tensor, Tensor, Tensor]:
    """Toom-Cook matrices for patches (36, 36), weights (36, 9) and outputs (16, 36)."""

    def evaluation(degree: int) -> Tensor:
        finite = torch.vander(torch.tensor(_POINTS, dtype=torch.float64), degree, increasing=True)
        return torch.cat([finite, torch.eye(degree, dtype=torch.float64)[-1:]])

    one_axis = (torch.linalg.inv(evaluation(6)).T, evaluation(3), evaluation(4).T)
    patch, weight, output = (torch.kron(m.contiguous(), m.contiguous()).float() for m in one_axis)
    return patch, weight, output


_PATCH, _WEIGHT, _OUTPUT = _bases()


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


def _product(patches: Tensor, before: Tensor, weights: Tensor, after: Tensor) -> Tensor:
    """Change the basis of `patches`, mix their channels, and change it back."""
    mapped = before @ patches.reshape(before.shape[1], -1)
    mixed = torch.bmm(mapped.view(36, -1, patches.shape[-1]), weights)
    side = int(after.shape[0] ** 0.5)
    return (after @ mixed.view(36, -1)).view(side, side, *patches.shape[2:5], -1)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        ctx.weights = weights
        count, _, height, width = x.shape
        rows, columns = -(-height // 4), -(-width // 4)
        source = x.permute(0, 2, 3, 1)
        result = x.new_empty(count, 4 * rows, 4 * columns, weights.shape[2])
        target = _patches(result, 4)
        for images, band in _bands(count, rows, columns):
            # Each band is padded apart, while it is in the cache.
            top, bottom = 4 * band.start - 1, 4 * min(band.stop, rows) + 1
            border = (0, 0, 1, 4 * columns - width + 1, max(0, -top), max(0, bottom - height))
            padded = functional.pad(source[images, max(0, top) : bottom], border)
            product = _product(_patches(padded, 6), _PATCH, weights, _OUTPUT)
            torch.add(product, bias, out=target[:, :, images, band])
        return result[:, :height, :width].permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        count, _, height, width = gradients[0].shape
        rows, columns = -(-height // 4), -(-width // 4)
        gradient = gradients[0].permute(0, 2, 3, 1)
        if height % 4 or width % 4:
            gradient = functional.pad(gradient, (0, 0, 0, -width % 4, 0, -height % 4))
        source = _patches(gradient, 4)
        result = gradient.new_zeros(count, 4 * rows + 2, 4 * columns + 2, ctx.weights.shape[1])
        target = _patches(result, 6)
        for images, band in _bands(count, rows, columns):
            product = _product(source[:, :, images, band], _OUTPUT.T, ctx.weights.mT, _PATCH.T)
            # Patches overlap by two pixels, but none of these four parts overlaps itself.
            for down in (slice(0, 4), slice(4, 6)):
                for across in (slice(0, 4), slice(4, 6)):
                    target[down, across, images, band].add_(product[down, across])
        return result[:, 1 : height + 1, 1 : width + 1].permute(0, 3, 1, 2), None, None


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
