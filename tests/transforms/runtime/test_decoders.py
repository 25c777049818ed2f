import contextlib
import sys

import pytest

from dctshield import PhotoError, Settings, WorkerError
from dctshield_transforms.runtime import decoders

# The real child, with a decoder that has the faults which real ones have on hostile files.
FAULTY = """
import os, re, signal
from dctshield_transforms.runtime import decoder_process as child
real = child.read_photo
faults = {
    b"crash": lambda: os.kill(os.getpid(), signal.SIGTERM),
    b"hang": lambda: re.match("(a+)+$", "a" * 99 + "b"),
    b"greedy": lambda: os.kill(os.getpid(), signal.SIGKILL),
    b"bug": lambda: 1 / 0,
}
def read_photo(data, *rest):
    os.write(1, b"a library's warning")
    return faults[data]() if data in faults else real(data, *rest)
child.read_photo = read_photo
child.serve()
"""


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (b"crash", "decoder_crashed"),
        (b"hang", "decoder_timeout"),
        (b"greedy", "out_of_memory"),
        (b"bug", "internal"),
    ],
)
def test_a_fatal_file_fails_alone(monkeypatch, data, kind):
    monkeypatch.setattr(decoders, "COMMAND", [sys.executable, "-c", FAULTY])
    with contextlib.closing(decoders.Decoder()) as decoder:
        with pytest.raises(PhotoError) as failure:
            decoder.read(data, Settings(), timeout=2 if data == b"hang" else 60)
        assert failure.value.kind == kind
        assert decoder.read(decoders.sample_photo(), Settings()).size == (32, 32)


def test_a_decoder_that_cannot_start_is_no_photos_fault(monkeypatch):
    monkeypatch.setattr(decoders, "COMMAND", [sys.executable, "-c", "raise SystemExit(1)"])
    with pytest.raises(WorkerError, match="even on a sound photo"):
        decoders.Decoder().read(b"anything", Settings())


def test_the_child_is_reused_and_imports_neither_torch_nor_beam(monkeypatch, capfd):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    with contextlib.closing(decoders.Decoder()) as decoder:
        for _ in range(3):
            decoder.read(decoders.sample_photo(), Settings())
    imported = [line.split("|")[-1].strip() for line in capfd.readouterr().err.splitlines()]
    assert imported.count("dctshield.photos") == 1
    assert not {"torch", "apache_beam"} & set(imported)
