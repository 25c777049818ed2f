"""Locations as text: local paths and URLs, taken literally.

`#`, `%`, `*`, `[`, `?` and `::` are ordinary characters of a name. Only in a web address does `?`
start a query. The canonical form of a local file is its absolute path.
"""

from __future__ import annotations

import hashlib
import os
import re
from urllib.parse import urljoin

LOCAL = "file"
WEB = ("http", "https")
BUCKETS = ("gs", "s3")

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://(.*)", re.DOTALL)
_ALIASES = {"gcs": "gs", "s3a": "s3", "local": LOCAL}
_USERINFO = re.compile(r"(?<=://)[^/\s]*@")
# Each signing scheme, as the parameters that it is known by and all the parameters that it adds.
_SIGNING_SCHEMES = (
    ({"x-amz-signature"}, r"x-amz-[\w-]+"),
    ({"x-goog-signature"}, r"x-goog-[\w-]+"),
    (
        {"signature", "expires"},  # Older S3 and GCS addresses, CloudFront and Cloud CDN.
        r"signature|expires|(?:awsaccesskey|googleaccess|key-pair-)id|x-amz-security-token",
    ),
    ({"signature", "policy"}, r"signature|policy|key-pair-id"),  # CloudFront's custom policies.
    ({"sig", "sv"}, r"sig|s[etpvr]|spr|sk(?:oid|tid|[tesv])"),  # Azure.
)
_HASHED = re.compile(r"[^=]*=sha256-[0-9a-f]{16}")
# Parameters whose values may be secret.
_SECRET_PARAMETER = (
    r"(?:x-(?:amz|goog)-[\w-]+|[\w.-]*(?:token|signature|secret|password|credential|api_?-?key)s?"
    r"|(?:awsaccesskey|googleaccess|key-pair-|access_?key_?)id|access_?key|key|auth|authorization"
    r"|pwd|jwt|hm|hmac|policy|expires|sig|s[etpvr]|spr|sk(?:oid|tid|[tesv]))"
)


def scheme_of(location: str) -> str:
    """`gs`, `s3`, `https` and so on, or `file` for a local path."""
    match = _URL.fullmatch(location)
    if not match:
        return LOCAL
    return _ALIASES.get(match[1].lower(), match[1].lower())


def split(location: str) -> tuple[str, str, str]:
    """The scheme, the bucket or host, and the path without its first slash."""
    scheme = scheme_of(location)
    if scheme == LOCAL:
        return scheme, "", canonical(location).removeprefix("/")
    host, _, path = location.partition("://")[2].partition("/")
    return scheme, host, path


def canonical(location: str | os.PathLike[str]) -> str:
    """The one spelling of a location. A relative path starts at the working folder."""
    text = os.fspath(location)
    match, scheme = _URL.fullmatch(text), scheme_of(text)
    if scheme == LOCAL:
        path = re.sub(r"^localhost(?=/)", "", match[2]) if match else os.path.expanduser(text)
        return re.sub("^//", "/", os.path.abspath(path))
    assert match
    return f"{scheme}://{match[2]}"


def as_folder(location: str | os.PathLike[str]) -> str:
    """The canonical form without a closing slash."""
    return canonical(location).rstrip("/") or "/"


def join(folder: str, *names: str) -> str:
    """The location of `names` inside `folder`."""
    return "/".join([folder.removesuffix("/"), *names])


def parent(location: str) -> str:
    """The folder that holds a canonical location; a bucket is its own parent."""
    scheme, host, path = split(location)
    if scheme in WEB:
        path = path.partition("?")[0]
    inner = path.rpartition("/")[0]
    if scheme == LOCAL:
        return f"/{inner}"
    return f"{scheme}://{host}/{inner}" if inner else f"{scheme}://{host}"


def name_of(location: str) -> str:
    """The last part of the path."""
    if scheme_of(location) in WEB:
        location = location.partition("?")[0]
    return location.rpartition("/")[2]


def relative_to(location: str, folder: str) -> str | None:
    """The path of `location` below `folder`, or None if it lies elsewhere. Both are canonical."""
    start = join(folder, "")
    return location[len(start) :] if location.startswith(start) else None


def shared_folder(first: str, *others: str) -> str | None:
    """The deepest folder that is or holds each of these, if they lie in one store."""
    for other in others:
        while relative_to(f"{other}/", first) is None:
            if first == (first := parent(first)):
                return None
    return first


def resolve(reference: str, folder: str) -> str:
    """The canonical location that a manifest in `folder` means by `reference`."""
    if _URL.fullmatch(reference) or reference.startswith("/"):
        return canonical(reference)
    scheme, host, path = split(folder)
    if scheme == LOCAL:
        return canonical(reference if reference.startswith("~/") else join(folder, reference))
    if scheme in WEB:
        return urljoin(join(folder, ""), reference)
    parts = path.split("/") if path else []
    for part in reference.split("/"):
        if part == "..":
            if not parts:
                raise ValueError(f"{reference} leads out of {public(folder)}'s bucket")
            parts.pop()
        elif part not in ("", "."):
            parts.append(part)
    return join(f"{scheme}://{host}", *parts)


def public(location: str) -> str:
    """The location as it may be stored and shown, which is also what identifies a source.

    The user name and password go, and so does the signature of a known signing scheme, since it
    changes at each signing. Any other parameter may tell two photos apart, so it stays. Where its
    value may be secret, a hash stands for it: `token=abc` becomes `token=sha256-ba7816bf8f01cfea`.
    """
    scheme = scheme_of(location)
    if scheme == LOCAL:
        return location
    head, _, rest = location.partition("://")
    host, slash, path = rest.partition("/")
    if scheme not in ("abfs", "abfss"):  # There, container@account is the address itself.
        host = host.rpartition("@")[2]
    location = f"{head}://{host}{slash}{path}"
    if scheme not in WEB:
        return location
    address, parameters = split_query(location)
    given = {parameter.partition("=")[0].lower() for parameter in parameters}
    for marks, added in _SIGNING_SCHEMES:
        if marks <= given:
            parameters = [p for p in parameters if not re.match(f"(?:{added})=", p, re.I)]
    return _with_query(address, [_hashed_if_secret(parameter) for parameter in parameters])


def split_query(location: str) -> tuple[str, list[str]]:
    """A web address without its query, and the query's `name=value` parts. Others have none."""
    if scheme_of(location) not in WEB:
        return location, []
    address, _, query = location.partition("?")
    return address, [parameter for parameter in query.split("&") if parameter]


def without_hashed_parameters(location: str) -> str:
    """A result of `public` without the parameters that it has hashed."""
    address, parameters = split_query(location)
    return _with_query(address, [p for p in parameters if not _HASHED.fullmatch(p)])


def _with_query(address: str, parameters: list[str]) -> str:
    return f"{address}?{'&'.join(parameters)}" if parameters else address


def _hashed_if_secret(parameter: str) -> str:
    if _HASHED.fullmatch(parameter) or not re.match(f"{_SECRET_PARAMETER}=", parameter, re.I):
        return parameter
    name, _, value = parameter.partition("=")
    digest = hashlib.sha256(value.encode(errors="surrogatepass")).hexdigest()
    return f"{name}=sha256-{digest[:16]}"


def redact(text: str) -> str:
    """Any text, with the secrets of the URLs in it blanked."""
    text = _USERINFO.sub("", text)
    return re.sub(rf"([?&]{_SECRET_PARAMETER}=)[^&\s'\"]*", r"\1***", text, flags=re.I)
