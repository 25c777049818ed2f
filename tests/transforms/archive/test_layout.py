"""What docs/contributing.md says of the archive's shape."""

import functools

import pytest

PACKAGE = "dctshield_transforms.archive"


def test_imports_are_at_most_eight_levels_deep():
    grimp = pytest.importorskip("grimp", reason="it comes with the extra `lint`")
    graph = grimp.build_graph("dctshield_transforms", cache_dir=None)
    modules = graph.find_descendants(PACKAGE)

    @functools.cache
    def level(module):
        imported = graph.find_modules_directly_imported_by(module) & modules
        return 1 + max(map(level, imported), default=0)

    assert max(map(level, modules)) <= 8
