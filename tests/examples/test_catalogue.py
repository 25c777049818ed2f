import contextlib
import runpy
import sqlite3
import sys

import pyarrow.parquet

import samples
from deployment import ROOT

PRODUCTS = [
    ("A006", "studio/a.jpg", 9.5, 1),
    ("A007", "studio/empty.jpg", None, 1),
    ("A008", None, 12, 1),
    ("A009", "studio/unlisted.jpg", 3, 0),
]


def test_a_catalogue_with_text_ids_and_nulls(tmp_path, tiny_vae, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder, output = tmp_path / "photos/studio", tmp_path / "out"
    folder.mkdir(parents=True)
    (folder / "a.jpg").write_bytes(samples.encoded(samples.photo(size=(32, 32)), "JPEG"))
    (folder / "empty.jpg").touch()
    with contextlib.closing(sqlite3.connect("shop.sqlite")) as shop, shop:
        shop.execute("CREATE TABLE products (sku TEXT, photo TEXT, price REAL, listed INTEGER)")
        shop.executemany("INSERT INTO products VALUES (?, ?, ?, ?)", PRODUCTS)
    words = ["shop.sqlite", "photos", "out", "--steps", "3", "--vae", tiny_vae]
    monkeypatch.setattr(sys, "argv", ["catalogue.py", *words])
    runpy.run_path(ROOT / "examples/catalogue.py", run_name="__main__")

    table = pyarrow.parquet.read_table(output / "results")
    rows = {row["extra"]["sku"]: row for row in table.to_pylist(maps_as_pydicts="strict")}
    assert sorted(rows) == ["A006", "A007", "A008"]
    # Against a random VAE the photo may well stay above the limit.
    top = {"protected": "images", "weak": "weak"}[rows["A006"]["status"]]
    assert (output / top / "studio/a.jpg").exists()
    assert rows["A006"]["extra"]["price"] == "9.5"
    failures = (output / "failures.tsv").read_text().splitlines()
    assert sorted(failures) == ["A007\tempty", "A008\tbad_row"]
