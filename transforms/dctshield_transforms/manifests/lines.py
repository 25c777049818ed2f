"""The numbered lines of a text manifest."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, TextIO

from dctshield_transforms.manifests.input import DEFAULT_ENCODING, InputError

MAX_LINE_CHARS = 2**20

#: Matches what stands in for bytes that the encoding cannot read.
UNDECODED = re.compile(r"[\ud800-\udfff]")
ENCODING_ADVICE = "save it as UTF-8, or give --manifest-encoding (such as cp1252)"

FENCE = re.compile(r"\s*(`{3,}|~{3,}) ?\w*\s*")

Line = tuple[int, str]


def as_text_file(file: BinaryIO, encoding: str) -> TextIO:
    """Undecodable bytes are kept, so that only their own row fails."""
    if encoding == DEFAULT_ENCODING:
        encoding = json.detect_encoding(file.read(4))  # UTF-8, or what a byte-order mark says
        file.seek(0)
    return io.TextIOWrapper(file, encoding, errors="surrogateescape", newline="")


def read_lines(text: TextIO) -> Iterator[Line]:
    """Lines with their endings."""
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARS), ""), 1):
        if len(line) == MAX_LINE_CHARS:
            raise InputError(f"line {number}: over the limit of {MAX_LINE_CHARS:,} characters")
        if number == 1 and "\0" in line:
            raise InputError(f"line 1: not UTF-8 text; {ENCODING_ADVICE}")
        # Files joined with `cat` have a byte-order mark at each seam.
        yield number, line.removeprefix("\ufeff")


def without_fence(lines: Iterable[Line]) -> Iterator[Line]:
    """The lines without the Markdown fence around text that was copied from a page or a chat.

    Only the first and the last line count, since a quoted value may hold a fence of its own.
    """
    held: list[Line] = []
    started = False
    for line in lines:
        if not line[1].strip():
            if held:
                held.append(line)
            else:
                yield line
            continue
        yield from held
        held = []
        if not FENCE.fullmatch(line[1]):
            yield line
        elif started:
            held = [line]
        started = True
