"""Runs against the GCS emulator and moto."""

import collections
import io
import json
import random
import types

import aiohttp
import fsspec
import gcsfs.retry
import pyarrow.parquet as pq
import pytest
from PIL import Image

import samples
import stores
from archives import QUICK, command, picture
from dctshield_transforms.storage import Store


@pytest.fixture(scope="module")
def gcs():
    with stores.gcs() as emulator:
        yield emulator


def protect(emulator, source, output, vae, *more):
    options = json.dumps(emulator.options)
    sides = ("--source-storage-options", options, "--output-storage-options", options)
    return command("protect", source, "--output", output, "--vae", vae, *QUICK, *sides, *more)


def table(store, folder):
    files = (pq.read_table(io.BytesIO(store.read(entry.uri))) for entry in store.files(folder))
    return [row for file in files for row in file.to_pylist()]


def test_gs_to_gs_and_again(gcs, tiny_vae, solver, monkeypatch):
    store, folder = Store(gcs.options), f"{gcs.url}/real"
    names = [f"{name}{n}.jpg" for name in ("astronaut", "chelsea", "coffee") for n in range(3)]
    for name in names:
        photo = samples.photo(name[:-5], (32 + 8 * int(name[-5]), 32))
        store.write(f"{folder}/{name}", samples.encoded(photo, "JPEG"))
    store.write(f"{folder}/cut.jpg", store.read(f"{folder}/{names[0]}")[:-200])
    store.write(f"{folder}/m.csv", "\n".join(["uri", *names, "cut.jpg", "absent.jpg"]).encode())

    printed = protect(gcs, f"{folder}/m.csv", f"{gcs.url}/out", tiny_vae)
    assert printed.status == 3, printed.err
    rows = table(store, f"{gcs.url}/out/results")
    outcomes = collections.Counter(row["error_kind"] or row["status"] for row in rows)
    assert outcomes == {"protected": 9, "truncated": 1, "missing": 1}
    for row in rows:
        if row["output_uri"]:
            assert row["source_version"].startswith("crc32c:")
            assert Image.open(io.BytesIO(store.read(row["output_uri"]))).format == "JPEG"
    assert solver.take() == (1, 9)

    asked, call = [], Store._call
    monkeypatch.setattr(Store, "_call", lambda s, uri, act: asked.append(uri) or call(s, uri, act))
    again = protect(gcs, f"{folder}/m.csv", f"{gcs.url}/out", tiny_vae, "--json")
    assert again.json["totals"]["unchanged"] == 9
    assert [uri for uri in asked if uri.endswith(".jpg")] == [f"{folder}/absent.jpg"]
    assert solver.take() == (0, 0)


def test_nothing_is_lost_when_a_fifth_of_the_calls_fail(gcs, tiny_vae, solver, monkeypatch):
    store = Store(gcs.options)
    for number in range(12):
        store.write(f"{gcs.url}/shaky/{number}.jpg", samples.encoded(picture(number), "JPEG"))
    real, dice = aiohttp.ClientSession._request, random.Random(0)
    calls, in_a_row = collections.Counter(), collections.Counter()

    async def shaky(session, method, url, **options):
        """Half the failures lose the request, and half lose the answer."""
        call, draw = (method, str(url), str(options.get("params"))), dice.random()
        fails = draw < 0.2 and in_a_row[call] < 4
        in_a_row[call] = (in_a_row[call] + 1) * fails
        calls[fails] += 1
        if not fails:
            return await real(session, method, url, **options)
        if draw < 0.1:
            (await real(session, method, url, **options)).close()
        raise aiohttp.ServerDisconnectedError

    async def no_pause(seconds):
        pass

    with monkeypatch.context() as patch:
        patch.setattr(aiohttp.ClientSession, "_request", shaky)
        quick = types.SimpleNamespace(**vars(gcsfs.retry.asyncio) | {"sleep": no_pause})
        patch.setattr(gcsfs.retry, "asyncio", quick)
        printed = protect(gcs, f"{gcs.url}/shaky", f"{gcs.url}/steady", tiny_vae)
    assert printed.status == 0, printed.err
    assert 0.15 < calls[True] / calls.total() < 0.25
    assert solver.take() == (1, 12)
    for folder in ("results", "current"):
        assert [row["status"] for row in table(store, f"{gcs.url}/steady/{folder}")] == [
            "protected"
        ] * 12
    options = ("--output-storage-options", json.dumps(gcs.options))
    assert command("verify", f"{gcs.url}/steady", "--json", *options).json["sound"] == 12


def test_s3_with_the_images_in_their_own_bucket(tiny_vae, caplog):
    with stores.s3() as s3:
        store, buckets = Store(s3.options), fsspec.filesystem("s3", **s3.options)
        buckets.mkdir("public")
        store.write(f"{s3.url}/in/a.jpg", samples.encoded(picture(0), "JPEG"))
        store.write(f"{s3.url}/in/b.png", samples.encoded(picture(1)))
        store.write(f"{s3.url}/in/m.csv", b"uri,preset\na.jpg,\nb.png,paper\nabsent.jpg,\n")
        public = ("--images-output", "s3://public", "--cache-control", "public, max-age=60")
        printed = protect(s3, f"{s3.url}/in/m.csv", f"{s3.url}/out", tiny_vae, *public)
        assert printed.status == 3, printed.err
        types_ = {
            key: buckets.info(key, refresh=True)["ContentType"] for key in buckets.find("public")
        }
        assert types_ == {"public/a.jpg": "image/jpeg", "public/b.png": "image/png"}

        # A later run remembers the header.
        more = ("--renditions", "16.webp,16.avif")
        protect(s3, f"{s3.url}/in/m.csv", f"{s3.url}/out", tiny_vae, *more)
        for key, kind in {
            "a.jpg": "jpeg",
            "_16/a.jpg.webp": "webp",
            "_16/b.png.avif": "avif",
        }.items():
            head = buckets.call_s3("head_object", Bucket="public", Key=key)
            assert head["ContentType"] == f"image/{kind}"
            assert head["CacheControl"] == "public, max-age=60"

        options = ("--output-storage-options", json.dumps(s3.options))
        assert command("verify", f"{s3.url}/out", "--json", *options).json["sound"] == 6
        stored = [
            store.read(e.uri) for e in store.files(f"{s3.url}/out") if e.uri.endswith(".json")
        ]
        rows = table(store, f"{s3.url}/out/results") + table(store, f"{s3.url}/out/current")
    assert len(stored) == 5
    assert s3.options["secret"] not in f"{stored} {rows} {printed} {caplog.text}"
