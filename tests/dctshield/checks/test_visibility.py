import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dctshield import pyramid
from dctshield.checks.control import with_noise
from dctshield.checks.fidelity import psnr
from dctshield.checks.visibility import visibility
from dctshield.photos import Photo
from dctshield.picture import Picture
from dctshield.tensors import to_planes

FLAT = np.full((128, 128, 3), 128, np.uint8)
GRAIN = np.random.default_rng(0).choice([-4, 4], (128, 128, 1))


def shown(change, source=FLAT, subject=None):
    picture = Picture.of(Photo(pixels=source, mask=subject))
    return visibility(picture, to_planes((source + change).astype(np.uint8)))


@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 6))
def test_a_pyramid_joins_to_what_was_split(height, width, count):
    planes = torch.rand(2, height, width)
    torch.testing.assert_close(pyramid.joined(pyramid.split(planes, count)), planes)


def test_visibility_is_in_proportion_to_the_change():
    assert shown(0) == 0
    assert shown(2 * GRAIN) == pytest.approx(2 * shown(GRAIN), rel=1e-3)


def test_of_equal_errors_blotches_show_more_than_grain_and_texture_hides_both():
    blotches = GRAIN[:16, :16].repeat(8, 0).repeat(8, 1)
    texture = np.random.default_rng(1).integers(64, 192, (64, 64, 1), np.uint8)
    texture = texture.repeat(2, 0).repeat(2, 1).repeat(3, 2)
    assert shown(blotches) > 1.5 * shown(GRAIN)
    assert shown(blotches) > 1.5 * shown(blotches, texture)


def test_a_spot_shows_more_than_the_same_error_spread_out():
    spot = np.zeros_like(GRAIN)
    spot[48:80, 48:80] = 4 * GRAIN[48:80, 48:80]
    assert shown(spot) > 1.7 * shown(GRAIN)


def test_no_colour_is_free():
    colours = np.random.default_rng(0).normal(size=(20, 3))
    for colour in 2 * colours / np.linalg.norm(colours, axis=1, keepdims=True):
        assert shown(np.rint(GRAIN * colour)) > 0.4 * shown(GRAIN)


def test_a_masked_photo_is_judged_on_its_subject():
    subject = np.zeros((128, 128), bool)
    subject[:64, :64] = True
    assert shown(GRAIN * subject[..., None], FLAT, subject) == pytest.approx(shown(GRAIN), rel=0.1)


@given(st.sampled_from([0, 128, 250]), st.floats(20, 50), st.booleans())
def test_the_control_has_the_psnr_asked_for_and_stays_on_the_subject(level, decibels, masked):
    source, subject = torch.full((3, 64, 96), level).byte(), torch.ones(64, 96, dtype=bool)
    subject[:, 48:] = not masked
    control = with_noise(source, decibels, subject if masked else None)
    assert psnr(source, control) == pytest.approx(decibels, abs=0.05)
    assert (control[:, ~subject] == level).all()
