import gc
import pickle
import weakref

import apache_beam as beam
import pytest
from apache_beam.runners.dask.dask_runner import DaskRunner
from apache_beam.utils.shared import Shared

from archives import command
from dctshield import SettingsError
from dctshield_transforms import Immunize, Protect, ReadManifests, Run
from dctshield_transforms.runtime import RuntimeDoFn


class OtherModel:
    pass


def runtime_after_setup(pickled):
    """As a runner makes a DoFn, uses it and, in a lull, discards it."""
    dofn = pickle.loads(pickled)
    dofn.setup()
    return weakref.ref(dofn.runtime)


def test_the_model_and_run_inferences_both_outlast_a_lull():
    ours, theirs = pickle.dumps(RuntimeDoFn(beam.Pipeline("FnApiRunner"))), Shared()
    runtime = runtime_after_setup(ours)
    other = weakref.ref(theirs.acquire(OtherModel))  # RunInference holds its model in this way.
    gc.collect()
    assert runtime() is not None
    assert runtime_after_setup(ours)() is runtime()
    gc.collect()
    assert other() is not None


def test_the_next_pipeline_frees_the_last_ones_model():
    first, second = (pickle.dumps(RuntimeDoFn(beam.Pipeline("FnApiRunner"))) for _ in range(2))
    runtime = runtime_after_setup(first)
    runtime_after_setup(second)
    gc.collect()
    assert runtime() is None


def test_dask_runner_is_refused_while_the_graph_is_built():
    pipeline, run = beam.Pipeline(DaskRunner()), Run(input="in", output="out")
    with pytest.raises(SettingsError, match="cannot run on DaskRunner"):
        _ = pipeline | beam.Create([("a", b"")]) | Protect()
    with pytest.raises(SettingsError, match="cannot run on DaskRunner"):
        _ = pipeline | ReadManifests(run.manifests) | Immunize(run)


@pytest.mark.parametrize("name", ["dask", "apache_beam.runners.dask.dask_runner.DaskRunner"])
def test_the_command_says_that_it_cannot_run_on_dask(tmp_path, name):
    printed = command("protect", tmp_path, "--output", tmp_path / "out", "--runner", name)
    assert printed.status == 2
    assert "cannot run on DaskRunner" in printed.err
