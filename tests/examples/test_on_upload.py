import json
import math
import runpy
import shlex
import sys

import apache_beam as beam
import gcsfs
from apache_beam.io.gcp.pubsub import PubsubMessage
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream as Stream

import deployment
import samples
import stores
from dctshield import Settings
from dctshield.photos import is_marked

EXAMPLE = deployment.ROOT / "examples/on_upload.py"


def notification(bucket, name, event="OBJECT_FINALIZE"):
    """A message of the payload format JSON_API_V1: the object's resource, with its attributes."""
    generation, time = "1798704000123456", "2026-12-31T08:00:00.123Z"
    resource = {
        "kind": "storage#object",
        "id": f"{bucket}/{name}/{generation}",
        "name": name,
        "bucket": bucket,
        "generation": generation,
        "metageneration": "1",
        "contentType": "image/jpeg",
        "timeCreated": time,
        "updated": time,
        "storageClass": "STANDARD",
        "size": "1234",
    }
    attributes = {
        "notificationConfig": f"projects/_/buckets/{bucket}/notificationConfigs/1",
        "eventType": event,
        "payloadFormat": "JSON_API_V1",
        "bucketId": bucket,
        "objectId": name,
        "objectGeneration": generation,
        "eventTime": time,
    }
    return PubsubMessage(json.dumps(resource).encode(), attributes)


def test_uploads_reach_the_public_bucket_protected(tiny_vae, caplog):
    publish_uploads = runpy.run_path(EXAMPLE)["publish_uploads"]
    photo = samples.encoded(samples.photo(size=(32, 32)), "JPEG")
    uploads = {"trip/a b.jpg": photo, "cut.jpg": photo[:-200], "touched.jpg": photo}
    stream = (
        Stream()
        .add_elements([notification("uploads", name) for name in ("trip/", "trip/a b.jpg")])
        .add_elements([notification("uploads", "touched.jpg", "OBJECT_METADATA_UPDATE")])
        .add_elements([notification("uploads", name) for name in ("cut.jpg", "trip/a b.jpg")])
        .add_elements([notification("public", "trip/a b.jpg.jpg")])
        .advance_watermark_to_infinity()
    )
    settings = Settings(preset="fast", steps=2, max_ratio=math.inf, vae=tiny_vae)
    flags = ["--runner=BundleBasedDirectRunner", "--streaming"]
    with stores.gcs("uploads") as emulator:
        buckets = gcsfs.GCSFileSystem(**emulator.options, use_listings_cache=False)
        buckets.mkdir("public")
        buckets.pipe({f"uploads/{name}": data for name, data in uploads.items()})
        with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
            publish_uploads(pipeline | stream, "gs://public", settings, emulator.options)
        [published] = buckets.find("public")
        assert published == "public/trip/a b.jpg.jpg"
        assert is_marked(buckets.cat(published))
        assert buckets.info(published)["contentType"] == "image/jpeg"
    [logged] = [message for message in caplog.messages if "is not published" in message]
    assert "'cut.jpg'" in logged
    assert "truncated" in logged


def test_the_manuals_dataflow_command_builds_a_streaming_gpu_job(monkeypatch):
    page = (deployment.ROOT / "docs/transforms.md").read_text().replace("\\\n", "")
    [line] = [line for line in page.splitlines() if line.startswith("python examples/on_upload")]
    monkeypatch.setattr(sys, "argv", [*shlex.split(line)[1:], *deployment.DRY_RUN])
    with deployment.dry_runs() as jobs:
        runpy.run_path(EXAMPLE, run_name="__main__")
    [job] = jobs
    options = job.options.get_all_options()
    assert options["streaming"]
    assert any("nvidia-l4" in option for option in options["dataflow_service_options"])
    assert deployment.step(job, "Protect/Solve/ParDo(_Solve)")
