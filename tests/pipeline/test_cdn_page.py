"""The commands and the query of docs/cdn.md, as they are written, with the real solver."""

import re
import shlex
import subprocess
from pathlib import Path

import duckdb
from PIL import Image

import eager_beam
import samples
from archives import command, files_in

PAGE = (Path(__file__).parents[2] / "docs/cdn.md").read_text()
WIDTHS = {"trip/a.jpg": 1280, "_1200/trip/a.jpg": 1200, "_640/trip/a.jpg": 640}
WIDTHS["_640/trip/a.jpg.webp"] = 640
#: Stands in for the real command, which must never be called.
GCLOUD = 'echo "$@" >> purged.txt'


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def test_the_page_from_top_to_bottom(tiny_vae, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos/trip").mkdir(parents=True)
    samples.photo("astronaut", (1280, 320)).save("photos/trip/a.jpg")
    samples.photo("coffee", (96, 64)).save("photos/trip/my dog.jpg")
    Path("photos.csv").write_text(
        "uri,asset_id,output_name\n"
        "photos/trip/a.jpg,A,trip/a.jpg\nphotos/trip/my dog.jpg,B,trip/my dog.jpg\n"
    )
    Path("withdrawn.txt").write_text("photos/trip/my dog.jpg\n")
    Path("served.csv").write_text("uri,source\nsite/images/_640/trip/a.jpg,photos/trip/a.jpg\n")
    Path("gcloud").write_text(f"#!/bin/sh\n{GCLOUD}\n")
    Path("gcloud").chmod(0o755)
    tiny = ["--vae", tiny_vae, "--edit-range", "32-48", "--max-ratio", "inf", "--tuning", "off"]
    more = {"protect": [*tiny, "--steps", "2"], "check": tiny, "prune": []}
    srcsets, first = None, None
    for block in blocks("sh"):
        if not block.startswith("dctshield"):
            subprocess.run(["/bin/sh", "-ec", block], env={"PATH": ".:/bin:/usr/bin"}, check=True)
            continue
        for line in block.splitlines():
            words = shlex.split(line, comments=True)[1:]
            with eager_beam.running():
                printed = command(*words, *more[words[0]])
            assert printed.status == (2 if "# stops" in line else 0), (line, printed)
            srcsets = srcsets or duckdb.connect().sql(*blocks("sql")).fetchall()
            files = {path: Path("site/images", path).read_bytes() for path in WIDTHS}
            assert files == (first := first or files), "adding a size leaves the others alone"

    images = {path: Image.open(f"site/images/{path}") for path in files_in("site/images")}
    assert {path: image.width for path, image in images.items()} == WIDTHS
    assert images["_640/trip/a.jpg.webp"].format == "WEBP"
    assert [[re.sub(r"https://[\w.]+", "", value) for value in row] for row in srcsets] == [
        ["A", "image/jpeg", "/_640/trip/a.jpg 640w, /_1200/trip/a.jpg 1200w, /trip/a.jpg 1280w"],
        ["A", "image/webp", "/_640/trip/a.jpg.webp 640w"],
        ["B", "image/jpeg", "/_1200/trip/my%20dog.jpg 96w"],
        ["B", "image/webp", "/_640/trip/my%20dog.jpg.webp 96w"],
    ]
    [shown] = re.findall(r"^```\n(/_1200.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    purged = [line.split()[-1] for line in Path("purged.txt").read_text().splitlines()]
    assert purged == ["/_320/trip/a.jpg", "/_320/trip/my%20dog.jpg", *shown.split()]
    assert files_in("site/purge") == []
    verified = command("verify", "site", "--measure", "--json").json
    assert (verified["sound"], verified["problems"]) == (4, {})
