"""The pass and its remedies. The tiny VAE stands in for the real one; test_real_vae.py has that."""

import io
import math

import numpy as np
import pytest
import torch
from PIL import Image

import samples
from dctshield import PhotoError, Settings, SettingsError, Shield
from dctshield.checks.checker import Checker
from dctshield.checks.visibility import Eye
from dctshield.figures import Measured
from dctshield.proposer.proposer import Proposer
from dctshield.solver.search import Search

IMAGE = samples.photo(size=(128, 96))


@pytest.fixture
def protect(tiny_vae, monkeypatch):
    monkeypatch.setattr(Proposer, "suits", lambda *_: True)

    def run(image=IMAGE, mask=None, **options):
        base = {"vae": tiny_vae, "edit_range": "32-64", "max_ratio": math.inf, "tuning": "off"}
        return Shield(Settings(**base | options)).protect(image, mask)

    return run


def error_of(result, image=IMAGE):
    return np.asarray(Image.open(io.BytesIO(result.data)), float) - np.asarray(image)


def test_the_eye_is_the_one_that_the_shipped_weights_were_trained_with():
    """Its `calm` and prices are the network's inputs. New values need new weights."""
    down, across = torch.arange(64.0)[:, None], torch.arange(96.0)
    waves = [128 + (across + 20) * torch.sin(down * across / n) for n in (40, 90, 400)]
    eye = Eye.of(torch.stack(waves), 1, 3)
    found = [eye.calm.mean(), eye.calm.std(), *(price.abs().mean() for price in eye.prices)]
    assert [float(value) for value in found] == pytest.approx(
        [0.20204, 0.16118, 0.022306, 0.025719, 0.033177, 0.063705, 0.13926], rel=1e-3
    )


@pytest.mark.parametrize(
    ("options", "steps"),
    [({}, 0), ({"steps": 0}, 0), ({"steps": 3}, 3), ({"proposer": "none"}, 32)],
)
def test_the_pass_takes_the_place_of_the_solvers_steps(protect, options, steps):
    result = protect(quality=100, **options)
    assert result.steps == steps
    assert 0.8 < result.visibility < 1.4


def test_a_rerun_gives_the_same_file_and_another_photo_other_noise(protect):
    flat = [Image.new("RGB", (128, 96), (level, 120, 110)) for level in (130, 131)]
    assert protect().data == protect().data
    first, second = (error_of(protect(image), image)[..., 1].ravel() for image in flat)
    assert np.corrcoef(first, second)[0, 1] < 0.9


def test_a_photo_below_the_edit_range_takes_a_few_steps_at_once(protect):
    assert protect(samples.photo(size=(24, 16))).steps == 8


@pytest.mark.parametrize(("failures", "steps"), [(0, 0), (1, 0), (2, 16), (3, 48), (4, 48)])
def test_a_weak_photo_takes_the_cheapest_remedy_first(protect, monkeypatch, failures, steps):
    ratios, controls = iter([0.95] * failures + [0.5]), []
    monkeypatch.setattr(Checker, "measure", lambda *_: Measured(next(ratios)))
    monkeypatch.setattr(Checker, "with_control", lambda _, m, c: controls.append(c) or m)
    result = protect(max_ratio=0.9, edit_range="16")
    assert (result.steps, result.weak, len(controls)) == (steps, failures == 4, 1)


def test_the_last_remedy_gives_half_its_steps_to_the_top_of_the_range(protect, monkeypatch):
    sides, render = [], Search.render
    monkeypatch.setattr(Checker, "measure", lambda *_: Measured(0.95))
    monkeypatch.setattr(Search, "render", lambda s, v: sides.append(max(v.shape)) or render(s, v))
    protect(max_ratio=0.9, edit_range="16-32")
    assert (sides[:16].count(32), sides[16:].count(32), len(sides)) == (4, 16, 48)


def test_the_first_remedy_adds_noise_only_where_texture_hides_it(protect, monkeypatch):
    pixels = np.full((96, 192), 128, np.uint8)
    pixels[:, 96:] = np.random.default_rng(0).integers(48, 208, (48, 48)).repeat(2, 0).repeat(2, 1)
    options = {"quality": 100, "edit_range": "96-192"}
    first = error_of(protect(pixels, **options), pixels)
    ratios = iter([0.95, 0.5])
    monkeypatch.setattr(Checker, "measure", lambda *_: Measured(next(ratios)))
    second = error_of(protect(pixels, max_ratio=0.9, **options), pixels)
    assert second[:, 120:].std() > 1.1 * first[:, 120:].std()
    assert second[:, :72].std() < 1.05 * first[:, :72].std()


def test_masks_channels_and_limits_keep_their_meaning(protect):
    mask = np.zeros((96, 128), bool)
    mask[:, :48] = True
    plain = protect(quality=100, epsilon=1e-6)
    masked, luma, free = (
        protect(quality=100, **o) for o in ({"mask": mask}, {"channels": "y"}, {})
    )
    change = error_of(masked) - error_of(plain)
    assert change[:, :48].any() and not change[:, 50:].any()  # noqa: PT018
    change = error_of(luma) - error_of(plain)
    assert np.median(np.ptp(change, axis=2)) == 0 < change.std() - 1
    grey = IMAGE.convert("L")
    cheap, dear = (protect(grey, quality=100, distortion_price=price) for price in (1, 2))
    assert (Image.open(io.BytesIO(dear.data)).mode, round(dear.psnr - cheap.psnr)) == ("L", 3)
    assert free.psnr + 0.5 <= protect(quality=100, min_psnr=free.psnr + 0.5).psnr < free.psnr + 1.5


def test_the_shipped_proposer_is_not_used_with_another_vae(tiny_vae):
    settings = {"vae": tiny_vae, "edit_range": "16", "max_ratio": math.inf, "tuning": "off"}
    assert Shield(Settings(**settings)).protect(IMAGE).steps == 32
    with pytest.raises(SettingsError, match="none suits this VAE"):
        Shield(Settings(steps=0, **settings))


def test_steps_0_is_refused_where_there_is_no_pass(protect):
    with pytest.raises(SettingsError, match="needs a proposer"):
        protect(steps=0, proposer="none")
    with pytest.raises(PhotoError, match="the preset fast has none"):
        protect(steps=0, preset="fast")
