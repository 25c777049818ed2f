"""What an output stores about itself: the ledger, takedowns, run files and a cache."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["run_files"])
