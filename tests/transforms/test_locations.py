import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dctshield_transforms import locations

HASH = f"sha256-{hashlib.sha256(b'hunter2').hexdigest()[:16]}"


@pytest.mark.parametrize(
    ("reference", "folder", "expected"),
    [
        ("a #1%20?.jpg", "/in", "/in/a #1%20?.jpg"),
        ("./x/../a::b.jpg", "/in", "/in/a::b.jpg"),
        ("~a.jpg", "/in", "/in/~a.jpg"),
        ("file:///x/a.jpg", "gs://b", "/x/a.jpg"),
        ("//x/a.jpg", "/in", "/x/a.jpg"),
        ("../a.jpg", "gs://b/in", "gs://b/a.jpg"),
        ("GCS://c/x//../a.jpg", "/in", "gs://c/x//../a.jpg"),
        ("../a.jpg", "https://h/x/y", "https://h/x/a.jpg"),
    ],
)
def test_resolve(reference, folder, expected):
    assert locations.resolve(reference, folder) == expected


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("sftp://me:hunter2@h/a@b.jpg", "sftp://h/a@b.jpg"),
        ("https://h/a.jpg?X-Amz-Signature=hunter2&X-Amz-Date=1", "https://h/a.jpg"),
        ("https://h/a.jpg?Expires=1&Signature=hunter2&Key-Pair-Id=K", "https://h/a.jpg"),
        ("https://h/a.jpg?X-Goog-Signature=hunter2&generation=3", "https://h/a.jpg?generation=3"),
        ("https://h/photo?id=5&access_token=hunter2", f"https://h/photo?id=5&access_token={HASH}"),
        ("https://h/download?key=hunter2", f"https://h/download?key={HASH}"),
        ("https://h/a.jpg?ex=1&hm=hunter2", f"https://h/a.jpg?ex=1&hm={HASH}"),
        ("https://h/a.jpg?sv=1&sig=hunter2&size=2", "https://h/a.jpg?size=2"),
        ("gs://b/who?key=a.jpg", "gs://b/who?key=a.jpg"),
    ],
)
def test_secrets_are_dropped(location, expected):
    assert locations.public(location) == expected
    assert "hunter2" not in locations.redact(f"404, url='{location}' failed")


@given(
    st.sampled_from(["key", "token", "id", "sig", "se", "signature", "policy", "X-Amz-Date"]),
    st.lists(st.text("ab/.%=1", max_size=5), min_size=2, max_size=2, unique=True),
)
def test_a_parameter_outside_a_signing_scheme_tells_sources_apart(name, values):
    first, second = (locations.public(f"https://h/get?{name}={value}") for value in values)
    assert first != second
    assert locations.public(first) == first
