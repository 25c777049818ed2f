"""A small archive on disk, and the command run over it in this process."""

import contextlib
import csv
import io
import json
import math
import os
import re
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from dctshield import Settings, Shield
from dctshield_pipeline.cli import main
from dctshield_transforms.storage import StorageError, Store
from stand_ins import WatchedShield

QUICK = ("--preset", "fast", "--steps", "2", "--max-ratio", "inf", "--device", "cpu")


def picture(seed, size=(24, 16)):
    """Smooth, colourful, and different for each seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


class Printed(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command(*words, shield=None):
    shield = shield or (WatchedShield if WatchedShield.log else Shield)
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        status = main([str(word) for word in words], shield)
    return Printed(status, out.getvalue(), err.getvalue())


@contextlib.contextmanager
def killed_after_writing(part):
    """Once a location with this in its name is written, no later write or delete takes effect."""
    written = []

    def mortal(real):
        def call(store, location, *args, **options):
            if written:
                raise StorageError("disk_full", "killed")
            answer = real(store, location, *args, **options)
            written.extend([location] * (part in location))
            return answer

        return call

    with mock.patch.multiple(Store, write=mortal(Store.write), delete=mortal(Store.delete)):
        yield


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())


class Archive:
    """`photos/` and `out/` in one folder."""

    def __init__(self, folder, vae):
        self.photos, self.output = folder / "photos", folder / "out"
        self.vae = vae
        self.photos.mkdir(exist_ok=True)
        self._seed = 0

    def add(self, *names, size=(24, 16)):
        """Write or replace photos, each with new content."""
        for name in names:
            self._seed += 1
            (self.photos / name).parent.mkdir(parents=True, exist_ok=True)
            picture(self._seed, size).save(self.photos / name)

    def truncate(self, name):
        path = self.photos / name
        path.write_bytes(path.read_bytes()[:-30])

    def manifest(self, *rows, name="photos.csv"):
        """Rows are file names, or dicts of columns."""
        rows = [row if isinstance(row, dict) else {"uri": row} for row in rows]
        with open(self.photos / name, "w", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
            writer.writeheader()
            writer.writerows(rows)
        return self.photos / name

    def arguments(self, *options, source=None):
        words = [source or self.photos, "--output", self.output, "--vae", self.vae, *QUICK]
        return [str(word) for word in (*words, *options)]

    def settings(self):
        """What `arguments` amount to."""
        return Settings(preset="fast", steps=2, max_ratio=math.inf, device="cpu", vae=self.vae)

    def protect(self, *options, source=None):
        return command("protect", *self.arguments(*options, source=source))

    def rows(self):
        """The latest run's table."""
        table = pq.read_table(max((self.output / "results").iterdir()))
        rows = table.to_pylist(maps_as_pydicts="strict")
        return sorted(rows, key=lambda row: (row["manifest_row"] or 0, row["source_uri"]))

    def outcomes(self, column=None):
        """By source: a column of the latest run, or else the error kind or the status."""
        return {
            os.path.relpath(row["source_uri"], self.photos): (
                row[column] if column else row["error_kind"] or row["status"]
            )
            for row in self.rows()
        }

    def current(self):
        return pq.read_table(self.output / "current").to_pylist()

    def images(self):
        return files_in(self.output / "images")


def query_in_docs(word):
    """The SQL on the page of the results that holds this word."""
    page = (Path(__file__).parents[1] / "docs/results.md").read_text()
    [query] = [sql for sql in re.findall(r"```sql\n(.*?)```", page, re.DOTALL) if word in sql]
    return query
