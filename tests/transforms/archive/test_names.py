import itertools
import posixpath
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dctshield_transforms import locations
from dctshield_transforms.archive.model.names import (
    fault_of,
    format_of,
    mirrored_name,
    name_of,
    path_of,
)

FORMATS = ("jpeg", "png", "webp", "avif")
PIECES = ["a", ".jpg", ".JPG", ".jpeg", ".png", ".x", ".", "/", "_outside", "\\", "é" * 130, "\n"]
PIECES += [".webp", "?k=a"]
names = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
places = st.sampled_from(["gs://b/root/", "gs://b/", "gs://c/", "s3://b/", "/", "https://b/"])
sources = st.builds(lambda place, name: locations.canonical(place + name), places, names)


@pytest.mark.parametrize(
    ("source", "jpeg", "png"),
    [
        ("/in/2020/a.jpg", "2020/a.jpg", "2020/a.jpg.png"),
        ("/in/IMG_1.JPG", "IMG_1.JPG", "IMG_1.JPG.png"),
        ("/in/a.jpeg", "a.jpeg", "a.jpeg.png"),
        ("/in/a.png", "a.png.jpg", "a.png"),
        ("/in/é #1 [x]%.heic", "é #1 [x]%.heic.jpg", "é #1 [x]%.heic.png"),
        ("/in/v1.2.jpg", "v1.2.jpg", "v1.2.jpg.png"),
        ("/in/a", "a~ca978112ca1bbdca.jpg", "a~ca978112ca1bbdca.png"),
        ("/input/a.jpg", "_outside/7562904ca18aaabb/a.jpg", "_outside/7562904ca18aaabb/a.jpg.png"),
        ("gs://b/a.jpg", "_outside/aef4779e3de60b36/a.jpg", "_outside/aef4779e3de60b36/a.jpg.png"),
    ],
)
def test_names_that_archives_depend_on(source, jpeg, png):
    assert [path_of(mirrored_name(source, "/in"), kind) for kind in ("jpeg", "png")] == [jpeg, png]


def assert_apart(uris, root):
    keys = {mirrored_name(uri, root) for uri in uris}
    assert len(keys) == len(set(uris))
    assert_keys_apart(keys)


def assert_keys_apart(keys):
    owners = {}
    for key, kind in itertools.product(keys, FORMATS):
        path = path_of(key, kind)
        assert owners.setdefault(path, key) == key
        assert (name_of(path), format_of(path)) == (key, kind)
        assert posixpath.normpath(f"/out/{path}") == f"/out/{path}"
        assert len(path.encode()) <= 720
        assert all(len(part.encode()) <= 255 for part in path.split("/"))
    folders = {path[:at] for path in owners for at, letter in enumerate(path) if letter == "/"}
    assert not folders & set(owners)


def test_no_short_names_collide_or_escape():
    short = map("".join, itertools.product(["", *PIECES[:9]], repeat=4))
    assert_apart({f"gs://b/{name}" for name in short}, "gs://b")


@given(st.lists(sources | st.text().map("gs://b/root/".__add__), max_size=12))
def test_paths_never_collide_or_escape(uris):
    assert_apart(uris, "gs://b/root")


@given(sources, st.sampled_from(FORMATS))
def test_a_source_named_like_an_output_gets_its_own(uri, kind):
    taken = path_of(mirrored_name(uri, "gs://b/root"), kind)
    assert_apart([uri, f"gs://b/root/{taken}", f"gs://b/root/{taken}/a.jpg"], "gs://b/root")


def test_deep_paths_fit_a_bucket_key():
    uris = ["/in/" + "folder/" * 200 + end for end in ("a.jpg", "b/a.jpg")]
    assert_apart(uris, "/in")
    assert path_of(mirrored_name(uris[0], "/in"), "jpeg").endswith("/a.jpg")


@given(sources)
def test_a_name_shows_no_place_outside_the_root(uri):
    key = mirrored_name(uri, "gs://another/root")
    assert re.fullmatch(r"_outside/[0-9a-f]{16}/[^/]+", key)


given_names = st.builds(str.__add__, names | st.text(max_size=4), st.sampled_from(PIECES[:6]))


@given(st.lists(given_names, max_size=12), st.lists(sources, max_size=6))
def test_given_names_never_collide_escape_or_lie(given, uris):
    keys = [name for name in given if not fault_of(name)]
    assert_keys_apart([*keys, *(mirrored_name(uri, "gs://b/root") for uri in uris)])
    for key in keys:
        assert path_of(key, format_of(key)) == key


@pytest.mark.parametrize(
    "name", ["../a.jpg", "/a.jpg", "a//b.jpg", "a\\b.jpg", "a.png.jpg", "a.jpg/b.jpg", "7", "a.tif"]
)
def test_given_names_that_are_refused(name):
    assert fault_of(name)


@pytest.mark.parametrize("name", ["A006.jpg", "2024/é 1.5.JPEG", "logo.png"])
def test_given_names_that_are_taken(name):
    assert fault_of(name) is None
