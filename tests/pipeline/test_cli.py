"""Options and mistakes: all of it is settled before any work."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from apache_beam.options.pipeline_options import DirectOptions, StandardOptions

from archives import command
from dctshield import Settings, SettingsError
from dctshield.options import options_of
from dctshield_pipeline import arguments, exits
from dctshield_pipeline.arguments import flag as flag_of
from dctshield_pipeline.cli import command_parser
from dctshield_pipeline.commands import COMMANDS
from dctshield_pipeline.local import launch
from dctshield_transforms import RunOptions
from dctshield_transforms.archive import REASONS
from dctshield_transforms.archive.model import failures
from dctshield_transforms.archive.model.rows import SCHEMA, STATUSES

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--qualty", "90"], "no option --qualty; did you mean --quality?"),
        (["--direct_num_worker=2"], "did you mean --direct_num_workers?"),
        (["--direct_num_workers", "two"], "invalid int value"),
        (["--runner", "Dataflo"], "Dataflo"),
        (["--streaming"], "batch job"),
        (["stray"], "unrecognized arguments: stray"),
        (["--quality", "high"], "'high' is not a whole number"),
        (["--quality", "0"], "quality must be from 1 to 100"),
        (["--edit-range", "big"], "512-1024"),
        (["--limit", "-1"], "limit must be at least 0"),
        (["--max-hours", "nan"], "max_hours must be above 0"),
        (["--images-output", "/"], "images_output must not hold the output"),
        (["--output-storage-options", '{"secret": "hunter2"'], "must be a JSON object"),
        (["--output-storage-option={'secret': 'hunter2'}"], "did you mean"),
        (["--device", "cuda"], "device cuda was asked for"),
    ],
)
def test_a_mistake_exits_2_and_writes_nothing(archive, monkeypatch, options, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    archive.add("a.jpg")
    printed = archive.protect(*options)
    assert printed.status == 2
    assert message in printed.err
    assert "hunter2" not in printed.err
    assert not archive.output.exists()


def test_an_input_with_no_photos_is_an_error(archive):
    (archive.photos / "clip.mp4").write_bytes(b"video")
    (archive.photos / "empty.csv").write_text("uri\n")
    for source in (archive.photos, archive.photos / "empty.csv", archive.photos / "absent"):
        printed = archive.protect(source=source)
        assert printed.status == 2
        assert str(source) in printed.err
    assert not archive.output.exists()


def test_mistyped_commands_and_outputs(tmp_path):
    assert "did you mean protect?" in command("protcet").err
    assert command().status == 2
    for name in ("status", "verify", "prune"):
        assert "not the output of any run" in command(name, tmp_path).err


def test_beams_options_pass_through_wherever_they_stand():
    words = "--direct_num_workers 2 in --no_auth --max_side 64 --output out --vae a --vae b"
    args = arguments.parse(command_parser("protect"), words.split(), beam=True)
    run = arguments.run_from(args)
    assert (run.input, run.settings.max_side, run.settings.vae) == ("in", 64, ("a", "b"))
    assert args.beam == ["--direct_num_workers", "2", "--no_auth"]
    options = launch.pipeline_options(args.beam)
    assert options.view_as(StandardOptions).runner == "FnApiRunner"
    assert options.view_as(DirectOptions).direct_running_mode == "multi_threading"


def test_a_workers_error_is_recognised_in_a_relayed_traceback():
    relayed = RuntimeError(
        "Traceback (most recent call last):\n  ...\n"
        "dctshield_transforms.runtime.faults.RunError: disk full [while running 'Protect']\n"
    )
    assert exits.explain(relayed) == (1, "disk full")
    assert exits.explain(RuntimeError("a bug")) is None


def test_the_status_follows_an_errors_class_and_not_its_name():
    assert exits.explain(type("Refusal", (SettingsError,), {})("no")) == (2, "no")
    assert exits.explain(type("RunError", (Exception,), {})("another library's")) is None
    assert exits.explain(RuntimeError("dctshield.gone.RunError: of another release")) is None


def test_a_plain_install_starts_without_beams_warning(tmp_path):
    script = f"""
import sys
sys.modules["apitools"] = None
from dctshield import Settings
from dctshield.options import options_of
from dctshield_pipeline.arguments import flag as flag_of
from dctshield_transforms import RunOptions
from dctshield_pipeline.cli import main
main(["plan", "{tmp_path}/absent", "--output", "{tmp_path}/out"])
assert "apache_beam.io.gcp.internal.clients.bigquery" in sys.modules
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    [line] = ended.stderr.splitlines()
    assert line.startswith("dctshield: error:")


@pytest.mark.skipif(sys.platform != "linux", reason="transparent huge pages are Linux's")
@pytest.mark.parametrize(("given", "wanted"), [({}, "1"), ({"THP_MEM_ALLOC_ENABLE": "0"}, "0")])
def test_huge_pages_are_asked_for_before_torch_loads(monkeypatch, given, wanted):
    script = """
import os, sys
from dctshield import Settings
from dctshield.options import options_of
from dctshield_pipeline.arguments import flag as flag_of
from dctshield_transforms import RunOptions
from dctshield_pipeline.cli import main
main([])
print(os.environ["THP_MEM_ALLOC_ENABLE"], "torch" in sys.modules)
"""
    monkeypatch.delenv("THP_MEM_ALLOC_ENABLE", raising=False)
    ended = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | given, capture_output=True
    )
    assert ended.stdout.decode().split() == [wanted, "False"]


def test_help_needs_no_beam_and_the_graph_needs_no_torch_and_no_storage():
    script = """
import sys
from dctshield import Settings
from dctshield.options import options_of
from dctshield_pipeline.arguments import flag as flag_of
from dctshield_transforms import RunOptions
from dctshield_pipeline.cli import main
for name in ("protect", "plan", "status", "verify", "prune"):
    assert main([name, "--help"]) == 0
assert "apache_beam" not in sys.modules
import apache_beam as beam
from dctshield_pipeline import job
from dctshield_pipeline.local import launch
from dctshield_transforms import Run
from dctshield_transforms.storage import Store
del Store._backend
job.build(beam.Pipeline(options=launch.pipeline_options([])), Run(input="in", output="out"))
assert "torch" not in sys.modules
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_the_options_page_is_in_step():
    page = (DOCS / "options.md").read_text()
    documented = dict(re.findall(r"^\| `(--[\w-]+)[^|]*\|([^|]*)\|", page, re.MULTILINE))
    offered = {}
    for name in COMMANDS:
        for action in command_parser(name)._actions:
            flag = action.option_strings[-1] if action.option_strings else "--help"
            if flag != "--help" and "_" not in flag:
                offered.setdefault(flag, action.help)
    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    assert set(offered) - set(re.findall(r"--[\w-]+", manual)) == set()
    assert set(documented) == set(map(flag_of, options_of(Settings) | options_of(RunOptions)))
    for flag, shown in documented.items():
        if default := re.search(r"\(default: (\S+)\)$", offered[flag]):
            assert shown.strip() == f"`{default[1]}`"


def test_the_results_page_is_in_step():
    quoted = set(re.findall(r"`(\w+)`", (DOCS / "results.md").read_text()))
    assert {
        *SCHEMA.names,
        *STATUSES,
        *REASONS,
        *failures.TRANSIENT,
        *failures.OVER_A_LIMIT,
    } <= quoted
