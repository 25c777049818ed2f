import dataclasses
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dctshield import Settings, SettingsError
from dctshield.models.families import DEFAULT_VAE, FAMILIES
from dctshield.presets import PRESETS


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"preset": "robsut"}, "preset must be one of robust"),
        ({"quality": 0}, "quality must be from 1 to 100, not 0"),
        ({"quality": 0.95}, "quality must be a whole number"),
        ({"epsilon": math.nan}, "epsilon must be above 0"),
        ({"preset": "fast", "epsilon": 0.8}, "whole levels"),
        ({"preset": "paper", "epsilon": 0.8, "format": "jpeg"}, "whole levels"),
        ({"edit_range": "1024-512"}, "MIN <= MAX"),
        ({"edit_range": "big"}, "must look like 512-1024"),
        ({"device": "gpu"}, "cuda:N"),
        ({"vae": [""]}, "a hub name or a folder"),
        ({"against": "sd15,flux"}, "among sd15, sdxl, sd3, flux1, flux2, qwen"),
        ({"target": "a.png"}, "only with objective target"),
        ({"objective": "diffusion"}, "go together"),
    ],
)
def test_a_wrong_value_is_named(values, message):
    with pytest.raises(SettingsError, match=message):
        Settings(**values)


def test_the_paper_presets_are_the_papers():
    found = {
        name: (r.quality, r.epsilon, r.step_size, r.steps, r.channels, r.whole, r.needs_mask)
        for name, r in PRESETS.items()
        if name.startswith("paper")
    }
    assert found == {
        "paper": (95, 1, 0.1, 1000, "ycbcr", False, False),
        "paper-y": (85, 1, 0.1, 1000, "y", False, False),
        "paper-mask": (90, 1, 0.1, 1000, "ycbcr", False, True),
    }


def test_overrides_outlive_a_rows_preset():
    recipe = Settings(quality=80, steps=5).with_preset("paper-y").recipe
    assert (recipe.quality, recipe.steps, recipe.extra_steps, recipe.channels) == (80, 5, 0, "y")


def hashes(**values):
    settings = Settings(**values)
    return settings.settings_hash, settings.recipe_hash


def test_hashes_follow_what_changes_the_output():
    assert hashes(device="cpu", batch_size=2, tuning="off", max_bytes=9) == hashes()
    for change in ({"vae": "other"}, {"quality": 80}, {"edit_range": "64"}, {"metadata": "none"}):
        assert not set(hashes(**change)) & set(hashes())
    assert hashes(epsilon=PRESETS["robust"].epsilon)[1] == hashes()[1]


def test_a_release_that_retunes_a_preset_keeps_the_settings_hash(monkeypatch):
    before = hashes(max_side=512)
    monkeypatch.setitem(PRESETS, "robust", dataclasses.replace(PRESETS["robust"], steps=7))
    after = hashes(max_side=512)
    assert (after[0] == before[0], after[1] == before[1]) == (True, False)


@pytest.mark.parametrize(
    ("values", "released"),
    [
        ({"preset": "fast"}, ("aba89c8903b017aa", "ea16657b65afbaf9")),
        ({"preset": "paper"}, ("852734c9e3b32eb7", "26e94ce560fb03f4")),
        ({"preset": "paper-y"}, ("0ef03845eb0bfc37", "14e84e7a7f23d977")),
        ({"preset": "paper-mask"}, ("44efe5cab4caf8f9", "60a72ebbb66f0b94")),
        (
            {"preset": "fast", "max_side": 512, "quality": 80, "steps": 5}
            | {"metadata": "none", "vae": "a/b", "max_ratio": 0.9},
            ("07ebd553f289acf0", "e21a613126df15ce"),
        ),
    ],
)
def test_presets_that_write_what_they_did_keep_their_released_hashes(values, released):
    assert hashes(**values) == released


def test_a_new_field_changes_the_hashes_only_where_it_is_set():
    assert not set(hashes(min_psnr=30)) & set(hashes())


@pytest.mark.parametrize(
    ("values", "figures", "weak"),
    [
        ({}, (0.79, 30, 1.0), False),
        ({}, (0.79, 30, None), False),
        ({}, (0.81, 30, 1.0), True),
        ({}, (0.7, 30, 0.71), True),
        ({}, (0.6, 30, 0.71), False),
        ({"min_psnr": 31}, (0.6, 30, 1.0), True),
        ({"max_ratio": 1}, (0.7, 30, 0.6), False),
    ],
)
def test_a_file_must_beat_the_limit_and_the_control_within_min_psnr(values, figures, weak):
    ratio, psnr, control = figures
    settings = Settings(**{"max_ratio": 0.8} | values)
    assert settings.is_weak({"sd15": ratio}, {"sd15": control}, psnr) == weak


@pytest.mark.parametrize("name", FAMILIES)
@given(st.sampled_from(list(PRESETS)), st.floats(0.3, 1.2))
def test_noise_never_passes_a_limit_even_a_little_above_its_own_ratio(name, preset, control):
    assert Settings(preset=preset).is_weak({name: control * 0.99}, {name: control}, 30)


def test_each_family_has_its_own_limit_unless_one_is_given():
    ratios = {"sd15": 0.85, "sdxl": 0.94, "flux1": 0.9}
    assert not Settings().is_weak(ratios, {"flux1": 0.97}, 30)
    assert Settings().is_weak(ratios, {"flux1": 0.93}, 30)
    assert Settings().is_weak(ratios | {"sd15": 0.94}, {}, 30)
    assert Settings(max_ratio=0.92).is_weak(ratios, {}, 30)


@pytest.mark.parametrize(
    ("values", "ranges"),
    [
        ({}, {"sd15": (512, 1024)}),
        ({"against": "SDXL, sd15"}, {"sd15": (512, 1024), "sdxl": (1024, 1344)}),
        ({"against": "qwen", "edit_range": "512-1024"}, {"qwen": (512, 1024)}),
        ({"against": "sdxl", "vae": DEFAULT_VAE}, {"sdxl": (1024, 1344), "sd15": (512, 1024)}),
        ({"vae": "sdxl"}, {"./sdxl": (512, 1024)}),
    ],
)
def test_what_is_asked_for_is_what_is_protected_against(values, ranges):
    settings = Settings(**values)
    assert {family.name: family.edit_range for family in settings.families} == ranges
    assert Settings(**settings._asked()).families == settings.families


def test_the_default_spelled_out_has_the_defaults_hashes():
    assert hashes(against="sd15") == hashes(vae=DEFAULT_VAE, edit_range="512-1024") == hashes()
    assert hashes(against="sdxl") != hashes(against="sdxl", edit_range="512-1024")
