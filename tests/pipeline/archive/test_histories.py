"""Seeded histories of ordinary actions, compared after each finished run with `archive_model`.

DCTSHIELD_HISTORIES=0-300 draws those seeds in place of the usual ones.
"""

import contextlib
import itertools
import os
import random
import re
import shutil
import threading

import pytest

from archive_model import STRICT, Model, Photo, Row, ratio_of
from archives import command, files_in
from dctshield.photos.marker import read_marker
from dctshield_transforms.archive import run_files
from dctshield_transforms.archive.state import ledger
from dctshield_transforms.storage import StorageError, Store, sha256
from quick_archives import QuickArchive, caption_in, seed_in, seed_of

SEEDS = range(*map(int, os.environ.get("DCTSHIELD_HISTORIES", "0-16").split("-")))
SOURCES = [f"{folder}{number}.jpg" for folder in ("", "trip/") for number in range(5)]
#: Some public names are those of other photos' sources.
NAMES = [f"{folder}{number}.jpg" for folder in ("", "x/", "y/") for number in range(4)]
OPTIONS = {"--steps": ["2", "3"], "--max-ratio": ["0.9", STRICT], "--metadata": ["safe", "none"]}
OPTIONS["--renditions"] = ["", "20", "16.webp", "20,16.webp"]
#: Each rendition by its side.
RENDITIONS = {None: "", 20: "20", 16: "16.webp"}
NIGHTS = 6


def place_of(path):
    """The name and the rendition of a public file."""
    side, name = re.fullmatch(r"(?:_(\d+)/)?(.*?)(?:\.webp)?", path).groups()
    return name, RENDITIONS[side and int(side)]


def solve_of(seed, settings):
    return seed, settings.steps, RENDITIONS[settings.max_side]


class Storage:
    """Breaks the storage calls of one command. To the stores, one whose calls all fail is dead."""

    def __init__(self, monkeypatch):
        self.command, self.lock = 0, threading.RLock()
        call, children = Store._call, Store.children

        def broken_call(store, location, action):
            writes = action.__qualname__.startswith(("Store.write", "Store.delete"))
            with self.guarded(store, writes):
                return call(store, location, action)

        def broken_children(store, *args):
            with self.guarded(store, writes=False):
                return iter(list(children(store, *args)))

        monkeypatch.setattr(Store, "_call", broken_call)
        monkeypatch.setattr(Store, "children", broken_children)

    @contextlib.contextmanager
    def breaking(self, trouble=None, writes=0, calls=0):
        """After so many writes and then so many calls of any kind, `trouble` strikes."""
        self.trouble, self.writes, self.calls = trouble, writes, calls
        options = f'{{"command": {self.command}}}'
        yield ["--source-storage-options", options, "--output-storage-options", options]
        with self.lock:
            self.command += 1  # Threads that outlive their command can do no more.

    @contextlib.contextmanager
    def guarded(self, store, writes):
        with self.lock:
            number, trouble = store._options.get("command"), None
            if number == self.command and self.trouble:
                self.calls -= self.writes <= 0
                self.writes -= writes
                if self.calls < 0:
                    trouble, self.trouble = self.trouble, None
                    self.command += trouble == "kill"
            if number not in (None, self.command):
                raise StorageError("disk_full", "killed")
            if trouble == "fault":
                raise StorageError("transient", "the store has failed once")
            yield
            if trouble == "lost answer":
                raise StorageError("transient", "the store's answer was lost")


class History:
    """Does each action to the real archive, and tells the model."""

    def __init__(self, archive, storage, dice):
        self.archive, self.storage, self.dice = archive, storage, dice
        archive.ratio = lambda photo, settings: ratio_of(*solve_of(seed_of(photo.pixels), settings))
        self.model = Model({option: values[0] for option, values in OPTIONS.items()})
        self.model.options["--renditions"] = dice.choice(OPTIONS["--renditions"])
        #: All that a CDN may have fetched since it was last purged, as pairs of a path and bytes.
        self.cached = set()
        #: The paths that a run has deleted before it was killed or met a fault.
        self.cut_short = set()
        self.has_manifest, self.moves = dice.random() < 0.7, itertools.count()
        self.actions = [self.add, self.edit, self.edit, self.caption, self.rename, self.rename]
        self.actions += [self.copy, self.copy_a_public_file, self.delete, self.spoil, self.renumber]
        self.actions += [self.move_the_root, self.take_down, self.prune, self.delete_caches]
        self.actions += [self.change_an_option] * 3 + [self.troubled_run] * 5
        if self.has_manifest:
            self.actions += [self.permute_names, self.give_new_names, self.break_a_row] * 2
            self.actions += [self.unlist]

    def act(self):
        photos = sorted(source for source, photo in self.model.sources.items() if photo)
        action = self.dice.choice(self.actions if len(photos) > 2 else [self.add])
        free = sorted(set(SOURCES) - set(self.model.sources))
        if free or action not in (self.add, self.rename, self.copy, self.copy_a_public_file):
            source, new = self.dice.choice(photos or [""]), self.dice.choice(free or [""])
            print(action.__name__, source, new)
            action(source, new)
            self.model.quiet = False

    def put(self, source, photo):
        if source not in self.model.rows:
            taken = {row.name for row in self.model.rows.values()}
            name = self.dice.choice(sorted(set(NAMES) - taken)) if self.has_manifest else source
            self.model.rows[source] = Row(name)
        self.model.put(source, photo)

    def drop(self, source):
        self.model.rows.pop(source, None)
        return self.model.sources.pop(source)

    def add(self, _, new):
        self.archive.add(new)
        self.put(new, Photo(self.archive._seed))

    def edit(self, source, _):
        self.add(source, source)

    def caption(self, source, _):
        if not (photo := self.model.sources[source]).made_from:
            self.archive.caption(source, text := "*" * self.dice.randint(1, 5))
            self.put(source, photo._replace(caption=text))

    def rename(self, source, new):
        self.archive.rename(source, new)
        self.put(new, self.drop(source))

    def renumber(self, *_):
        sources = sorted(self.model.sources)
        contents = [
            ((self.archive.photos / s).read_bytes(), self.model.sources[s]) for s in sources
        ]
        for source, (data, photo) in zip(sources, contents[1:] + contents[:1], strict=True):
            (self.archive.photos / source).write_bytes(data)
            self.put(source, photo)

    def copy(self, source, new):
        self.archive.copy(source, new)
        self.put(new, self.model.sources[source])

    def copy_a_public_file(self, source, new):
        public = {place_of(path): data for path, data in self.archive.published().items()}
        for name, file in self.model.public.items():
            if file.source == source and not file.photo.made_from and self.model.quiet:
                (self.archive.photos / new).parent.mkdir(exist_ok=True)
                data = public[name, self.dice.choice(sorted(file.images))]
                (self.archive.photos / new).write_bytes(data)
                self.put(new, Photo(file.photo.seed, caption_in(data), made_from=source))
                self.model.descent.add((source, file.photo.seed))

    def delete(self, source, _):
        (self.archive.photos / source).unlink()
        self.drop(source)

    def spoil(self, source, _):
        (self.archive.photos / source).write_bytes(b"<html>Sign in</html>")
        self.put(source, None)

    def move_the_root(self, *_):
        photos = self.archive.photos
        self.archive.photos = photos.rename(photos.with_name(f"photos{next(self.moves)}"))
        self.troubled_run()  # Only a run tells the output where the archive is now.
        self.night()

    def take_down(self, source, _):
        self.model.take_down(source)
        listed = self.archive.output.parent / "takedown.txt"
        listed.write_text(f"{self.archive.photos / source}\n")
        self.until_it_works("prune", self.archive.output, "--takedown", listed, "--yes")
        assert not self.model.barred_seeds & {seed_in(d) for d in self.files_of_known_photos()}

    def files_of_known_photos(self):
        public = self.archive.published().items()
        return [data for path, data in public if self.model.is_surely_original(place_of(path)[0])]

    def prune(self, *_):
        self.model.prune()
        self.until_it_works("prune", self.archive.output, "--yes", "--all-gone")

    def until_it_works(self, *words):
        """Kill the command once, at any call, and then let it finish."""
        for trouble in ("kill", None):
            with self.storage.breaking(trouble, *self.moment()) as sides:
                status = command(*words, *sides).status
        assert status in (0, 3)

    def delete_caches(self, *_):
        for folder in self.dice.sample(["pictures", "weak", "results", "runs"], 2):
            shutil.rmtree(self.archive.output / folder, ignore_errors=True)
            if folder == "pictures":  # Without it, a picture is not found again under another name.
                self.model.paid.clear()
        self.model.may_pay_twice = True

    def change_an_option(self, *_):
        option, options = self.dice.choice([*OPTIONS]), self.model.options
        options[option] = self.dice.choice([v for v in OPTIONS[option] if v != options[option]])

    def permute_names(self, *_):
        rows = self.model.rows
        names = self.dice.sample([row.name for row in rows.values()], len(rows))
        rows.update((s, rows[s]._replace(name=name)) for s, name in zip(rows, names, strict=True))

    def give_new_names(self, *_):
        rows = self.model.rows
        names = self.dice.sample(NAMES, len(rows))
        rows.update((s, rows[s]._replace(name=name)) for s, name in zip(rows, names, strict=True))

    def break_a_row(self, source, _):
        if row := self.model.rows.get(source):
            faults = [{"mask_uri": "absent.png"}, {"output_name": "../a.jpg"}, {"preset": "odd"}]
            fault = None if row.fault else self.dice.choice(faults)
            self.model.rows[source] = row._replace(fault=fault)

    def unlist(self, source, _):
        if len(self.model.rows) > 2:
            self.model.rows.pop(source, None)

    def moment(self):
        writes = self.dice.choice([0, 1, 2, 3, 4, 5, 6, 8, 10, 13, 17, 22])
        return writes, self.dice.randint(0, 9 if writes else 60)

    def troubled_run(self, *_):
        trouble = self.dice.choice(["kill", "kill", "fault", "fault", "lost answer", "limit"])
        if trouble == "limit":
            printed = self.run(["--limit", self.dice.randint(0, 2)])
        else:
            before = set(self.archive.images())
            printed = self.run([], trouble, *self.moment())
            self.cut_short |= before.difference(self.archive.images())
        self.model.may_pay_twice = True
        if printed.status in (0, 3):
            self.model.check_troubled(self.public())

    def run(self, more, *trouble):
        """Run, and answer each refusal as a user might."""
        model, archive, source = self.model, self.archive, None
        if self.has_manifest:
            rows = [
                {"uri": s, "output_name": r.name} | (r.fault or {}) for s, r in model.rows.items()
            ]
            source = archive.manifest(*rows)
        words = [*(word for option in model.options.items() for word in option), *more]
        archive.take()
        while True:
            before = archive.published()
            self.cached.update(before.items())
            with self.storage.breaking(*trouble) as sides:
                # Threads of a killed run may still solve. The batch size tells whose a solve is.
                mark = self.storage.command + 1
                printed = archive.protect(*words, *sides, "--batch-size", mark, source=source)
            self.solves = [
                solve_of(*solve) for solve in archive.solves if solve[1].batch_size == mark
            ]
            print("  run", words, trouble, printed.status, printed.err.splitlines()[-1:])
            if printed.status == 2 and "nothing was done" in printed.err:
                assert archive.published() == before
                moved = "seems to have moved" in printed.err
                choice = self.dice.choice(["--reprotect", "--keep-published"])
                words += ["--source-root", archive.photos] if moved else [choice]
                continue
            model.ran(words, finished=printed.status in (0, 3))
            if "add --all-gone" not in printed.err:
                return printed
            assert sum(photo is None for photo in model.sources.values()) > 1
            words.append("--all-gone")

    def public(self):
        return {
            place_of(path): (seed_in(data), caption_in(data), read_marker(data)["image"])
            for path, data in self.archive.published().items()
        }

    def night(self):
        printed = self.run(["--source-root", self.archive.photos, "--retry-failed"])
        assert printed.status in (0, 3), printed.err
        print(
            "   ", self.model.rows, self.model.sources, {n: f[:2] for n, f in self.public().items()}
        )
        self.model.check_solves(self.solves)
        self.model.check(self.public())
        self.check_the_stored_state()

    def check_the_stored_state(self):
        archive, published = self.archive, self.archive.published()
        due = {str(archive.photos / source) for source in self.model.due()}
        recorded, missing = [], 0
        for row in archive.current():
            for file in (f for f in (row, *row["renditions"]) if f["status"] == "protected"):
                path = file["output_path"].removeprefix("images/")
                # Such a row stays until a run can work on its photo again, or until `prune`.
                if path in self.cut_short.difference(published) and row["source_uri"] not in due:
                    missing += 1
                else:
                    recorded.append((path, file["output_sha256"]))
        assert sorted(recorded) == [(path, sha256(data)) for path, data in published.items()]
        for folder in ("images", "weak"):
            for data in archive.published(archive.output / folder).values():
                assert read_marker(data)["weak"] == (folder == "weak")
        assert set(archive.problems()) <= {"duplicate", *["missing"] * missing}
        stale = {f"/{path}" for path, _ in self.cached.difference(published.items())}
        assert stale <= set(archive.purged())
        self.cached = set(published.items())
        for folder in ("state", "pictures/set-aside"):
            assert files_in(archive.output / folder) == []


def live(archive, monkeypatch, seed, nights):
    monkeypatch.setattr(run_files, "_has_process", lambda marker: False)  # Killed runs are dead.
    monkeypatch.setattr(ledger, "_SHARDS", 2)  # Fewer tables are quicker, and share more photos.
    history = History(archive, Storage(monkeypatch), random.Random(seed))
    for source in SOURCES[:4]:
        history.add(None, source)
    history.night()
    for _ in range(nights):
        for _ in range(history.dice.choice([0, 2, 3, 4, 5, 6])):
            history.act()
        history.night()


@pytest.mark.parametrize("seed", SEEDS)
def test_no_history_loses_leaks_or_pays_twice(quick, monkeypatch, seed):
    live(quick, monkeypatch, seed, NIGHTS)


def test_a_history_on_a_real_runner(tmp_path, monkeypatch):
    live(QuickArchive(tmp_path), monkeypatch, SEEDS[0], nights=2)
