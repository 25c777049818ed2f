"""The manual's Python examples and the tutorial's local commands, run as they are written."""

import json
import math
import re
import shlex
import shutil
import tomllib

import pytest
from packaging.requirements import Requirement
from PIL import Image

import samples
from archives import command, files_in
from dctshield import Settings, Shield
from dctshield.models.families import DEFAULT_VAE
from dctshield.photos.writing import split
from deployment import ROOT, loopback_only

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NAMES = ["astronaut.jpg", "coffee.jpg"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def reader(tmp_path, tiny_vae, monkeypatch):
    """A reader's folder. A small random VAE has the default's name, so the limit is lifted."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_vae, DEFAULT_VAE)
    (tmp_path / "photos").mkdir()
    for name in NAMES:
        samples.photo(name[:-4], (48, 32)).save(f"photos/{name}")
    shutil.copy(f"photos/{NAMES[0]}", "photo.jpg")
    Image.new("L", (48, 32), 255).save("subject.png")
    (tmp_path / "photos.csv").write_text("uri\n" + "".join(f"photos/{name}\n" for name in NAMES))
    check = Settings.__post_init__

    def brief(settings):
        vars(settings).update(steps=2, max_ratio=math.inf, tuning="off", edit_range=(32, 48))
        check(settings)

    monkeypatch.setattr(Settings, "__post_init__", brief)
    with loopback_only():
        yield tmp_path


def test_the_tutorials_local_commands(reader):
    lines = "".join(blocks(ROOT / "docs/tutorial.md", "sh")).splitlines()
    for line in lines:
        if line.startswith("dctshield ") and "gs://" not in line:
            printed = command(*shlex.split(line, comments=True)[1:])
            assert printed.status == (2 if "# stops" in line else 0), (line, printed.err)
    assert files_in("out/images") == NAMES
    assert "<img" in (reader / "report.html").read_text()


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_a_pages_python_runs(reader, page):
    source = "\n".join(blocks(page, "python"))
    assert "://" not in source, "an example must run on local files"
    if "out/" in source:
        assert command("protect", "photos.csv", "--output", "out").status == 0
    exec(compile(source, page.name, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert anchor in slugs, f"{path}#{anchor}"


def test_the_marker_is_described_as_it_is_written(reader):
    written = json.loads(split(Shield().protect("photo.jpg").data).marker)
    [encoder] = written["encoders"].values()
    table = (ROOT / "docs/photos.md").read_text().partition("| Field |")[2].partition("\n\n")[0]
    assert [field for field in (*written, *encoder) if f"`{field}`" not in table] == []
    assert f"| `version` | {written['version']}." in table


def test_every_dependency_has_its_licence_listed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    shipped = [line for name in extras.keys() - {"test", "lint"} for line in extras[name]]
    names = {Requirement(line).name for line in project["dependencies"] + shipped}
    page = (ROOT / "docs/contributing.md").read_text().lower().partition("licences")[2]
    assert [name for name in names if name.partition("-contrib")[0] not in page] == []
