"""The upload example on a streaming runner, which tries a failed bundle four times."""

import dataclasses
import functools
import json
import logging
import runpy
import shlex
import sys

import apache_beam as beam
import pytest
from apache_beam.io.gcp.pubsub import PubsubMessage
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream as Stream

import deployment
import samples
import scripted_gcs
from archives import picture
from dctshield import Settings
from dctshield.photos import is_marked, read_photo
from dctshield_transforms import Protect
from stand_ins import PlainShield

EXAMPLE = deployment.ROOT / "examples/on_upload.py"
#: `terraform test` checks that the module's `upload_command` is exactly this.
COMMAND = (deployment.ROOT / "infra/terraform/tests/upload_command.txt").read_text()
WEAK, TRANSPARENT = 8, 12


class ByWidth(PlainShield):
    """A photo's width says whether it is to be weak, or a PNG."""

    def protect(self, photo, **options):
        width = photo.size[0]
        kind = "png" if width == TRANSPARENT else "jpeg"
        result = super().protect(photo, **options)
        return dataclasses.replace(result, weak=width == WEAK, format=kind)


def photo(width=32):
    return samples.encoded(picture(0, (width, 16)), "JPEG")


def notification(event, name, generation, bucket="uploads"):
    attributes = {
        "notificationConfig": f"projects/_/buckets/{bucket}/notificationConfigs/1",
        "eventType": f"OBJECT_{event}",
        "payloadFormat": "JSON_API_V1",
        "bucketId": bucket,
        "objectId": name,
        "objectGeneration": str(generation),
    }
    resource = {"bucket": bucket, "name": name, "generation": str(generation)}
    return PubsubMessage(json.dumps(resource).encode(), attributes)


class Site:
    """Three buckets, and the example's pipeline between them."""

    def __init__(self, gcs):
        self.gcs = gcs

    def upload(self, name, data):
        return notification("FINALIZE", name, self.gcs.put(f"uploads/{name}", data))

    def delete(self, name, event="DELETE"):
        return notification(event, name, self.gcs.objects.pop(f"uploads/{name}").generation)

    def deliver(self, *bundles):
        stream = Stream()
        for messages in bundles:
            stream.add_elements(messages)
        publish = runpy.run_path(EXAMPLE)["publish_uploads"]
        flags = ["--runner=BundleBasedDirectRunner", "--streaming"]
        with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
            messages = pipeline | stream.advance_watermark_to_infinity()
            publish(messages, "gs://public", Settings(), self.gcs.options, dead_letters="gs://dead")

    def public(self):
        """The width of each public file."""
        files = self.gcs.below("public").items()
        return {name: read_photo(file.data, Settings()).size[0] for name, file in files}

    def dead(self):
        """The kind in each dead letter, by its upload's name."""
        files = self.gcs.below("dead").items()
        notes = [json.loads(file.data) for name, file in files if name.endswith(".json")]
        return {note["upload"].removeprefix("gs://uploads/"): note["kind"] for note in notes}

    def once(self, action, path, meanwhile):
        """Call `meanwhile` just before the first such request is served."""

        def fault(*request):
            if request == (action, path):
                self.gcs.fault = lambda *_: None
                meanwhile()

        self.gcs.fault = fault


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr("dctshield_transforms.Protect", functools.partial(Protect, shield=ByWidth))
    with scripted_gcs.serving("uploads", "public", "dead") as gcs:
        yield Site(gcs)


def test_each_upload_is_published_or_has_a_dead_letter(site):
    long, sound = "n" * 1022, site.upload("trip/a b#1.jpg", photo())
    site.gcs.fault = lambda _, path: (
        400 if len(path.partition("/")[2]) > 1024 else 403 if path == "uploads/locked" else None
    )
    site.deliver(
        [site.upload("trip/", b""), sound, site.upload("weak", photo(WEAK))],
        [notification("METADATA_UPDATE", "trip/a b#1.jpg", 1), PubsubMessage(b"a stray", {})],
        [site.upload("cut", photo()[:-30]), site.upload(long, photo()), sound],
        [site.upload("locked", photo()), notification("FINALIZE", "ours.jpg", 1, "public")],
    )
    [(name, published)] = site.gcs.below("public").items()
    assert (name, published.content_type) == ("trip/a b#1.jpg.jpg", "image/jpeg")
    assert is_marked(published.data)
    kinds = {"weak": "weak", "cut": "truncated", long: "unwritable", "locked": "forbidden"}
    assert site.dead() == kinds
    assert sum(is_marked(file.data) for file in site.gcs.below("dead").values()) == 1


@pytest.mark.parametrize(("bucket", "status"), [("uploads", 503), ("", 403), ("public", 403)])
def test_an_outage_in_the_middle_of_a_stream_loses_no_upload(site, bucket, status, monkeypatch):
    """It begins at the first request for a middle photo, and lasts until a bundle has failed."""
    states = []

    def fault(action, path):
        if not states and path.startswith(bucket) and "middle" in path:
            states.append("down")
        return states == ["down"] and path.startswith(bucket) and status

    site.gcs.fault = fault
    runner_log = logging.getLogger("apache_beam.runners.direct.executor")
    monkeypatch.setattr(runner_log, "error", lambda *_, **__: states.append("up"))
    names = [[f"{part}{n}" for n in range(3)] for part in ("first", "middle", "last")]
    bundles = [[site.upload(name, photo()) for name in part] for part in names]
    bundles[1].append(site.upload("middle cut", photo()[:-30]))
    site.deliver(*bundles)
    assert sorted(site.public()) == sorted(f"{name}.jpg" for part in names for name in part)
    assert site.dead() == {"middle cut": "truncated"}
    assert states[:2] == ["down", "up"]


def test_what_is_public_follows_the_latest_upload(site):
    names = ["deleted", "archived", "now weak", "now a png", "replaced"]
    first = [site.upload(name, photo()) for name in names]
    site.deliver([*first, site.upload("mended", b"junk"), site.upload("withdrawn", photo(WEAK))])
    assert len(site.public()) == len(names)

    old_one_gone, new_one = site.delete("replaced"), site.upload("replaced", photo(20))
    site.deliver(
        [site.delete("deleted"), site.delete("archived", "ARCHIVE"), site.delete("withdrawn")],
        [site.upload("now weak", photo(WEAK)), site.upload("now a png", photo(TRANSPARENT))],
        [site.upload("mended", photo()), new_one],
        [old_one_gone, *first],  # Late, and repeated.
    )
    assert site.public() == {"now a png.png": TRANSPARENT, "replaced.jpg": 20, "mended.jpg": 32}
    assert site.dead() == {"now weak": "weak"}
    assert len(site.gcs.below("dead")) == 2


def test_a_slow_worker_does_not_overwrite_a_newer_upload(site):
    def overtake():
        site.upload("a", photo(20))
        site.gcs.put("public/a.jpg", photo(20))

    site.once("write", "public/a.jpg", overtake)
    site.deliver([site.upload("a", photo())])
    assert site.public() == {"a.jpg": 20}


def test_nor_publish_one_that_was_deleted_in_the_last_moment(site):
    site.once("write", "public/a.jpg", lambda: site.delete("a"))
    site.deliver([site.upload("a", photo())])
    assert site.public() == {}


def run_command(monkeypatch, *more):
    monkeypatch.setattr(sys, "argv", [*shlex.split(COMMAND)[1:], *deployment.DRY_RUN, *more])
    with deployment.dry_runs() as jobs:
        runpy.run_path(EXAMPLE, run_name="__main__")
    return jobs


def test_the_modules_command_builds_a_private_streaming_gpu_job(monkeypatch):
    [job] = run_command(monkeypatch)
    options = job.options.get_all_options()
    assert options["streaming"]
    assert any("nvidia-l4" in option for option in options["dataflow_service_options"])
    assert options["use_public_ips"] is False
    assert options["service_account_email"].startswith("dctshield-uploads@")
    assert (
        options["subnetwork"] == deployment.REQUEST["launchParameter"]["environment"]["subnetwork"]
    )
    assert options["sdk_container_image"] == deployment.PARAMETERS["sdk_container_image"]
    assert deployment.step(job, "Protect/Solve/ParDo(_Solve)")


def test_dead_letters_cannot_be_public(monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run_command(monkeypatch, "--public=gs://site/photos", "--dead-letters=gs://site/dead")
    assert "cannot be in the public bucket" in capsys.readouterr().err
