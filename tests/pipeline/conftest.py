import dataclasses
from collections.abc import Callable

import pytest

from archives import Archive
from dctshield import Shield
from dctshield_transforms.archive import process


@dataclasses.dataclass
class SolverLog:
    loads: int = 0
    solved: int = 0
    #: Called with each photo before it is solved; a test may raise from it.
    before: Callable = lambda photo: None
    #: May change each result.
    after: Callable = lambda photo, result: result

    def take(self):
        """Loads and photos solved since the last call."""
        counts, self.loads, self.solved = (self.loads, self.solved), 0, 0
        return counts


@pytest.fixture
def archive(tmp_path, tiny_vae):
    return Archive(tmp_path, tiny_vae)


@pytest.fixture
def solver(monkeypatch):
    """Counts what the real `Shield` does for the runs of this process."""
    log = SolverLog()

    class CountingShield(Shield):
        def __init__(self, *args, **options):
            log.loads += 1
            super().__init__(*args, **options)

        def protect(self, photo, **options):
            log.before(photo)
            result = super().protect(photo, **options)
            log.solved += 1
            return log.after(photo, result)

    monkeypatch.setattr(process, "Shield", CountingShield)
    return log
