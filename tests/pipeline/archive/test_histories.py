"""Seeded histories of ordinary actions, checked after each finished run against a plain model.

DCTSHIELD_HISTORIES=100 draws that many in place of the usual few.
"""

import collections
import itertools
import json
import os
import random

import pytest

from archives import command, files_in
from dctshield_transforms.archive.ledger import Ledger
from dctshield_transforms.archive.output import Output
from dctshield_transforms.archive.withdrawal import sha256
from dctshield_transforms.storage import StorageError, Store
from quick_archives import caption_in, seed_in, seed_of

NAMES = [f"{folder}{letter}.jpg" for folder in ("", "trip/") for letter in "abcd"]
OPTIONS = {"--steps": ["2", "3"], "--max-ratio": ["0.9", "0.6"], "--metadata": ["safe", "none"]}
NIGHTS = 7


def ratio_of(seed, steps):
    """Under the stricter floor some pictures are weak, and others only with some steps."""
    return 0.8 if seed % 5 in (0, steps) else 0.5


class History:
    def __init__(self, archive, dice):
        self.archive, self.dice = archive, dice
        archive.ratio = lambda photo, settings: ratio_of(seed_of(photo.pixels), settings.steps)
        #: The picture and the caption of each source.
        self.sources = {}
        self.ever_held = collections.defaultdict(set)
        self.options = {option: values[0] for option, values in OPTIONS.items()}
        #: The pictures that must stay down, and those that may.
        self.taken_down, self.may_be_down = set(), set()
        #: The picture of each public file after the last finished run, and why it may have gone.
        self.public, self.excused = {}, set()
        #: The pictures that a source was changed from, published or not.
        self.edited = set()
        self.reprotected_strictly = False
        self.quiet = False
        self.runs = itertools.count()
        #: The number of the run that is to be killed, and how many more writes it gets.
        self.lives = {}

    def act(self):
        actions = [self.add, self.edit, self.caption, self.rename, self.copy, self.move_the_root]
        actions += [self.delete, self.take_down, self.change_an_option, self.kill, self.prune]
        action = self.dice.choice(actions if len(self.sources) > 1 else [self.add])
        name, free = self.dice.choice([*self.sources] or [""]), sorted(set(NAMES) - {*self.sources})
        if free or action not in (self.add, self.rename, self.copy):
            new = self.dice.choice(free or [""])
            print(action.__name__, name, new)
            action(name, new)
            self.quiet = False

    def add(self, _, new):
        self.archive.add(new)
        self.put(new, (self.archive._seed, None))

    def edit(self, name, _):
        self.edited.add(self.sources[name][0])
        self.add(name, name)

    def caption(self, name, _):
        self.archive.caption(name, text := "*" * self.dice.randint(1, 5))
        self.put(name, (self.sources[name][0], text))

    def rename(self, name, new):
        self.archive.rename(name, new)
        self.put(new, self.sources.pop(name))

    def copy(self, name, new):
        self.archive.copy(name, new)
        self.put(new, self.sources[name])

    def put(self, name, photo):
        self.sources[name] = photo
        self.ever_held[name].add(photo[0])
        if self.public.get(name, photo[0]) != photo[0]:
            self.excused.add(name)

    def move_the_root(self, *_):
        photos = self.archive.photos
        self.archive.photos = photos.rename(photos.with_name(f"photos{next(self.runs)}"))

    def delete(self, name, _):
        (self.archive.photos / name).unlink()
        del self.sources[name]

    def take_down(self, name, _):
        assert self.archive.take_down(name).status == 0
        self.taken_down.add(self.sources[name][0])
        self.may_be_down |= self.ever_held[name]

    def change_an_option(self, *_):
        option = self.dice.choice([*OPTIONS])
        [self.options[option]] = set(OPTIONS[option]) - {self.options[option]}

    def kill(self, *_):
        self.run(writes=self.dice.randint(1, 9))

    def prune(self, *_):
        command("prune", self.archive.output, "--yes")
        self.excused |= set(self.public) - set(self.sources)

    def run(self, writes=None):
        """Run, and answer each refusal as a user might."""
        words = [word for option in self.options.items() for word in option]
        while True:
            number, before = next(self.runs), self.archive.published(self.archive.output)
            self.lives[number] = writes
            self.archive.take()
            printed = self.archive.protect(
                *words, "--output-storage-options", f'{{"run": {number}}}'
            )
            print(self.options, words[6:], writes, printed.status, self.sources)
            if printed.status != 2:
                return printed
            assert self.archive.published(self.archive.output) == before
            if "seems to have moved" in printed.err:
                words += ["--source-root", self.archive.photos]
            else:
                words.append(self.dice.choice(["--reprotect", "--keep-published"]))
                self.reprotected_strictly |= {"--reprotect", "0.6"} <= set(words)

    def reusable(self):
        """The pictures that have a file which the next run will not replace, with their steps."""
        output = self.archive.output
        for record in Ledger(Output.open(str(output))).records():
            if record.file and (path := output / record.path).exists():
                data = path.read_bytes()
                seed, whole = seed_in(data), sha256(data) == record.file.output_sha256
                if whole and self.sources.get(record.name, [seed])[0] == seed:
                    yield seed, json.loads(record.making.settings)["steps"]

    def night(self):
        reusable = set(self.reusable())
        printed = self.run()
        assert printed.status in (0, 3), printed.err
        solves = [(seed, settings.steps) for seed, settings in self.archive.solves]
        assert len(solves) == len(set(solves))
        assert not reusable & set(solves)
        assert not (self.quiet and solves)
        files = self.archive.published()
        public = {name: seed_in(data) for name, data in files.items()}
        self.check_what_is_public(public, files)
        self.check_what_has_gone(public)
        self.check_the_table()
        self.public, self.excused, self.quiet = public, set(), True

    def check_what_is_public(self, public, files):
        assert not self.taken_down & set(public.values())
        for name, (seed, caption) in self.sources.items():
            if name in public:
                caption = caption if self.options["--metadata"] == "safe" else None
                assert (public[name], caption_in(files[name])) == (seed, caption)
            elif not self.may_be_barred(name):
                assert self.options["--max-ratio"] == "0.6"
                assert max(ratio_of(seed, steps) for steps in (2, 3)) > 0.6
        edited = {
            seed
            for name, seed in self.public.items()
            if self.sources.get(name, [seed])[0] != seed and not self.may_be_barred(name)
        }
        assert (
            not {n for n in set(public) - set(self.sources) if public[n] in edited} - self.excused
        )

    def check_what_has_gone(self, public):
        edited = {self.public[name] for name in self.excused} | self.edited
        for name in set(self.public) - set(public) - self.excused:
            seed = self.public[name]
            weak = (
                self.reprotected_strictly and max(ratio_of(seed, steps) for steps in (2, 3)) > 0.6
            )
            superseded = name not in self.sources and seed in edited
            assert weak or superseded or self.may_be_barred(name)

    def check_the_table(self):
        rows = [row for row in self.archive.current() if row["status"] == "protected"]
        published = self.archive.published()
        assert {row["output_path"]: row["output_sha256"] for row in rows} == {
            f"images/{name}": sha256(data) for name, data in published.items()
        }
        assert len(rows) == len({row["source_uri"] for row in rows}) == len(published)
        assert files_in(self.archive.output / "state") == []

    def may_be_barred(self, name):
        return bool(self.ever_held[name] & self.may_be_down)


@pytest.mark.parametrize("seed", range(int(os.environ.get("DCTSHIELD_HISTORIES", "4"))))
def test_no_history_loses_leaks_or_pays_twice(quick, monkeypatch, seed):
    history = History(quick, random.Random(seed))

    def mortal(real):
        """To the output, a run whose every write fails from some moment on has been killed."""

        def call(store, *args, **options):
            number = store._options.get("run")
            if history.lives.get(number) is not None:
                history.lives[number] -= 1
                if history.lives[number] < 0:
                    raise StorageError("disk_full", "killed")
            return real(store, *args, **options)

        return call

    for method in ("write", "delete"):
        monkeypatch.setattr(Store, method, mortal(getattr(Store, method)))
    for name in NAMES[:3]:
        history.add(None, name)
    for _ in range(NIGHTS):
        history.night()
        for _ in range(history.dice.choice([0, 2, 3, 4, 5])):
            history.act()
    history.night()
