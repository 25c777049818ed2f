"""Protect each photo as it is uploaded to a private bucket, and publish it in another.

    python examples/on_upload.py --subscription projects/P/subscriptions/S --public gs://BUCKET

Other options are Beam's; docs/transforms.md has the command for Dataflow. A published name is the
upload's plus `.jpg` or `.png`, so that no two uploads share one. A photo that is weak or fails is
logged and not published. Deleting an upload leaves its published copy.
"""

import argparse
import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from dctshield import Protected, Settings
from dctshield_transforms import Failure, Protect
from dctshield_transforms.storage import Store


def publish_uploads(
    messages: beam.PCollection,
    public: str,
    settings: Settings,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """`messages` are the `PubsubMessage`s of a bucket's notifications."""
    outcomes = (
        messages
        | beam.FlatMap(uploaded, public)
        | Protect(settings, storage_options=storage_options)
    )
    _ = outcomes.protected | beam.Map(publish, public, Store(storage_options))
    _ = (
        (outcomes.weak | beam.MapTuple(as_failure), outcomes.failed)
        | beam.Flatten()
        | beam.MapTuple(lambda name, why: logging.warning("%r is not published: %s", name, why))
    )


def uploaded(message: Any, public: str) -> Iterator[tuple[str, str]]:
    """The object's name and location, if the message tells of a new file."""
    if message.attributes["eventType"] == "OBJECT_FINALIZE":
        upload = json.loads(message.data)
        location = f"gs://{upload['bucket']}/{upload['name']}"
        # The console makes a folder as an empty object. And our own files must not come back.
        if not location.endswith("/") and not location.startswith(f"{public}/"):
            yield upload["name"], location


def publish(element: tuple[str, Protected], public: str, store: Store) -> None:
    """Pub/Sub may repeat a message. The same file is then written again, which does no harm."""
    name, photo = element
    store.write(f"{public}/{name}{photo.suffix}", photo.data, f"image/{photo.format}")


def as_failure(name: str, photo: Protected) -> tuple[str, Failure]:
    return name, Failure("weak", f"its latent ratio is {photo.latent_ratio:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Protect uploads.", allow_abbrev=False)
    parser.add_argument("--subscription", required=True)
    parser.add_argument("--public", required=True)
    parser.add_argument("--device", default="auto")
    args, beam_flags = parser.parse_known_args()
    pipeline = beam.Pipeline(options=PipelineOptions(beam_flags, streaming=True))
    read = beam.io.ReadFromPubSub(subscription=args.subscription, with_attributes=True)
    publish_uploads(pipeline | read, args.public.rstrip("/"), Settings(device=args.device))
    pipeline.run().wait_until_finish()
