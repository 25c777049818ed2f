"""The transform that protects the photos of any PCollection, and stores nothing."""

from __future__ import annotations

import contextlib
import functools
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import TaggedOutput
from apache_beam.utils.windowed_value import WindowedValue

from dctshield import PhotoError, Protected, Settings, SettingsError, Shield
from dctshield.options import require
from dctshield.photos import MAX_SIDECAR_BYTES
from dctshield_transforms.runtime.bundles import NAMESPACE, OverlappingDoFn, record_solve
from dctshield_transforms.runtime.decoders import DECODE_TIMEOUT, TIMEOUT_LIMIT
from dctshield_transforms.runtime.faults import ABOUT_THE_NAME, Sources
from dctshield_transforms.runtime.fetching import unread
from dctshield_transforms.runtime.protector import MakeShield, Protector
from dctshield_transforms.storage import StorageError, Store


class Failure(NamedTuple):
    """Why a photo could not be protected."""

    #: A short cause to group by, such as `truncated` or `missing`.
    kind: str
    message: str


class Outcomes(NamedTuple):
    """What `Protect` gives. Each element is in one of the three, with its window and timestamp."""

    #: `(key, Protected)`, fit to publish with all its renditions.
    protected: beam.PCollection
    #: `(key, Protected)` of which the main file or a rendition is weak, and must not be published.
    weak: beam.PCollection
    #: `(key, Failure)`.
    failed: beam.PCollection


_COUNTERS = {tag: Metrics.counter(NAMESPACE, f"photos_{tag}") for tag in Outcomes._fields}
# A bundle holds back this many photos that could not be read before it asks whose fault that is.
_MAX_UNREAD = 100


class Protect(beam.PTransform):
    """Protects `(key, photo)` elements, in batch or streaming.

    An element may also have a mask, or a mask and an XMP sidecar: `(key, photo, None, sidecar)`.
    Each file is given as its bytes, or as a location that is read with fsspec's `storage_options`.

    A bad photo goes to `failed`. A fault that would hit every photo, such as an outage or a missing
    grant, fails the bundle, so that the runner can try it again.

    `shield` is called once in each process, as `Shield` is, to load the model.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
        decode_timeout: float = DECODE_TIMEOUT,
        shield: MakeShield = Shield,
    ) -> None:
        super().__init__()
        if not isinstance(settings, Settings | None):
            raise SettingsError(f"settings must be a dctshield.Settings, not {settings!r}")
        require("decode_timeout", decode_timeout, TIMEOUT_LIMIT)
        self._store = Store(storage_options)
        self._protector = functools.partial(
            Protector,
            settings=settings or Settings(),
            store=self._store,
            shield=shield,
            decode_timeout=decode_timeout,
        )

    def expand(self, photos: beam.PCollection) -> Any:
        """An `Outcomes`. Beam warns of any annotation here that is not one PCollection."""
        solve = _Solve(photos.pipeline, self._protector, self._store)
        tagged = photos | "Solve" >> beam.ParDo(solve).with_outputs(*Outcomes._fields)
        outcomes = Outcomes(*(tagged[tag] for tag in Outcomes._fields))
        # With the key's type, a later GroupByKey gets the deterministic coder that it needs.
        key = getattr(photos.element_type, "tuple_types", [Any])[0]
        for output, value in zip(outcomes, (Protected, Protected, Failure), strict=True):
            output.element_type = beam.typehints.Tuple[key, value]
        return outcomes


class _Unread(NamedTuple):
    """A photo with a file that could not be read, perhaps through no fault of its own."""

    error: StorageError
    #: What to report if the fault is its own.
    failure: Failure
    try_again: Callable[[], Any]


class _Solve(OverlappingDoFn):
    def __init__(
        self, pipeline: beam.Pipeline, protector: functools.partial[Protector], store: Store
    ) -> None:
        super().__init__(pipeline)
        self._make_protector, self._store = protector, store
        self._max_bytes: int = protector.keywords["settings"].max_bytes
        self._id = uuid.uuid4().hex

    def setup(self) -> None:
        super().setup()
        self.protector = self._make_protector(self.runtime)
        self._sources = self.runtime.once(self._id, lambda: Sources(self._store, self._max_bytes))

    def start_bundle(self) -> None:
        super().start_bundle()
        self._element: Any = None
        self._places: list[WindowedValue] = []
        self._unread: list[tuple[_Unread, list[WindowedValue]]] = []

    def process(
        self,
        element: Any,
        timestamp: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
        pane: Any = beam.DoFn.PaneInfoParam,
    ) -> Iterator[Any]:
        if not isinstance(element, tuple) or len(element) not in (2, 3, 4):
            raise TypeError(
                "Protect takes (key, photo), (key, photo, mask) or (key, photo, mask, sidecar), "
                f"not {repr(element)[:80]}"
            )
        # Beam passes an element once for each of its windows, one after another. It is solved once.
        if element is not self._element:
            yield from self.finished()
            if len(self._unread) >= _MAX_UNREAD:
                yield from self._settled()
            self._element = element
            self._places = self.submit(functools.partial(self._protect, *element[1:]))
        self._places.append(WindowedValue(element[0], timestamp, (window,), pane))

    def finish_bundle(self) -> Iterator[Any]:
        yield from self._settled()

    def outputs(
        self, outcome: Protected | Failure | _Unread, places: list[WindowedValue]
    ) -> Iterator[Any]:
        if isinstance(outcome, _Unread):
            self._unread.append((outcome, places))
            return
        tag = _tag_of(outcome)
        _COUNTERS[tag].inc()
        if isinstance(outcome, Protected) and not outcome.copied:
            record_solve(outcome.seconds, outcome.steps)
        for place in places:
            yield TaggedOutput(tag, place.with_value((place.value, outcome)))

    def _settled(self) -> Iterator[Any]:
        """Finish the photos in flight. Those that could not be read fail alone, or fail the bundle.

        They are judged last, so that the bundle's other photos can show that the store works.
        """
        yield from self.all_outputs()
        # The store may work only because an outage has just ended, so refused photos get a new try.
        for photo, places in self._checked_unread():
            if photo.error.kind in ABOUT_THE_NAME:
                self._unread.append((photo, places))
            else:
                self.submit(photo.try_again).extend(places)
        yield from self.all_outputs()
        for photo, places in self._checked_unread():
            yield from self.outputs(photo.failure, places)

    def _checked_unread(self) -> list[tuple[_Unread, list[WindowedValue]]]:
        held, self._unread = self._unread, []
        if held:
            self._sources.check()
        return held

    def _protect(
        self, photo: Any, mask: Any = None, sidecar: Any = None
    ) -> Protected | Failure | _Unread:
        read: list[Any] = []
        try:
            with self._room_for(photo):
                read.append(self._bytes_of(photo))
                read.append(None if mask is None else self._bytes_of(mask))
                read.append(None if sidecar is None else self._bytes_of(sidecar, MAX_SIDECAR_BYTES))
                return self.protector.protect(*read)
        except PhotoError as error:
            return self._failure(error)
        except StorageError as error:
            failure = self._failure(unread(error, mask=len(read) == 1, sidecar=len(read) == 2))
            if error.kind == "too_large":
                return failure
            return _Unread(error, failure, functools.partial(self._protect, photo, mask, sidecar))

    def _failure(self, error: PhotoError) -> Failure:
        return Failure(error.kind, self._store.redact(error.message))

    def _room_for(self, photo: Any) -> contextlib.AbstractContextManager[None]:
        """Count a download against the process's memory. Bytes are in memory already."""
        if isinstance(photo, bytes | bytearray | memoryview):
            return contextlib.nullcontext()
        size = self._sources.size(_location(photo))
        return self.runtime.downloads.hold(min(size, self._max_bytes))

    def _bytes_of(self, file: Any, max_bytes: int | None = None) -> bytes:
        if isinstance(file, bytes | bytearray | memoryview):
            return bytes(file)
        return self._sources.fetch(_location(file), max_bytes)[0]


def _tag_of(outcome: Protected | Failure) -> str:
    if isinstance(outcome, Failure):
        return "failed"
    files = (outcome, *outcome.renditions.values())
    return "weak" if any(file.weak for file in files) else "protected"


def _location(file: Any) -> str:
    if not (isinstance(file, str | os.PathLike) and os.fspath(file)):
        raise PhotoError("bad_row", f"{repr(file)[:80]} is neither bytes nor a location")
    return os.fspath(file)
