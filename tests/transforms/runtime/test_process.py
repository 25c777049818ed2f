import functools
import threading

import pytest

import samples
from archives import picture
from dctshield import Settings, SettingsError
from dctshield_transforms.runtime import process
from dctshield_transforms.runtime.protector import Protector
from dctshield_transforms.storage import Store
from stand_ins import PlainShield


@pytest.mark.parametrize(("device", "together"), [("cpu", 1), ("mps", 1), ("cuda (L4)", 2)])
def test_photos_leave_main_memory_to_an_encoder_that_needs_it(monkeypatch, device, together):
    """Each photo nearly fills the limit. The second joins the first, or waits for room."""
    monkeypatch.setattr(process, "_BYTES_BESIDE_ENCODER", 40 * 32 * process._BYTES_A_PIXEL)
    runtime, at_solver, counts = process.Runtime(), [], []
    first_is_in, second_is_settled = threading.Event(), threading.Event()
    changed = runtime._pixels._changed
    sleep = changed.wait
    changed.wait = lambda timeout: second_is_settled.set() or sleep(timeout)

    class Counting(PlainShield):
        form = f"{device}, fp32"

        def protect(self, photo, **options):
            at_solver.append(photo)
            counts.append(len(at_solver))
            (second_is_settled if first_is_in.is_set() else first_is_in).set()
            assert second_is_settled.wait(60)
            at_solver.pop()
            return super().protect(photo, **options)

    protector = Protector(runtime, Settings(), Store(), shield=Counting)
    work = functools.partial(protector.protect, samples.encoded(picture(0, (32, 32)), "JPEG"))
    first = runtime.submit(work)
    assert first_is_in.wait(60)
    assert runtime.submit(work).result().data == first.result().data
    assert counts == [1, together]


def test_processes_that_share_a_machine_share_its_memory(monkeypatch):
    alone = process.Runtime().downloads._limit
    monkeypatch.setenv("DCTSHIELD_PROCESSES", "4")
    assert process.Runtime().downloads._limit == alone // 4
    monkeypatch.setenv("DCTSHIELD_PROCESSES", "0")
    with pytest.raises(SettingsError, match="DCTSHIELD_PROCESSES must be a whole number"):
        process.Runtime()
