"""What a worker process shares: the model, decoders and memory limits. It knows no output."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
