import json
import logging
import re
import runpy
import sys

import pytest
from google.cloud import dataflow_v1beta3 as api
from google.protobuf.json_format import ParseError

import deployment
import samples
import stores
from dctshield import Settings, SettingsError
from dctshield.options import options_of
from dctshield.photos import is_marked
from dctshield_pipeline import arguments
from dctshield_pipeline.dataflow import submit, template
from dctshield_pipeline.dataflow.machines import DataflowOptions
from dctshield_transforms import RunOptions
from deployment import PARAMETERS, REQUEST, launcher_flags

DECLARED = {parameter["name"]: parameter for parameter in template.metadata()["parameters"]}


def test_the_schedulers_request_fits_the_dataflow_api():
    request = api.LaunchFlexTemplateRequest.from_json(json.dumps(REQUEST))
    environment = request.launch_parameter.environment
    assert environment.ip_configuration == api.WorkerIPAddressConfiguration.WORKER_IP_PRIVATE
    assert dict(request.launch_parameter.parameters) == PARAMETERS
    with pytest.raises(ParseError):
        api.LaunchFlexTemplateRequest.from_json(json.dumps(REQUEST).replace("jobName", "name"))


def test_the_request_names_only_parameters_that_the_template_or_dataflow_declares():
    assert set(PARAMETERS) - set(DECLARED) == {"sdk_container_image", "max_num_workers"}
    for name, parameter in DECLARED.items():
        assert parameter["isOptional"] or name in PARAMETERS
        for regex in parameter.get("regexes", []):
            assert re.fullmatch(regex, PARAMETERS.get(name, ""))


def test_the_metadata_has_every_option_and_fits_the_dataflow_api():
    names = [name for kind in (Settings, RunOptions, DataflowOptions) for name in options_of(kind)]
    parsed = api.TemplateMetadata.from_json(json.dumps(template.metadata()))
    assert [parameter.name for parameter in parsed.parameters] == ["input", "output", *names]


def test_no_parameter_takes_a_name_of_beams():
    assert not {f"--{name}" for name in DECLARED} & set(
        arguments._beam_parser()._option_string_actions
    )


@pytest.fixture
def started(monkeypatch):
    """Gives the `Jobs` that the entry point makes of the request, with these overrides."""

    def start(**overrides):
        made = []
        with monkeypatch.context() as patched:
            patched.setattr(submit, "start", made.append)
            template.main(
                [*launcher_flags(**overrides), *deployment.DRY_RUN, "--flag_of_the_future"]
            )
        return made[0]

    return start


def test_switches_lists_and_blanks_arrive_as_text(started):
    run = started(
        reprotect="True", retry_failed="false", vae="a/b, c/d", quality="", edit_range="64-128"
    ).run
    assert (run.options.reprotect, run.options.retry_failed) == (True, False)
    assert (run.settings.vae, run.settings.edit_range) == (("a/b", "c/d"), (64, 128))
    assert run.settings.quality is None
    with pytest.raises(SettingsError, match="reprotect must be true or false"):
        started(reprotect="yes")


def test_the_launcher_describes_the_check_and_the_check_submits_the_gpu_job(started):
    jobs = started()
    with deployment.dry_runs() as built:
        submit.start(jobs)
        submit.hand_over(1200, jobs)
    check, gpu = built
    assert deployment.step(check, "RentGpus")
    assert (check.proto.name, gpu.proto.name) == ("dctshield", "dctshield-gpu")
    assert check.options.get_all_options()["template_location"]
    assert not gpu.options.get_all_options()["template_location"]
    assert gpu.proto.environment.worker_pools[0].num_workers == 3
    for job, image, account in ((check, "launcher", "checker"), (gpu, "worker", "worker")):
        environment = job.proto.environment
        (pool,) = environment.worker_pools
        assert pool.worker_harness_container_image.endswith(f"/{image}:v1")
        assert environment.service_account_email.startswith(f"dctshield-{account}@")
        assert pool.ip_configuration == api.WorkerIPAddressConfiguration.WORKER_IP_PRIVATE
        assert pool.subnetwork == "regions/us-central1/subnetworks/dctshield"
        assert ("nvidia-l4" in str(environment.service_options)) == (job is gpu)


def test_two_nights_against_the_emulator(tiny_vae, monkeypatch, caplog):
    """The first protects the photos in a second job; the next finishes with no second job."""
    caplog.set_level(logging.INFO, "dctshield_pipeline")
    submitted, submit_job = [], submit._submit

    def counting(options, build):
        submitted.append(options.get_all_options()["job_name"])
        return submit_job(options, build)

    monkeypatch.setattr(submit, "_submit", counting)
    photos = {"a.jpg": samples.photo("astronaut"), "trip/b.jpg": samples.photo("coffee")}
    with stores.gcs("archive") as emulator, deployment.loopback_only():
        files = {name: samples.encoded(photo, "JPEG") for name, photo in photos.items()}
        buckets = deployment.stock(emulator, files)
        endpoint = json.dumps(emulator.options)
        flags = launcher_flags(
            runner="DirectRunner",
            device="cpu",
            vae=tiny_vae,
            source_storage_options=endpoint,
            output_storage_options=endpoint,
        )
        monkeypatch.setattr(sys, "argv", ["launch_template.py", *flags])
        for _ in range(2):
            runpy.run_path(deployment.ROOT / "infra/launch_template.py", run_name="__main__")
        runs = sorted(buckets.ls(f"{PARAMETERS['output']}/runs"))
        first, second = (json.loads(buckets.cat(run))["totals"] for run in runs)
        assert (first["protected"], second["unchanged"]) == (2, 2), first
        assert all(
            is_marked(buckets.cat(f"{PARAMETERS['images_output']}/{name}")) for name in files
        )
        assert len(buckets.find(f"{PARAMETERS['output']}/results")) == 2
        assert not buckets.find(f"{PARAMETERS['output']}/running")
    assert submitted == ["dctshield", "dctshield-gpu", "dctshield"]
    assert caplog.text.count("dctshield finished run") == 2
