import socket
import threading

import numpy as np
import pytest

from dctshield_transforms.runtime.channel import receive, send


class Counting(socket.socket):
    calls = 0

    def recv_into(self, *args):
        self.calls += 1
        return super().recv_into(*args)


def test_arrays_arrive_whole_and_writable_in_one_call_each():
    pixels = np.random.default_rng(0).integers(0, 256, (1000, 1000, 3), np.uint8)
    arrays = [pixels, pixels[::9, ::9, 1], pixels[:5, :7, 0].T > 9, pixels[:0]]
    near, far = socket.socketpair()
    with Counting(fileno=near.detach()) as near, far:
        threading.Thread(target=send, args=(far, arrays), daemon=True).start()
        for got, sent in zip(receive(near), arrays, strict=True):
            np.testing.assert_array_equal(got, sent, strict=True)
            assert got.flags.writeable
        assert near.calls <= 3 + len(arrays)


def test_a_sender_that_dies_midway_is_noticed():
    near, far = socket.socketpair()
    with far:
        far.sendall(np.array([1, 100], np.int64).tobytes() + b"only the start")
    with near, pytest.raises(EOFError):
        receive(near)
