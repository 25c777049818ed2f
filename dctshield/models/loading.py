"""Loading a diffusers VAE by hub name or folder."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any

from dctshield.errors import WorkerError
from dctshield.models.families import FAMILIES

CLASSES = ("AutoencoderKL", "AutoencoderKLFlux2", "AutoencoderKLQwenImage")


def load_vae(name: str) -> Any:
    """The whole VAE, frozen, on the CPU in fp32.

    `name` is a folder, `owner/model` or `owner/model@revision`. It may hold the VAE itself or a
    pipeline with the VAE in `vae/`.
    """
    import diffusers

    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            place, kind = _find(name)
            if kind not in CLASSES:
                raise ValueError(f"its class {kind} is not one of {', '.join(CLASSES)}")
            vae, report = getattr(diffusers, kind).from_pretrained(
                **place, output_loading_info=True
            )
    except (OSError, ValueError, RuntimeError) as error:
        raise WorkerError(f"cannot load the VAE {name}: {error}") from error
    # diffusers makes up the weights that a file lacks, and drops those that the class lacks.
    if odd := [*report["missing_keys"], *report["unexpected_keys"]]:
        raise WorkerError(f"cannot load the VAE {name}: it and {kind} do not both have {odd[0]}")
    return vae.float().eval().requires_grad_(False)


def _find(name: str) -> tuple[dict[str, Any], str | None]:
    """Where `from_pretrained` finds the VAE, and the name of its class."""
    from diffusers import AutoencoderKL

    source, _, revision = name.partition("@")
    pinned = {family.model: family.revision for family in FAMILIES.values()}
    place = {"pretrained_model_name_or_path": source, "revision": revision or pinned.get(source)}
    for folder in (Path(os.environ.get("DCTSHIELD_MODELS", ""), name), Path(name)):
        if folder.is_dir():
            place = {"pretrained_model_name_or_path": str(folder)}
    failures = []
    for subfolder in (None, "vae"):
        try:
            config = AutoencoderKL.load_config(**place, subfolder=subfolder)
        except OSError as error:
            failures.append(error)
        else:
            return place | {"subfolder": subfolder}, config.get("_class_name")
    raise failures[0]
