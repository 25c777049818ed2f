"""`Protect` in batch and streaming pipelines."""

import collections
import dataclasses
import math
import os
import subprocess
import sys
import threading

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import window
from PIL import Image

import samples
from archives import picture
from dctshield import PhotoError, Settings, SettingsError, Shield, WorkerError
from dctshield.photos import MAX_SIDECAR_BYTES, is_marked
from dctshield_transforms import Immunize, Protect, Run
from dctshield_transforms.runtime.process import Runtime
from dctshield_transforms.runtime.protector import Protector
from dctshield_transforms.storage import Store
from stand_ins import PlainShield, WatchedShield

BATCH = ("--runner=FnApiRunner", "--direct_num_workers=2", "--direct_running_mode=multi_threading")
STREAMING = ("--runner=BundleBasedDirectRunner", "--streaming")


def pipeline(flags):
    return beam.Pipeline(options=PipelineOptions(list(flags)))


def photo(seed=0, size=(32, 32)):
    return samples.encoded(picture(seed, size), "JPEG")


def placed(element, at=beam.DoFn.TimestampParam, within=beam.DoFn.WindowParam):
    return element[0], int(at), int(within.start)


@pytest.fixture
def quick(tiny_vae):
    return Settings(preset="fast", steps=2, max_ratio=math.inf, device="cpu", vae=tiny_vae)


@pytest.fixture
def mixed(tmp_path):
    """Elements of every kind, each with the outcome that it should have."""
    left = Image.new("L", (32, 32))
    left.paste(255, (0, 0, 8, 32))
    left.save(tmp_path / "mask.png")
    (tmp_path / "a.jpg").write_bytes(photo(1))
    return [
        (("bytes", photo()), "protected"),
        (("location", f"{tmp_path}/a.jpg", None), "protected"),
        (("mask as bytes", tmp_path / "a.jpg", samples.encoded(left, "PNG")), "protected"),
        (("mask's location", photo(1), f"{tmp_path}/mask.png"), "protected"),
        (("cut", photo()[:-30]), "truncated"),
        (("absent", f"{tmp_path}/absent.jpg"), "missing"),
        (("no mask", photo(), f"{tmp_path}/absent.png"), "mask_unreachable"),
        (("null", None), "bad_row"),
    ]


def assert_outcomes(outcomes, mixed):
    files = outcomes.protected | beam.MapTuple(lambda k, v: (k, is_marked(v.data) and "protected"))
    kinds = outcomes.failed | beam.MapTuple(lambda key, failure: (key, failure.kind))
    found = (files, kinds, outcomes.weak) | beam.Flatten()
    assert_that(found, equal_to([(element[0], wanted) for element, wanted in mixed]))


def test_a_windowed_stream_keeps_each_window_and_timestamp(quick, mixed, solver):
    masked, stream = [], Stream()
    solver.before = lambda photo: masked.append(0 if photo.mask is None else photo.mask.mean())
    for start in (0, 4):
        timed = enumerate(mixed[start : start + 4], start)
        stream.add_elements([window.TimestampedValue(m[0], 7 * n) for n, m in timed])
        stream.advance_watermark_to(7 * start)
    with pipeline(STREAMING) as graph:
        outcomes = (
            graph
            | stream.advance_watermark_to_infinity()
            | beam.WindowInto(window.FixedWindows(10))
            | Protect(quick, shield=WatchedShield)
        )
        assert_outcomes(outcomes, mixed)
        places = tuple(outcomes) | "All" >> beam.Flatten() | beam.Map(placed)
        wanted = [(m[0][0], 7 * n, 7 * n // 10 * 10) for n, m in enumerate(mixed)]
        assert_that(places, equal_to(wanted), label="Places")
    assert solver.take() == (1, 4)
    assert sorted(masked) == [0, 0, 0.25, 0.25]


def test_a_quiet_stream_holds_no_photo_back(quick, solver):
    """The window closes after its only photo. One that waited for a batch would come too late."""
    stream = Stream().add_elements([window.TimestampedValue(("only", photo()), 1)])
    stream.advance_watermark_to(100).add_elements([window.TimestampedValue(("next", photo()), 101)])
    with pipeline(STREAMING) as graph:
        outcomes = (
            graph
            | stream.advance_watermark_to_infinity()
            | beam.WindowInto(window.FixedWindows(10))
            | Protect(dataclasses.replace(quick, batch_size=8), shield=WatchedShield)
        )
        grouped = outcomes.protected | beam.GroupByKey() | beam.Map(placed)
        assert_that(grouped, equal_to([("only", 9, 0), ("next", 109, 100)]))


def test_two_workers_and_two_transforms_share_one_model(quick, mixed, solver):
    strict = dataclasses.replace(quick, max_ratio=1e-6, max_side=16)
    graph = pipeline(BATCH)
    elements = graph | beam.Create([element for element, _ in mixed])
    assert_outcomes(elements | "Full" >> Protect(quick, shield=WatchedShield), mixed)
    small = (elements | "Small" >> Protect(strict, shield=WatchedShield)).weak
    widths = small | beam.MapTuple(lambda _, result: result.width)
    assert_that(widths, equal_to([16] * 4), label="Widths")
    counters = collections.Counter()
    for counter in graph.run().metrics().query()["counters"]:
        counters[counter.key.metric.name] += counter.result
    assert counters == {
        "model_loads": 1,
        "photos_protected": 4,
        "photos_weak": 4,
        "photos_failed": 8,
    }
    assert solver.take() == (1, 8)


def test_another_encoder_gets_another_model(quick):
    runtime = Runtime()
    changes = [{}, {"preset": "strong", "metadata": "none"}, {"vae": "other"}, {"tuning": "off"}]
    first, *others = (
        Protector(runtime, dataclasses.replace(quick, **change), Store()).model
        for change in changes
    )
    assert [model is first for model in others] == [True, False, False]


def test_the_photos_of_one_bundle_are_at_the_solver_together(quick, solver):
    together = threading.Barrier(3, timeout=60)
    solver.before = lambda _: together.wait()
    with pipeline(["--runner=FnApiRunner"]) as graph:
        elements = graph | beam.Create([(n, photo(n)) for n in range(3)], reshuffle=False)
        keys = (elements | Protect(quick, shield=WatchedShield)).protected | beam.Keys()
        assert_that(keys, equal_to([0, 1, 2]))


def test_a_photo_in_several_windows_is_solved_once(quick, solver):
    with pipeline(BATCH) as graph:
        outcomes = (
            graph
            | beam.Create([12, 31])
            | beam.Map(lambda at: window.TimestampedValue((at, photo(at)), at))
            | beam.WindowInto(window.SlidingWindows(20, 10))
            | Protect(quick, shield=WatchedShield)
        )
        wanted = [(12, 12, 0), (12, 12, 10), (31, 31, 20), (31, 31, 30)]
        assert_that(outcomes.protected | beam.Map(placed), equal_to(wanted))
    assert solver.solved == 2


def test_a_solver_that_fails_for_all_fails_the_bundle_and_blames_no_photo(quick, solver):
    def fail(_):
        raise PhotoError("non_finite", "NaN loss")

    solver.before = fail
    graph = pipeline(["--runner=FnApiRunner"])
    _ = graph | beam.Create([("a", photo())]) | Protect(quick, shield=WatchedShield)
    with pytest.raises(WorkerError, match="even a small, sound photo fails"):
        graph.run()


def test_a_sidecar_reaches_the_decoder(tmp_path):
    turn = (
        b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description '
        b'xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="6"/></rdf:RDF>'
    )
    (tmp_path / "a.xmp").write_bytes(turn)
    (tmp_path / "huge.xmp").write_bytes(bytes(MAX_SIDECAR_BYTES + 1))
    cases = [
        (None, 32),
        (turn, 16),
        (tmp_path / "a.xmp", 16),
        (turn[:-9], "sidecar_unreadable"),
        (tmp_path / "huge.xmp", "sidecar_unreadable"),
        (tmp_path / "absent.xmp", "sidecar_unreachable"),
    ]
    elements = [(n, photo(size=(32, 16)), None, case[0]) for n, case in enumerate(cases)]
    with pipeline(["--runner=FnApiRunner"]) as graph:
        outcomes = graph | beam.Create(elements) | Protect(shield=PlainShield)
        widths = outcomes.protected | beam.MapTuple(lambda n, result: (n, result.width))
        kinds = outcomes.failed | beam.MapTuple(lambda n, failure: (n, failure.kind))
        wanted = [(n, case[1]) for n, case in enumerate(cases)]
        assert_that((widths, kinds) | beam.Flatten(), equal_to(wanted))


def test_a_weak_rendition_never_comes_out_as_protected(quick, solver):
    def weaken(photo, result):
        small = dataclasses.replace(result.renditions["16"], weak=photo.size[0] == 40)
        return dataclasses.replace(result, renditions={"16": small})

    solver.after = weaken
    earlier = Shield(quick).protect(photo()).data
    elements = [("new", photo()), ("earlier", earlier), ("weak", photo(size=(40, 40)))]
    settings = dataclasses.replace(quick, renditions="16")
    with pipeline(["--runner=FnApiRunner"]) as graph:
        outcomes = graph | beam.Create(elements) | Protect(settings, shield=WatchedShield)
        made = outcomes.protected | beam.MapTuple(lambda k, p: (k, p.copied, list(p.renditions)))
        assert_that(made, equal_to([("new", False, ["16"]), ("earlier", True, ["16"])]))
        assert_that(outcomes.weak | beam.Keys(), equal_to(["weak"]), label="Weak")


def test_one_file_of_a_photo_can_be_solved_alone(quick):
    settings = dataclasses.replace(quick, renditions="16")
    protector = Protector(Runtime(), settings, Store())
    with protector.decoded(photo()) as decoded:
        files = [protector.solve_file(decoded, which) for which in (None, *settings.renditions)]
    assert [(file.width, file.renditions) for file in files] == [(32, {}), (16, {})]


def test_mistakes_are_named():
    with pytest.raises(SettingsError, match=r"must be a dctshield\.Settings, not 'robust'"):
        Protect("robust")
    graph = pipeline(["--runner=FnApiRunner"])
    _ = graph | beam.Create(["a.jpg"]) | Protect(shield=PlainShield)
    with pytest.raises(TypeError, match=r"takes \(key, photo\)"):
        graph.run()


def test_immunize_points_a_stream_or_a_window_to_protect():
    graph, run = pipeline(STREAMING), Run(input="in", output="out")
    windowed = graph | beam.Create([]) | beam.WindowInto(window.FixedWindows(10))
    for label, photos in (("Stream", graph | Stream()), ("Windowed", windowed)):
        with pytest.raises(SettingsError, match="use Protect"):
            _ = photos | label >> Immunize(run)


FAULTY_DEVICE = """
import apache_beam as beam
from dctshield import WorkerError
from dctshield_transforms import Protect
from dctshield_transforms.runtime.decoders import sample_photo
from stand_ins import PlainShield

class Faulty(PlainShield):
    def protect(self, photo, **options):
        raise WorkerError("the device cuda failed: CUDA error")

try:
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | beam.Create([("a", sample_photo())]) | Protect(shield=Faulty)
finally:
    print("still alive")
"""


def test_a_device_fault_ends_a_containers_process_for_the_runner_to_replace(tmp_path):
    container = {"PYTHONPATH": os.pathsep.join(sys.path), "SEMI_PERSISTENT_DIRECTORY": tmp_path}
    command = [sys.executable, "-c", FAULTY_DEVICE]
    ended = subprocess.run(command, env=os.environ | container, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (1, "")
    assert "replace it: the device cuda failed" in ended.stderr


def test_in_a_container_a_failed_load_is_tried_again(tmp_path, monkeypatch):
    attempts = iter([WorkerError("the hub is down"), None])

    def load(settings, read):
        if error := next(attempts):
            raise error
        return PlainShield(settings)

    protector = Protector(Runtime(), Settings(), Store(), shield=load)
    for _ in range(2):  # Elsewhere the failure stands.
        with pytest.raises(WorkerError, match="the hub is down") as failure:
            protector.protect(photo())
        protector.model.recover(failure.value)
    monkeypatch.setenv("SEMI_PERSISTENT_DIRECTORY", str(tmp_path))
    protector.model.recover(failure.value)
    assert is_marked(protector.protect(photo()).data)
