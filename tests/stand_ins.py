"""Stand-ins for `Shield`, for tests of what happens around the solver."""

import dataclasses
from collections.abc import Callable

from PIL import Image

import samples
from dctshield import Protected, Shield
from dctshield.photos import with_mark, with_metadata


class PlainShield:
    """Saves each photo as it is, with the marker and made-up figures. It needs no torch."""

    batch_size = 1
    form = "cpu, as it is"

    def __init__(self, settings, read=None):
        self.settings = settings

    def estimate(self, size, preset=None):
        return 1.0

    def protect(self, photo, preset=None, progress=None):
        kind = "webp" if self.settings.format == "webp" else "jpeg"
        data = samples.encoded(Image.fromarray(photo.pixels.squeeze()), kind.upper())
        width, height = photo.size
        figures = {"latent_ratio": 0.5, "psnr": 30.0, "ssim": 0.9, "steps": 2, "seconds": 1.0}
        result = Protected(
            data=with_metadata(data, photo),
            format=kind,
            width=width,
            height=height,
            weak=False,
            **figures,
        )
        return with_mark(result, self.settings.with_preset(preset))

    def close(self):
        pass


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


class WatchedShield(Shield):
    """The real one, which tells the `solver` fixture what it does."""

    log: SolverLog | None = None

    def __init__(self, *args, **options):
        self.log = type(self).log  # Photos that outlive their test must not reach the next log.
        self.log.loads += 1
        super().__init__(*args, **options)

    def protect(self, photo, **options):
        self.log.before(photo)
        result = super().protect(photo, **options)
        self.log.solved += 1
        return self.log.after(photo, result)
