"""The cost of every preset and command, through each interface, for each photo that you give.

On a CPU the VAE hides everything else, so a stand-in that costs next to nothing takes its place.
Each cell gives the CPU seconds that remain, and the megapixels that went through the encoder and
the decoder. Presets other than the default take two steps, and no limit applies. With --real, the
real VAE runs and its time is included. Python's imports are not counted.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import math
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import apache_beam as beam
import psutil
from torch import Tensor
from torch.nn import functional

from benchmarks import photos
from dctshield import Settings, Shield
from dctshield.copies import Copy
from dctshield.models import tuning
from dctshield.models.vae import Decoder, Encoder
from dctshield_pipeline.cli import main as dctshield
from dctshield_transforms import Protect

PRESETS = ("robust", "scramble", "strong", "fast", "paper")
#: Enough to show what a step costs beside the VAE.
STEPS = 2


def stand_in(half: Encoder | Decoder, inputs: Tensor) -> Tensor:
    """Values of the right shape, with a gradient."""
    if isinstance(half, Encoder):
        return functional.avg_pool2d(inputs, 8)[:, [0, 1, 2, 0]]
    return functional.interpolate(inputs[:, :3], scale_factor=8)


@contextlib.contextmanager
def counted(*, real: bool) -> Iterator[Counter[type]]:
    """The pixels that go through each half of the VAE meanwhile."""
    pixels: Counter[type] = Counter()
    run = Encoder._run if real else stand_in

    def counting(half: Any, inputs: Tensor) -> Tensor:
        outputs = run(half, inputs)
        pixels[type(half)] += max(inputs[:, 0].numel(), outputs[:, 0].numel())
        return outputs

    with contextlib.ExitStack() as patches:
        for half in (Encoder, Decoder):
            patches.enter_context(mock.patch.object(half, "_run", counting))
        if not real:
            patches.enter_context(mock.patch.object(tuning, "tuned", lambda m, *_: tuning.plain(m)))
        yield pixels


def command(*arguments: object) -> None:
    """Run the command quietly. Under the stand-in, it may find a photo weak."""
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.redirect_stderr(printed),
    ):
        status = dctshield([str(argument) for argument in arguments])
    if status not in (0, 3):
        raise RuntimeError(printed.getvalue())


def through_beam(photo: Path, settings: Settings) -> None:
    def fail(element: object) -> None:
        raise RuntimeError(element)

    with beam.Pipeline("FnApiRunner") as pipeline:
        outcomes = pipeline | beam.Create([("photo", str(photo))]) | Protect(settings)
        _ = outcomes.failed | beam.Map(fail)


def paths(photo: Path, folder: Path) -> Iterator[tuple[str, Callable[[], object]]]:
    """Each path's name and action. Later paths read what earlier ones wrote."""
    manifest = folder / "photos.txt"
    manifest.write_text(f"{photo}\n")
    for preset in PRESETS:
        options = {"preset": preset, "max_ratio": math.inf, "max_likeness": math.inf}
        options |= {} if preset == "robust" else {"steps": STEPS}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        settings, output = Settings(**options), folder / preset
        yield f"`{preset}`, by `Shield`", lambda s=settings: Shield(s).protect(photo)
        yield f"`{preset}`, by `Protect`", lambda s=settings: through_beam(photo, s)
        yield (
            f"`{preset}`, by the command",
            lambda o=output, f=flags: command("protect", manifest, "--output", o, *f),
        )
    output = folder / "robust"
    (file,) = (path for path in (output / "images").rglob("*") if path.is_file())
    yield "`verify --measure`", lambda: command("verify", output, "--measure")
    yield "`report`", lambda: command("report", output, "--to", folder / "report.html")
    yield "`check`", lambda: command("check", file, "--source", photo)
    webp = photos.saved(photos.opened(file.read_bytes()), "WEBP", quality=80)
    yield (
        "A WebP copy, by `Copy.measure`",
        lambda: Copy.read(webp, photo.read_bytes()).measure(Shield()),
    )
    methods = "--method", f"robust:steps={STEPS}"
    yield "`evaluate`", lambda: command("evaluate", manifest, "--output", folder / "eval", *methods)


def cpu_seconds() -> float:
    """Of this process and its children, whether they have ended or not."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in family)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--real", action="store_true", help="run the real VAE")
    parser.add_argument("--only", nargs="+", default=[""], help="words in the paths' names")
    args = parser.parse_args()
    for photo in args.photos:
        print(
            f"\n| {photo.name} | CPU seconds | Seconds | Encoded MP | Decoded MP |\n{'|---' * 5}|"
        )
        with tempfile.TemporaryDirectory() as folder:
            for name, action in paths(photo.resolve(), Path(folder)):
                if not any(word in name for word in (*args.only, "`robust`, by the command")):
                    continue
                with counted(real=args.real) as pixels:
                    cpu, started = cpu_seconds(), time.perf_counter()
                    action()
                    cpu, wall = cpu_seconds() - cpu, time.perf_counter() - started
                areas = " | ".join(f"{pixels[half] / 1e6:.2f}" for half in (Encoder, Decoder))
                print(f"| {name} | {cpu:.1f} | {wall:.1f} | {areas} |", flush=True)


if __name__ == "__main__":
    main()
