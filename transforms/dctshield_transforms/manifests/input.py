"""What to read, and how."""

from __future__ import annotations

import codecs
import dataclasses
import os

from dctshield import SettingsError
from dctshield_transforms import locations
from dctshield_transforms.manifests.databases import export_advice
from dctshield_transforms.manifests.spellings import from_file_url
from dctshield_transforms.storage import Store

URI = "uri"
DEFAULT_ENCODING = "utf-8-sig"
#: The location that stands for standard input.
STDIN = "-"


class InputError(SettingsError):
    """The input as a whole cannot be used. The message names the file and the cause."""


@dataclasses.dataclass(frozen=True, repr=False)
class Input:
    """A manifest, a glob of manifests, a folder or bucket prefix, one photo, or `-`."""

    location: str
    store: Store = dataclasses.field(default_factory=Store)
    #: The column that names each photo.
    uri_column: str = URI
    #: Folders that a scan or a glob leaves out, such as the output.
    exclude: tuple[str, ...] = ()
    #: What a remote manifest may name besides buckets: `file`, `https` and so on.
    allow_schemes: tuple[str, ...] = ()
    #: Of text manifests. The default reads UTF-8, and UTF-16 with a byte-order mark.
    encoding: str = DEFAULT_ENCODING
    #: Further inputs. With any, each input is taken as a glob's match is.
    more: tuple[str, ...] = ()
    #: Where workers find what standard input held. Reading sets it.
    stdin_copy: str = ""

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise InputError(f"there is no encoding called {self.encoding!r}") from None
        # Relative paths are settled here, since a worker has another working folder.
        settled = {
            "location": _settled(self.location),
            "more": tuple(map(_settled, _several(self.more))),
            "exclude": tuple(locations.as_folder(f) for f in _several(self.exclude) if f),
            "allow_schemes": tuple(s.lower().rstrip(":/") for s in _several(self.allow_schemes)),
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)

    @property
    def locations(self) -> tuple[str, ...]:
        """Every input."""
        return self.location, *self.more

    def __repr__(self) -> str:
        return f"Input({locations.public(self.location)!r})"


def _settled(location: str) -> str:
    text = os.fspath(location)
    if not text.strip():
        raise InputError("the input is empty: give a manifest, a folder or a photo")
    if advice := export_advice(text.encode(errors="replace")):
        raise InputError(f"{text.partition(':')[0]}: {advice}")  # The rest may hold a password.
    return text if text == STDIN else locations.canonical(from_file_url(text))


def _several(values: tuple[str, ...] | str) -> tuple[str, ...]:
    return (values,) if isinstance(values, str | os.PathLike) else tuple(values)
