import dataclasses
import io
import random

import pytest
import torch
from PIL import Image

import samples
from dctshield.checks.fidelity import psnr
from dctshield.jpeg.tables import CPU
from dctshield.jpeg.writer import write_jpeg
from dctshield.pixels import as_pixels
from dctshield.presets import PRESETS
from dctshield.solver.bounded import BoundedDelta
from dctshield.solver.delta import Round
from dctshield.solver.priced import PricedDelta
from dctshield.views.view import Span, View

SIZE = (301, 203)
SHRUNK = View(Span.whole(0, 301, 96), Span.whole(0, 203, 64))
CROPPED = View(Span.whole(21, 290, 128), Span.whole(5, 180, 80))
SERVED = View(Span.whole(0, 301, 192), Span.whole(0, 203, 128), quality=70)


def changed(kind):
    """A δ that is far from zero, so that a view which misplaced it would be far off."""
    pixels, generator = as_pixels(samples.photo(size=SIZE)), torch.Generator().manual_seed(0)
    if kind is PricedDelta:
        delta = PricedDelta(pixels, None, PRESETS["robust"], 152)
        delta.values = 8 * torch.randn(delta.values.shape, generator=generator)
    else:
        delta = BoundedDelta(pixels, None, PRESETS["fast"])
        delta.values = [torch.randn(v.shape, generator=generator).round() for v in delta.values]
    delta.begin(Round(1, 1), CPU)
    return delta


@pytest.mark.parametrize(
    ("kind", "view", "decibels"),
    [
        (BoundedDelta, View.own(SIZE), 48),
        (PricedDelta, SHRUNK, 38),
        (PricedDelta, CROPPED, 36),
        (PricedDelta, dataclasses.replace(SHRUNK, filter="bicubic"), 38),
        (PricedDelta, dataclasses.replace(SHRUNK, filter="bilinear"), 38),
        (PricedDelta, dataclasses.replace(SHRUNK, filter="box"), 35),
        (PricedDelta, dataclasses.replace(SHRUNK, served=SERVED), 38),
        (PricedDelta, dataclasses.replace(SHRUNK, quality=70), 35),
    ],
)
def test_a_view_is_what_pillow_makes_of_the_written_file(kind, view, decibels):
    delta = changed(kind)
    found = delta.render(view)[0].round().byte().permute(1, 2, 0).numpy()
    files = (write_jpeg(delta.levels(strength), 95, SIZE) for strength in (1, 0))
    expected, without = (as_pixels(view.apply(Image.open(io.BytesIO(data)))) for data in files)
    assert psnr(found, expected) >= max(decibels, psnr(found, without) + 5)


@pytest.mark.parametrize(("kind", "view"), [(BoundedDelta, View.own(SIZE)), (PricedDelta, CROPPED)])
def test_a_tile_is_its_part_of_the_whole_view(kind, view):
    delta, tiles = changed(kind), view.tiles(64, random.Random(0))
    whole = delta.render(view)[0]
    assert len(tiles) > 1
    for tile in tiles:
        part = whole[:, tile.down.first : tile.down.last, tile.across.first : tile.across.last]
        torch.testing.assert_close(delta.render(tile)[0], part, atol=0.01, rtol=0)
