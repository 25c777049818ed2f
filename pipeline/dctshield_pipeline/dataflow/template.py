"""The Flex Template: `dctshield protect`, with parameters in place of options.

Dataflow passes each parameter once, as `--name=text`, among Beam options of its own. So a switch
is `true` or `false`, and a repeatable option is a list with commas. Run as a module, this prints
the template's metadata.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from typing import Any

from dctshield import SettingsError
from dctshield_pipeline import arguments
from dctshield_pipeline.dataflow import submit
from dctshield_pipeline.dataflow.jobs import Jobs
from dctshield_pipeline.dataflow.options import DataflowOptions
from dctshield_pipeline.local import launch

_REQUIRED = ("input", "output")


def main(argv: Sequence[str]) -> None:
    """Describe the first job to Dataflow. This lists nothing and waits for nothing."""
    launch_parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser = _command_parser()
    actions = _actions(parser)
    for name in actions:
        launch_parser.add_argument(f"--{name}", required=name in _REQUIRED)
    given, beam_flags = launch_parser.parse_known_args(argv)
    words = [word for name, text in vars(given).items() for word in _words(actions[name], text)]
    args = parser.parse_args([*words, "--", given.input])
    cloud = arguments.from_arguments(DataflowOptions, args)
    submit.start(Jobs.of(arguments.run_from(args), launch.pipeline_options(beam_flags), cloud))


def metadata() -> dict[str, Any]:
    """The file that `gcloud dataflow flex-template build --metadata-file` takes."""
    return {
        "name": "dctshield",
        "description": "Protects the new and changed photos of an archive from AI editing.",
        "parameters": [_parameter(action) for action in _actions(_command_parser()).values()],
    }


def _command_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dctshield")
    arguments.add_run_arguments(parser)
    return parser


def _actions(parser: argparse.ArgumentParser) -> dict[str, argparse.Action]:
    shown = (action for action in parser._actions if action.help != argparse.SUPPRESS)
    return {action.dest: action for action in shown if action.dest != "help"}


def _is_list(action: argparse.Action) -> bool:
    return isinstance(action, argparse._AppendAction)


def _words(action: argparse.Action, text: str | None) -> list[str]:
    """One parameter as command-line words. An empty one is a field left blank in the console."""
    if not text or not action.option_strings:
        return []
    flag = action.option_strings[0]
    if action.nargs == 0:
        if text.lower() not in ("true", "false"):
            raise SettingsError(f"{action.dest} must be true or false, not {text!r}")
        return [flag] if text.lower() == "true" else []
    values = [part.strip() for part in text.split(",")] if _is_list(action) else [text]
    return [f"{flag}={value}" for value in values if value]


def _parameter(action: argparse.Action) -> dict[str, Any]:
    explanation = (action.help or "").replace("%%", "%")
    parameter: dict[str, Any] = {
        "name": action.dest,
        "label": action.dest.replace("_", " ").capitalize(),
        "helpText": explanation + "; separate values with commas" * _is_list(action),
        "isOptional": action.dest not in _REQUIRED,
    }
    if choices := ("true", "false") if action.nargs == 0 else action.choices:
        parameter["regexes"] = [f"^({'|'.join(choices)})?$"]
    return parameter


if __name__ == "__main__":
    print(json.dumps(metadata(), indent=1))
