"""Fetch the worker image's VAEs into the hub's cache, and fail the build if it lacks a tool.

The cache keeps them under their hub names, so a worker's settings hash equals a laptop's.
"""

import importlib.util
import shutil
import sys
import sysconfig
from pathlib import Path

import torch

from dctshield.models.families import FAMILIES
from dctshield.models.loading import load_vae

needs = {
    "a CUDA 12 build of torch": (torch.version.cuda or "").startswith("12."),
    "Triton": importlib.util.find_spec("triton"),
    "gcc": shutil.which("gcc"),
    "Python's headers": Path(sysconfig.get_path("include"), "Python.h").exists(),
}
for name in ["sd15", *" ".join(sys.argv[1:]).split()]:
    load_vae(FAMILIES[name].model if name in FAMILIES else name)
    print(f"{name} loads.")
if missing := [need for need, present in needs.items() if not present]:
    sys.exit(f"The worker image lacks {', '.join(missing)}.")
