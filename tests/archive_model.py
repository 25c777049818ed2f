"""The rule for what is public, as a user would state it. It imports nothing of the product.

The model knows the sources, the manifest, the options and the takedowns. From those it works out
which files must be public after a finished run, which must not, and which may be either because
it cannot be told how far an interrupted run got.
"""

import collections
from typing import NamedTuple

STRICT = "0.6"


def ratio_of(seed, steps, rendition=""):
    """Under the stricter limit some files are weak, and others only with some steps."""
    return 0.8 if (seed + len(rendition)) % 5 in (0, steps) else 0.5


class Photo(NamedTuple):
    seed: int
    caption: str | None = None
    #: For a protected file that was copied into the archive, the source that it was made from.
    made_from: str | None = None

    def looks_like(self, other):
        return other is not None and (self.seed, self.made_from) == (other.seed, other.made_from)


class Row(NamedTuple):
    name: str
    #: Columns that make the row fail in planning.
    fault: dict | None = None


class Published(NamedTuple):
    source: str
    photo: Photo
    #: The digest of each public image, by rendition. The main file is under "".
    images: dict


class Model:
    def __init__(self, options):
        self.options = options
        #: Each source's photo, or None if the file is no photo; and the rows that list them.
        self.sources, self.rows = {}, {}
        #: The public photos after the last run that had no trouble, by name.
        self.public = {}
        #: For each name, the sources and photos that runs have since been asked to put there.
        self.asked = collections.defaultdict(set)
        self.ever_held = collections.defaultdict(set)
        #: The names and sources whose files may all be weak. Such a photo holds its name too.
        self.unseen = set()
        #: What takedowns surely bar, and what they may.
        self.barred_sources, self.barred_seeds, self.barred_copies = set(), set(), set()
        self.maybe_barred_sources, self.maybe_barred_seeds = set(), set()
        #: The sources whose protected file of a picture has been copied into the archive.
        self.descent = set()
        #: Pictures that any source was changed from, and the public files that showed one then.
        self.edited, self.retired = set(), set()
        #: Sources that have been changed, pruned or given another name since `public` was taken.
        self.disturbed, self.pruned = set(), set()
        self.quiet = self.may_pay_twice = self.may_keep_less = self.may_replace = False
        self.reprotected, self.strictest = None, "safe"
        self.paid = set()

    def put(self, source, photo):
        if (old := self.sources.get(source)) and not old.looks_like(photo):
            self.descent.discard((source, old.seed))
        if held := self.ever_held[source] - {photo and photo.seed}:
            self.edited |= held
        self.sources[source] = photo
        self.ever_held[source].add(photo and photo.seed)

    def take_down(self, source):
        photo = self.sources[source]
        self.barred_sources.add(source)
        if not photo.made_from:
            self.barred_seeds.add(photo.seed)
        if (source, photo.seed) in self.descent:
            self.barred_copies.add((source, photo.seed))
        # The output may know a source by an earlier picture, and a copy's source is barred too.
        seeds = set(self.ever_held[source])
        self.maybe_barred_sources |= {
            s for s, held in self.ever_held.items() if held & seeds - {None}
        }
        self.maybe_barred_seeds |= seeds

    def prune(self):
        gone = {source for source in self.ever_held if source not in self.sources}
        self.disturbed |= gone
        self.pruned |= gone
        self.descent = {pair for pair in self.descent if pair[0] not in gone}
        self.retired.clear()

    def ran(self, words, finished):
        """A run has passed the guard, or died before it."""
        chose = {"--reprotect", "--keep-published"} & set(words)
        policy = self.options["--metadata"]
        if finished:
            assert chose or policy != "safe" or self.strictest == "safe", "more metadata, unasked"
        self.strictest = policy if finished or chose else self.strictest
        self.may_keep_less |= "--keep-published" in words
        if "--reprotect" in words:
            self.reprotected = dict(self.options)
        self.may_replace |= self.reprotected == self.options
        for source, row in self.rows.items():
            if (photo := self.sources[source]) and not row.fault:
                self.asked[row.name].add((source, photo))
                if self.options["--max-ratio"] == STRICT and self.may_be_weak(photo, ""):
                    self.unseen.add((row.name, source))
        for name, (source, photo, _) in self.public.items():
            row = self.rows.get(source)
            others = any(r.name == name for s, r in self.rows.items() if s != source)
            replaced = row and not photo.looks_like(self.sources[source])
            if replaced or (row and row.name != name) or (others and source not in self.sources):
                self.disturbed.add(source)

    def is_barred(self, source, photo):
        if photo.made_from:
            return (
                source in self.barred_sources or (photo.made_from, photo.seed) in self.barred_copies
            )
        return source in self.barred_sources or photo.seed in self.barred_seeds

    def may_be_barred(self, source, photo):
        return source in self.maybe_barred_sources or photo.seed in self.maybe_barred_seeds

    @property
    def wanted(self):
        return {"", *self.options["--renditions"].split(",")}

    def may_be_weak(self, photo, rendition):
        return max(ratio_of(photo.seed, steps, rendition) for steps in (2, 3)) > float(STRICT)

    def candidates(self, name):
        """The sources and photos that the file of this name may be of."""
        return self.asked[name] | {file[:2] for file in [self.public.get(name)] if file}

    def is_surely_original(self, name):
        return not any(photo.made_from for _, photo in self.candidates(name))

    def may_be_held(self, name, claimant):
        """Whether another photo may have the name, and be unable to leave it."""
        holders = {s for s, _ in self.candidates(name)} | {s for n, s in self.unseen if n == name}
        return any(
            source != claimant
            and source in self.sources
            and (source not in self.rows or self.rows[source].fault)
            for source in holders
        )

    def due(self):
        """The rows that the rule gives a file, unless that is weak or may be taken down."""
        return {
            source: row.name
            for source, row in self.rows.items()
            if self.sources[source] and not row.fault and not self.may_be_held(row.name, source)
        }

    def check_troubled(self, public):
        """What holds even if a storage call has failed, or photos were deferred."""
        for (name, _), (seed, caption, _) in public.items():
            showing = [pair for pair in self.candidates(name) if pair[1].seed == seed]
            assert any(not self.is_barred(*pair) for pair in showing), f"{name} must not be public"
            assert caption is None or self.options["--metadata"] == "safe", f"{name} has a caption"

    def check(self, public):
        """`public` has each file's picture, caption and image, by its name and its rendition."""
        self.check_troubled(public)
        due = self.due()
        for source, photo, _ in self.public.values():
            is_read = source in self.rows and source not in self.maybe_barred_sources | self.pruned
            if is_read and not photo.looks_like(self.sources[source]):
                self.retired |= {f[:2] for f in self.public.values() if photo.looks_like(f.photo)}
        files = {name: self.justified(name, public, due) for name, _ in public}
        self.check_what_is_due(public, due)
        self.check_what_has_gone(files)
        # Of a name that several sources may have, the model goes on knowing all.
        self.asked = collections.defaultdict(
            set, {n: {f[:2] for f in fs} for n, fs in files.items()}
        )
        self.public = {name: found[0] for name, found in files.items() if len(found) == 1}
        self.retired &= {file[:2] for file in self.public.values()}
        self.retired -= {(s, p) for s, p in self.retired if s in self.disturbed}
        steps = self.options["--steps"]
        self.paid &= {(f.photo.seed, steps, r) for f in self.public.values() for r in f.images}
        self.unseen = {
            (name, source) for name, source in self.unseen if due.get(source, name) == name
        }
        # A row that had to wait for its name may get it in the next run, with nothing changed.
        self.quiet = all(
            s in due or row.fault or not self.sources[s] for s, row in self.rows.items()
        )
        self.disturbed, self.may_pay_twice = set(), False
        self.may_replace, self.pruned = False, set()
        if self.reprotected != self.options:
            self.reprotected = None

    def justified(self, name, public, due):
        """The photos of which a name's public files may rightly be. There must be one."""
        images = {rendition: file[2] for (n, rendition), file in public.items() if n == name}
        [(seed, _)] = {public[name, rendition][:2] for rendition in images}
        found = {}
        for source, photo in sorted(self.candidates(name), key=repr):
            if source in self.rows:
                right = photo.looks_like(self.sources[source]) and due.get(source, name) == name
            else:
                right = source in self.sources or (source, photo) not in self.retired
                right |= source in self.disturbed
            if right and photo.seed == seed and not self.is_barred(source, photo):
                found[source, photo.made_from] = Published(source, photo, images)
        assert found, f"{name} shows picture {seed}, and must not be public"
        return list(found.values())

    def check_what_is_due(self, public, due):
        for source, name in due.items():
            photo = self.sources[source]
            captions = {photo.caption if self.options["--metadata"] == "safe" else None}
            captions |= {None} if self.may_keep_less else set()
            if self.may_be_barred(source, photo):
                continue
            is_strict = self.options["--max-ratio"] == STRICT
            for rendition in self.wanted:
                file = public.get((name, rendition))
                if not (is_strict and self.may_be_weak(photo, rendition)):
                    assert file, f"{source} is not public as {name} {rendition}"
                    assert file[0] == photo.seed, f"{name} is not {source}"
                    assert file[1] in captions, f"{name} has the wrong caption"
                elif is_strict and ratio_of(photo.seed, 0, rendition) > float(STRICT):
                    assert not file or self.may_keep_less or photo.made_from, f"{name} is weak"
            unwanted = {rendition for n, rendition in public if n == name} - self.wanted
            assert not unwanted or self.may_keep_less, f"{name} still has {unwanted}"

    def check_what_has_gone(self, files):
        """No file is lost or replaced without a cause."""
        for name, (source, photo, images) in self.public.items():
            if source in self.disturbed or self.may_be_barred(source, photo):
                continue
            now = next((file.images for file in files.get(name, ()) if file.source == source), {})
            for rendition, image in images.items():
                if rendition not in now:
                    unfit = self.may_be_weak(photo, rendition) or rendition not in self.wanted
                    superseded = photo.seed in self.edited and (
                        self.may_pay_twice or source not in self.rows
                    )
                    assert (unfit and self.may_replace) or superseded, f"{name} was lost"
                elif not (self.may_replace or photo.seed in self.edited):
                    assert now[rendition] == image, f"{name} was replaced unasked"

    def check_solves(self, solves):
        """No file is solved twice under the same settings, unless a cache or a run was lost."""
        solves = [(seed, str(steps), rendition) for seed, steps, rendition in solves]
        copied = {photo.seed for photo in self.sources.values() if photo and photo.made_from}
        originals = [solve for solve in solves if solve[0] not in copied]
        # A weak attempt at a published file is thrown away, so a copy of the photo cannot reuse it.
        published = {(f.photo.seed, r) for f in self.public.values() for r in f.images}
        limit = float(self.options["--max-ratio"])
        for (seed, steps, rendition), count in collections.Counter(originals).items():
            is_weak = ratio_of(seed, int(steps), rendition) > limit
            assert count <= 1 + (is_weak and (seed, rendition) in published)
        if not self.may_pay_twice and self.options["--max-ratio"] != STRICT:
            assert not (self.quiet and solves)
            pruned = {f.photo.seed for f in self.public.values() if f.source not in self.sources}
            spared = pruned if self.disturbed else set()
            assert {
                seed for seed, *_ in self.paid & set(originals)
            } <= spared | self.maybe_barred_seeds
        self.paid |= set(originals)
