"""The encoder and the decoder, put together from fused layers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from diffusers.models.autoencoders import vae
from torch import Tensor, nn
from torch.nn import functional

from dctshield.models.fused import layers
from dctshield.models.fused.norm_silu import NormSilu
from dctshield.models.latents import LatentImage, LatentMean

#: Tensor cores take channels in multiples of this.
_CHANNELS = 8


class _Network:
    """A list of layers, built from the fp32 modules of diffusers' `Encoder` or `Decoder`."""

    def __init__(self, half: Any, dtype: torch.dtype) -> None:
        if not isinstance(half, vae.Encoder | vae.Decoder):
            raise ValueError(f"the kernels do not fit the layout of {type(half).__name__}")
        self._dtype = dtype
        self._layers: list[Callable[[Tensor], Tensor]] = []
        #: The bias that the last layer left out, for the next one to add.
        self._bias: Tensor | None = None
        self._add_conv(layers.Conv, _padded(half.conv_in.weight), half.conv_in.bias)

    def _add_conv(self, kind: type[layers.Conv], weight: Tensor, bias: Tensor) -> None:
        self._layers.append(kind(weight, self._dtype))
        self._bias = bias

    def _add_fused(self, layer: layers.Block | NormSilu) -> None:
        self._layers.append(lambda x: layers.Differentiated.apply(x, layer))
        self._bias = None

    def _add_blocks(self, blocks: Iterable[nn.Module]) -> None:
        for block in blocks:
            self._add_fused(layers.Block(block, self._bias, self._dtype))

    def _add_middle(self, middle: Any) -> None:
        self._add_blocks(middle.resnets[:1])
        for attention in filter(None, middle.attentions):
            self._layers.append(layers.Attention(attention, self._dtype))
        self._add_blocks(middle.resnets[1:])

    def _run(self, x: Tensor) -> Tensor:
        assert self._bias is not None, "a network ends in a convolution"
        x = layers.channels_last(_padded(x.flip(2, 3).to(self._dtype)))
        for layer in self._layers:
            x = layer(x)
        return (x[:, : len(self._bias)].float() + self._bias[:, None, None]).flip(2, 3)


class FusedEncoder(_Network):
    """Stands in for a `LatentMean`. Raises `ValueError` if the kernels do not fit its layout."""

    def __init__(self, model: LatentMean, dtype: torch.dtype) -> None:
        super().__init__(encoder := model.encoder, dtype)
        for stage in encoder.down_blocks:
            self._add_blocks(stage.resnets)
            for down in stage.downsamplers or ():
                self._add_conv(layers.Downsample, down.conv.weight, down.conv.bias)
        self._add_middle(encoder.mid_block)
        self._add_fused(NormSilu(encoder.conv_norm_out))
        weight, bias = encoder.conv_out.weight, encoder.conv_out.bias
        if isinstance(model.quant_conv, nn.Conv2d):
            mix = model.quant_conv.weight[..., 0, 0]
            weight = torch.einsum("oi,ichw->ochw", mix, weight)
            bias = mix @ bias + model.quant_conv.bias
        # The second half of the channels is the posterior's variance, which is not used.
        self._add_conv(layers.Conv, weight, bias[: len(bias) // 2])

    def __call__(self, images: Tensor) -> Tensor:
        """The posterior's mean in fp32, for images (N, 3, H, W) from -1 to 1."""
        return self._run(images)


class FusedDecoder(_Network):
    """Stands in for a `LatentImage`. Raises `ValueError` if the kernels do not fit its layout."""

    def __init__(self, model: LatentImage, dtype: torch.dtype) -> None:
        super().__init__(decoder := model.decoder, dtype)
        self._mixed = model.post_quant_conv
        self._add_middle(decoder.mid_block)
        for stage in decoder.up_blocks:
            self._add_blocks(stage.resnets)
            for up in stage.upsamplers or ():
                self._add_conv(layers.Upsample, up.conv.weight, up.conv.bias)
        self._add_fused(NormSilu(decoder.conv_norm_out))
        weight = _padded(decoder.conv_out.weight.transpose(0, 1)).transpose(0, 1)
        self._add_conv(layers.Conv, weight, decoder.conv_out.bias)

    def __call__(self, means: Tensor) -> Tensor:
        """Images (N, 3, H, W) in fp32, from about -1 to 1, for latents (N, C, h, w)."""
        return self._run(self._mixed(means.float()))


def _padded(x: Tensor) -> Tensor:
    """With channels of zeros added along the second dimension, up to a multiple of 8."""
    return functional.pad(x, (0, 0, 0, 0, 0, -x.shape[1] % _CHANNELS))
