"""What goes wrong on a GPU, injected on the CPU. Each must end in a form that works."""

import dataclasses
import math
from unittest import mock

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd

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
        monkeypatch.setattr(tuning, "compiled", lambda _, d, **__: form(f"compiled {str(d)[6:]}"))
        probe = tuning._probe
        monkeypatch.setattr(tuning, "_probe", lambda count, _: probe(count, torch.device("cpu")))
        return tuning.tuned(model, torch.device("cuda"), precisions).name

    return tune


@pytest.mark.parametrize(
    ("is_wrong", "options", "chosen"),
    [
        (lambda name, count: False, {}, "compiled float16"),
        (lambda name, count: "bfloat16" in name, {"precisions": BOTH[::-1]}, "compiled float16"),
        (lambda name, count: "compiled" in name and count == 1, {}, "float16"),
        (lambda name, count: False, {"precisions": ("bfloat16",)}, "compiled bfloat16"),
        (lambda name, count: False, {"precisions": ("bfloat16",), "generation": 7}, "plain fp32"),
    ],
    ids=["all sound", "bf16 too coarse", "batch of one", "fp16 unsafe", "no safe type"],
)
def test_the_fastest_sound_form_is_chosen(on_cuda, is_wrong, options, chosen):
    def spoil(name, images):
        return images.flip(3) if is_wrong(name, len(images)) else images

    assert on_cuda(spoil, **options) == chosen


def test_a_device_fault_while_tuning_is_not_taken_for_a_slow_device(on_cuda):
    with pytest.raises(RuntimeError, match="CUDA error"):
        on_cuda(mock.Mock(side_effect=RuntimeError("CUDA error: device-side assert")))


def test_the_compiler_is_told_to_keep_channels_last(model, monkeypatch):
    monkeypatch.setattr(torch, "compile", compiler := mock.Mock())
    tuning.compiled(model, torch.float16, graphs=False)
    assert compiler.call_args.kwargs["options"] == {"force_layout_optimization": True}
    assert "force_layout_optimization" in torch._inductor.list_options()


@pytest.fixture
def shield(tiny_vae):
    settings = {"preset": "fast", "max_ratio": math.inf, "tuning": "off"}
    return Shield(Settings(vae=tiny_vae, steps=graphs.USES_BEFORE_CAPTURE + 2, **settings))


def protect(shield, side=32):
    return shield.protect(samples.encoded(samples.photo(size=(side, side))))


@pytest.mark.parametrize("broken", ["fw_compiler", "bw_compiler"])
def test_a_graph_that_fails_to_compile_mid_run_falls_back(shield, caplog, broken):
    def fail(graph, inputs):
        raise RuntimeError("no Triton for this")

    torch.compiler.reset()
    compilers = dict.fromkeys(["fw_compiler", "bw_compiler"], lambda graph, inputs: graph.forward)
    backend = aot_autograd(**compilers | {broken: fail})
    form = tuning.compiled(
        torch.nn.Conv2d(3, 4, 8, 8), torch.float32, graphs=False, backend=backend
    )
    shield.solver.objectives[0].encoder.form = form
    assert shield.form == "cpu, compiled float32"
    assert protect(shield).latent_ratio < 1
    assert shield.form == "cpu, float32"
    assert "no Triton for this" in caplog.text


@pytest.fixture
def capturing(shield, monkeypatch):
    """Give the shield CUDA graphs, each of which is `capture(forward)`."""

    def install(capture):
        monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
        monkeypatch.setattr(torch.cuda, "make_graphed_callables", lambda f, *_, **__: capture(f))
        encoder = shield.solver.objectives[0].encoder
        encoder.form = dataclasses.replace(
            encoder.form, forward=graphs.Graphs(encoder.form.forward)
        )
        return encoder.form.forward

    return install


def test_graphs_are_dropped_when_memory_runs_short_before_any_view_is_cut_up(shield, capturing):
    held, full = capturing(lambda forward: forward), shield.solver.pass_pixels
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
        progress=lambda *_: sizes.add(shield.solver.pass_pixels),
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


def test_a_device_fault_in_a_compiled_form_stops_the_worker(shield):
    encoder = shield.solver.objectives[0].encoder
    fault = mock.Mock(side_effect=RuntimeError("CUDA error: an illegal memory access"))
    encoder.form = dataclasses.replace(encoder.form, forward=fault, fallback=encoder.form)
    with pytest.raises(WorkerError, match="illegal memory access"):
        protect(shield)
