import numpy as np
import pytest
import torch
from torch.nn import functional

from dctshield.checks.latent_ratio import Checker
from dctshield.photos import Photo
from dctshield.pixels import as_image
from dctshield.tensors import to_tensor
from dctshield.views.draw import Views


class Cpu:
    device = torch.device("cpu")
    pass_pixels = 1024**2

    def __init__(self, tile):
        self.tile, self.passes = tile, []

    def call(self, function):
        return function()

    def encoder(self, images):
        """As with a real one, tiles give another norm than the whole: here, by its mean."""
        self.passes.append(images[:, 0].numel())
        cells = functional.avg_pool2d(images, 8)
        return cells - cells.mean((1, 2, 3), keepdim=True)


def checker_of(pixels, cpu, kind="own"):
    photo = Photo(pixels=pixels)
    return Checker(photo, Views(kind, photo.size, (64, 128)), cpu.encoder, cpu)


@pytest.fixture
def ramp():
    return np.tile(np.arange(0, 256, 2, np.uint8)[:, None, None], (1, 128, 3))


@pytest.mark.parametrize(("tile", "passes"), [(256, 1), (192, 2), (128, 3), (64, 12)])
def test_files_share_a_pass_only_as_far_as_it_fits(ramp, tile, passes):
    cpu = Cpu(tile)
    assert checker_of(ramp, cpu).ratios(ramp // 2, ramp) == pytest.approx([0.5, 1])
    assert len(cpu.passes) == passes
    assert max(cpu.passes) <= tile**2


def test_the_source_is_measured_again_only_when_tiles_have_shrunk(ramp):
    checker = checker_of(ramp, cpu := Cpu(128))
    assert checker.ratios(ramp) == checker.ratios(ramp) == pytest.approx([1])
    assert len(cpu.passes) == 3
    cpu.tile = 64
    assert checker.ratios(ramp) == pytest.approx([1])


def test_the_control_is_measured_in_the_outputs_worst_view(ramp):
    output, control = ramp // 2, ramp // 4
    output[:, -2:] = control[:, -2:] = 255  # The cropped views miss this edge.
    worst, beside = checker_of(ramp, Cpu(256), "edits").ratios(output, control)
    whole = Views("edits", (128, 128), (64, 128)).checks((0, 0))[-1]
    seen = [np.asarray(whole.apply(as_image(p))) for p in (ramp, output, control)]
    norms = [Cpu(256).encoder(to_tensor(pixels)[None]).norm().item() for pixels in seen]
    assert [worst, beside] == pytest.approx([norms[1] / norms[0], norms[2] / norms[0]])
    assert beside > 0.255
