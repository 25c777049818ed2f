import dataclasses
import io

import pytest
import torch
from PIL import Image

import samples
from dctshield.checks.fidelity import psnr
from dctshield.jpeg.levels import levels_of
from dctshield.jpeg.writer import write_jpeg
from dctshield.pixels import as_pixels
from dctshield.views.render import regions, render
from dctshield.views.view import Span, View

SIZE = (301, 203)
SHRUNK = View(Span.whole(0, 301, 96), Span.whole(0, 203, 64))
CROPPED = View(Span.whole(21, 290, 128), Span.whole(5, 180, 80))


@pytest.fixture(scope="module")
def alpha():
    return levels_of(as_pixels(samples.photo(size=SIZE)), 95)


def rendered(view, alpha):
    parts = regions(view, alpha)
    return render(view, [a[p].float() for a, p in zip(alpha, parts, strict=True)], parts, 95, SIZE)


@pytest.mark.parametrize(
    ("view", "decibels"),
    [
        (View.own(SIZE), 48),
        (View(Span.whole(3, 280), Span.whole(13, 203)), 48),
        (SHRUNK, 45),
        (CROPPED, 45),
        (dataclasses.replace(SHRUNK, filter="bicubic"), 45),
        (dataclasses.replace(SHRUNK, filter="bilinear"), 45),
        (dataclasses.replace(SHRUNK, filter="box"), 35),
        (dataclasses.replace(SHRUNK, quality_before=70), 38),
        (dataclasses.replace(SHRUNK, quality_after=70), 35),
    ],
)
def test_a_view_of_the_levels_is_what_pillow_makes_of_the_file(alpha, view, decibels):
    expected = view.apply(Image.open(io.BytesIO(write_jpeg(alpha, 95, SIZE))))
    found = rendered(view, alpha).round().byte().permute(1, 2, 0).numpy()
    assert psnr(found, as_pixels(expected)) >= decibels


@pytest.mark.parametrize("view", [View.own(SIZE), CROPPED])
def test_a_tile_is_its_part_of_the_whole_view(alpha, view):
    whole = rendered(view, alpha)
    tiles = view.tiles(64)
    assert len(tiles) > 1
    for tile in tiles:
        part = whole[:, tile.down.first : tile.down.last, tile.across.first : tile.across.last]
        torch.testing.assert_close(rendered(tile, alpha), part, atol=0.01, rtol=0)


def test_a_small_view_reads_few_frequencies(alpha):
    luma, chroma = regions(View(Span.whole(0, 301, 32), Span.whole(0, 203, 24)), alpha)
    assert alpha[0][luma].shape[-2:] == (2, 2)
    assert alpha[1][chroma].shape[-2:] == (3, 3)
