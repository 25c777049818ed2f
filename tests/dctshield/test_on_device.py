"""A photo's way when the device is not the host. The meta device stands in for a GPU."""

import math

import pytest
import torch
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

import samples
from dctshield import Settings, Shield, devices
from dctshield.proposer.proposer import Proposer
from dctshield.solver import solver
from dctshield.solver.search import Search

META, SIZE = torch.device("meta"), (640, 480)
aten = torch.ops.aten


class Watch(TorchDispatchMode):
    """Notes what torch does on the host. A meta tensor has no values, so reading one gives ones."""

    def __init__(self):
        super().__init__()
        self.computed, self.uploads, self.waits = [], [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [a for a in _pytree.tree_leaves((args, kwargs)) if isinstance(a, torch.Tensor)]
        from_device = any(tensor.is_meta for tensor in tensors)
        if from_device and (read := self._read(func, args, kwargs)) is not None:
            self.waits += 1
            return read
        result = func(*args, **kwargs)
        if not isinstance(result, torch.Tensor) or result.numel() < SIZE[0] * SIZE[1] / 16:
            return result
        if result.is_meta and tensors and not from_device:
            self.uploads.append(tuple(result.shape))
        elif result.is_cpu and not func.is_view and func is not aten.empty.memory_format:
            self.computed.append(func)
        return result

    @staticmethod
    def _read(func, args, kwargs):
        if func is aten._local_scalar_dense.default:
            return 1
        if func is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
            return torch.ones(args[0].shape, dtype=args[0].dtype)
        if func is aten.copy_.default and args[0].is_cpu:
            return args[0].zero_()
        return None


@pytest.fixture
def protect(tiny_vae, monkeypatch):
    """Protect a photo on the meta device, and give what happened on both threads."""
    monkeypatch.setattr(devices, "resolve_device", lambda name: META)
    monkeypatch.setattr(devices, "seeded", lambda device, seed: None)
    monkeypatch.setitem(solver._BUSY_PIXELS, "meta", 0)
    monkeypatch.setattr(Proposer, "suits", lambda *_: True)
    watch, serve = Watch(), solver.Solver._serve
    on_host = Watch()

    def watched(self):
        with watch:
            serve(self)

    monkeypatch.setattr(solver.Solver, "_serve", watched)

    def run(**options):
        lifted = {"max_ratio": math.inf, "max_likeness": math.inf, "edit_range": "96-192"}
        shield = Shield(Settings(vae=tiny_vae, tuning="off", **lifted | options))
        data = samples.encoded(samples.photo(size=SIZE), "JPEG")
        with on_host:
            result = shield.protect(data)
        assert (result.width, result.height, on_host.computed) == (*SIZE, [])
        return watch

    run.watch = watch
    return run


@pytest.mark.parametrize(
    "options",
    [{}, {"preset": "scramble", "steps": 1}, {"preset": "fast", "steps": 1, "format": "png"}],
    ids=["robust", "scramble", "fast"],
)
def test_the_host_computes_no_large_tensor_and_sends_only_the_photo_and_its_file(protect, options):
    watch = protect(**options)
    assert watch.computed == []
    assert watch.uploads == [(*SIZE[::-1], 3)] * 2


@pytest.mark.parametrize("preset", ["robust", "strong", "scramble", "paper"])
def test_no_step_waits_for_the_device(protect, monkeypatch, preset):
    waits, step = [], Search.step
    monkeypatch.setattr(
        Search, "step", lambda self: (step(self), waits.append(protect.watch.waits))
    )
    protect(preset=preset, steps=3)
    assert waits == [waits[0]] * 3
    assert protect.watch.waits > waits[0]
