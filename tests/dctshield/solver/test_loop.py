import numpy as np
import pytest
import torch

import samples
from dctshield import Settings
from dctshield.models.families import family_of
from dctshield.models.vae import Encoder
from dctshield.photos import Photo
from dctshield.picture import Picture
from dctshield.pixels import as_pixels
from dctshield.solver.loop import accumulate, batches
from dctshield.solver.objectives import LatentObjective, energy
from dctshield.solver.rounds import Round
from dctshield.solver.search import Search

CPU = torch.device("cpu")


@pytest.fixture
def objective(tiny_vae):
    return LatentObjective(Encoder(family_of(tiny_vae), CPU, tune=False))


def begun(image, objective, device=CPU, mask=None, **settings):
    settings = Settings(**{"preset": "fast", "edit_range": (32, 48)} | settings)
    picture = Picture.of(Photo(pixels=as_pixels(image), mask=mask), device)
    search = Search(picture, settings, [objective] * len(settings.families))
    search.begin(Round(8, settings.recipe.step_size))
    return search


def gradients(searches, objective, tile=1024):
    sizes, memory = [], tile**2 * objective.bytes_per_pixel
    for batch in batches([due for search in searches for due in search.passes(memory)], 1e12):
        accumulate(batch)
        sizes.append(len(batch))
    return sizes


def test_a_gradient_does_not_depend_on_the_rest_of_the_batch(objective):
    alone, shared = begun(samples.photo(), objective), begun(samples.photo(), objective)
    others = [
        begun(samples.photo("coffee").convert("L"), objective, quality=60),
        begun(samples.photo("rocket"), objective, mask=np.eye(64, dtype=bool)),
        begun(samples.photo("chelsea", (72, 40)), objective),
    ]
    gradients([alone], objective)
    assert gradients([others[0], shared, *others[1:]], objective) == [3, 1]
    for expected, found in zip(alone.delta.gradients, shared.delta.gradients, strict=True):
        assert expected.norm() > 0
        assert (found - expected).norm() <= 1e-4 * expected.norm()


def test_tiles_leave_no_seam_and_no_gap(objective):
    search = begun(samples.photo(size=(300, 128)), objective)
    starts = set()
    for _ in range(6):
        starts.add(
            tuple(
                due.view.across.first for due in search.passes(128**2 * objective.bytes_per_pixel)
            )
        )
        gradients([search], objective, tile=128)
        assert search.delta.gradients[0].abs().sum((3, 4)).min() > 0
        search.step()
    assert len(starts) > 1


def test_the_papers_rule_falls_linearly_and_is_clamped(objective):
    search = begun(samples.photo(), objective, preset="paper", epsilon=0.2)
    seen = []
    for _ in range(3):
        for gradient in search.delta.gradients:
            gradient.fill_(-3)
        search.step()
        seen.append(search.delta.values[0].mean().item())
    assert seen == pytest.approx([0.1, 0.1 + 0.1 * 7 / 8, 0.2])


def test_energy_counts_only_what_is_inside_the_mask():
    latent = torch.arange(8.0).view(1, 2, 4)
    mask = torch.zeros(6, 20)
    mask[3:, 10:] = 1
    assert energy(latent, mask).item() == pytest.approx(6**2 + 7**2)


def test_each_encoder_is_stepped_on_its_own_sizes(objective):
    search = begun(
        samples.photo(size=(1600, 800)),
        objective,
        preset="robust",
        edit_range=None,
        against="sd15,sdxl",
    )
    sides = [set(), set()]
    for search.steps in range(16):
        for index, due in enumerate(search.passes(1e12)):
            if due.view.across.length > due.view.down.length:
                sides[min(index, 1)].add(due.view.across.length)
    assert [(min(found), max(found)) for found in sides] == [(512, 1024), (1024, 1344)]
