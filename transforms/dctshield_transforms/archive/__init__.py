"""Keeps an archive protected. `__init__.pyi` lists what the commands may use of it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
