import threading

from dctshield_transforms.runtime.capacity import Capacity


def test_a_load_waits_for_room_and_a_huge_one_goes_alone():
    capacity, admitted = Capacity(10), threading.Event()
    with capacity.hold(4), capacity.hold(6):
        threading.Thread(target=lambda: (capacity.acquire(99), admitted.set()), daemon=True).start()
        assert not admitted.wait(0.1)
    assert admitted.wait(30)


def test_growing_admits_those_who_wait():
    capacity, admitted = Capacity(1), threading.Event()
    capacity.acquire()
    threading.Thread(target=lambda: (capacity.acquire(), admitted.set()), daemon=True).start()
    capacity.resize(2)
    assert admitted.wait(30)
