"""A small GCS on loopback, in this process, whose faults a test can script.

Unlike the emulator in stores.py, it keeps generations and honours preconditions.
"""

import contextlib
import email
import http.server
import itertools
import json
import re
import threading
import types
from typing import NamedTuple
from unittest import mock
from urllib.parse import parse_qsl, unquote, urlsplit


class Stored(NamedTuple):
    data: bytes
    generation: int
    content_type: str


class Gcs:
    def __init__(self, buckets):
        self.buckets = set(buckets)
        #: By `bucket/name`.
        self.objects = {}
        #: Is given `info`, `read`, `write` or `delete`, and `bucket/name`, before each request is
        #: served. It may return an HTTP status to answer with instead.
        self.fault = lambda action, path: None
        #: The storage options that reach it.
        self.options = {}
        self._generations = itertools.count(1000)
        self._lock = threading.RLock()

    def put(self, path, data, content_type="image/jpeg"):
        """Store an object, and return its generation."""
        with self._lock:
            self.objects[path] = Stored(data, next(self._generations), content_type)
            return self.objects[path].generation

    def below(self, bucket):
        found = ((*path.split("/", 1), stored) for path, stored in self.objects.items())
        return {name: stored for holder, name, stored in found if holder == bucket}

    def answer(self, action, path, precondition, upload):
        if status := self.fault(action, path):
            return status, {"error": {"message": "scripted fault"}}
        bucket, _, name = path.partition("/")
        with self._lock:
            stored = self.objects.get(path)
            if bucket in self.buckets and not name:
                return 200, {"name": bucket}
            if bucket not in self.buckets or not (stored or action == "write"):
                return 404, {}
            if precondition and int(precondition) != (stored.generation if stored else 0):
                return 412, {}
            if action == "read":
                return 200, stored.data
            if action == "delete":
                del self.objects[path]
                return 204, b""
            if action == "write":
                self.put(path, *upload)
            data, generation, _ = self.objects[path]
        return 200, {"name": name, "size": str(len(data)), "generation": str(generation)}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query, upload = dict(parse_qsl(url.query)), None
        bucket, name = re.search(r"/v1/b/([^/]+)(?:/o/?(.*))?", url.path).groups()
        name, action = unquote(name or ""), "read" if query.get("alt") == "media" else "info"
        if self.command == "POST":
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            body = self.rfile.read(int(self.headers["Content-Length"]))
            resource, file = email.message_from_bytes(head + body).get_payload()
            name = json.loads(resource.get_payload())["name"]
            upload = file.get_payload(decode=True), file.get_content_type()
        action = {"POST": "write", "DELETE": "delete"}.get(self.command, action)
        precondition = query.get("ifGenerationMatch")
        status, body = self.server.gcs.answer(action, f"{bucket}/{name}", precondition, upload)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    do_POST = do_DELETE = do_GET

    def log_message(self, *args):
        pass


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def serving(*buckets):
    """The server, with gcsfs's pauses between retries taken out."""
    with _Server(("127.0.0.1", 0), _Handler) as server, no_pauses():
        server.gcs = Gcs(buckets)
        endpoint = f"http://127.0.0.1:{server.server_port}"
        server.gcs.options = {"token": "anon", "endpoint_url": endpoint, "project": "test"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.gcs
        finally:
            server.shutdown()


def no_pauses():
    import gcsfs.retry

    async def no_pause(seconds):
        pass

    quick = types.SimpleNamespace(**vars(gcsfs.retry.asyncio) | {"sleep": no_pause})
    return mock.patch.object(gcsfs.retry, "asyncio", quick)
