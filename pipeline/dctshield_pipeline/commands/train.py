"""Train a proposer: the small network that protects a photo in one pass.

dctshield ships one for the VAE of Stable Diffusion 1.x. Train your own for another VAE or preset,
and give it to protect with --proposer. It needs a few hundred varied photos and a GPU. The file is
saved as the training goes, and the same command resumes from it.

examples:
  dctshield train photos/ --against flux1 --to flux1.safetensors
  dctshield protect archive/ -o out/ --against flux1 --proposer flux1.safetensors
"""

from __future__ import annotations

import argparse
import dataclasses
import hashlib
import heapq
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dctshield import PhotoError, Settings, SettingsError
from dctshield.photos import Photo, is_marked, read_photo
from dctshield.training.options import TrainOptions, check_trainable
from dctshield_pipeline import arguments, exits, terminal
from dctshield_transforms import RunOptions, locations
from dctshield_transforms.storage import StorageError, Store

if TYPE_CHECKING:
    from dctshield.training.trainer import Trainer

_SETTINGS = ("preset", "distortion_price", "against", "vae", "edit_range", "device", "tuning")
#: The photos are held in memory, so a larger input is sampled.
MAX_PHOTOS = 500
_MOST_HELD_OUT = 8
_SAVE_SECONDS, _LINE_SECONDS = 60, 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("photos", metavar="PHOTOS", help="a folder, a manifest or a quoted glob")
    parser.add_argument("--to", required=True, metavar="FILE", help="a .safetensors file")
    arguments.add_options(parser, TrainOptions, "training")
    arguments.add_options(parser, Settings, "what it is for", only=_SETTINGS)
    storage = ["uri_column", "source_storage_options", "output_storage_options"]
    arguments.add_options(parser, RunOptions, "storage", only=storage)


def execute(args: argparse.Namespace) -> int:
    settings = arguments.from_arguments(Settings, args)
    options = arguments.from_arguments(TrainOptions, args)
    check_trainable(settings)
    if not args.to.lower().endswith(".safetensors"):
        raise SettingsError("--to must name a .safetensors file")
    store, to = Store(args.output_storage_options), locations.canonical(args.to)
    earlier = store.read_if_there(to)
    held_out, photos = _photos(args, settings)
    from dctshield.training.trainer import Trainer

    shown, hidden = ([photo.pixels for photo in group] for group in (photos, held_out))
    trainer = Trainer(settings, options, shown, hidden, earlier)
    _say(f"Training on {len(photos):,} photos, with {len(held_out)} held out.")
    scores = _train(trainer, store, to)
    final = dataclasses.replace(settings, proposer=to, steps=0)
    shield = args.shield(final, read=store.read)
    results = [shield.protect(photo) for photo in held_out]
    names = ("latent_ratio", "likeness", "source_likeness", "psnr", "weak")
    found = {
        "file": locations.public(to),
        **dataclasses.asdict(trainer.proposer.purpose),
        "photos": len(photos),
        "scores": scores,
        "held_out": [{name: getattr(result, name) for name in names} for result in results],
    }
    terminal.show(found, _lines(found), args.json)
    return exits.OK


def _photos(args: argparse.Namespace, settings: Settings) -> tuple[list[Photo], list[Photo]]:
    """Those that are held out and the others. The same input always gives the same two groups."""
    from dctshield_transforms.manifests import Input, read_manifests

    source = Input(args.photos, Store(args.source_storage_options), args.uri_column or "uri")
    rows = heapq.nsmallest(
        MAX_PHOTOS,
        (row for row in read_manifests(source) if not row.status),
        key=lambda row: _place_in_sample(row.source_uri),
    )
    top, count = settings.families[0].edit_range[1], min(_MOST_HELD_OUT, len(rows) // 10 + 1)
    photos: list[Photo] = []
    for row in rows:
        # Held-out photos are protected whole. The others give pieces at about the field's scale.
        side = 2 * top if len(photos) < count else round(1.4 * top)
        try:
            data = source.store.read(row.source_location, settings.max_bytes)
            if is_marked(data):
                raise PhotoError("protected", "it is protected already")
            photo = read_photo(data, Settings(max_side=side, metadata="none"))
            if min(photo.size) < 16:
                raise PhotoError("too_small", "it is too small")
        except (PhotoError, StorageError) as error:
            _say(f"Left out {row.source_uri}: {error}")
        else:
            photos.append(photo)
    if len(photos) <= count:
        raise SettingsError(f"training needs more than {count} readable photos, not {len(photos)}")
    return photos[:count], photos[count:]


def _place_in_sample(uri: str) -> bytes:
    """By the file's name alone, so that a folder that has moved has the same photos held out."""
    return hashlib.sha256(uri.rpartition("/")[2].encode(errors="replace")).digest()


def _train(trainer: Trainer, store: Store, to: str) -> list[dict[str, float]]:
    """Show progress and save now and then. Returns the held-out score at each save."""
    scores: list[dict[str, float]] = []

    def save() -> None:
        store.write(to, trainer.proposer.to_bytes())
        steps, (loss, gain) = trainer.progress.steps, trainer.score()
        scores.append({"steps": steps, "loss": loss, "gain": gain})
        _say(f"Saved at step {steps:,}. On held-out pieces: loss {loss:.3f}, gain {gain:.3f}.")

    save()
    saved = said = time.monotonic()
    try:
        for step in trainer.run():
            if time.monotonic() - said > _LINE_SECONDS:
                _say(
                    f"{step.done:.0%} done: step {step.steps:,}, {terminal.duration(step.seconds)}"
                )
                said = time.monotonic()
            if step.done == 1 or time.monotonic() - saved > _SAVE_SECONDS:
                save()
                saved = time.monotonic()
    except KeyboardInterrupt:
        store.write(to, trainer.proposer.to_bytes())
        _say("Interrupted. The proposer is saved; run the same command to go on.")
        raise
    return scores


def _lines(found: dict[str, Any]) -> Iterator[str]:
    yield f"{found['file']} has had {found['steps']:,} steps for {found['vae']}, {found['preset']}."
    yield "Its pass alone, on the photos that were held out:"
    for result in found["held_out"]:
        figure = "ratio {latent_ratio:.3f}"
        if result["likeness"] is not None:
            figure = "likeness {likeness:.3f} of {source_likeness:.3f}"
        verdict = "weak" if result["weak"] else "protected"
        yield f"  {verdict}: {figure.format(**result)}, at {result['psnr']:.1f} dB"


def _say(line: str) -> None:
    print(terminal.printable(line), file=sys.stderr, flush=True)
