"""Loading a diffusers or transformers model by hub name or folder."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dctshield.errors import WorkerError
from dctshield.models.families import FAMILIES

CLASSES = ("AutoencoderKL", "AutoencoderKLFlux2", "AutoencoderKLQwenImage")


@contextlib.contextmanager
def loading(model: str, noun: str = "", extra: str = "evaluate") -> Iterator[dict[str, Any]]:
    """Gives `from_pretrained` the model's place, and turns any error into a `WorkerError`."""
    what = f"{noun} {model}".strip()
    try:
        yield _place_of(model)
    except Exception as error:
        if extra and isinstance(error, ImportError):
            message = f"{what} needs the extra: pip install 'dctshield[{extra}]' ({error})"
            raise WorkerError(message) from error
        raise WorkerError(f"cannot load {what}: {error}") from error


def _place_of(model: str) -> dict[str, Any]:
    """Where `from_pretrained` finds a folder, `owner/model` or `owner/model@revision`."""
    for folder in (Path(model), Path(os.environ.get("DCTSHIELD_MODELS", ""), model)):
        if folder.is_dir():
            return {"pretrained_model_name_or_path": str(folder)}
    source, _, revision = model.partition("@")
    pinned = {family.model: family.revision for family in FAMILIES.values()}
    return {"pretrained_model_name_or_path": source, "revision": revision or pinned.get(source)}


def frozen(kind: Any, *, exact: bool = False, **place: Any) -> Any:
    """A model in fp32. The libraries make up missing weights, and drop those a class lacks."""
    model, report = kind.from_pretrained(**place, output_loading_info=True)
    if odd := [*report["missing_keys"], *(report["unexpected_keys"] if exact else ())]:
        raise ValueError(f"it and {kind.__name__} do not both have {odd[0]}")
    return model.float().eval().requires_grad_(False)


def load_vae(model: str) -> Any:
    """The whole VAE, frozen, on the CPU. `model` may also be a pipeline with it in `vae/`."""
    import diffusers

    with (
        loading(model, "the VAE", extra="") as place,
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        failures = []
        for subfolder in (None, "vae"):
            try:
                config = diffusers.AutoencoderKL.load_config(**place, subfolder=subfolder)
            except OSError as error:
                failures.append(error)
                continue
            if (kind := config.get("_class_name")) not in CLASSES:
                raise ValueError(f"its class {kind} is not one of {', '.join(CLASSES)}")
            return frozen(getattr(diffusers, kind), exact=True, **place, subfolder=subfolder)
        raise failures[0]
