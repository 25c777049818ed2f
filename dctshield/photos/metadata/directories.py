"""TIFF directories, the structure of EXIF blocks and of TIFF and most RAW files.

Values stay the bytes that they were. Pillow's writer would turn `©` into `?` and guess at types.
"""

from __future__ import annotations

import struct
from typing import Literal, NamedTuple

from PIL.ExifTags import Base

BYTE, TEXT, SHORT, LONG, FRACTION = 1, 2, 3, 4, 5
_WIDTHS = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4}
_WIDTHS |= {16: 8, 17: 8, 18: 8, 129: 1}  # BigTIFF's integers, and EXIF 3's UTF-8
_MOST_ENTRIES = 1000
_SENSOR_LAYOUTS = {32803, 34892}
_SENSOR_COMPRESSIONS = {32767, 32769, 32770, 32772, 34713, 65000, 65535}


class Field(NamedTuple):
    type: int
    value: memoryview
    #: Where the value lay in its block.
    offset: int = 0


Directory = dict[int, Field]


class Reader:
    """Reads what is sound in a block, and passes over what is damaged."""

    def __init__(self, data: bytes) -> None:
        self._data = memoryview(data)
        self.order: Literal["little", "big"] = "little" if data[:2] == b"II" else "big"
        self._word = 8 if self._integer(2, 2) == 43 else 4
        start = self._integer(self._word, self._word) if data[:2] in (b"II", b"MM") else 0
        self.first = self._directory(start)

    def numbers(self, directory: Directory, tag: int) -> list[int]:
        """The first few values of an integer entry; none if it is absent."""
        if tag not in directory:
            return []
        value, width = directory[tag].value[:64], _WIDTHS[directory[tag].type]
        starts = range(0, len(value), width)
        return [int.from_bytes(value[at : at + width], self.order) for at in starts]

    def fraction(self, directory: Directory, tag: int) -> float:
        """The value of a rational entry; 0 if it is absent or damaged."""
        if tag not in directory or directory[tag].type != FRACTION:
            return 0
        above, below = (int.from_bytes(directory[tag].value[n : n + 4], self.order) for n in (0, 4))
        return above / below if below else 0

    def children(self, directory: Directory, tag: int) -> list[Directory]:
        return [self._directory(offset) for offset in self.numbers(directory, tag)]

    def child(self, directory: Directory, tag: int) -> Directory:
        return next(iter(self.children(directory, tag)), {})

    def _integer(self, at: int, width: int) -> int:
        return int.from_bytes(self._data[at : at + width], self.order)

    def _directory(self, start: int) -> Directory:
        word, head = self._word, 8 if self._word == 8 else 2
        entries = {}
        for index in range(min(self._integer(start, head), _MOST_ENTRIES) if start else 0):
            at = start + head + index * (4 + 2 * word)
            kind = self._integer(at + 2, 2)
            size = _WIDTHS.get(kind, 0) * self._integer(at + 4, word)
            offset = self._integer(at + 4 + word, word) if size > word else at + 4 + word
            if size and offset + size <= len(self._data):
                value = self._data[offset : offset + size]
                entries[self._integer(at, 2)] = Field(kind, value, offset)
        return entries


def value_of(directory: Directory, tag: int) -> bytes:
    return bytes(directory[tag].value) if tag in directory else b""


def is_camera_raw(data: bytes) -> bool:
    """Whether a TIFF holds sensor data, in which case its first picture is only a preview."""
    return bool(
        _SENSOR_LAYOUTS & stated(data, Base.PhotometricInterpretation)
        or _SENSOR_COMPRESSIONS & stated(data, Base.Compression)
    )


def stated(data: bytes, tag: int) -> set[int]:
    """A tag's values in a file's first picture and in those below it."""
    reader = Reader(data)
    pages = reader.first, *reader.children(reader.first, Base.SubIFDs)
    return {number for page in pages for number in reader.numbers(page, tag)}


def write(
    order: Literal["little", "big"], first: Directory, children: dict[int, Directory]
) -> bytes:
    """A block of one directory, and those that it points to by tag."""
    sign = "<" if order == "little" else ">"
    block = bytearray(8)
    note = children.get(Base.ExifOffset, {}).get(Base.MakerNote)
    if note:  # It may point into itself from the block's start, so it stays where it was.
        block += bytes(note.offset - 8) + note.value

    def append(value: bytes | memoryview) -> bytes:
        block.extend(bytes(len(block) % 2))
        block.extend(value)
        return struct.pack(sign + "I", len(block) - len(value))

    def append_directory(entries: Directory) -> bytes:
        table = struct.pack(sign + "H", len(entries))
        for tag, entry in sorted(entries.items()):
            count = len(entry.value) // _WIDTHS[entry.type]
            if len(entry.value) <= 4:
                field = bytes(entry.value)
            elif entry is note:
                field = struct.pack(sign + "I", entry.offset)
            else:
                field = append(entry.value)
            table += struct.pack(sign + "HHI4s", tag, entry.type, count, field)
        return append(table + bytes(4))

    pointers = {t: Field(LONG, memoryview(append_directory(d))) for t, d in children.items() if d}
    start = append_directory(first | pointers)
    block[:8] = (b"II*\0" if order == "little" else b"MM\0*") + start
    return bytes(block)
