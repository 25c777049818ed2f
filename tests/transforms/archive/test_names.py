import itertools
import posixpath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dctshield_transforms import locations
from dctshield_transforms.archive.names import key_of, output_name, path_of, source_key

FORMATS = ("jpeg", "png")
PIECES = ["a", ".jpg", ".JPG", ".jpeg", ".png", ".x", ".", "/", "_outside", "\\", "é" * 130, "\n"]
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
        ("/input/a.jpg", "_outside/file/input/a.jpg", "_outside/file/input/a.jpg.png"),
        ("gs://b/a.jpg", "_outside/gs/b/a.jpg", "_outside/gs/b/a.jpg.png"),
    ],
)
def test_names_that_archives_depend_on(source, jpeg, png):
    assert [output_name(source, "/in", kind) for kind in FORMATS] == [jpeg, png]


def assert_apart(uris, root):
    owners = {}
    for uri, kind in itertools.product(uris, FORMATS):
        path = output_name(uri, root, kind)
        assert owners.setdefault(path, uri) == uri
        assert key_of(path) == source_key(uri, root)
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
    taken = output_name(uri, "gs://b/root", kind)
    assert_apart([uri, f"gs://b/root/{taken}", f"gs://b/root/{taken}/a.jpg"], "gs://b/root")


def test_deep_paths_fit_a_bucket_key():
    uris = ["/in/" + "folder/" * 200 + end for end in ("a.jpg", "b/a.jpg")]
    assert_apart(uris, "/in")
    assert path_of(source_key(uris[0], "/in"), "jpeg").endswith("/a.jpg")
