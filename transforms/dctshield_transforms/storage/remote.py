"""Stores reached through fsspec. Buckets are listed a page at a time, which fsspec cannot do."""

from __future__ import annotations

import base64
import datetime
import errno
import hashlib
import io
import json
import logging
import uuid
from collections.abc import Iterator
from typing import Any, BinaryIO

import aiohttp
import fsspec

from dctshield_transforms import locations
from dctshield_transforms.storage.entry import Entry, Headers

#: A server that sends nothing for this long has stalled. A transfer that moves has no limit.
STALL_SECONDS = 30.0

_BLOCK_BYTES = 4 * 2**20


class Remote:
    """Any fsspec filesystem. Its writes are as atomic as that filesystem makes them."""

    retries_itself = False

    def __init__(self, location: str, options: dict[str, Any]) -> None:
        kind = self._filesystem(location)
        scheme, host, _ = locations.split(location)
        from_url = kind._get_kwargs_from_urls(f"{scheme}://{host}")
        self.fs = kind(**from_url | options | {"use_listings_cache": False})

    def _filesystem(self, location: str) -> Any:
        return fsspec.get_filesystem_class(locations.scheme_of(location))

    def info(self, uri: str) -> Entry:
        return _entry(uri, self.fs.info(uri))

    def file_info(self, uri: str) -> Entry:
        """Like `info`, but need not find folders, which costs a bucket a second call."""
        return self.info(uri)

    def open(self, uri: str) -> BinaryIO:
        return self.fs.open(uri, "rb", block_size=_BLOCK_BYTES, cache_type="readahead")

    def read(self, uri: str, limit: int | None) -> bytes:
        return self.fs.cat_file(uri)

    def write(self, uri: str, data: bytes, headers: Headers, staging: str | None) -> Entry | None:
        self.fs.makedirs(locations.parent(uri), exist_ok=True)
        self.fs.pipe_file(uri, data)
        return None

    def delete(self, uri: str) -> None:
        self.fs.rm_file(uri)

    def children(self, folder: str) -> Iterator[Entry]:
        for found in self.fs.ls(folder, detail=True):
            yield _entry(locations.join(folder, found["name"].rstrip("/").split("/")[-1]), found)


class Web(Remote):
    """Web addresses, which can be read but neither listed nor written."""

    def __init__(self, location: str, options: dict[str, Any]) -> None:
        client = {"timeout": _timeout(), **options.get("client_kwargs", {})}
        super().__init__(location, options | {"client_kwargs": client})
        self._request = {k: v for k, v in options.items() if k in ("headers", "auth", "proxy")}

    def open(self, uri: str) -> BinaryIO:
        return io.BytesIO(self.read(uri, None))  # A server need not serve ranges.

    def read(self, uri: str, limit: int | None) -> bytes:
        return fsspec.asyn.sync(self.fs.loop, self._download, uri, limit)

    async def _download(self, uri: str, limit: int | None) -> bytes:
        # A server need not declare a size, so the limit is kept while the body arrives.
        session = await self.fs.set_session()
        body = bytearray()
        async with session.get(self.fs.encode_url(uri), **self._request) as response:
            response.raise_for_status()
            async for chunk in response.content.iter_any():
                body += chunk
                if limit is not None and len(body) > limit:
                    break
        return bytes(body)

    def write(self, uri: str, data: bytes, headers: Headers, staging: str | None) -> Entry | None:
        raise NotImplementedError("a web address cannot be written")

    def children(self, folder: str) -> Iterator[Entry]:
        raise NotImplementedError("a web address cannot be listed")


class Bucket(Remote):
    """An object store: a write is atomic, and its library retries with backoff."""

    retries_itself = True

    def files(self, folder: str, delimiter: str | None = None, start: str = "") -> Iterator[Entry]:
        """Every file below `folder`; with a delimiter, its own files and folders."""
        scheme, bucket, prefix = locations.split(f"{folder}/{start}")
        root, token = f"{scheme}://{bucket}/", None
        while True:
            files, folders, token = self._page(bucket, prefix, delimiter, token)
            for key, found in files:
                if not key.endswith("/"):  # Consoles mark an empty folder with such an object.
                    yield _entry(root + key, found)
            yield from (Entry(root + key[:-1], is_folder=True) for key in folders)
            if not token:
                return

    def delete(self, uri: str) -> None:
        if not locations.split(uri)[2]:  # fsspec would remove the bucket.
            raise OSError(errno.EISDIR, "a bucket is not a file")
        super().delete(uri)

    def _page(
        self, bucket: str, prefix: str, delimiter: str | None, token: str | None
    ) -> tuple[list[tuple[str, dict[str, Any]]], list[str], str | None]:
        raise NotImplementedError


class Gcs(Bucket):
    """Google Cloud Storage, through its JSON API."""

    def __init__(self, location: str, options: dict[str, Any]) -> None:
        super().__init__(location, {"requests_timeout": _timeout()} | options)
        # When it finds no credentials, gcsfs silently becomes anonymous and stays so.
        if self.fs.credentials.method == "anon" and self.fs.credentials.token is None:
            self.fs.clear_instance_cache()
            raise PermissionError(
                "found no Google credentials; run `gcloud auth application-default login`, or for "
                'a public bucket give the storage options {"token": "anon"}'
            )
        # gcsfs logs a traceback for each fault that it then raises.
        logging.getLogger("gcsfs").addFilter(_has_no_traceback)

    def _filesystem(self, location: str) -> Any:
        # The class that fsspec would choose asks for each bucket's type over gRPC.
        from gcsfs.core import GCSFileSystem

        return GCSFileSystem

    def file_info(self, uri: str) -> Entry:
        return _entry(uri, self._object(uri))

    def open(self, uri: str) -> BinaryIO:
        # Stored with `gcloud storage cp -z`, an object is served unzipped and without ranges,
        # and a file opened on it would end at the zipped size.
        if self._object(uri).get("contentEncoding") == "gzip":
            return io.BytesIO(self.read(uri, None))
        return super().open(uri)

    def _object(self, uri: str) -> dict[str, Any]:
        _, bucket, key = locations.split(uri)
        if not key:
            return {"type": "directory"}
        return self.fs.call("GET", "b/{}/o/{}", bucket, key, json_out=True)

    def write(self, uri: str, data: bytes, headers: Headers, staging: str | None) -> Entry | None:
        return _entry(uri, self.upload(uri, data, headers))

    def generation(self, uri: str) -> int:
        return int(self._object(uri)["generation"])

    def delete_if(self, uri: str, generation: int) -> None:
        _, bucket, key = locations.split(uri)
        self.fs.call("DELETE", "b/{}/o/{}", bucket, key, ifGenerationMatch=str(generation))

    def upload(self, uri: str, data: bytes, headers: Headers, **query: str) -> dict[str, Any]:
        """Send the checksum with the data, so that GCS refuses a damaged upload.

        gcsfs compares checksums only afterwards, when the damaged object is already public.
        """
        _, bucket, key = locations.split(uri)
        digest = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        boundary = uuid.uuid4().hex
        fields = {"name": key, "md5Hash": digest, "contentType": headers.content_type}
        fields |= {"cacheControl": headers.cache_control} if headers.cache_control else {}
        head = (
            f"--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n"
            f"{json.dumps(fields)}\r\n"
            f"--{boundary}\r\nContent-Type: {headers.content_type}\r\n\r\n"
        )
        return self.fs.call(
            "POST",
            self.fs.base.replace("/storage/v1/", f"/upload/storage/v1/b/{bucket}/o"),
            uploadType="multipart",
            headers={"Content-Type": f"multipart/related; boundary={boundary}"},
            data=b"".join([head.encode(), data, f"\r\n--{boundary}--".encode()]),
            json_out=True,
            **query,
        )

    def _page(
        self, bucket: str, prefix: str, delimiter: str | None, token: str | None
    ) -> tuple[list[tuple[str, dict[str, Any]]], list[str], str | None]:
        query = {"prefix": prefix or None, "delimiter": delimiter, "pageToken": token}
        page = self.fs.call("GET", "b/{}/o", bucket, json_out=True, **query)
        files = [(item["name"], item) for item in page.get("items", [])]
        return files, page.get("prefixes", []), page.get("nextPageToken")


class S3(Bucket):
    """Amazon S3 and stores that speak its protocol."""

    def __init__(self, location: str, options: dict[str, Any]) -> None:
        # s3fs does not retry a cut connection when it reads a file in parts side by side.
        super().__init__(location, {"max_concurrency": 1} | options)
        # s3fs would cut a key at `?versionId=`.
        self.fs.split_path = lambda path: (*_bucket_and_key(path), None)

    def write(self, uri: str, data: bytes, headers: Headers, staging: str | None) -> Entry | None:
        more = {"CacheControl": headers.cache_control} if headers.cache_control else {}
        self.fs.pipe_file(uri, data, ContentType=headers.content_type, **more)
        return None

    def _page(
        self, bucket: str, prefix: str, delimiter: str | None, token: str | None
    ) -> tuple[list[tuple[str, dict[str, Any]]], list[str], str | None]:
        query = {"Prefix": prefix, "Delimiter": delimiter, "ContinuationToken": token}
        query = {name: value for name, value in query.items() if value}
        page = self.fs.call_s3("list_objects_v2", Bucket=bucket, **query, **self.fs.req_kw)
        files = [(item["Key"], item) for item in page.get("Contents", [])]
        folders = [item["Prefix"] for item in page.get("CommonPrefixes", [])]
        return files, folders, page.get("NextContinuationToken")


def _timeout() -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(sock_connect=STALL_SECONDS, sock_read=STALL_SECONDS)


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info


def _bucket_and_key(path: str) -> tuple[str, str]:
    bucket, _, key = path.removeprefix("s3://").partition("/")
    return bucket, key


def _entry(uri: str, found: dict[str, Any]) -> Entry:
    if found.get("type") == "directory":
        return Entry(uri, is_folder=True)
    size = found.get("size", found.get("Size"))
    size = None if size is None else int(size)
    times = (found.get(name) for name in ("updated", "LastModified", "mtime", "created"))
    time = next(filter(None, times), None)
    if isinstance(time, str):
        time = datetime.datetime.fromisoformat(time)
    modified = time.timestamp() if isinstance(time, datetime.datetime) else time
    return Entry(uri, size, _version(found, size, modified), modified)


def _version(found: dict[str, Any], size: int | None, modified: float | None) -> str | None:
    # CRC32C comes first because every GCS object has one, however it was uploaded or copied.
    for field in ("crc32c", "ETag", "etag", "generation"):
        if found.get(field):
            value = str(found[field]).strip('"')
            return f"{field.lower()}:{value}:{size}"
    time = modified or found.get("Last-Modified")
    return f"size-time:{size}:{time}" if time else None
