from dctshield_pipeline.local.meter import Meter
from dctshield_transforms.runtime import progress
from dctshield_transforms.runtime.progress import Progress


def test_the_eta_moves_by_step_before_any_photo_is_done():
    meter = Meter()
    waiting = Progress(4, 0, 0, [("a.jpg", 0, 40), ("b.jpg", 0, 40)], False)
    assert meter.describe(waiting, 0)[1] == ": 0 of 4 photos done, step 0/40 of a.jpg"
    meter.describe(waiting._replace(solving=[("a.jpg", 10, 40)]), 100)
    later = waiting._replace(solving=[("a.jpg", 10, 40), ("b.jpg", 30, 40)])
    assert (
        meter.describe(later, 130)[1] == ": 0 of 4 photos done, ETA 2 min 0 s, step 30/40 of b.jpg"
    )


def test_a_log_gets_few_plain_lines_from_all_workers(tmp_path, capsys):
    folder, meter = str(tmp_path), Meter()
    progress.report(folder, "plan", planned=9)
    progress.report(folder, "1", done=2, failed=1, solving=[("\x1b[2Ja.jpg", 1, 2)])
    progress.report(folder, "2", done=3, failed=0, solving=[])
    for _ in range(20):
        meter.show(progress.read_progress(folder))
    [line] = capsys.readouterr().err.splitlines()
    assert line.endswith(r"5 of 9 photos done, 1 failed, step 1/2 of \x1b[2Ja.jpg")
