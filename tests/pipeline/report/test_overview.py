import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from dctshield import SettingsError
from dctshield_pipeline.report import batches, pictures
from dctshield_pipeline.report.histogram import Histogram
from dctshield_pipeline.report.overview import Overview
from dctshield_pipeline.report.page import render, write_report
from dctshield_pipeline.report.scope import ReportOptions
from dctshield_transforms.archive.model.rows import ResultRow, to_parquet
from dctshield_transforms.archive.state.output import Output
from dctshield_transforms.storage import Store


def photo(name, ratio, psnr, **more):
    digest = hashlib.sha256(name.encode()).hexdigest()
    status = "weak" if ratio > 0.9 else "protected"
    columns = {"output_path": name, "output_sha256": digest, "latent_ratio": ratio, "psnr": psnr}
    return ResultRow(source_uri=name, status=status, **columns, **more)


def stored(folder, rows, files=3):
    output = Output.open(str(folder))
    for shard in range(files):
        output.write(f"current/{shard:02}-a.parquet", to_parquet(rows[shard::files]))
    return output


def test_the_gallery_holds_the_extremes_and_the_middle(tmp_path):
    rows = [photo(f"p{n}", 0.5 + n / 1000, 30 + n / 10) for n in range(101)]
    rows += [photo("both", 0.99, 20), photo("both", 0.99, 20, reason="duplicate")]
    rows += [photo("same", 0.1, float("inf")), photo("unmeasured", 0.5, None)]
    summary = Overview(batches.archive_batches(stored(tmp_path, rows)), gallery=2)
    found = {group: [row.source_uri for row in rows] for group, rows in summary.gallery().items()}
    assert found["weakest"] == ["both", "p100"]
    assert found["noisiest"] == ["p0", "p1"]
    assert set(found["typical"]) < {"p49", "p50", "p51"}
    assert summary.ratio.total == summary.psnr.total == 103
    assert sum(bar.weak for bar in summary.ratio.bars()) == 1


def test_the_noisiest_are_those_whose_noise_shows_most(tmp_path):
    rows = [photo("sky", 0.5, 40, visibility=3.0), photo("gravel", 0.5, 30, visibility=1.0)]
    output = stored(tmp_path, [*rows, photo("weakest", 0.8, 35, visibility=2.0)])
    earlier = pq.read_table(pa.BufferReader(to_parquet([photo("old", 0.5, 20)])))
    pq.write_table(earlier.drop_columns("visibility"), tmp_path / "current/03-a.parquet")
    summary = Overview(batches.archive_batches(output), gallery=1)
    assert summary.ratio.total == 4
    assert [row.source_uri for row in summary.gallery()["noisiest"]] == ["sky"]
    assert "visibility <b>3.00</b>" in render(output, ReportOptions(vae_window=0))


def test_a_photo_that_is_judged_by_its_likeness_is_counted_and_ranked_by_it(tmp_path):
    likeness = {"source_likeness": 0.9, "control_likeness": 0.8}
    rows = [photo("faded", 0.7, 35), photo("spoilt", 0.89, 35, likeness=0.4, **likeness)]
    output = stored(tmp_path, rows)
    summary = Overview(batches.archive_batches(output), gallery=1)
    assert (summary.ratio.quantile(1), summary.likeness.quantile(1)) == (0.7, 0.5)
    assert [row.source_uri for row in summary.gallery()["weakest"]] == ["faded"]
    assert "likeness <b>0.400</b>" in render(output, ReportOptions(vae_window=0))


def test_the_page_does_not_grow_with_the_rows(tmp_path):
    def page(count):
        rows = [photo(f"p{n}", n % 50 / 50, 30 + n % 9) for n in range(count)]
        rows += [
            ResultRow(
                source_uri="x" * 2000, status="failed", error_kind="corrupt", error="y" * 2000
            )
        ] * count
        return render(stored(tmp_path / str(count), rows), ReportOptions())

    small, large = page(100), page(5000)
    assert '<td class="figure">5,000</td>' in large
    assert len(large) < 1.05 * len(small) < 50_000


def test_an_output_of_failures_alone_has_a_page(tmp_path):
    output = stored(
        tmp_path, [ResultRow(status="failed", error_kind="bad_row", error="line 2: uri is empty")]
    )
    assert "line 2: uri is empty" in render(output, ReportOptions())


def test_a_separate_images_bucket_is_refused_too(tmp_path):
    output = Output(str(tmp_path), Store(), images_output="memory://published")
    with pytest.raises(SettingsError, match="unprotected previews"):
        write_report(output, "memory://published/report.html")


def test_histogram_agrees_with_numpy():
    values = np.random.default_rng(0).normal(0.6, 0.1, 5000)
    histogram = Histogram(top=2, per_unit=1000)
    for part in np.split(values, 5):
        histogram.add(part, part > 0.8)
    bars = histogram.bars()
    counts, _ = np.histogram(values, [bar.low for bar in bars] + [bars[-1].high])
    assert [bar.photos for bar in bars] == list(counts)
    assert counts.sum() == 5000
    assert histogram.quantile(0.5) == pytest.approx(np.median(values), abs=0.001)


@pytest.mark.parametrize(("size", "spot"), [((1001, 700), (995, 300)), ((300, 17), (290, 16))])
def test_the_crop_shows_where_the_photo_changed(size, spot):
    before = Image.new("RGB", size, (100, 100, 100))
    after = before.copy()
    after.paste((103, 100, 60), (spot[0] - 8, spot[1] - 8, spot[0] + 1, spot[1] + 1))
    left, top, right, bottom = pictures.most_changed(before, after)
    assert (right - left, bottom - top) == (256, min(256, size[1]))
    assert left <= spot[0] < right <= size[0]
    assert top <= spot[1] < bottom <= size[1]
    assert pictures.amplified(before, after).getpixel(spot) == (152, 128, 0)
