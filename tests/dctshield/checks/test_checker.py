import types

import pytest
import torch
from PIL import ImageEnhance, ImageFilter
from torch.nn import functional

import samples
from dctshield.checks.checker import Checker
from dctshield.checks.control import with_noise
from dctshield.picture import Picture
from dctshield.views.draw import Views
from dctshield.views.render import seen


class Encoder:
    """As with a real one, tiles give another norm than the whole: here, by its mean."""

    bytes_per_pixel = 1

    def __init__(self):
        self.passes = []

    def __call__(self, images):
        self.passes.append(images[:, 0].numel())
        cells = functional.avg_pool2d(images, 8)
        return cells - cells.mean((1, 2, 3), keepdim=True)


def checker_of(planes, encoder, tile=256, kind="own", decoder=None):
    picture, memory = Picture(planes), types.SimpleNamespace(bytes=tile**2)
    return Checker(picture, Views(kind, picture.size, (64, 128)), memory, encoder, decoder), memory


@pytest.fixture
def ramp():
    return torch.arange(0, 256, 2).byte()[:, None].repeat(3, 1, 128)


@pytest.mark.parametrize(("tile", "passes"), [(128, 2), (64, 8)])
def test_a_view_goes_in_tiles_only_if_it_does_not_fit(ramp, tile, passes):
    checker, _ = checker_of(ramp, encoder := Encoder(), tile)
    assert checker.measure(ramp // 2).ratio == pytest.approx(0.5)
    assert (len(encoder.passes), max(encoder.passes)) == (passes, tile**2)


def test_the_source_is_measured_again_only_when_tiles_have_shrunk(ramp):
    checker, memory = checker_of(ramp, encoder := Encoder())
    assert checker.measure(ramp).ratio == checker.measure(ramp).ratio == pytest.approx(1)
    assert len(encoder.passes) == 3
    memory.bytes = 64**2
    assert checker.measure(ramp).ratio == pytest.approx(1)


def test_the_file_is_judged_in_its_worst_view_and_the_control_measured_in_the_smallest(ramp):
    output, control = ramp // 2, ramp // 4
    output[..., -2:] = 255  # The cropped view misses this edge.
    checker, _ = checker_of(ramp, encoder := Encoder(), kind="edits")
    measured = checker.with_control(checker.measure(output), control)
    whole = Views("edits", (128, 128), (64, 128)).checks((0, 0))[-1]
    norms = [float(Encoder()(seen(p, whole)[None].float()).norm()) for p in (ramp, output, control)]
    assert measured[:2] == pytest.approx([norms[1] / norms[0], norms[2] / norms[0]])
    assert measured.ratio > 0.503
    assert (len(encoder.passes), encoder.passes[-1]) == (5, 64**2)


class Unchanged(Encoder):
    def __call__(self, images):
        return images


@pytest.mark.parametrize(
    "treat",
    [
        lambda image: image.filter(ImageFilter.GaussianBlur(6)),
        lambda image: ImageEnhance.Contrast(image).enhance(0.2),
        lambda image: samples.image_of(with_noise(samples.planes(image), 12)),
    ],
    ids=["blur", "contrast", "noise"],
)
def test_a_picture_that_comes_back_as_it_went_in_has_lost_no_likeness(treat):
    image = samples.photo(size=(128, 128))
    checker, _ = checker_of(
        samples.planes(image), Unchanged(), 64, "grids", lambda latents: latents
    )
    assert checker.measure(samples.planes(treat(image))).likeness.share == pytest.approx(
        1, abs=1e-3
    )


def test_a_round_trip_that_moves_the_detail_has_lost_its_likeness():
    source = samples.planes(samples.photo(size=(128, 128))) // 2 + 1

    def decoder(latents):
        """Only a file with black in it comes back shifted."""
        return latents.roll(5, 3) if latents.min() < 0.5 else latents

    checker, _ = checker_of(source, Unchanged(), decoder=decoder)
    file = source.clone()
    file[:, 0, 0] = 0
    likeness = checker.with_control(checker.measure(file), source).likeness
    assert (likeness.source, likeness.control) == pytest.approx((1, 1), abs=1e-3)
    assert likeness.share < 0.3
