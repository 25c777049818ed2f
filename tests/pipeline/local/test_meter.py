import threading

import pytest

from dctshield import Shield
from dctshield_pipeline.local import meter as meter_module
from dctshield_pipeline.local.meter import Meter
from dctshield_pipeline.terminal import duration
from dctshield_transforms.runtime import progress
from dctshield_transforms.runtime.progress import RunProgress


def on_a_gpu(done, solving=()):
    return RunProgress(1000, done, 0, list(solving), False, "cuda (L4), fused")


def test_on_a_cpu_the_eta_moves_by_step_before_any_photo_is_done():
    meter = Meter()
    waiting = RunProgress(4, 0, 0, [("a.jpg", 0, 40), ("b.jpg", 0, 40)], False, "cpu, fp32")
    assert meter.describe(waiting, 0)[1] == ": 0 of 4 photos done, step 0/40 of a.jpg"
    later = waiting._replace(solving=[("a.jpg", 10, 40), ("b.jpg", 30, 40)])
    assert (
        meter.describe(later, 40)[1] == ": 0 of 4 photos done, ETA 2 min 0 s, step 30/40 of b.jpg"
    )


def test_no_eta_is_shown_while_the_last_photo_is_checked():
    meter, first = Meter(), RunProgress(1, 0, 0, [("a.jpg", 0, 40)], False, "cpu, fp32")
    meter.describe(first, 0)
    assert "ETA" not in meter.describe(first._replace(solving=[("a.jpg", 40, 40)]), 60)[1]


def test_on_a_gpu_only_finished_photos_count_and_a_wave_of_them_misleads_nobody():
    meter = Meter()
    meter.describe(on_a_gpu(0), 0)
    stepped = on_a_gpu(0, [("a.jpg", 32, 32)] * 20)
    assert "ETA" not in meter.describe(stepped, 10)[1]
    meter.describe(on_a_gpu(1), 39)
    assert f"ETA {duration(2 * 980)}" in meter.describe(on_a_gpu(20), 40)[1]


def test_the_eta_follows_the_latest_rate_and_grows_in_a_silence():
    meter = Meter()
    for second in range(50):
        meter.describe(on_a_gpu(10 * second), second)
    for done in range(500, 600):
        said = meter.describe(on_a_gpu(done), now := 50 + 2 * (done - 500))[1]
    assert said.endswith(f"ETA {duration(2 * 401)}")
    assert meter.describe(on_a_gpu(599), now + 1)[1] == said
    assert "ETA 1 h" in meter.describe(on_a_gpu(599), now + 250)[1]


def test_the_time_to_load_the_model_is_no_part_of_the_rate():
    meter = Meter()
    meter.describe(on_a_gpu(1), 0)
    meter.describe(on_a_gpu(1)._replace(loading=True), 1)
    meter.describe(on_a_gpu(1), 500)
    assert meter.describe(on_a_gpu(100), 511)[1].endswith(f"ETA {duration(100)}")


@pytest.mark.parametrize("form", ["cpu, fp32", "cuda (L4), fused"])
def test_one_pass_has_no_steps_to_show(form):
    progress = RunProgress(4, 0, 0, [("a.jpg", 0, 0)], False, form)
    assert Meter().describe(progress, 0)[1] == ": 0 of 4 photos done, at a.jpg"


def test_on_a_gpu_the_solver_is_not_asked_to_guess(tmp_path):
    asked, reporter = [], progress.Reporter(str(tmp_path))
    for form in ("cuda (L4), fused", "cpu, fp32"):
        reporter.expect(form, lambda form=form: asked.append(form) or 1.0)
    assert asked == ["cpu, fp32"]


def test_a_log_gets_few_plain_lines_from_all_workers(tmp_path, capsys):
    folder, meter = str(tmp_path), Meter()
    progress.report(folder, "plan", planned=9)
    progress.report(folder, "1", done=2, failed=1, solving=[("\x1b[2Ja.jpg", 1, 2)])
    progress.report(folder, "2", done=3, failed=0, solving=[])
    for _ in range(20):
        meter.show(progress.read_progress(folder))
    [line] = capsys.readouterr().err.splitlines()
    assert line.endswith(r"5 of 9 photos done, 1 failed, step 1/2 of \x1b[2Ja.jpg")


@pytest.mark.parametrize(
    ("form", "seconds", "wanted", "advised"),
    [
        ("cpu, fp32", 900, ": about 3 h 0 min for 12 photos", True),
        ("cpu, fp32", 10, ": about 2 min 0 s for 12 photos", False),
        ("cuda (L4), fp16", None, "", False),
    ],
)
def test_the_device_and_an_estimate_come_once_and_first(capsys, form, seconds, wanted, advised):
    meter = Meter()
    for _ in range(3):
        meter.show(RunProgress(12, 0, 0, [("a.jpg", 0, 40)], False, form, seconds))
    first, *advice, last = capsys.readouterr().err.splitlines()
    assert first == f"Running on {form}{wanted}."
    assert ["--limit" in line for line in advice] == [True] * advised
    assert last.endswith("step 0/40 of a.jpg")


def test_a_run_tells_its_device_before_any_step_and_in_its_run_file(archive, solver, monkeypatch):
    archive.add("a.jpg")
    told, shown = threading.Event(), []
    monkeypatch.setattr(meter_module, "outlook", lambda p: shown.append(p) or told.set() or [])
    solver.before = lambda _: told.wait(60)
    totals = archive.protect("--json").json["totals"]
    [seen] = shown
    # The meter may look just before the photo is listed as being solved.
    assert (seen.planned, seen.done, sum(steps for _, steps, _ in seen.solving)) == (1, 0, 0)
    assert seen.seconds_a_photo > 0
    assert seen.form == Shield(archive.settings()).form != "cpu"
    assert totals["devices"] == {seen.form: 1}
