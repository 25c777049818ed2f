"""The objective `round-trip` on the tiny VAE. test_real_vae.py shows the harm that it does."""

import math

import pytest

import samples
from dctshield import Settings, Shield
from dctshield.figures import Likeness
from dctshield.photos import read_photo

QUICK = {"steps": 4, "edit_range": "32-48", "tuning": "off"}
IMAGE = samples.photo(size=(96, 64))


def test_the_decoder_is_loaded_only_for_a_photo_that_needs_it(tiny_vae):
    shield = Shield(Settings(vae=tiny_vae, **QUICK))
    assert shield.protect(IMAGE).likeness is None
    assert "round_trips" not in vars(shield.solver.models)
    assert shield.protect(IMAGE, preset="scramble").likeness is not None


@pytest.mark.parametrize(
    ("likeness", "limit", "weak"),
    [
        (Likeness(0.7, 0.96, 0.96), None, False),
        (Likeness(0.95, 0.96, 0.96), None, True),
        (Likeness(0.7, 0.96, 0.7), None, True),
        (Likeness(0.7, 0.96, 0.96), 0.7, True),
        (Likeness(0.0, 0.0, 0.0), None, True),
        (Likeness(0.99, 0.96, 0.96), math.inf, False),
        (None, None, True),
    ],
    ids=["spoilt", "intact", "as noise", "stricter", "blank", "no limit", "not measured"],
)
def test_only_the_likeness_decides(likeness, limit, weak):
    for options in ({"preset": "scramble"}, {"objective": "round-trip"}):
        settings = Settings(max_likeness=limit, **options)
        for ratio in (0.1, 1.5):
            assert settings.is_weak({"sd15": ratio}, {}, 35, likeness) == weak


def test_the_marker_keeps_the_likeness_and_is_judged_by_the_present_limit(tiny_vae):
    options = {"vae": tiny_vae, "preset": "scramble", **QUICK}
    result = Shield(Settings(max_likeness=math.inf, **options)).protect(IMAGE)
    copy, strict = (
        read_photo(result.data, Settings(max_likeness=limit, **options)).earlier
        for limit in (math.inf, 0.01)
    )
    names = ("likeness", "source_likeness", "control_likeness")
    assert [getattr(copy, name) for name in names] == [getattr(result, name) for name in names]
    assert (copy.weak, strict.weak) == (False, True)
    assert read_photo(result.data, Settings(vae=tiny_vae, **QUICK)).earlier is None


def test_a_presets_own_objective_given_by_hand_changes_no_hash():
    for preset, objective in (("robust", "norm"), ("scramble", "round-trip")):
        implied, given = Settings(preset=preset), Settings(preset=preset, objective=objective)
        assert (implied.settings_hash, implied.recipe_hash) == (
            given.settings_hash,
            given.recipe_hash,
        )
    assert Settings(preset="scramble", objective="norm").recipe.views == "edits"
