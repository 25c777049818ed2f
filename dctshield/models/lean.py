"""Layers in plain torch for a frozen VAE, which keep only what the input's gradient needs.

Torch keeps the input of every convolution, GroupNorm and SiLU, for weight gradients that are never
asked for. These layers keep GroupNorm's input alone, about a quarter as much.
"""

from __future__ import annotations

from typing import Any

import torch
from diffusers.models.attention_processor import Attention, AttnProcessor, AttnProcessor2_0
from diffusers.models.autoencoders.vae import Encoder
from torch import Tensor, nn
from torch.nn import functional

#: Up to this many latent cells, attention is a small part of a pass.
_FUSED_CELLS = 2048


def make_lean(model: nn.Module) -> None:
    """Replace a channels-last model's convolutions, and each GroupNorm that a SiLU follows."""
    for parent in list(model.modules()):
        if isinstance(parent, Encoder):
            parent.down_blocks = _flattened(parent.down_blocks)
        for activation, norms in (
            ("nonlinearity", ("norm1", "norm2")),
            ("conv_act", ("conv_norm_out",)),
        ):
            layers = [getattr(parent, name, None) for name in (activation, *norms)]
            if [type(layer) for layer in layers] == [nn.SiLU, *[nn.GroupNorm] * len(norms)]:
                setattr(parent, activation, nn.Identity())
                for name in norms:
                    setattr(parent, name, _Layer(_NormSilu, getattr(parent, name).float()))
        if getattr(parent, "output_scale_factor", None) == 1:
            parent.output_scale_factor = _One()  # type: ignore[assignment]
        if isinstance(parent, Attention) and parent.to_q.weight.dtype != torch.float32:
            parent.set_processor(_LongAttention())
        for name, child in parent.named_children():
            if type(child) is nn.Conv2d and child.padding_mode == "zeros":
                setattr(parent, name, _Layer(_Convolve, child))


def _flattened(stages: Any) -> nn.ModuleList:
    """An encoder's stages as one list of layers. A stage would hold its input until its end."""
    layers: list[nn.Module] = []
    for stage in stages:
        layers += [*map(_Untimed, stage.resnets), *(stage.downsamplers or ())]
    return nn.ModuleList(layers)


class _Untimed(nn.Module):
    """A residual block without the time step that diffusers makes its callers pass."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor) -> Tensor:
        return self.block(x, None)


class _One:
    """A divisor that spares a residual block a pass over its output, there and back."""

    def __rtruediv__(self, values: Tensor) -> Tensor:
        return values


class _LongAttention:
    """Plain 16-bit products for a large view.

    Torch's fused attention multiplies in fp32 on a CPU, and has no quick kernel for a head this
    wide on a GPU.
    """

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
        kind: dict[str, Any] = {"dtype": gradient.dtype, "device": gradient.device}
        blank = torch.empty(ctx.shape, memory_format=torch.channels_last, **kind)
        geometry = conv.stride, conv.padding, conv.dilation, False, [0, 0], conv.groups
        found = torch.ops.aten.convolution_backward(
            gradient, blank, conv.weight, None, *geometry, [True, False, False]
        )
        return found[0], None


class _NormSilu(torch.autograd.Function):
    """By BatchNorm's kernels, one image at a time.

    GroupNorm's own kernels copy a channels-last input on a GPU, and are five times slower going
    back on a CPU.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, norm: nn.GroupNorm) -> Tensor:
        ctx.save_for_backward(x)
        ctx.norms = [_ImageNorm(image, norm) for image in x.split(1)]
        normed = [of_image(image) for of_image, image in zip(ctx.norms, x.split(1), strict=True)]
        return functional.silu(_joined(normed), inplace=True)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        gradient = gradients[0].contiguous(memory_format=torch.channels_last)
        images = zip(ctx.norms, ctx.saved_tensors[0].split(1), gradient.split(1), strict=True)
        return _joined([norm.silu_gradient(x, part) for norm, x, part in images]), None


def _joined(images: list[Tensor]) -> Tensor:
    return images[0] if len(images) == 1 else torch.cat(images)


class _ImageNorm:
    """A GroupNorm with the statistics of one image (1, C, H, W), given by channel in fp32."""

    def __init__(self, x: Tensor, norm: nn.GroupNorm) -> None:
        self._groups, self._weight, self._bias = norm.num_groups, norm.weight, norm.bias
        unused = torch.zeros_like(self._weight)  # Its type makes the statistics fp32.
        means, variances = torch.batch_norm_update_stats(x, unused, unused.clone(), 0.0)
        self._mean = self._by_group(means)
        self._variance = self._by_group(variances + (means - self._mean).square()) + norm.eps

    def __call__(self, x: Tensor) -> Tensor:
        return self._scaled(x, self._weight, self._bias)

    def silu_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        """The gradient of x, from that of SiLU(norm(x))."""
        weight, inverse, normed = self._weight, self._variance.rsqrt(), self(x)
        gradient = torch.ops.aten.silu_backward.grad_input(gradient, normed, grad_input=normed)
        _, *sums = torch.ops.aten.native_batch_norm_backward(
            gradient, x, weight, None, None, self._mean, inverse, True, 0.0, [False, True, True]
        )
        along_x, along_one = (self._by_group(s * weight) * inverse / -x[0, 0].numel() for s in sums)
        rest = self._scaled(x, along_x, along_one)
        return rest.addcmul_(gradient, (weight * inverse).to(x.dtype).view(-1, 1, 1))

    def _scaled(self, x: Tensor, factor: Tensor, offset: Tensor) -> Tensor:
        found = torch.native_batch_norm(x, factor, offset, self._mean, self._variance, False, 0, 0)
        return found[0]

    def _by_group(self, values: Tensor) -> Tensor:
        """For each channel, the mean over its group."""
        groups = values.view(self._groups, -1)
        return groups.mean(1, keepdim=True).expand_as(groups).flatten()
