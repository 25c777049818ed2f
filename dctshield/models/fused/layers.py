"""The layers of a fused network. Activations are channels-last, and upside down.

The encoder's downsamplers pad only the right and the bottom. With images and kernels both turned
by 180 degrees, that becomes a convolution's own padding, which needs no copy.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dctshield.models.fused.norm_silu import NormSilu, Saved
from dctshield.models.fused.residual import add_residual


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


class Conv:
    """A convolution of stride 1, without its bias."""

    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        self._weight = channels_last(weight.flip(2, 3).to(dtype))
        self._padding = weight.shape[-1] // 2

    def __call__(self, x: Tensor) -> Tensor:
        return channels_last(functional.conv2d(x, self._weight, None, 1, self._padding))

    def backward(self, gradient: Tensor) -> Tensor:
        found = functional.conv_transpose2d(gradient, self._weight, None, 1, self._padding)
        return channels_last(found)


class Downsample(Conv):
    """The encoder's convolution of stride 2. Along an odd side it never reaches the padding."""

    def __call__(self, x: Tensor) -> Tensor:
        padding = [1 - side % 2 for side in x.shape[2:]]
        return channels_last(functional.conv2d(x, self._weight, None, 2, padding))


class Upsample(Conv):
    """The decoder's doubling of each pixel, and its convolution."""

    def __call__(self, x: Tensor) -> Tensor:
        return super().__call__(functional.interpolate(x, scale_factor=2.0))


class Block:
    """One of diffusers' residual blocks. Its input may lack a `bias`; its output lacks none."""

    def __init__(self, block: Any, bias: Tensor | None, dtype: torch.dtype) -> None:
        self._norms = NormSilu(block.norm1, bias), NormSilu(block.norm2, block.conv1.bias)
        self._convs = Conv(block.conv1.weight, dtype), Conv(block.conv2.weight, dtype)
        bias = torch.zeros_like(block.norm1.bias) if bias is None else bias
        self._shortcut = None
        if (shortcut := block.conv_shortcut) is not None:
            self._shortcut = Conv(shortcut.weight, dtype)
            bias = shortcut.weight[..., 0, 0] @ bias + shortcut.bias
        self._bias = (bias + block.conv2.bias).float()

    def forward(self, x: Tensor) -> tuple[Tensor, tuple[Saved, Saved]]:
        h, first = self._norms[0].forward(x)
        h, second = self._norms[1].forward(self._convs[0](h))
        skip = self._shortcut(x) if self._shortcut else x
        return add_residual(self._convs[1](h), skip, self._bias), (first, second)

    def backward(self, gradient: Tensor, saved: tuple[Saved, Saved]) -> Tensor:
        h = self._norms[1].backward(self._convs[1].backward(gradient), saved[1])
        skip = self._shortcut.backward(gradient) if self._shortcut else gradient
        return self._norms[0].backward(self._convs[0].backward(h), saved[0], skip)


class Attention:
    """One head of 512 channels is too wide for flash attention, and plain products are quicker."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        self._norm = layer.group_norm
        query, self._key, self._value, self._out = (
            (linear.weight.to(dtype), linear.bias.to(dtype))
            for linear in (layer.to_q, layer.to_k, layer.to_v, layer.to_out[0])
        )
        self._query = [tensor * layer.scale for tensor in query]

    def __call__(self, x: Tensor) -> Tensor:
        norm, cells = self._norm, x.permute(0, 2, 3, 1).flatten(1, 2)
        groups = cells.float().unflatten(2, (norm.num_groups, -1))
        variance, mean = torch.var_mean(groups, (1, 3), correction=0, keepdim=True)
        normed = ((groups - mean) * (variance + norm.eps).rsqrt()).flatten(2)
        h = torch.addcmul(norm.bias, normed, norm.weight).to(x.dtype)
        query, key, value = (
            functional.linear(h, *weights) for weights in (self._query, self._key, self._value)
        )
        h = functional.linear((query @ key.mT).softmax(-1) @ value, *self._out)
        return channels_last((cells + h).unflatten(1, x.shape[2:]).permute(0, 3, 1, 2))


class Differentiated(torch.autograd.Function):
    """Gives autograd a layer that has its own `forward` and `backward`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Block | NormSilu) -> Tensor:
        ctx.layer = layer
        y, ctx.held = layer.forward(x)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        held, ctx.held = ctx.held, None
        return ctx.layer.backward(channels_last(gradients[0]), held), None
