"""One location a line: plain lists, and what `gsutil ls` and `gcloud storage ls` print."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator

from dctshield_transforms.manifests.input import InputError
from dctshield_transforms.manifests.kinds import has_photo_suffix
from dctshield_transforms.manifests.lines import Line
from dctshield_transforms.manifests.text_row import TextRow

_SIZE = r"[\d.]+ ?[A-Za-z]{0,5}"
_LINE = re.compile(rf"\s*(?:({_SIZE})\s+\d{{4}}-\d\d-\d\dT[\d:]+Z\s+)?((?:gs|s3)://.*)")
_TOTAL = re.compile(r"TOTAL: \d+ objects?, ")
_AWS_LINE = re.compile(rf"\d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d +{_SIZE} \S| +PRE .*/\s*\Z")


def is_listing(head: list[Line]) -> bool:
    """Whether the lines are bucket URLs, some with a size and a date or as a folder's heading."""
    if _AWS_LINE.match(head[0][1]):
        raise InputError(
            f"line {head[0][0]}: a listing by `aws s3 ls` names no bucket; "
            "give the s3:// prefix itself as the input"
        )
    found = [_LINE.match(line.rstrip()) for _, line in head]
    return bool(found[0]) and any(m and (m[1] or m[2].endswith(("/", "/:"))) for m in found)


def read_listing(lines: Iterable[Line], uri_column: str) -> Iterator[TextRow]:
    """A record for each object. A folder whose objects are not in the listing is a failed one."""
    entries = (
        (number, _LINE.match(line.rstrip()), line)
        for number, line in lines
        if line.strip() and not _TOTAL.match(line)
    )
    heading = ""
    for entry, following in itertools.pairwise(itertools.chain(entries, [(0, None, "")])):
        (number, found, line), below = entry, following[1][2] if following[1] else ""
        place, url = f"line {number}", found[2] if found else line.strip()
        if url.endswith("/:"):
            heading = url[:-1]
        elif not (found and url.endswith("/")):
            yield TextRow(place, {uri_column: url}, listed=bool(found))
        elif not (found[1] or url == heading or below.startswith(url)):
            yield TextRow(place, {uri_column: url}, f"{url} is a folder; list it with -r")


def read_list(lines: Iterable[Line], uri_column: str) -> Iterator[TextRow]:
    """Every line but empty ones and comments. `#1.jpg` is a name, not a comment."""
    for number, line in lines:
        text = line.strip()
        if text and not (text.startswith("#") and not has_photo_suffix(text)):
            yield TextRow(f"line {number}", {uri_column: text})
