import pytest
from apache_beam.options.pipeline_options import PipelineOptions

import deployment
from dctshield import Settings
from dctshield_pipeline.dataflow.jobs import Jobs
from dctshield_pipeline.dataflow.machines import DataflowOptions
from dctshield_transforms import Run, RunOptions


def jobs(*flags, source="gs://archive", hours=None, **cloud):
    place = ["--runner=DataflowRunner", "--project=p-test", "--region=us-central1"]
    place += ["--temp_location=gs://test-bucket/tmp", "--sdk_container_image=worker"]
    run = Run(input=source, output="gs://protected", options=RunOptions(max_hours=hours))
    options = PipelineOptions([*place, *deployment.DRY_RUN, *flags])
    return Jobs.of(run, options, DataflowOptions(**cloud))


def test_a_gpu_worker_never_falls_back_to_its_cpu_and_the_hash_stays():
    settings = jobs().run.settings
    assert settings.device == "cuda"
    assert settings.settings_hash == Settings().settings_hash


def test_an_h100_comes_by_flex_start_without_autoscaling():
    values = jobs(gpu="h100").work_options().get_all_options()
    assert values["machine_type"] == "a3-highgpu-1g"
    assert values["autoscaling_algorithm"] == "NONE"
    assert (
        "worker_accelerator=type:nvidia-h100-80gb;count:1;install-nvidia-driver:latest;"
        "provisioning_model:FLEX_START"
    ) in values["dataflow_service_options"]


@pytest.mark.parametrize(("hours", "soft", "hard"), [(None, 10, 43200), (0.5, 0.5, 9000)])
def test_the_run_defers_its_rest_before_the_service_cancels_it(hours, soft, hard):
    made = jobs(hours=hours)
    assert made.run.options.max_hours == soft
    services = made.work_options().get_all_options()["dataflow_service_options"]
    assert f"max_workflow_runtime_walltime_seconds={hard}" in services


@pytest.mark.parametrize(
    ("flags", "photos", "workers"),
    [
        ([], 1, 1),
        ([], 501, 2),
        ([], 10**7, 4),
        ([], None, 4),
        (["--max_num_workers=50"], 10**7, 50),
        (["--num_workers=9"], 1, 9),
    ],
)
def test_workers_follow_the_work_up_to_the_cap(flags, photos, workers):
    values = jobs(*flags).work_options(photos).get_all_options()
    assert workers == values["num_workers"] <= values["max_num_workers"]


@pytest.mark.parametrize(
    "flag",
    [
        "--dataflow_service_options=worker_accelerator=type:nvidia-tesla-a100;count:1",
        "--experiments=worker_accelerator=type:nvidia-tesla-a100;count:1",
        "--resource_hints=accelerator=type:nvidia-tesla-a100;count:1",
    ],
)
def test_a_users_own_gpu_replaces_ours_and_stays_out_of_the_check(flag):
    made = jobs(flag, "--machine_type=a2-highgpu-1g")
    work, check = (str(o.get_all_options()) for o in (made.work_options(), made.check_options()))
    assert "a100" in work
    assert "a2-highgpu-1g" in work
    assert "nvidia-l4" not in work
    assert "nvidia" not in check
    assert "highgpu" not in check


def test_without_a_gpu_there_is_one_job_and_no_accelerator():
    made = jobs(gpu="none")
    assert not made.checks_first
    assert made.run.settings.device == "auto"
    assert "worker_accelerator" not in str(made.work_options().get_all_options())


def test_the_same_command_gets_the_same_job_name_with_or_without_the_check():
    def name(**how):
        return jobs(**how).work_options().get_all_options()["job_name"]

    assert name() == name(skip_check=True) != name(source="gs://another")


def test_a_templates_own_job_keeps_its_name_and_location():
    made = jobs("--template_location=gs://test-bucket/job", "--job_name=night", skip_check=True)
    values = made.work_options().get_all_options()
    assert (values["job_name"], values["template_location"]) == ("night", "gs://test-bucket/job")
