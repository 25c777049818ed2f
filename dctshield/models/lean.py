"""Layers for a frozen encoder on a CPU, which keep only what the input's gradient needs.

Torch keeps the input of every convolution, GroupNorm and SiLU, for weight gradients that are never
asked for. These layers keep GroupNorm's input alone, about a quarter as much.
"""

from __future__ import annotations

from typing import Any

import torch
from diffusers.models.attention_processor import Attention, AttnProcessor, AttnProcessor2_0
from torch import Tensor, nn
from torch.nn import functional

#: Up to this many latent cells, attention is a small part of a pass.
_FUSED_CELLS = 2048


def make_lean(model: nn.Module) -> None:
    """Replace a channels-last encoder's convolutions, and each GroupNorm that a SiLU follows."""
    for parent in list(model.modules()):
        for activation, norms in (
            ("nonlinearity", ("norm1", "norm2")),
            ("conv_act", ("conv_norm_out",)),
        ):
            layers = [getattr(parent, name, None) for name in (activation, *norms)]
            if [type(layer) for layer in layers] == [nn.SiLU, *[nn.GroupNorm] * len(norms)]:
                setattr(parent, activation, nn.Identity())
                for name in norms:
                    setattr(parent, name, _Layer(_NormSilu, getattr(parent, name)))
        if getattr(parent, "output_scale_factor", None) == 1:
            parent.output_scale_factor = _One()  # type: ignore[assignment]
        if isinstance(parent, Attention) and parent.to_q.weight.dtype == torch.bfloat16:
            parent.set_processor(_LongAttention())
        for name, child in parent.named_children():
            if type(child) is nn.Conv2d and child.padding_mode == "zeros":
                setattr(parent, name, _Layer(_Convolve, child))


class _One:
    """A divisor that spares a residual block a pass over its output, there and back."""

    def __rtruediv__(self, values: Tensor) -> Tensor:
        return values


class _LongAttention:
    """Torch's fused attention multiplies in fp32 on a CPU, which a large view cannot afford."""

    def __call__(self, layer: Attention, x: Tensor, temb: None = None, **_: Any) -> Tensor:
        processor = AttnProcessor() if x[0, 0].numel() > _FUSED_CELLS else AttnProcessor2_0()
        return processor(layer, x)


class _Layer(nn.Module):
    def __init__(self, function: type[torch.autograd.Function], frozen: nn.Module) -> None:
        super().__init__()
        self.function, self.frozen = function, frozen

    def forward(self, x: Tensor) -> Tensor:
        return self.function.apply(x.contiguous(memory_format=torch.channels_last), self.frozen)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, conv: nn.Conv2d) -> Tensor:
        ctx.conv, ctx.shape = conv, x.shape
        return conv(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        conv, gradient = ctx.conv, gradients[0]
        # Only its shape and layout are read, so its pages are never touched.
        blank = torch.empty(ctx.shape, dtype=gradient.dtype, memory_format=torch.channels_last)
        geometry = conv.stride, conv.padding, conv.dilation, False, [0, 0], conv.groups
        found = torch.ops.aten.convolution_backward(
            gradient, blank, conv.weight, None, *geometry, [True, False, False]
        )
        return found[0], None


class _NormSilu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, norm: nn.GroupNorm) -> Tensor:
        count, channels, height, width = x.shape
        ctx.affine = weight, bias = norm.weight.float(), norm.bias.float()
        normed, mean, inverse_spread = torch.native_group_norm(
            x, weight, bias, count, channels, height * width, norm.num_groups, norm.eps
        )
        ctx.save_for_backward(x, mean, inverse_spread)
        return functional.silu(normed, inplace=True)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        inputs, means, inverse_spreads = ctx.saved_tensors
        gradient = gradients[0].contiguous(memory_format=torch.channels_last)
        found = [
            _norm_silu_gradient(*one, *ctx.affine)
            for one in zip(gradient.split(1), inputs.split(1), means, inverse_spreads, strict=True)
        ]
        return found[0] if len(found) == 1 else torch.cat(found), None


def _norm_silu_gradient(
    gradient: Tensor, x: Tensor, mean: Tensor, inverse_spread: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    """For one image (1, C, H, W), by BatchNorm's kernels: GroupNorm's own is five times slower."""
    groups, channels = len(mean), len(weight)
    mean, inverse_spread = (v.repeat_interleave(channels // groups) for v in (mean, inverse_spread))
    variance = inverse_spread**-2

    def scaled(values: Tensor, factor: Tensor, offset: Tensor) -> Tensor:
        return functional.batch_norm(values, mean, variance, factor, offset, eps=1e-30)

    def group_mean(sums: Tensor) -> Tensor:
        means = (sums * weight).view(groups, -1).mean(1) / x[0, 0].numel()
        return means.repeat_interleave(channels // groups)

    normed = scaled(x, weight, bias)
    gradient = torch.ops.aten.silu_backward.grad_input(gradient, normed, grad_input=normed)
    _, along_x, along_one = torch.ops.aten.native_batch_norm_backward(
        gradient, x, weight, None, None, mean, inverse_spread, True, 0.0, [False, True, True]
    )
    rest = scaled(x, -inverse_spread * group_mean(along_x), -inverse_spread * group_mean(along_one))
    return rest.addcmul_(gradient, (weight * inverse_spread).to(x.dtype).view(-1, 1, 1))
