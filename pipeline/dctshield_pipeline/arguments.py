"""Command-line options, generated from the dataclasses that hold them."""

from __future__ import annotations

import argparse
import collections
import dataclasses
import difflib
import functools
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

from dctshield import Settings, SettingsError, Shield
from dctshield.options import options_of
from dctshield_pipeline.dataflow.machines import DataflowOptions
from dctshield_pipeline.terminal import printable
from dctshield_transforms import Run, RunOptions, locations
from dctshield_transforms.archive import Output, run_files
from dctshield_transforms.storage import Store

T = TypeVar("T")


def flag(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def add_options(
    parser: argparse.ArgumentParser, kind: type, title: str, only: Collection[str] | None = None
) -> None:
    """Add an option for each `option` field of a dataclass, or for `only` some of them.

    A field whose default is False becomes a switch. Beam's spelling, with underscores, works too.
    """
    group = parser.add_argument_group(title)
    defaults = {field.name: field.default for field in dataclasses.fields(kind)}
    for name, spec in options_of(kind).items():
        if only is not None and name not in only:
            continue
        details: dict[str, Any] = {"dest": name, "default": None}
        if defaults[name] is False:
            details["action"] = "store_true"
        else:
            details["action"] = "append" if spec.repeatable else "store"
            details["type"] = _converter(spec.parse)
            details["choices"] = spec.choices
            details["metavar"] = spec.metavar or (None if spec.choices else _noun(spec.parse))
        shown = shown_default(defaults[name])
        explanation = f"{spec.help} (default: {shown})" if shown else spec.help
        group.add_argument(flag(name), help=explanation.replace("%", "%%"), **details)
        if "_" in name:
            group.add_argument(f"--{name}", help=argparse.SUPPRESS, **details)


def shown_default(value: Any) -> str:
    """A default as a user would type it; empty if there is none."""
    if isinstance(value, tuple):
        return "-".join(map(str, value))
    return "" if value is None or value is False else str(value)


def from_arguments(kind: type[T], args: argparse.Namespace) -> T:
    """The dataclass, from those of its options that were given."""
    given = {name: getattr(args, name, None) for name in options_of(kind)}
    return kind(
        **{n: tuple(v) if isinstance(v, list) else v for n, v in given.items() if v is not None}
    )


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """What `protect` and `plan` share."""
    parser.usage = "%(prog)s INPUT [INPUT ...] --output URL [options] [Beam options]"
    parser.add_argument(
        "input",
        metavar="INPUT",
        help="a manifest (CSV, JSON, Parquet, a workbook, a list or an inventory), a quoted glob, "
        "a folder or bucket prefix, a photo, or - for standard input",
    )
    parser.add_argument("more_inputs", nargs="*", default=[], help=argparse.SUPPRESS)
    parser.add_argument(
        "-o", "--output", required=True, metavar="URL", help="a folder or bucket prefix"
    )
    add_options(parser, Settings, "protection (where no default is shown, the preset decides)")
    add_options(parser, RunOptions, "the run")
    add_options(parser, DataflowOptions, "with --runner DataflowRunner")


def run_from(args: argparse.Namespace) -> Run:
    return Run(
        input=args.input,
        more_inputs=tuple(args.more_inputs),
        output=args.output,
        settings=from_arguments(Settings, args),
        options=from_arguments(RunOptions, args),
        shield=getattr(args, "shield", Shield),
    )


def add_output_arguments(parser: argparse.ArgumentParser, *, sources: bool = False) -> None:
    """What the commands that look at an output share; with `sources`, they read those too."""
    parser.add_argument("url", metavar="URL", help="the --output of earlier runs")
    sides = ["output_storage_options"] + ["source_storage_options"] * sources
    add_options(parser, RunOptions, "storage", only=sides)


def output_from(args: argparse.Namespace) -> Output:
    """The output that `add_output_arguments` names. It must have seen a run."""
    output = Output.open(args.url, Store(args.output_storage_options))
    if not (output.source_root or any(run_files.finished_runs(output))):
        raise SettingsError(output.store.redact(f"{output.url} is not the output of any run"))
    return output


def parse(parser: argparse.ArgumentParser, argv: Sequence[str], beam: bool) -> argparse.Namespace:
    """Parse `argv`. With `beam`, Beam's own options are gathered in `beam`; no others pass."""
    # Beam's options go first, or INPUT would take the value of one that stands before it.
    ours = set(parser._option_string_actions)
    theirs: set[str] = set()
    passed: list[str] = []
    rest = list(argv)
    if beam and _foreign(rest, ours):
        theirs = set(_beam_parser()._option_string_actions)
        rest, passed = _split(rest, ours)
    for name in _foreign(rest, ours)[:1]:
        known = [option for option in ours if "_" not in option] + sorted(theirs)
        parser.error(f"there is no option {name}{suggestion(name, known)}")
    args = _parse_noting_repeats(parser, rest, quote=True)
    args.beam = passed
    return args


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


class _Recorder(argparse.Namespace):
    """Keeps every value that an option has had, from its default on."""

    def __init__(self) -> None:
        vars(self)["history"] = collections.defaultdict(list)

    def __setattr__(self, name: str, value: Any) -> None:
        self.history[name].append(value)
        super().__setattr__(name, value)


def _parse_noting_repeats(
    parser: argparse.ArgumentParser, argv: list[str], quote: bool
) -> argparse.Namespace:
    """Of an option's different values the last counts, and a note says so.

    With `quote` the note shows that value, unless it may hold a secret.
    """
    given = vars(parser.parse_args(argv, _Recorder()))
    history = given.pop("history")
    for action in parser._actions:
        values = history.pop(action.dest, [])[1:]
        if type(action) is argparse._StoreAction and any(v != values[-1] for v in values):
            note = f"{action.option_strings[-1]} has several values; using the last"
            if quote and not isinstance(values[-1], dict):
                note += f": {printable(locations.redact(shown_default(values[-1])))}"
            print(f"dctshield: warning: {note}", file=sys.stderr)
    return argparse.Namespace(**given)


def _foreign(argv: list[str], known: set[str]) -> list[str]:
    """The names of the options that are not known. Never their values, which may be secret."""
    words = argv[: argv.index("--")] if "--" in argv else argv
    names = (word.partition("=")[0] for word in words if word.startswith("--"))
    return [name for name in names if name not in known]


def _split(argv: list[str], ours: set[str]) -> tuple[list[str], list[str]]:
    """Ours and Beam's."""
    actions = _beam_parser()._option_string_actions
    rest: list[str] = []
    passed: list[str] = []
    words = iter(argv)
    for word in words:
        name, equals, _ = word.partition("=")
        if name in ours or name not in actions:
            rest.append(word)
            continue
        passed.append(word)
        if not equals and actions[name].nargs != 0 and (value := next(words, None)) is not None:
            passed.append(value)
    _parse_noting_repeats(_beam_parser(), passed, quote=False)
    return rest, passed


@functools.cache
def _beam_parser() -> argparse.ArgumentParser:
    from apache_beam.options.pipeline_options import PipelineOptions, _BeamArgumentParser

    parser: argparse.ArgumentParser = _BeamArgumentParser(
        prog="dctshield", usage=argparse.SUPPRESS, allow_abbrev=False, conflict_handler="resolve"
    )
    for options in PipelineOptions.__subclasses__():
        options._add_argparse_args(parser)
    return parser


def _converter(read: Callable[[str], Any]) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            return read(text)
        except SettingsError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        except ValueError:
            noun = "a whole number" if read is int else "a number" if read is float else "valid"
            raise argparse.ArgumentTypeError(f"{text!r} is not {noun}") from None

    return convert


def _noun(read: Callable[[str], Any]) -> str:
    return "N" if read in (int, float) else "NAME"
