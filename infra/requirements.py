"""Print what an image installs, from pyproject.toml: `requirements.py launcher|worker [PIN...]`."""

import re
import sys
import tomllib
from pathlib import Path

# s3fs is for workers off Google Cloud. It is in both, since it must be chosen together with fsspec.
EXTRAS = {"launcher": ["dataflow", "s3"], "worker": ["dataflow", "s3", "psd", "raw"]}
#: Needed only to solve a photo. Each is torch, or would bring it.
SOLVER = {"accelerate", "diffusers", "torch"}


def requirements(image: str) -> list[str]:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    lines = project["dependencies"] + [line for extra in EXTRAS[image] for line in extras[extra]]
    return [line for line in lines if image == "worker" or _name(line) not in SOLVER]


def _name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower()


if __name__ == "__main__":
    print(*requirements(sys.argv[1]), *sys.argv[2:], sep="\n")
