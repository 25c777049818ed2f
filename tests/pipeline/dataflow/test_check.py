import apache_beam as beam

import samples
from dctshield_pipeline.dataflow import check
from dctshield_pipeline.local import launch
from dctshield_transforms import Run


def test_a_check_that_finds_work_counts_it_and_writes_nothing(tmp_path):
    for name in ("a.png", "b.png", "clip.mp4"):
        (tmp_path / name).write_bytes(samples.encoded(samples.photo()))
    pipeline = beam.Pipeline(options=launch.pipeline_options([]))
    check.build(pipeline, Run(input=tmp_path, output=tmp_path / "out"))
    assert check.photos_to_do(pipeline.run()) == 2
    assert not (tmp_path / "out").exists()
