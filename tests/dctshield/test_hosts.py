"""`Shield` inside other people's programs: forked, pickled, and writing to open files."""

import copy
import io
import math
import os
import pickle
import subprocess
import sys

import pytest
import torch

import samples
from dctshield import PhotoError, Settings, SettingsError, Shield, WorkerError
from dctshield import shield as shield_module

FORKING = """
import math, os, pickle, signal, sys
import torch
from PIL import Image
from dctshield import Settings, Shield

torch.set_num_threads(2)
settings = Settings(vae=sys.argv[1], preset="fast", steps=2, max_ratio=math.inf)
shield, image = Shield(settings), Image.effect_mandelbrot((300, 200), (-2, -1, 1, 1), 50)
expected = shield.protect(image).latent_ratio
if not os.fork():
    signal.alarm(120)
    shields = shield, pickle.loads(pickle.dumps(shield))
    os._exit(any(abs(one.protect(image).latent_ratio - expected) > 0.01 for one in shields))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.fixture
def shield(tiny_vae):
    return Shield(Settings(vae=tiny_vae, preset="fast", steps=2, max_ratio=math.inf))


def test_it_works_in_a_child_that_is_forked_just_after_a_call(tiny_vae):
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    assert (
        subprocess.run([sys.executable, "-c", FORKING, tiny_vae], env=environment).returncode == 0
    )


def test_a_forked_child_is_told_at_once_that_it_cannot_use_the_gpu(shield):
    shield.solver.device = torch.device("cuda")
    shield.solver.after_fork()
    with pytest.raises(WorkerError, match="make the Shield after the fork"):
        shield.protect(samples.photo())


def test_it_pickles_as_its_settings_and_loads_once_in_a_process(shield, monkeypatch):
    loads, load = [], shield_module._load
    monkeypatch.setattr(shield_module, "_loaded", {})
    monkeypatch.setattr(shield_module, "_load", lambda *args: loads.append(1) or load(*args))
    data = pickle.dumps(shield)
    copies = [pickle.loads(data) for _ in range(3)]
    assert (len(data) < 2000, loads) == (True, [])
    assert len({one.protect(samples.photo()).data for one in (shield, *copies)}) == 1
    assert loads == [1]
    copies[0].close()
    assert pickle.loads(data).protect(samples.photo()).steps == 2


def test_a_copy_shares_the_loaded_model(shield):
    assert copy.copy(shield).solver is shield.solver


def test_a_result_is_saved_to_an_open_file_under_the_same_rules(shield, tmp_path):
    result = shield.protect(samples.photo())
    result.save(buffer := io.BytesIO())
    assert buffer.getvalue() == result.data
    with open(tmp_path / "a.png", "wb") as file, pytest.raises(PhotoError, match=r"end in \.png"):
        result.save(file)


def test_a_lazy_shield_needs_its_device_only_at_the_first_photo(tiny_vae):
    shield = pickle.loads(pickle.dumps(Shield(Settings(vae=tiny_vae, device="cuda:9"), lazy=True)))
    with pytest.raises(SettingsError, match="cuda:9 was asked for"):
        shield.protect(samples.photo())
