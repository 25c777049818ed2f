"""Sending objects between a worker and its decoder process, with no spare copy of their pixels.

A pipe gives a 12 MP photo in some 600 pieces, and after each the reader waits for the interpreter's
lock, which the solver's thread mostly holds. A socket can fill a whole array in one system call.
"""

from __future__ import annotations

import pickle
import socket
from typing import Any

import numpy as np
from numpy.typing import NDArray


def send(channel: socket.socket, value: Any) -> None:
    """Send the number of parts, their sizes, the pickle, and then each of its arrays as it is."""
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, 5, buffer_callback=arrays.append)
    parts = [memoryview(pickled), *(array.raw() for array in arrays)]
    channel.sendall(np.array([len(parts), *map(len, parts)], np.int64).tobytes())
    for part in parts:
        channel.sendall(part)


def receive(channel: socket.socket) -> Any:
    """What the other end has sent. Raises `EOFError` or `ConnectionError` if that has gone."""
    [count] = _read(channel, 8).view(np.int64)
    pickled, *arrays = (_read(channel, size) for size in _read(channel, 8 * count).view(np.int64))
    return pickle.loads(pickled.data, buffers=arrays)


def _read(channel: socket.socket, size: int) -> NDArray[np.uint8]:
    data = np.empty(size, np.uint8)
    rest = data.data
    while rest:  # Only a signal cuts a call short.
        if not (received := channel.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[received:]
    return data
