"""An archive whose runs need no torch, for tests that make many."""

import copy
import dataclasses
import functools
import io
import os
import shutil

import numpy as np
from PIL import Image

from archives import Archive, command, files_in, picture
from dctshield.photos import shrunk, with_mark
from stand_ins import PlainShield

CAPTION = 0x010E


class ScriptedShield(PlainShield):
    """Tells its `archive` of each solve, and takes the `latent_ratio` from it."""

    archive = None

    def __init__(self, settings, read=None):
        super().__init__(settings, read)
        self.archive = type(self).archive  # Photos that outlive their test must not reach the next.
        self.archive.loads += 1

    def protect(self, photo, preset=None, progress=None):
        settings = self.settings.with_preset(preset)
        ratio = self.archive.ratio(photo, settings)
        self.archive.solves.append((seed_of(photo.pixels), settings))
        # As real noise would, this makes each setting's file another.
        noisy = dataclasses.replace(photo, pixels=photo.pixels ^ (settings.recipe.steps % 4))
        result = super().protect(noisy, preset)
        weak = settings.is_weak({"": ratio}, {}, 30.0)
        return with_mark(dataclasses.replace(result, latent_ratio=ratio, weak=weak), settings)

    def file(self, photo, rendition, preset=None, progress=None):
        """The settings of a rendition's solve have its side as `max_side`."""
        shield = copy.copy(self)
        shield.settings = self.settings.for_rendition(rendition)
        return shield.protect(shrunk(photo, rendition.side), preset)


def seed_of(pixels):
    """Which `picture` this is, whatever has been done to its size and encoding."""
    return int(np.abs(_pictures(pixels.shape[1::-1]) - pixels).sum(axis=(1, 2, 3)).argmin())


@functools.cache
def _pictures(size):
    return np.array([picture(seed, size) for seed in range(128)], np.int16)


class QuickArchive(Archive):
    def __init__(self, folder):
        super().__init__(folder, "vae")
        self.loads, self.solves = 0, []
        #: Gives each solve's figure. A test may also raise from it, or act during the solve.
        self.ratio = lambda photo, settings: 0.5

    def protect(self, *options, source=None):
        ScriptedShield.archive = self
        return command("protect", *self.arguments(*options, source=source), shield=ScriptedShield)

    def totals(self, *options, source=None):
        """Run, and give the totals."""
        printed = self.protect("--json", *options, source=source)
        assert printed.status in (0, 3), printed.err
        return printed.json["totals"]

    def plan(self, *options, source=None):
        return command("plan", *self.arguments(*options, source=source))

    def take_down(self, *names):
        listed = self.output.parent / "takedown.txt"
        listed.write_text("".join(f"{self.photos / name}\n" for name in names))
        return command("prune", self.output, "--takedown", listed, "--yes")

    def take(self):
        """Loads and photos solved since the last call."""
        counts, self.loads, self.solves = (self.loads, len(self.solves)), 0, []
        return counts

    def caption(self, name, text):
        set_caption(self.photos / name, text)

    def touch(self, name):
        os.utime(self.photos / name, (1, 1))

    def copy(self, name, to):
        (self.photos / to).parent.mkdir(exist_ok=True)
        shutil.copy(self.photos / name, self.photos / to)

    def rename(self, name, to):
        (self.photos / to).parent.mkdir(exist_ok=True)
        (self.photos / name).rename(self.photos / to)

    def published(self, folder=None):
        """The bytes of each public file."""
        folder = folder or self.output / "images"
        return {name: (folder / name).read_bytes() for name in files_in(folder)}

    def purged(self):
        """The paths in the purge lists. It deletes the lists, as a job that purges a CDN does."""
        lists = list(self.output.glob("purge/*"))
        paths = {line for path in lists for line in path.read_text().splitlines()}
        for path in lists:
            path.unlink()
        return sorted(paths)

    def problems(self):
        return command("verify", self.output, "--json").json["problems"]


def set_caption(path, text):
    """Rewrite a JPEG's EXIF and nothing else, as a photo library does."""
    data, exif = path.read_bytes(), Image.Exif()
    if data[2:4] == b"\xff\xe1":
        data = data[:2] + data[4 + int.from_bytes(data[4:6]) :]
    exif[CAPTION] = text
    block = exif.tobytes()
    path.write_bytes(data[:2] + b"\xff\xe1" + (len(block) + 2).to_bytes(2) + block + data[2:])


def caption_in(data):
    return Image.open(io.BytesIO(data)).getexif().get(CAPTION)


def seed_in(data):
    return seed_of(np.asarray(Image.open(io.BytesIO(data)).convert("RGB")))
