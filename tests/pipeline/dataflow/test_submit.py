"""`dctshield protect --runner DataflowRunner`, as far as it goes with no Google Cloud."""

import sys
from types import SimpleNamespace

import apache_beam as beam
import pytest
from apache_beam.portability.api import beam_runner_api_pb2 as protos
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner, DataflowRuntimeException
from apache_beam.runners.dataflow.internal.apiclient import DataflowJobAlreadyExistsError
from google.api_core.exceptions import PermissionDenied
from google.cloud.dataflow_v1beta3 import AutoscalingAlgorithm

import deployment
from dctshield_pipeline import cli, job
from dctshield_pipeline.dataflow import check, submit
from dctshield_pipeline.dataflow.jobs import Jobs
from dctshield_pipeline.dataflow.machines import DataflowOptions
from dctshield_pipeline.local import launch
from dctshield_transforms import Run, RunError

PLACES = ["gs://archive/photos", "--output", "gs://protected"]
CLOUD = {
    "--runner": "DataflowRunner",
    "--project": "p-test",
    "--region": "us-central1",
    "--temp_location": "gs://test-bucket/tmp",
    "--sdk_container_image": "images.invalid/worker:v1",
}


def protect(*more, places=PLACES, without=None):
    cloud = [f"{name}={value}" for name, value in CLOUD.items() if name != without]
    with deployment.loopback_only():
        return cli.main(["protect", *places, *cloud, *deployment.DRY_RUN, *more])


@pytest.fixture(scope="module")
def jobs():
    with deployment.dry_runs() as built:
        assert protect("--gpu", "l4") == 0
    return SimpleNamespace(check=built[0], gpu=built[1])


def test_the_gpu_job_has_its_accelerator_experiments_image_and_caps(jobs):
    environment = jobs.gpu.proto.environment
    (pool,) = environment.worker_pools
    assert set(environment.service_options) == {
        "worker_accelerator=type:nvidia-l4;count:1;install-nvidia-driver:latest",
        "max_workflow_runtime_walltime_seconds=43200",
    }
    assert {"no_use_multiple_sdk_containers", "use_runner_v2"} <= set(environment.experiments)
    assert "use_multiple_sdk_containers" not in environment.experiments
    images = {image.container_image for image in pool.sdk_harness_container_images}
    assert images == {"images.invalid/worker:v1"}
    assert (pool.machine_type, pool.disk_size_gb) == ("g2-standard-8", 100)
    assert (pool.num_workers, pool.num_threads_per_worker) == (4, 4)
    assert pool.autoscaling_settings.algorithm == AutoscalingAlgorithm.AUTOSCALING_ALGORITHM_NONE


def test_a_reshuffle_feeds_the_gpu_step(jobs):
    shuffle = deployment.step(jobs.gpu, "Immunize/SpreadWork")
    protect_step = deployment.step(jobs.gpu, "Immunize/Protect/ParDo(_Work)")
    sides = protos.ParDoPayload.FromString(protect_step.spec.payload).side_inputs
    main = [source for tag, source in protect_step.inputs.items() if tag not in sides]
    assert shuffle.spec.urn == "beam:transform:reshuffle:v1"
    assert main == list(shuffle.outputs.values())


def test_the_check_has_no_gpu_and_no_gpu_step(jobs):
    environment = jobs.check.proto.environment
    assert list(environment.service_options) == ["max_workflow_runtime_walltime_seconds=43200"]
    assert environment.worker_pools[0].machine_type == "e2-standard-4"
    assert environment.worker_pools[0].autoscaling_settings.max_num_workers == 4
    names = [step.unique_name for step in jobs.check.proto_pipeline.components.transforms.values()]
    assert "Plan" in names
    assert not any("Protect" in name for name in names)
    assert jobs.gpu.proto.name == f"{jobs.check.proto.name}-gpu"


@pytest.mark.parametrize("event", ["socket.connect", "socket.getaddrinfo"])
def test_the_guard_fails_a_test_even_if_its_error_is_swallowed(event):
    def announce_only():  # The audit event alone: no socket exists.
        address = ("host.invalid", 443)
        with deployment.loopback_only(), pytest.raises(PermissionError):
            sys.audit(event, *((None, address) if event == "socket.connect" else address))

    with pytest.raises(AssertionError, match=r"host\.invalid"):
        announce_only()


@pytest.mark.parametrize(
    ("more", "changes", "complaint"),
    [
        ([], {"without": "--region"}, "needs --region"),
        ([], {"without": "--sdk_container_image"}, "needs --sdk_container_image"),
        (["--temp_location=gs://test-bucket"], {}, "gs://BUCKET/FOLDER"),
        (["--device", "cpu"], {}, "--gpu none"),
        (["--job_name=Not_Valid"], {}, "Invalid job_name"),
        (["--max_num_workers=0"], {}, "at least 1"),
        (["--num_workers=9", "--max_num_workers=2"], {}, "max_num_workers"),
        (["--gpu", "l4"], {"without": "--runner"}, "need --runner DataflowRunner"),
        ([], {"places": ["photos", "--output", "gs://protected"]}, "cannot reach INPUT"),
        ([], {"places": ["gs://archive", "--output", "out"]}, "cannot reach --output"),
    ],
)
def test_a_mistake_is_refused_before_any_job(more, changes, complaint, capsys):
    with deployment.dry_runs() as built:
        assert protect(*more, **changes) == 2
    assert complaint in capsys.readouterr().err
    assert not built


def night():
    flags = [f"{name}={value}" for name, value in CLOUD.items()]
    options = launch.pipeline_options([*flags, *deployment.DRY_RUN, "--job_name=night"])
    return Jobs.of(Run(input="gs://archive", output="gs://protected"), options, DataflowOptions())


class TestWaiting:
    """Dataflow is replaced by a script of what each job does."""

    @pytest.fixture
    def cloud(self, monkeypatch):
        cloud = SimpleNamespace(submitted=[], refusal=None, failure=None, finisher=None)

        def run_pipeline(runner, pipeline, options):
            if cloud.refusal:
                raise cloud.refusal
            cloud.submitted.append(options.get_all_options())
            return SimpleNamespace(has_job=True, job_id=lambda: "ID", wait_until_finish=wait)

        def wait():
            if cloud.failure:
                raise DataflowRuntimeException(cloud.failure, None)

        def read_json(path):
            return {"run_id": path} if len(cloud.submitted) == cloud.finisher else None

        monkeypatch.setattr(DataflowRunner, "run_pipeline", run_pipeline)
        monkeypatch.setattr(submit, "open_output", lambda _: SimpleNamespace(read_json=read_json))
        monkeypatch.setattr(job, "build", lambda pipeline, _: pipeline | beam.Impulse())
        monkeypatch.setattr(check, "build", job.build)
        monkeypatch.setattr(check, "photos_to_do", lambda _: 700)
        return cloud

    @staticmethod
    def see_through():
        with deployment.loopback_only():
            return submit._see_through(night())

    def test_a_quiet_check_is_the_only_job(self, cloud, capsys):
        cloud.finisher = 1
        assert self.see_through()
        assert [options["job_name"] for options in cloud.submitted] == ["night"]
        link = "https://console.cloud.google.com/dataflow/jobs/us-central1/ID?project=p-test"
        assert link in capsys.readouterr().err

    def test_work_gets_as_many_gpus_as_it_needs(self, cloud):
        cloud.finisher = 2
        assert self.see_through()
        assert (cloud.submitted[1]["job_name"], cloud.submitted[1]["num_workers"]) == (
            "night-gpu",
            2,
        )

    def test_a_job_that_ends_without_a_run_file_is_no_success(self, cloud):
        with pytest.raises(RunError, match="stopped"):
            self.see_through()

    def test_a_failed_job_gives_its_cause(self, cloud):
        cloud.failure = "Traceback:\ndctshield.errors.WorkerError: no GPU [while running 'Protect']"
        with pytest.raises(RunError, match=r"^no GPU$"):
            self.see_through()

    @pytest.mark.parametrize(
        ("refusal", "message"),
        [
            (DataflowJobAlreadyExistsError(), "is still running"),
            (PermissionDenied("no jobs.create"), "no jobs.create"),
        ],
    )
    def test_a_refusal_is_one_line(self, cloud, refusal, message, capsys):
        cloud.refusal = refusal
        assert protect() == 1
        assert message in capsys.readouterr().err

    def test_a_check_leaves_the_work_to_a_gpu_job_that_is_still_running(self, cloud, caplog):
        cloud.refusal = DataflowJobAlreadyExistsError()
        with deployment.loopback_only():
            submit.hand_over(3, night())
        assert "night-gpu is still running" in caplog.text
