"""Sidecars, folders that a scan leaves out, other formats, and the figures of `scramble`."""

import dataclasses
import io
import shutil

import pytest
from PIL import Image

import eager_beam
from archives import command, files_in
from dctshield import WorkerError
from dctshield.photos import metadata
from dctshield_transforms.archive import Ledger, Output
from dctshield_transforms.archive.model import changes
from dctshield_transforms.archive.plan import context, judge
from dctshield_transforms.manifests import system_folders
from quick_archives import ScriptedShield

XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:photoshop="http://ns.adobe.com/photoshop/1.0/"
 xmlns:tiff="http://ns.adobe.com/tiff/1.0/" photoshop:Credit="{}" tiff:Orientation="{}"/>
</rdf:RDF></x:xmpmeta>"""


@pytest.mark.parametrize("in_a_manifest", [False, True])
def test_a_sidecar_changes_the_metadata_or_turns_the_picture(quick, in_a_manifest):
    quick.add("a.jpg")
    sidecar = quick.photos / "a.jpg.xmp"
    manifest = quick.manifest({"uri": "a.jpg", "sidecar_uri": sidecar.name})

    def run(text):
        sidecar.write_text(text)
        quick.protect(source=manifest if in_a_manifest else None)
        data = quick.published()["a.jpg"]
        return data, Image.open(io.BytesIO(data)).size, quick.take()[1]

    for credit, orientation, size, solves in [
        ("Ann", 1, (24, 16), 1),
        ("Bo", 1, (24, 16), 0),
        ("Bo", 6, (16, 24), 1),
    ]:
        data, *found = run(XMP.format(credit, orientation))
        assert (f"{credit}".encode() in data, *found) == (True, size, solves)
    assert quick.plan("--json", source=manifest if in_a_manifest else None).json["to_do"] == 0
    assert run("<cut short") == (data, (16, 24), 0)
    assert quick.outcomes()["a.jpg"] == "sidecar_unreadable"


def test_a_policy_that_a_release_makes_stricter_reaches_every_file(quick, monkeypatch, request):
    def forget():
        for cached in (context._recorded, changes.with_policy):
            cached.cache_clear()

    quick.add("a.jpg", "gone.jpg")
    for name in ("a.jpg", "gone.jpg"):
        quick.caption(name, "private")
    quick.protect()
    quick.take()
    (quick.photos / "gone.jpg").unlink()
    monkeypatch.setattr(metadata.Metadata, "under", lambda *_, **__: metadata.Metadata())
    for module in (changes, judge):
        monkeypatch.setattr(module, "policy_version", lambda policy: 99)
    forget()
    request.addfinalizer(forget)
    assert (quick.totals()["rewritten"], quick.take()) == (2, (0, 0))
    assert not any(b"private" in data for data in quick.published().values())
    assert (quick.plan("--json").json["rewritten"], quick.problems()) == (0, {})


def test_what_an_earlier_scan_published_from_a_recycle_bin_goes(quick, monkeypatch):
    quick.add("a.jpg", "#recycle/old.jpg", "#recycle/wanted.jpg")
    with monkeypatch.context() as patch:
        patch.setattr(system_folders, "reason_to_leave_out", lambda folder: None)
        quick.protect()
    quick.protect(source=quick.manifest({"uri": "#recycle/wanted.jpg", "id": "7"}))
    printed = quick.protect()
    assert quick.images() == ["#recycle/wanted.jpg", "a.jpg"]
    assert f"{quick.photos}/#recycle is a recycle bin" in printed.out


def test_a_file_of_another_format_takes_the_place_of_the_first(quick):
    quick.add("a.jpg")
    quick.protect()
    totals = quick.totals("--format", "webp", "--reprotect")
    assert (totals["replaced"], totals["removed"], quick.problems()) == (1, 0, {})
    assert (quick.images(), quick.purged()) == (["a.jpg.webp"], ["/a.jpg"])


def test_the_likeness_is_recorded_and_judged_by_its_own_limit(quick, monkeypatch):
    def protect(shield, photo, preset=None, progress=None, real=ScriptedShield.protect):
        figures = {"likeness": 0.4, "source_likeness": 0.8, "control_likeness": 0.8}
        return dataclasses.replace(real(shield, photo), weak=False, **figures)

    monkeypatch.setattr(ScriptedShield, "protect", protect)
    quick.add("a.jpg")
    scramble = ("--preset", "scramble", "--max-likeness")
    assert "likeness of the round trip 0.400, against 0.800" in quick.protect(*scramble, "0.6").out
    assert "(was 0.6, now 0.4) would remove 1" in quick.protect(*scramble, "0.4").err
    assert "(likeness 0.400 of 0.800" in quick.protect(*scramble, "0.4", "--reprotect").out
    assert (quick.images(), quick.take()[1]) == ([], 1)
    shutil.rmtree(quick.output / "pictures")
    quick.protect(*scramble, "0.55")
    assert (quick.images(), quick.outcomes("likeness"), quick.take()[1]) == (
        ["a.jpg"],
        {"a.jpg": 0.4},
        0,
    )


def test_scramble_with_the_real_solver(archive):
    archive.add("a.jpg", size=(64, 48))

    def run(limit, *more):
        options = ("--preset", "scramble", "--edit-range", "32-48", "--tuning", "off")
        with eager_beam.running():
            return archive.protect(*options, "--renditions", 40, "--max-likeness", limit, *more)

    assert run("inf").status == 0
    [row] = archive.rows()
    files = row, *row["renditions"]
    assert all(f[c] for f in files for c in ("likeness", "source_likeness", "control_likeness"))
    assert row["likeness"] != row["renditions"][0]["likeness"]
    assert "(was inf, now 1e-06) would remove 2 published files" in run(1e-6).err
    assert (run(1e-6, "--reprotect").status, archive.images()) == (3, [])
    assert (run("inf").status, archive.outcomes("reason")) == (0, {"a.jpg": "floor"})
    assert archive.outcomes("output_sha256") == {"a.jpg": row["output_sha256"]}
    assert command("verify", archive.output, "--measure", "--json").json["sound"] == 2

    ledger = Ledger(Output.open(str(archive.output)))
    [record] = ledger.records()
    boasting = tuple(file._replace(likeness=file.likeness - 0.1) for file in record.files)
    ledger.add(record._replace(files=boasting, recorded_at="9999"))
    found = command("verify", archive.output, "--measure", "--json").json["examples"]
    assert [problem["detail"].split()[0] for problem in found] == ["likeness"] * 2


def test_a_photo_that_needed_no_step_counts_as_solved(quick, monkeypatch):
    def one_pass(shield, photo, preset=None, progress=None, real=ScriptedShield.protect):
        return dataclasses.replace(real(shield, photo), steps=0)

    monkeypatch.setattr(ScriptedShield, "protect", one_pass)
    quick.add("a.jpg")
    totals = quick.totals()
    assert (totals["solved"], totals["solver_seconds"], totals["mean_latent_ratio"]) == (1, 1, 0.5)


def test_the_secrets_in_a_proposers_url_are_never_stored(quick, monkeypatch):
    def run(night, *more):
        url = f"https://me:hunter{night}@127.0.0.1:1/w?X-Amz-Signature=hunter{night}&token=hunter"
        printed = quick.protect("--proposer", url, "--renditions", 20, "--json", *more)
        names = (name for name in files_in(quick.output) if not name.endswith(".parquet"))
        stored = [(quick.output / name).read_bytes() for name in names]
        assert "hunter" not in f"{printed} {stored} {quick.rows()} {quick.current()}"
        return printed

    def unloadable(shield, settings, read):
        raise WorkerError(f"cannot load the proposer {settings.proposer}")

    quick.add("a.jpg")
    assert "127.0.0.1:1/w" in run(1).json["settings"]["proposer"]
    totals = run(2, "--reprotect").json["totals"]
    assert (totals["unchanged"], totals["outdated"], quick.take()[1]) == (1, 0, 2)
    quick.add("b.jpg")
    monkeypatch.setattr(ScriptedShield, "__init__", unloadable)
    assert "cannot load the proposer" in run(3).err


def test_a_sites_own_copies_in_other_formats_are_left_alone(quick):
    quick.add("a.jpg")
    quick.protect()
    Image.open(quick.output / "images/a.jpg").save(quick.output / "images/a.jpg.webp")
    quick.add("a.jpg")
    assert (quick.protect().status, quick.images()) == (0, ["a.jpg", "a.jpg.webp"])
