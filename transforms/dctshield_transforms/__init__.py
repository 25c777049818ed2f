"""Beam transforms that protect photos. Each name in `__init__.pyi` is imported on first use.

`Protect` takes and gives bytes in any pipeline. `ReadManifests`, `Immunize` and `WriteResults`
keep an archive.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
