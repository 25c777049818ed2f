"""The habits that people bring from other commands."""

import json

import pytest

from dctshield_pipeline import arguments
from dctshield_pipeline.cli import command_parser, main


def parsed(line, name="protect"):
    return arguments.parse(command_parser(name), line.split(), beam=True)


@pytest.mark.parametrize("name", ["protect", "plan"])
def test_o_is_the_output_and_a_dash_is_standard_input(name):
    run = arguments.run_from(parsed("--direct_num_workers 2 - -o /out", name))
    assert (run.manifests.location, run.output) == ("-", "/out")


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ("--max-side 64 --max_side=128", "--max-side has several values; using the last: 128"),
        ("--output /b", "--output has several values; using the last: /b"),
        ("--edit-range 64-96 --edit-range 64-128", "using the last: 64-128"),
        ("--job_name a --job_name b", "--job_name has several values; using the last"),
        ('--source-storage-options {} --source-storage-options {"key":"k"}', "using the last"),
    ],
)
def test_an_option_given_twice_says_which_value_counts(capsys, options, note):
    parsed(f"in -o /a {options}")
    [line] = capsys.readouterr().err.splitlines()
    assert line.endswith(note)


def test_equal_values_and_repeatable_options_need_no_note(capsys):
    args = parsed("in -o /a -o /a --vae a --vae b --json --json --experiments x --experiments y")
    assert (args.vae, capsys.readouterr().err) == (["a", "b"], "")


def test_several_inputs_are_one_run(tmp_path, capsys):
    photos = [tmp_path / name for name in ("a.jpg", "b.jpg", "b.xmp", "left out.jpg")]
    for photo in photos:
        photo.write_text(photo.name)
    assert main(["plan", *map(str, photos[:3]), "-o", str(tmp_path / "out"), "--json"]) == 0
    planned = json.loads(capsys.readouterr().out)
    assert (planned["rows"], planned["to_do"], planned["skipped"]) == (3, 2, 1)
