import numpy as np
import pytest
import torch

import samples
from dctshield import Settings
from dctshield.models.encoder import Encoder
from dctshield.models.families import family_of
from dctshield.photos import Photo
from dctshield.pixels import as_pixels
from dctshield.solver.delta import Round
from dctshield.solver.loop import accumulate, batches
from dctshield.solver.objectives import Objective, energy
from dctshield.solver.search import Search

CPU = torch.device("cpu")


def begun(image, device=CPU, mask=None, **settings):
    settings = Settings(**{"preset": "fast", "edit_range": (32, 48)} | settings)
    search = Search(Photo(pixels=as_pixels(image), mask=mask), settings)
    search.begin(Round(8, settings.recipe.step_size), device)
    return search


def gradients(searches, objective, tile=1024):
    sizes = []
    for batch in batches([due for search in searches for due in search.passes(tile)], 10**6):
        accumulate(batch, [objective])
        sizes.append(len(batch))
    return sizes


def test_a_gradient_does_not_depend_on_the_rest_of_the_batch(tiny_vae):
    objective = Objective(Encoder(family_of(tiny_vae), CPU, tune=False))
    alone, shared = begun(samples.photo()), begun(samples.photo())
    others = [
        begun(samples.photo("coffee").convert("L"), quality=60),
        begun(samples.photo("rocket"), mask=np.eye(64, dtype=bool)),
        begun(samples.photo("chelsea", (72, 40))),
    ]
    gradients([alone], objective)
    assert gradients([others[0], shared, *others[1:]], objective) == [3, 1]
    for expected, found in zip(alone.delta.gradients, shared.delta.gradients, strict=True):
        assert expected.norm() > 0
        assert (found - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.parametrize("preset", ["robust", "strong", "fast", "paper"])
def test_no_step_reads_a_value_back_from_the_device(tiny_vae, preset):
    """Tensors on the meta device hold no values, so any wait for one raises."""
    meta = torch.device("meta")
    objective = Objective(Encoder(family_of(tiny_vae), meta, tune=False))
    search = begun(samples.photo(), meta, mask=np.eye(64, dtype=bool), preset=preset)
    for _ in range(2):
        gradients([search], objective)
        search.step()
    assert search.steps == 2
    with pytest.raises(NotImplementedError, match="meta"):
        search.end()


def test_tiles_leave_no_seam_and_no_gap(tiny_vae):
    objective = Objective(Encoder(family_of(tiny_vae), CPU, tune=False))
    search = begun(samples.photo(size=(300, 128)))
    starts = set()
    for _ in range(6):
        starts.add(tuple(due.view.across.first for due in search.passes(128)))
        gradients([search], objective, tile=128)
        assert search.delta.gradients[0].abs().sum((3, 4)).min() > 0
        search.step()
    assert len(starts) > 1


def test_the_papers_rule_falls_linearly_and_is_clamped(tiny_vae):
    search = begun(samples.photo(), preset="paper", epsilon=0.2)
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


def test_each_encoder_is_stepped_on_its_own_sizes():
    search = begun(
        samples.photo(size=(1600, 800)), preset="robust", edit_range=None, against="sd15,sdxl"
    )
    sides = [set(), set()]
    for search.steps in range(16):
        for due in search.passes(2048):
            if due.view.across.length > due.view.down.length:
                sides[due.encoder].add(due.view.across.length)
    assert [(min(found), max(found)) for found in sides] == [(512, 1024), (1024, 1344)]
