import base64
import contextlib
import email
import errno
import hashlib
import http.server
import json
import os
import signal
import subprocess
import sys
import threading
import traceback
from urllib.parse import parse_qs, urlsplit

import fsspec
import pytest

import scripted_gcs
from dctshield_transforms.manifests import Input, read_manifests
from dctshield_transforms.storage import StorageError, Store, local, remote
from dctshield_transforms.storage import store as store_module


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(store_module, "BACKOFF", (0, 0, 0))
    with scripted_gcs.no_pauses():
        yield


@contextlib.contextmanager
def serving(answer):
    """A loopback server whose `answer(path)` gives a status, a body and perhaps its size.

    With no status, it hangs up. For an upload it is given the request's parts in place of the path.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(*answer(self.path))

        def do_POST(self):
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            body = self.rfile.read(int(self.headers["Content-Length"]))
            parts = email.message_from_bytes(head + body).get_payload()
            self.reply(*answer([part.get_payload(decode=True) for part in parts]))

        def reply(self, status, body, size=None):
            if not status:
                return
            self.send_response(status)
            if size:
                self.send_header("Content-Length", str(size))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def gcs_at(endpoint, **options):
    return Store({"token": "anon", "endpoint_url": endpoint, "project": "test", **options})


def failure(action, *args):
    with pytest.raises(StorageError) as raised:
        action(*args)
    return raised.value


@pytest.mark.parametrize(
    ("status", "kind"), [(404, "missing"), (403, "forbidden"), (503, "transient")]
)
def test_web_faults_are_sorted_and_hold_no_secret(status, kind):
    with serving(lambda path: (status, b"")) as host:
        url = host.replace("//", "//me:hunter2@") + "/a.jpg?token=hunter2"
        errors = [failure(Store().read, url), failure(Store().fetch, url)]
    for error in errors:
        assert error.kind == kind
        assert "hunter2" not in "".join(traceback.format_exception(error))


def test_a_transient_fault_is_retried():
    statuses = [200, 503, 429]
    with serving(lambda path: (statuses.pop(), b"photo")) as host:
        assert Store().read(f"{host}/a.jpg") == b"photo"


def reader(scheme, host):
    if scheme == "s3":
        options = {"key": "id", "secret": "made-up", "endpoint_url": host}
        return Store(options | {"config_kwargs": {"retries": {"max_attempts": 0}}}), "s3://b/a.jpg"
    return gcs_at(host), "gs://b/a.jpg" if scheme == "gs" else f"{host}/a.jpg"


@pytest.mark.parametrize("scheme", ["http", "gs", "s3"])
def test_a_download_that_is_cut_is_tried_again(scheme):
    bodies = [b"photo", b"pho"]
    with serving(lambda path: (200, bodies.pop(), 5)) as host:
        store, uri = reader(scheme, host)
        assert store.read(uri) == b"photo"


@pytest.mark.parametrize("scheme", ["http", "gs"])
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((200, b"pho", 5), "the server's answer was cut short or garbled"),
        ((None, b""), "the server's answer was cut short or garbled"),
        ((500, b""), "the server answered 500 Internal Server Error"),
        ((502, b""), "the server answered 502 Bad Gateway"),
    ],
)
def test_a_servers_lasting_fault_is_transient_and_named(scheme, answer, cause):
    with serving(lambda path: answer) as host:
        store, uri = reader(scheme, host)
        errors = [failure(store.read, uri), failure(store.fetch, uri)]
    assert [(error.kind, str(error)) for error in errors] == [("transient", f"{uri}: {cause}")] * 2


def test_the_limit_holds_when_a_server_declares_no_size():
    with serving(lambda path: (200, bytes(5000))) as host:
        assert failure(Store().read, f"{host}/a.jpg", 1000).kind == "too_large"


def test_a_web_manifest_may_name_only_its_own_host():
    with serving(lambda path: (200, b"uri\na.jpg\nhttp://other.invalid/a\ngs://b/a\n")) as host:
        rows = list(read_manifests(f"{host}/m.csv?X-Amz-Signature=hunter2"))
    assert [row.error_kind for row in rows] == [None, "not_allowed", "not_allowed"]
    assert (rows[0].manifest_uri, rows[0].source_uri) == (f"{host}/m.csv", f"{host}/a.jpg")


def test_options_stay_out_of_errors_and_reprs():
    with serving(lambda path: (403, {"error": {"message": "hunter2 is wrong"}})) as host:
        store = gcs_at(host, session_kwargs={"headers": {"x-key": "hunter2"}})
        error = failure(store.read, "gs://b/a.jpg")
    assert error.kind == "forbidden"
    assert "is wrong" in str(error)
    assert "hunter2" not in f"{error!r} {store!r} {Input('gs://b', store)!r}"


def test_a_listing_is_fetched_a_page_at_a_time():
    asked = []

    def answer(path):
        page = int(parse_qs(urlsplit(path).query).get("pageToken", ["0"])[0])
        asked.append(page)
        items = [{"name": f"p/{page}.jpg", "size": "1", "generation": "7"}, {"name": "p/"}]
        return 200, {"items": items} | ({"nextPageToken": str(page + 1)} if page < 2 else {})

    with serving(answer) as host:
        entries = gcs_at(host).files("gs://b/p")
        assert (next(entries)[:3], asked) == (("gs://b/p/0.jpg", 1, "generation:7:1"), [0])
        assert [entry.uri for entry in entries] == ["gs://b/p/1.jpg", "gs://b/p/2.jpg"]


def test_an_object_that_gcs_unzips_is_read_past_its_stored_size():
    found = {"name": "m.csv", "size": "5", "contentEncoding": "gzip"}
    with (
        serving(lambda path: (200, b"uri\na.jpg\n" if "alt=media" in path else found)) as host,
        gcs_at(host).open("gs://b/m.csv") as file,
    ):
        assert file.read() == b"uri\na.jpg\n"


def test_gcs_can_refuse_a_damaged_upload_which_is_then_sent_again():
    damage, stored = [b"", b"!"], []

    def answer(parts):
        data = parts[1] + damage.pop()
        digest = base64.b64encode(hashlib.md5(data).digest()).decode()
        if json.loads(parts[0]).get("md5Hash", digest) != digest:
            message = f'Provided MD5 hash doesn\'t match calculated MD5 hash "{digest}".'
            return 400, {"error": {"message": message}}
        stored.append(data)
        return 200, {}

    with serving(answer) as host:
        gcs_at(host).write("gs://b/a.jpg", b"photo")
    assert stored == [b"photo"]


def test_gcs_is_reached_without_grpc_whatever_the_environment():
    script = (
        "from dctshield_transforms.storage import Store\n"
        "options = {'token': 'anon', 'endpoint_url': 'http://127.0.0.1:1', 'project': 'test'}\n"
        "print(type(Store(options)._backend('gs://b/a').fs).__module__)"
    )
    env = os.environ | {"GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "true"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env) == b"gcsfs.core\n"


@pytest.mark.parametrize(("bucket", "tries"), [(False, 4), (True, 6)])
def test_a_stalled_download_is_given_up_and_named(monkeypatch, caplog, bucket, tries):
    monkeypatch.setattr(remote, "STALL_SECONDS", 0.1)
    over = threading.Event()
    asked = []

    def answer(path):
        asked.append(path)
        over.wait()
        return 200, b""

    with serving(answer) as host:
        uri = "gs://b/a.jpg" if bucket else f"{host}/a.jpg"
        error = failure(gcs_at(host).read, uri)
        over.set()
    assert str(error) == f"{uri}: the server stopped answering"
    assert len(asked) <= tries
    assert bucket or f"{uri} has stalled" in caplog.text


def test_an_outage_logs_no_traceback(caplog):
    with serving(lambda path: (503, b"")) as host:
        assert "gs://b/a.jpg" in str(failure(gcs_at(host).read, "gs://b/a.jpg"))
    assert "Traceback" not in caplog.text


def test_a_missing_extra_is_named(monkeypatch):
    def absent(scheme):
        raise ImportError("Install s3fs")

    monkeypatch.setattr(fsspec, "get_filesystem_class", absent)
    assert "dctshield[s3]" in str(failure(Store().read, "s3://b/a.jpg"))
    assert failure(Store().read, "nonsense://b/a.jpg").kind == "unsupported"


def test_a_full_disk_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def full(handle):
        raise OSError(errno.ENOSPC, "No space left on device")

    Store().write(f"{tmp_path}/a", b"old")
    monkeypatch.setattr(os, "fsync", full)
    assert failure(Store().write, f"{tmp_path}/a", b"new").kind == "disk_full"
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_killed_writer_leaves_nothing_in_the_folder(tmp_path, call):
    Store().write(f"{tmp_path}/images/a", b"old")
    script = (
        "import os; from dctshield_transforms.storage import Store\n"
        f"os.{call} = lambda *args: os.kill(os.getpid(), 9)\n"
        "Store().write('images/a', b'new', staging='drafts')"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    )
    assert [path.read_bytes() for path in (tmp_path / "images").iterdir()] == [b"old"]
    assert [entry.uri for entry in Store().files(str(tmp_path))] == [f"{tmp_path}/images/a"]


def test_a_disk_that_folds_case_never_trades_one_file_for_another(tmp_path, monkeypatch):
    Store().write(f"{tmp_path}/a.JPG", b"first")
    monkeypatch.setattr(local.os.path, "exists", lambda path: True)  # As any spelling would.
    assert failure(Store().write, f"{tmp_path}/a.jpg", b"second").kind == "bad_location"
    Store().write(f"{tmp_path}/a.JPG", b"again")
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("a.JPG", b"again")]


def test_nor_one_folder_for_another(tmp_path, monkeypatch):
    (tmp_path / "trip").mkdir()
    with contextlib.suppress(FileExistsError):
        (tmp_path / "TRIP").symlink_to("trip")
    monkeypatch.setattr(os, "listdir", lambda folder: ["trip"])
    Store().write(f"{tmp_path}/trip/a.jpg", b"first", staging=f"{tmp_path}/drafts")
    with pytest.raises(StorageError, match="another letter case"):
        Store().write(f"{tmp_path}/TRIP/a.jpg", b"second", staging=f"{tmp_path}/drafts")
    assert (tmp_path / "trip/a.jpg").read_bytes() == b"first"


def test_a_file_that_cannot_be_examined_is_still_listed(tmp_path, monkeypatch):
    def locked(self, path):
        raise PermissionError(errno.EACCES, "Permission denied")

    (tmp_path / "a.jpg").touch()
    monkeypatch.setattr(local.LocalDisk, "info", locked)
    assert [entry.uri for entry in Store().files(str(tmp_path))] == [f"{tmp_path}/a.jpg"]


def test_a_pipe_is_refused_rather_than_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    assert failure(Store().read, f"{tmp_path}/a.jpg").kind == "bad_location"
