"""Protect photos from AI editing by perturbing their quantized DCT coefficients."""

from dctshield.errors import PhotoError, SettingsError, WorkerError
from dctshield.renditions import Rendition
from dctshield.result import Protected
from dctshield.settings import Settings
from dctshield.shield import Shield

__all__ = [
    "PhotoError",
    "Protected",
    "Rendition",
    "Settings",
    "SettingsError",
    "Shield",
    "WorkerError",
]
