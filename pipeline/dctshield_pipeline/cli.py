"""The `dctshield` command."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import NoReturn

import psutil

from dctshield import Shield
from dctshield_pipeline import exits
from dctshield_pipeline.arguments import parse, suggestion
from dctshield_pipeline.commands import COMMANDS
from dctshield_pipeline.terminal import printable


def main(argv: Sequence[str] | None = None, shield: Callable[..., Shield] = Shield) -> int:
    """Run one subcommand and return its exit status. A run loads its model with `shield`."""
    logging.root.addFilter(_is_not_about_apitools)
    if sys.platform == "linux":  # Huge pages for large tensors. torch reads this only once.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        return _execute(list(sys.argv[1:] if argv is None else argv), shield)
    except SystemExit as leaving:  # argparse, after its help or its complaint.
        return int(leaving.code or 0)
    except exits.Abandoned:
        _end_with_children(exits.INTERRUPTED)
    except KeyboardInterrupt:
        return exits.INTERRUPTED
    except Exception as error:
        explained = exits.explain(error)
        if explained is None:
            raise
        print(f"dctshield: error: {printable(explained[1])}", file=sys.stderr)
        return explained[0]


def command_parser(name: str) -> argparse.ArgumentParser:
    """The parser of one subcommand. Only that command's module is imported."""
    module = importlib.import_module(f"dctshield_pipeline.commands.{name}")
    parser = argparse.ArgumentParser(
        prog=f"dctshield {name}",
        description=module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(command=module)
    module.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _execute(argv: list[str], shield: Callable[..., Shield]) -> int:
    if not argv or argv[0] not in COMMANDS:
        overview = _overview()
        if argv and not argv[0].startswith("-"):
            overview.error(f"there is no command {argv[0]}{suggestion(argv[0], COMMANDS)}")
        overview.parse_args(argv[:1])
        overview.print_help(sys.stderr)
        return exits.USAGE
    parser = command_parser(argv[0])
    parser.set_defaults(shield=shield)
    command = parser.get_default("command")
    status: int = command.execute(parse(parser, argv[1:], getattr(command, "BEAM_OPTIONS", False)))
    return status


def _overview() -> argparse.ArgumentParser:
    commands = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="dctshield",
        usage="dctshield COMMAND [options]",
        description=f"Protect photo archives from malicious AI editing.\n\ncommands:\n{commands}",
        epilog="dctshield COMMAND --help explains each.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=metadata.version("dctshield"))
    return parser


def _is_not_about_apitools(record: logging.LogRecord) -> bool:
    """Without its `gcp` extra, Beam warns on import of a BigQuery client that we do not use."""
    return "apitools not found" not in str(record.msg)


def _end_with_children(status: int) -> NoReturn:
    try:
        sys.stderr.flush()
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()
    finally:
        os._exit(status)
