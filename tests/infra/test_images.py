"""The files that build the images, checked against each other and against the project."""

import re
import runpy
import tomllib

import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from deployment import PARAMETERS, REQUEST, ROOT

DOCKERFILE = (ROOT / "infra/Dockerfile").read_text()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
requirements = runpy.run_path(ROOT / "infra/requirements.py")["requirements"]


def test_the_pinned_versions_are_ones_that_the_project_allows():
    pins = dict(re.findall(r"^ARG (\w+)_VERSION=(.*)", DOCKERFILE, re.MULTILINE))
    allowed = {need.name: need.specifier for need in map(Requirement, PROJECT["dependencies"])}
    assert pins["PYTHON"] in SpecifierSet(PROJECT["requires-python"])
    assert pins["BEAM"] in allowed["apache-beam"]
    assert pins["TORCH"] in allowed["torch"]


def test_the_worker_has_every_dependency_and_the_launcher_no_torch():
    assert set(PROJECT["dependencies"]) < set(requirements("worker"))
    launcher = {Requirement(line).name for line in requirements("launcher")}
    assert "gcsfs" in launcher
    assert "torch" not in launcher


def test_all_that_the_dockerfile_copies_exists():
    copies = re.findall(r"^COPY (?!--from)(.*) \S+$", DOCKERFILE, re.MULTILINE)
    sources = " ".join(copies).split()
    assert "infra/launch_template.py" in sources
    assert [source for source in sources if not (ROOT / source).exists()] == []


def test_the_build_makes_what_the_scheduler_launches():
    text = (ROOT / "infra/cloudbuild.yaml").read_text()
    substitutions = {
        "_REPOSITORY": "us-central1-docker.pkg.dev/p-test/dctshield",
        "_TEMPLATES": "gs://p-test-dctshield-build/templates",
        "_RELEASE": "v1",
    }
    command = (ROOT / "infra/terraform/outputs.tf").read_text()
    for name, value in substitutions.items():
        assert f"{name}=" in command
        text = text.replace(f"${{{name}}}", value)
    steps = {step["id"]: step["args"] for step in yaml.safe_load(text)["steps"]}
    for stage, parameter in (("launcher", "check_image"), ("worker", "sdk_container_image")):
        assert f" AS {stage}\n" in DOCKERFILE
        assert {f"--target={stage}", f"--tag={PARAMETERS[parameter]}"} <= set(steps[stage])
        assert steps[f"push-{stage}"] == ["push", PARAMETERS[parameter]]
    assert REQUEST["launchParameter"]["containerSpecGcsPath"] in steps["template"]
    assert f"--image={PARAMETERS['check_image']}" in steps["template"]


def test_the_hub_token_reaches_the_build_as_a_secret_and_no_other_way():
    build = yaml.safe_load((ROOT / "infra/cloudbuild.yaml").read_text())
    steps = {step["id"]: step for step in build["steps"]}
    assert steps["token"]["volumes"] == steps["worker"]["volumes"]
    assert steps["token"]["args"][-1].endswith("> /secrets/hub_token")
    assert "--secret=id=hub_token,src=/secrets/hub_token" in steps["worker"]["args"]
    assert "--mount=type=secret,id=hub_token" in DOCKERFILE
    assert not re.search(r"^(ARG|ENV) .*TOKEN", DOCKERFILE, re.MULTILINE)
