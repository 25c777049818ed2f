"""The Flex Template: `dctshield protect`, with parameters in place of options.

Dataflow passes each parameter once, as `--name=text`, among Beam options of its own. So a switch
is `true` or `false`, and a repeatable option is a list with commas. Run as a module, this prints
the template's metadata.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from dctshield import Settings, SettingsError
from dctshield.options import option, options_of
from dctshield_pipeline import arguments
from dctshield_pipeline.dataflow import submit
from dctshield_pipeline.dataflow.jobs import Jobs
from dctshield_pipeline.dataflow.machines import DataflowOptions
from dctshield_pipeline.local import launch
from dctshield_transforms import RunOptions


@dataclasses.dataclass
class _Places:
    input: str = option("", "a manifest, a glob of manifests, a bucket prefix or one photo")
    output: str = option("", "a bucket prefix")


_REQUIRED = tuple(options_of(_Places))
#: Each parameter's option and default.
_PARAMETERS = {
    name: (spec, getattr(kind, name))
    for kind in (_Places, Settings, RunOptions, DataflowOptions)
    for name, spec in options_of(kind).items()
}


def main(argv: Sequence[str]) -> None:
    """Describe the first job to Dataflow. This lists nothing and waits for nothing."""
    launch_parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in _PARAMETERS:
        launch_parser.add_argument(f"--{name}", required=name in _REQUIRED)
    given, beam_flags = launch_parser.parse_known_args(argv)
    words = [word for name, text in vars(given).items() for word in _words(name, text)]
    parser = argparse.ArgumentParser(prog="dctshield")
    arguments.add_run_arguments(parser)
    args = parser.parse_args([*words, "--", given.input])
    cloud = arguments.from_arguments(DataflowOptions, args)
    submit.start(Jobs.of(arguments.run_from(args), launch.pipeline_options(beam_flags), cloud))


def metadata() -> dict[str, Any]:
    """The file that `gcloud dataflow flex-template build --metadata-file` takes."""
    return {
        "name": "dctshield",
        "description": "Protects the new and changed photos of an archive from AI editing.",
        "parameters": [_described(name) for name in _PARAMETERS],
    }


def _words(name: str, text: str | None) -> list[str]:
    """One parameter as command-line words. An empty one is a field left blank in the console."""
    if not text or name == "input":
        return []
    spec, default = _PARAMETERS[name]
    if default is False:
        if text.lower() not in ("true", "false"):
            raise SettingsError(f"{name} must be true or false, not {text!r}")
        return [arguments.flag(name)] if text.lower() == "true" else []
    values = [part.strip() for part in text.split(",")] if spec.repeatable else [text]
    return [f"{arguments.flag(name)}={value}" for value in values if value]


def _described(name: str) -> dict[str, Any]:
    spec, default = _PARAMETERS[name]
    shown = arguments.shown_default(default)
    explanation = f"{spec.help} (default: {shown})" if shown else spec.help
    parameter: dict[str, Any] = {
        "name": name,
        "label": name.replace("_", " ").capitalize(),
        "helpText": explanation + "; separate values with commas" * spec.repeatable,
        "isOptional": name not in _REQUIRED,
    }
    if choices := ("true", "false") if default is False else spec.choices:
        parameter["regexes"] = [f"^({'|'.join(choices)})?$"]
    return parameter


if __name__ == "__main__":
    print(json.dumps(metadata(), indent=1))
