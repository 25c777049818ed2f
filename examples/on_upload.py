"""Keep a public bucket filled with protected copies of what is uploaded to a private one.

    python examples/on_upload.py --subscription projects/P/subscriptions/S \
        --public gs://PUBLIC --dead-letters gs://PRIVATE

The subscription carries the private bucket's notifications. Other options are Beam's, and
docs/transforms.md says how to run this on Dataflow.

Pub/Sub repeats messages and delivers them in any order. So a message is only a reason to look at an
upload: what is published always follows from the upload that is in the bucket now.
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
from dctshield_transforms.runtime import check_writable
from dctshield_transforms.storage import StorageError, Store, sha256

#: An upload's bucket, name and generation. Generation 0 says that it was deleted. It is a plain
#: tuple because workers cannot import a class from this script.
Upload = tuple[str, str, int]
#: The bytes and content type that each location should hold, or None for no file.
Files = dict[str, tuple[bytes, str] | None]


def publish_uploads(
    messages: beam.PCollection,
    public: str,
    settings: Settings,
    storage_options: Mapping[str, Any] | None = None,
    *,
    dead_letters: str,
) -> None:
    """`messages` are the `PubsubMessage`s of a bucket's notifications."""
    uploads = messages | beam.FlatMap(changed_upload, (public, dead_letters))
    outcomes = (
        uploads
        | "New" >> beam.Filter(lambda upload: upload[2] != 0)
        | "Locate" >> beam.Map(lambda upload: (upload, f"gs://{upload[0]}/{upload[1]}"))
        | Protect(settings, storage_options=storage_options)
    )
    deleted = uploads | "Deleted" >> beam.FlatMap(lambda u: [(u, None)] if u[2] == 0 else [])
    publisher = Publisher(Store(storage_options), public, dead_letters)
    # Each has a step of its own. Flattening them first would send whole photos through a shuffle.
    for name, results in {**outcomes._asdict(), "deleted": deleted}.items():
        _ = results | f"Settle {name}" >> beam.ParDo(publisher)


def changed_upload(message: Any, own_folders: tuple[str, ...]) -> Iterator[Upload]:
    """The upload that a message is about, if it was made, replaced or deleted."""
    about = message.attributes
    if about.get("eventType") == "OBJECT_FINALIZE":
        generation = int(about["objectGeneration"])
    elif about.get("eventType") in ("OBJECT_DELETE", "OBJECT_ARCHIVE"):
        generation = 0
    else:
        return
    location = f"gs://{about['bucketId']}/{about['objectId']}"
    # The console makes a folder as an empty object. And our own files must not come back.
    if not location.endswith("/") and not location.startswith(tuple(f"{f}/" for f in own_folders)):
        yield about["bucketId"], about["objectId"], generation


class Publisher(beam.DoFn):
    """Gives an upload its public copy or its dead letter, and removes whichever it had before."""

    def __init__(self, store: Store, public: str, dead_letters: str) -> None:
        self._store, self._public, self._dead_letters = store, public, dead_letters

    def process(self, element: tuple[Upload, Protected | Failure | None]) -> None:
        upload, outcome = element
        if isinstance(outcome, Failure) and outcome.kind in ("forbidden", "storage"):
            # The bucket will not say whether this upload is the latest, so no copy is touched.
            for location, file in self._dead_letter(upload, outcome).items():
                if file:
                    self._store.write(location, *file)
            return
        try:
            self._settle(upload, self._copies(upload, outcome) | self._dead_letter(upload, outcome))
        except StorageError as error:
            # Raising fails the bundle, which Dataflow tries again until it works. That is right
            # for an outage, but a name that can never be written would stall the stream.
            if error.kind == "transient":
                raise
            check_writable(self._store, self._public, error)
            self._settle(upload, self._dead_letter(upload, Failure("unwritable", str(error))))

    def _settle(self, upload: Upload, files: Files) -> None:
        """Make the store hold `files`, unless the upload has been replaced or deleted.

        The files' generations are noted before the upload is looked at, and each change is made
        only if its file still has that generation. So a slow worker cannot undo a quicker one's
        newer work: its write fails, and so does its bundle, which is then tried again.
        """
        bucket, name, generation = upload
        source = f"gs://{bucket}/{name}"
        before = {location: self._store.generation(location) for location in files}
        latest = self._store.generation(source)
        if latest not in (0, generation):
            return  # The newer upload has a message of its own.
        written = {}
        for location, file in files.items():
            if file and latest == generation:
                written[location] = self._store.write_if(location, before[location], *file)
            elif before[location]:
                self._store.delete_if(location, before[location])
        # A deletion in the last moment would have found nothing to remove.
        if written and self._store.generation(source) != generation:
            for location, ours in written.items():
                self._store.delete_if(location, ours)

    def _copies(self, upload: Upload, outcome: Protected | Failure | None) -> Files:
        """A copy's name is the upload's plus `.jpg` or `.png`, so no two uploads share one."""
        stem = f"{self._public}/{upload[1]}"
        files: Files = {f"{stem}.jpg": None, f"{stem}.png": None}
        if isinstance(outcome, Protected) and not outcome.weak:
            files[stem + outcome.suffix] = outcome.data, f"image/{outcome.format}"
        return files

    def _dead_letter(self, upload: Upload, outcome: Protected | Failure | None) -> Files:
        """A note of the cause, and a weak photo beside it. A hash makes a name that always fits."""
        source = f"gs://{upload[0]}/{upload[1]}"
        stem = f"{self._dead_letters}/{sha256(source.encode())}"
        files: Files = {f"{stem}.weak": None, f"{stem}.json": None}
        if isinstance(outcome, Protected) and outcome.weak:
            files[f"{stem}.weak"] = outcome.data, f"image/{outcome.format}"
            outcome = Failure("weak", f"latent_ratio {outcome.latent_ratio:.3f}")
        if isinstance(outcome, Failure):
            logging.warning("%r is not published: %s", source, outcome)
            note = {"upload": source, "generation": upload[2], **outcome._asdict()}
            files[f"{stem}.json"] = json.dumps(note).encode(), "application/json"
        return files


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Protect uploads.", allow_abbrev=False)
    parser.add_argument("--subscription", required=True)
    for option in ("--public", "--dead-letters"):
        parser.add_argument(option, required=True, type=lambda url: url.rstrip("/"))
    parser.add_argument("--device", default="auto")
    args, beam_flags = parser.parse_known_args()
    if not (args.public.startswith("gs://") and args.dead_letters.startswith("gs://")):
        parser.error("--public and --dead-letters must be gs:// URLs")
    if args.dead_letters.split("/")[2] == args.public.split("/")[2]:
        parser.error("--dead-letters holds weak photos, so it cannot be in the public bucket")
    pipeline = beam.Pipeline(options=PipelineOptions(beam_flags, streaming=True))
    read = beam.io.ReadFromPubSub(subscription=args.subscription, with_attributes=True)
    settings = Settings(device=args.device)
    publish_uploads(pipeline | read, args.public, settings, dead_letters=args.dead_letters)
    pipeline.run().wait_until_finish()
