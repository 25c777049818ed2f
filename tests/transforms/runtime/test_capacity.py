import threading

import pytest

from dctshield_transforms.runtime.capacity import Capacity


class Watched(threading.Condition):
    """Tells when a thread has gone to sleep on it, after which only a wake-up lets it go on."""

    def __init__(self):
        super().__init__()
        self.asleep = threading.Event()

    def wait(self, timeout=None):
        self.asleep.set()  # The lock is held until the sleep begins.
        return super().wait(timeout)


@pytest.mark.parametrize(
    ("amount", "make_room"),
    [(1, lambda full: full.grow(11)), (1, Capacity.release), (99, lambda full: full.release(10))],
    ids=["the limit grows", "a load leaves", "a huge load goes alone"],
)
def test_a_waiting_load_is_woken_when_there_is_room(amount, make_room):
    capacity, admitted = Capacity(10), threading.Event()
    capacity._changed = watched = Watched()
    capacity.acquire(10)
    threading.Thread(target=lambda: (capacity.acquire(amount), admitted.set()), daemon=True).start()
    assert watched.asleep.wait(30)
    assert not admitted.is_set()
    make_room(capacity)
    assert admitted.wait(30)
