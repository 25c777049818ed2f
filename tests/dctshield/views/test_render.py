import dataclasses
import io
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import samples
from benchmarks.photos import viewed
from dctshield.checks.fidelity import psnr
from dctshield.jpeg.writer import write_jpeg
from dctshield.picture import Picture
from dctshield.presets import PRESETS
from dctshield.solver.bounded import BoundedDelta
from dctshield.solver.priced import PricedDelta
from dctshield.solver.rounds import Round
from dctshield.views.draw import Views
from dctshield.views.render import seen
from dctshield.views.resampling import resized
from dctshield.views.view import Span, View

SIZE = (301, 203)
SHRUNK = View(Span.whole(0, 301, 96), Span.whole(0, 203, 64))
CROPPED = View(Span.whole(21, 290, 128), Span.whole(5, 180, 80))
SERVED = View(Span.whole(0, 301, 192), Span.whole(0, 203, 128), quality=70)


def changed(kind):
    """A δ that is far from zero, so that a view which misplaced it would be far off."""
    picture, generator = (
        Picture(samples.planes(samples.photo(size=SIZE))),
        torch.Generator().manual_seed(0),
    )
    if kind is PricedDelta:
        delta = PricedDelta(picture, PRESETS["robust"], 152)
        delta.values = 8 * torch.randn(delta.values.shape, generator=generator)
    else:
        delta = BoundedDelta(picture, PRESETS["fast"])
        delta.values = [torch.randn(v.shape, generator=generator).round() for v in delta.values]
    delta.begin(Round(1, 1))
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
    found = delta.render(view)[0].round().byte()
    files = (write_jpeg(delta.levels(strength), 95, SIZE) for strength in (1, 0))
    expected, without = (
        samples.planes(viewed(Image.open(io.BytesIO(data)), view)) for data in files
    )
    assert psnr(found, expected) >= max(decibels, psnr(found, without) + 5)
    assert psnr(delta.source(view).round().byte(), without) >= 33


@pytest.mark.parametrize(("kind", "view"), [(BoundedDelta, View.own(SIZE)), (PricedDelta, CROPPED)])
def test_a_tile_is_its_part_of_the_whole_view(kind, view):
    delta, tiles = changed(kind), view.tiles(64, random.Random(0))
    whole = delta.render(view)[0]
    assert len(tiles) > 1
    for tile in tiles:
        part = whole[:, tile.down.first : tile.down.last, tile.across.first : tile.across.last]
        torch.testing.assert_close(delta.render(tile)[0], part, atol=0.01, rtol=0)


sizes = st.tuples(st.integers(40, 300), st.integers(40, 300))


@given(sizes, st.floats(0.15, 3), st.sampled_from(["RGB", "L"]))
def test_a_resize_is_pillows_but_for_rounding(size, scale, mode):
    image, new_size = samples.photo(size=size).convert(mode), [round(n * scale) for n in size]
    # One axis at a time, since Pillow chooses their order by the sizes, and clips in between.
    across = image.resize((new_size[0], size[1]), Image.Resampling.LANCZOS)
    expected = samples.planes(across.resize(new_size, Image.Resampling.LANCZOS))
    error = (resized(samples.planes(image), new_size).int() - expected).abs()
    assert error.max() <= 2
    assert error.float().mean() < 0.1


@given(sizes, st.sampled_from(["own", "edits", "edits+crops", "grids", "served"]))
def test_the_checks_views_are_pillows(size, kind):
    image = samples.photo("coffee", size)
    for view in Views(kind, size, (64, 128)).checks((20, 20)):
        expected = samples.planes(viewed(image, view))
        # libjpeg's integer transform rounds a few levels the other way.
        least = 36 if view.quality else 40 if view.served else 50
        assert psnr(seen(samples.planes(image), view), expected) >= least
