import shutil

import pytest
import torch

import samples
from archives import command
from dctshield import Settings, SettingsError, Shield
from dctshield.pixels import as_pixels
from dctshield.proposer.proposer import Proposer
from dctshield.solver.objectives import LatentObjective
from dctshield.training import loss
from dctshield.training.options import TrainOptions
from dctshield.training.trainer import Trainer

NAMES = ("astronaut", "chelsea", "coffee", "rocket")
SMALL = ("--edit-range", "32-64", "--tuning", "off")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    (folder / "photos").mkdir()
    for name in NAMES:
        samples.photo(name, (128, 84)).save(folder / f"photos/{name}.png")
    (folder / "photos/text.jpg").write_text("no photo")
    return folder


@pytest.fixture(scope="module")
def train(folder, tiny_vae):
    def run(steps, *options, to="own.safetensors"):
        words = ("--to", folder / to, "--vae", tiny_vae, "--train-steps", steps, *SMALL)
        return command("train", folder / "photos", *words, "--json", *options)

    return run


@pytest.fixture(scope="module")
def trained(train):
    return train(24)


def test_the_loss_falls_on_photos_that_were_held_out(trained):
    assert trained.status == 0
    first, last = trained.json["scores"][0], trained.json["scores"][-1]
    assert last["loss"] < first["loss"] / 2
    assert (trained.json["photos"], len(trained.json["held_out"])) == (3, 1)
    assert "Left out" in trained.err


def test_a_moved_folder_has_the_same_photos_held_out(trained, folder, tiny_vae, tmp_path):
    moved = shutil.copytree(folder / "photos", tmp_path / "moved")
    words = ("--to", tmp_path / "a.safetensors", "--vae", tiny_vae, "--train-steps", 1, *SMALL)
    first = command("train", moved, *words, "--json").json["scores"][0]
    assert first == pytest.approx(trained.json["scores"][0])


def test_the_file_records_its_purpose_and_protects_with_no_step(trained, folder, tiny_vae):
    file = folder / "own.safetensors"
    purpose = Proposer.read(file.read_bytes(), torch.device("cpu")).purpose
    assert (purpose.vae, purpose.preset, purpose.objective) == (tiny_vae, "robust", "norm")
    settings = Settings(vae=tiny_vae, proposer=file, edit_range="32-64", max_ratio=2)
    result = Shield(settings).protect(samples.photo("coffee", (128, 84)))
    assert (result.steps, result.visibility > 0.8) == (0, True)


def test_it_resumes_and_does_nothing_once_it_has_had_its_steps(trained, train, folder):
    (folder / "more.safetensors").write_bytes((folder / "own.safetensors").read_bytes())
    more, again = (train(26, to="more.safetensors").json for _ in range(2))
    assert more["scores"][0] == pytest.approx(trained.json["scores"][-1], abs=1e-2)
    assert (more["steps"], again["steps"], len(again["scores"])) == (26, 26, 1)


def test_a_proposer_is_refused_with_another_vae_or_objective(trained, folder, tiny_vae, tmp_path):
    other, file = samples.save_tiny_vae(tmp_path, seed=1), folder / "own.safetensors"
    for wrong in ({"vae": other}, {"vae": tiny_vae, "preset": "scramble"}):
        with pytest.raises(SettingsError, match="was trained for the VAE"):
            Shield(Settings(proposer=file, **wrong))


@pytest.mark.parametrize(
    ("options", "to", "cause"),
    [
        (("--preset", "scramble"), "own.safetensors", "give this one another name"),
        ((), "notes.safetensors", "cannot be resumed"),
        (("--preset", "fast"), "new.safetensors", "takes no proposer"),
        (("--against", "sdxl"), "new.safetensors", "one VAE"),
        ((), "photos/coffee.png", "must name a .safetensors"),
    ],
)
def test_what_cannot_be_trained_is_refused_and_no_file_changes(
    trained, train, folder, options, to, cause
):
    (folder / "notes.safetensors").write_text("something else")
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    printed = train(60, *options, to=to)
    assert (printed.status, cause in printed.err) == (2, True)
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == before


@pytest.mark.parametrize("preset", ["strong", "scramble"])
def test_the_other_priced_presets_train_and_a_diverged_network_goes_back(
    tiny_vae, monkeypatch, caplog, preset
):
    photos = [as_pixels(samples.photo(size=(90, 60)).convert(mode)) for mode in ("RGB", "L")]
    settings = Settings(vae=tiny_vae, preset=preset, edit_range="32-64", tuning="off")
    trainer = Trainer(settings, TrainOptions(train_steps=2), photos, photos)
    weight = trainer.proposer.network.enter.weight
    first = weight.detach().clone()
    monkeypatch.setattr("dctshield.training.trainer._DIVERGED", 0)
    moved = [not torch.equal(weight, first) for _ in trainer.run()]
    assert (moved, "diverged" in caplog.text) == ([True, False], True)


def test_the_network_learns_whatever_the_objective_asks(tiny_vae, monkeypatch):
    def redness(self, images, contexts):
        return (images[:, 0] - images[:, 2]).mean((1, 2))

    photos = [as_pixels(samples.photo(size=(90, 60)))]
    settings = Settings(vae=tiny_vae, edit_range="32-64", tuning="off")
    for sign in (1, -1):
        monkeypatch.setattr(LatentObjective, "losses", lambda *args, s=sign: s * redness(*args))
        trainer = Trainer(settings, TrainOptions(train_steps=8), photos, photos)
        before = trainer.score().gain
        assert len(list(trainer.run())) == 8
        assert trainer.score().gain > max(0, before) + 0.5


def test_a_lattice_is_priced_and_grain_of_the_same_strength_is_not():
    grain = 2 * torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    lattice, calm = grain[..., :8, :8].repeat(1, 1, 8, 8), torch.ones(1, 1, 64, 64)
    assert loss.excess_regularity(lattice, calm) > 1 + loss.excess_regularity(grain, calm)
