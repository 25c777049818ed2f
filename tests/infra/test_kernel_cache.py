"""Triton's cache under the worker image's variables. Compiling needs no GPU."""

import re
import shutil
from pathlib import Path

import pytest

from deployment import ROOT

triton = pytest.importorskip("triton")

MODULE = """
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "launcher"};
PyMODINIT_FUNC PyInit_launcher(void) { return PyModule_Create(&module); }
"""


@pytest.fixture
def container(tmp_path, monkeypatch):
    dockerfile = (ROOT / "infra/Dockerfile").read_text()
    for name, value in re.findall(r"(TRITON_\w*CACHE\w*)=(\S+)", dockerfile):
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "own"))
    monkeypatch.setenv("SEMI_PERSISTENT_DIRECTORY", str(tmp_path / "kept"))
    return tmp_path


def launcher():
    """Triton builds such a library for each kernel."""
    from triton.runtime.build import compile_module_from_src

    return Path(compile_module_from_src(MODULE, "launcher").__file__)


def test_a_restart_compiles_nothing_and_runs_nothing_from_the_kept_folder(container, monkeypatch):
    launcher()
    shutil.rmtree(container / "own")
    monkeypatch.setattr("triton.runtime.build._build", None)
    assert launcher().is_relative_to(container / "own")


def test_a_kernels_group_of_files_is_kept_too(container):
    from triton.runtime.cache import get_cache_manager

    cache = get_cache_manager("ab")
    cache.put_group("k.json", {name: cache.put(name, name) for name in ("k.cubin", "k.json")})
    shutil.rmtree(container / "own")
    found = get_cache_manager("ab").get_group("k.json")
    assert [Path(path).read_text() for path in found.values()] == ["k.cubin", "k.json"]
    assert get_cache_manager("cd").get_group("k.json") is None


def test_a_folder_that_cannot_be_written_stops_nothing(container):
    (container / "kept").touch()
    assert launcher().exists()
