"""The Spark example as it is written, with a real `Shield` in two Python worker processes."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq

import samples
from archives import picture
from dctshield.photos import is_marked
from deployment import ROOT

# Runs the example with a shield that notes each load of a model, and calls one photo weak.
DRIVER = """
import dataclasses, os, runpy, sys
import dctshield

class Watched(dctshield.Shield):
    def protect(self, data):
        result = super().protect(data)
        open(f"{FOLDER}/model-{os.getpid()}-{id(self.solver)}", "w").close()
        return dataclasses.replace(result, weak=result.width == 24)

FOLDER, dctshield.Shield = os.getcwd(), Watched
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
SPARK = (
    "--master local[2] --conf spark.ui.enabled=false --conf spark.driver.host=localhost "
    # A short job is quicker if Java spends less on compiling it.
    "--driver-java-options -XX:TieredStopAtLevel=1 pyspark-shell"
)


def test_two_workers_protect_a_table(isolated_python, needs, tmp_path, tiny_vae):
    needs(shutil.which("java"), "Java 17 or later")
    photos = [samples.encoded(picture(n, (32, 32)), "JPEG") for n in range(4)]
    parts = [
        {1: photos[0], 2: photos[1], 3: photos[0][:-30], 4: None},
        {5: photos[2], 6: photos[3], 7: samples.encoded(picture(0, (24, 24)))},
    ]
    (tmp_path / "in").mkdir()
    for number, part in enumerate(parts):
        table = pa.table({"id": list(part), "image": list(part.values())})
        pq.write_table(table, tmp_path / f"in/{number}.parquet")
    isolated_python(
        *("-c", DRIVER, ROOT / "examples/spark_table.py", "in", "out"),
        *("--vae", tiny_vae, "--steps=2", "--max-ratio=inf"),
        PYSPARK_SUBMIT_ARGS=SPARK,
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_DIRS=str(tmp_path),
    )

    rows = pq.read_table(tmp_path / "out").sort_by("id").to_pylist()
    outcomes = [row["error_kind"] or row["status"] for row in rows]
    assert outcomes == [*["protected"] * 2, "truncated", "empty", *["protected"] * 2, "weak"]
    assert [row["id"] for row in rows if row["image"]] == [1, 2, 5, 6]
    assert all(is_marked(row["image"]) for row in rows if row["image"])
    processes = [path.name.split("-")[1] for path in tmp_path.glob("model-*")]
    assert len(processes) == len(set(processes)) == 2
