"""What goes wrong on a GPU, injected on the CPU. Each must end in a form that works."""

import dataclasses
import math
from unittest import mock

import pytest
import torch

import samples
from dctshield import Settings, Shield, WorkerError
from dctshield.models import graphs, tuning
from dctshield.models.latents import LatentMean
from dctshield.models.loading import load_vae

BOTH = ("float16", "bfloat16")


@pytest.fixture
def model(tiny_vae):
    return LatentMean(load_vae(tiny_vae))


@pytest.fixture
def on_cuda(model, monkeypatch):
    """Tune as on a GPU of some generation. `spoil(name, images)` may spoil a form's input."""

    def tune(spoil, precisions=BOTH, generation=9):
        def form(name):
            def forward(images):
                return model(spoil(name, images.float()))

            return dataclasses.replace(tuning.plain(model), name=name, forward=forward)

        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (generation, 0))
        monkeypatch.setattr(tuning, "halved", lambda _, dtype: form(str(dtype)[6:]))
        monkeypatch.setattr(tuning, "fused", lambda _, d: form(f"Triton {str(d)[6:]}"))
        probe = tuning.probe(torch.device("cpu"))
        return tuning.tuned(model, torch.device("cuda"), precisions, probe).name

    return tune


@pytest.mark.parametrize(
    ("is_wrong", "options", "chosen"),
    [
        (lambda name: False, {}, "Triton float16"),
        (lambda name: "bfloat16" in name, {"precisions": BOTH[::-1]}, "Triton float16"),
        (lambda name: "Triton" in name, {}, "float16"),
        (lambda name: False, {"precisions": ("bfloat16",)}, "Triton bfloat16"),
        (lambda name: False, {"precisions": ("bfloat16",), "generation": 7}, "Triton float32"),
        (lambda name: True, {}, "plain fp32"),
    ],
    ids=["all sound", "bf16 too coarse", "no Triton", "fp16 unsafe", "no safe type", "none sound"],
)
def test_the_fastest_sound_form_is_chosen(on_cuda, is_wrong, options, chosen):
    def spoil(name, images):
        return images.flip(3) if is_wrong(name) else images

    assert on_cuda(spoil, **options) == chosen


def test_a_device_fault_while_tuning_is_not_taken_for_a_slow_device(on_cuda):
    with pytest.raises(RuntimeError, match="CUDA error"):
        on_cuda(mock.Mock(side_effect=RuntimeError("CUDA error: device-side assert")))


@pytest.fixture
def shield(tiny_vae):
    settings = {"preset": "fast", "max_ratio": math.inf, "tuning": "off"}
    return Shield(Settings(vae=tiny_vae, steps=graphs.USES_BEFORE_CAPTURE + 2, **settings))


def protect(shield, side=32):
    return shield.protect(samples.encoded(samples.photo(size=(side, side))))


@pytest.fixture
def capturing(shield, monkeypatch):
    """Give the shield CUDA graphs, each of which is `capture(forward)`."""

    def install(capture):
        monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
        monkeypatch.setattr(torch.cuda, "make_graphed_callables", lambda f, *_, **__: capture(f))
        encoder = shield.solver.models.encoders[0]
        encoder.form = dataclasses.replace(
            encoder.form, forward=graphs.Graphs(encoder.form.forward)
        )
        return encoder.form.forward

    return install


def test_graphs_are_dropped_when_memory_runs_short_before_any_view_is_cut_up(shield, capturing):
    held, full = capturing(lambda forward: forward), shield.solver.memory.bytes
    protect(shield)
    assert list(held.captured) == [(1, 3, 32, 32)]
    direct = held._forward

    def short(images):
        if held.captured:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return direct(images)

    held._forward, sizes = short, set()
    shield.protect(
        samples.encoded(samples.photo(size=(96, 96))),
        progress=lambda *_: sizes.add(shield.solver.memory.bytes),
    )
    assert (held.captured, sizes) == ({}, {full})


@pytest.mark.parametrize(
    "effect",
    [RuntimeError("CUDA error: operation failed during capture"), lambda f: lambda x: f(x) * 2],
    ids=["fails", "replays wrongly"],
)
def test_a_bad_capture_is_not_used_and_is_the_last(shield, capturing, effect):
    held = capturing(capture := mock.Mock(side_effect=effect))
    assert protect(shield).latent_ratio < 1
    assert protect(shield, 40).latent_ratio < 1
    assert (held.captured, capture.call_count) == ({}, 1)


def test_a_device_fault_in_a_pass_stops_the_worker(shield):
    encoder = shield.solver.models.encoders[0]
    fault = mock.Mock(side_effect=RuntimeError("CUDA error: an illegal memory access"))
    encoder.form = dataclasses.replace(encoder.form, forward=fault)
    with pytest.raises(WorkerError, match="illegal memory access"):
        protect(shield)


def test_a_large_shape_is_never_captured(shield, capturing, monkeypatch):
    monkeypatch.setattr(graphs, "MAX_PIXELS", 32 * 32)
    held = capturing(lambda forward: forward)
    protect(shield, 40), protect(shield, 32)
    assert list(held.captured) == [(1, 3, 32, 32)]
