"""Files on local disk, in buckets and on the web, behind one small interface."""

from dctshield_transforms.storage.entry import Entry, sha256
from dctshield_transforms.storage.errors import StorageError
from dctshield_transforms.storage.store import Store

__all__ = ["Entry", "StorageError", "Store", "sha256"]
