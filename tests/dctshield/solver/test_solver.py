import itertools
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from PIL import Image

import samples
from dctshield import PhotoError, Settings, Shield, WorkerError
from dctshield.models.vae import Encoder
from dctshield.solver.search import Search
from dctshield.solver.solver import Call, Job

NAMES = ["astronaut", "chelsea", "coffee", "rocket"]


@pytest.fixture
def shield(tiny_vae):
    return Shield(Settings(vae=tiny_vae, preset="fast", steps=6, max_ratio=math.inf, batch_size=3))


@pytest.fixture
def intercept(monkeypatch):
    """Have `hook(images)` see every pass; what it returns multiplies the latents."""
    real = Encoder.__call__

    def install(hook):
        def call(self, images):
            factor = hook(images)
            return real(self, images) * (1 if factor is None else factor)

        monkeypatch.setattr(Encoder, "__call__", call)

    return install


def together(shield, images):
    """Results or errors, with every photo queued before the solver takes its first step."""

    def hold():
        held.set()
        deadline = time.monotonic() + 60
        while len(solver._waiting) < len(images) and time.monotonic() < deadline:
            time.sleep(0.002)

    def submit(work):
        """The photos' calls are served, and then their rounds wait for each other."""
        if isinstance(work, Job) and not held.is_set() and arrived.wait(60) == 0:
            real(Call(-1, hold))
        if isinstance(work, Job):
            held.wait(60)
        real(work)

    solver, held, arrived = shield.solver, threading.Event(), threading.Barrier(len(images))
    real = solver.submit
    with mock.patch.object(solver, "submit", submit), ThreadPoolExecutor(len(images)) as pool:
        futures = [pool.submit(shield.protect, samples.encoded(image)) for image in images]
    return [future.exception() or future.result() for future in futures]


def is_dark(images):
    return images.detach().mean((1, 2, 3), keepdim=True) < 40


def dark_photo():
    return samples.photo().point(lambda value: value // 8)


def test_threads_share_passes_up_to_the_batch_size(shield, intercept):
    sizes = []
    intercept(lambda images: sizes.append(len(images)) if images.requires_grad else None)
    results = together(shield, [samples.photo(name) for name in NAMES])
    assert max(sizes) == 3
    assert sum(sizes) == sum(result.steps for result in results) == 24


def test_a_non_finite_loss_fails_its_own_photo_and_yields_no_file(shield, intercept):
    intercept(lambda x: torch.where(is_dark(x), torch.nan, 1) if x.requires_grad else None)
    good, bad = together(shield, [samples.photo(), dark_photo()])
    assert bad.kind == "non_finite"
    assert good.latent_ratio < 1


def test_a_non_finite_measurement_yields_no_file(shield, intercept):
    intercept(lambda images: None if images.requires_grad else math.inf)
    with pytest.raises(PhotoError, match="not finite"):
        shield.protect(samples.encoded(samples.photo()))


def test_an_error_in_a_batch_fails_only_the_photo_that_causes_it(shield, intercept):
    def hook(images):
        if images.requires_grad and is_dark(images).any():
            raise ValueError("dark")

    intercept(hook)
    first, bad, last = together(shield, [samples.photo(), dark_photo(), samples.photo("coffee")])
    assert str(bad) == "dark"
    assert first.steps == last.steps == 6


def short_of_memory(pixels):
    def hook(images):
        if images[:, 0].numel() > pixels:
            raise torch.OutOfMemoryError("CUDA out of memory")

    return hook


def test_out_of_memory_shrinks_the_batch_and_then_the_tile(shield, intercept):
    intercept(short_of_memory(100 * 100))
    results = together(shield, [samples.photo(name, (128, 128)) for name in NAMES[:2]])
    assert [(result.steps, result.latent_ratio < 1) for result in results] == [(6, True)] * 2


def test_small_photos_that_fit_only_alone_are_stepped_and_checked_alone(shield, intercept):
    intercept(short_of_memory(32 * 32))
    results = together(shield, [samples.photo(name, (32, 32)) for name in NAMES[:3]])
    assert [(result.steps, result.latent_ratio < 1) for result in results] == [(6, True)] * 3


def test_a_photo_waits_its_turn_when_others_fill_the_device(shield, monkeypatch):
    resident, begin, end = [], Search.begin, Search.end

    def begin_if_alone(search, *args):
        if resident:
            raise torch.OutOfMemoryError("CUDA out of memory")
        resident.append(begin(search, *args))

    monkeypatch.setattr(Search, "begin", begin_if_alone)
    monkeypatch.setattr(Search, "end", lambda search: (end(search), resident.clear()))
    results = together(shield, [samples.photo(name) for name in NAMES[:2]])
    assert ([result.steps for result in results], shield.batch_size) == ([6, 6], 1)


def test_a_photo_that_never_fits_names_max_side_and_spares_the_next(shield, intercept):
    intercept(short_of_memory(40 * 40))
    with pytest.raises(PhotoError, match="--max-side") as caught:
        shield.protect(samples.encoded(samples.photo(size=(128, 128))))
    assert caught.value.kind == "out_of_memory"
    assert shield.protect(samples.encoded(samples.photo(size=(32, 32)))).steps == 6


def test_a_broken_device_stops_every_photo(shield, intercept):
    def hook(images):
        if images.requires_grad:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    intercept(hook)
    errors = together(shield, [samples.photo(name) for name in NAMES])
    assert [type(error) for error in errors] == [WorkerError] * 4
    with pytest.raises(WorkerError, match="illegal memory access"):
        shield.protect(samples.encoded(samples.photo()))


def test_closing_abandons_the_photo_in_flight(shield):
    with pytest.raises(WorkerError, match="closed"):
        shield.protect(samples.encoded(samples.photo()), progress=lambda *_: shield.close())


@pytest.mark.parametrize(("side", "largest_batch"), [(32, 3), (104, 1)])
def test_only_small_photos_share_passes_and_large_ones_finish_in_turn(
    tiny_vae, intercept, side, largest_batch
):
    shield, sizes = Shield(Settings(vae=tiny_vae, preset="fast", steps=3, max_ratio=math.inf)), []
    seen = []

    def hook(images):
        if images.requires_grad:
            sizes.append(len(images))
            seen.append(round(float(images.detach().mean()) / 50))

    intercept(hook)
    together(shield, [Image.new("RGB", (side, side), (level,) * 3) for level in (50, 100, 150)])
    assert max(sizes) == largest_batch
    assert [len(list(run)) for _, run in itertools.groupby(seen)] == [3] * (3 // largest_batch)


def test_a_timeout_drops_the_photo_and_spares_the_next(shield):
    gate = threading.Event()
    with pytest.raises(TimeoutError, match=r"0\.3 seconds"):
        shield.protect(samples.photo(), timeout=0.3, progress=lambda *_: gate.wait(60))
    gate.set()
    steps = []
    shield.protect(
        samples.photo("coffee"), timeout=600, progress=lambda done, _: steps.append(done)
    )
    assert steps == [1, 2, 3, 4, 5, 6]
    assert (shield.solver._active, shield.solver._held) == ([], 0)


def test_a_photo_waits_until_the_device_has_room_for_it(shield):
    solver = shield.solver
    solver.reserve(size := int(solver._room), None)
    with pytest.raises(TimeoutError):
        shield.protect(samples.photo(), timeout=0.05)
    solver.release(size)
    solver._room = 1
    assert shield.protect(samples.photo()).steps == 6
