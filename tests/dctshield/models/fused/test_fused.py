"""Triton chooses between its interpreter and its compiler on import, so each has a process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")


def test_the_kernels_and_networks_match_plain_torch_in_the_interpreter():
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("interpreted.py")]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]


@pytest.mark.parametrize(
    ("capability", "values", "channels"), [(80, "bf16", 512), (89, "fp16", 128), (90, "fp16", 256)]
)
def test_each_kernel_compiles_for_a_gpu(capability, values, channels):
    import triton
    from triton.backends.compiler import GPUTarget

    from dctshield.models.fused import launch, norm_silu, residual

    sizes = {"C": channels, "R": launch.TILE // channels, "W": channels // 32, "P": launch.PROGRAMS}
    types = dict.fromkeys(("X", "G", "SKIP", "OUT"), f"*{values}") | {"eps": "fp32"}
    types |= dict.fromkeys(("COEF", "PART", "AFFINE", "K", "BIAS"), "*fp32")
    types |= dict.fromkeys(("rows", "per", "parts"), "i32")
    both = [{"BACK": False}, {"BACK": True}]
    variants = {
        norm_silu.sums_kernel: both,
        norm_silu.finish_kernel: both,
        norm_silu.apply_kernel: [way | {"ADD": way["BACK"]} for way in both],
        residual.add_kernel: [{}],
    }
    for kernel, switches in variants.items():
        signature = {name: types.get(name, "constexpr") for name in kernel.arg_names}
        for switch in switches:
            constants = {n: v for n, v in (sizes | switch).items() if n in signature}
            source = triton.compiler.ASTSource(kernel, signature, constants)
            compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32))
            assert f"sm_{capability}" in compiled.asm["ptx"]
            assert compiled.asm["cubin"]
