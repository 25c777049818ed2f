"""Turns an input (manifests, a folder or one photo) into rows."""

from dctshield_transforms.manifests.cells import storable
from dctshield_transforms.manifests.check import check_input, default_source_root
from dctshield_transforms.manifests.input import Input, InputError
from dctshield_transforms.manifests.kinds import is_manifest_name, status_of
from dctshield_transforms.manifests.parts import INCOMPLETE_KINDS
from dctshield_transforms.manifests.read import ReadManifests, read_manifests
from dctshield_transforms.manifests.row import PhotoRow
from dctshield_transforms.manifests.system_folders import LEFT_OUT_FOLDER

__all__ = [
    "INCOMPLETE_KINDS",
    "LEFT_OUT_FOLDER",
    "Input",
    "InputError",
    "PhotoRow",
    "ReadManifests",
    "check_input",
    "default_source_root",
    "is_manifest_name",
    "read_manifests",
    "status_of",
    "storable",
]
