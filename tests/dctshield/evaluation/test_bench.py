import numpy as np
import pytest

import samples
from dctshield import WorkerError
from dctshield.evaluation.bench import Bench
from dctshield.photos import Photo
from dctshield.pixels import as_pixels

PHOTO = Photo(pixels=as_pixels(samples.photo(size=(43, 34))))


def broken(error):
    def fail(*_):
        raise error

    return fail


def outcomes(rows):
    return [(r.method, r.purifier, r.editor, r.error_kind) for r in rows if r.status != "measured"]


def test_clean_and_protected_take_the_same_way(protocol):
    """So a method that changes nothing must show no effect at all, whatever follows it."""
    bench = Bench(protocol(method="fast", purifier="crop,noise", editor="img2img:steps=2"))
    bench.methods["fast"] = lambda scene, _: scene.image
    rows = bench.evaluate(PHOTO, "a cat")
    assert len(rows) == 2 * (1 + 3)
    assert {row.psnr for row in rows} == {100}
    assert {row.latent_ratio for row in rows if row.editor} == {1}


def test_every_method_has_a_control_and_a_sweep_is_not_purified(protocol):
    grey = Photo(pixels=PHOTO.pixels[:32, :40, :1])
    rows = Bench(protocol(3, method="photoguard", purifier="jpeg75", sweep=True)).evaluate(grey)
    noise = {(row.method, row.control): row.psnr for row in rows if not row.editor}
    assert len(noise) == 8
    assert all(
        noise[method, True] == pytest.approx(noise[method, False], abs=0.05) for method, _ in noise
    )
    assert {row.method for row in rows if row.purifier == "jpeg75"} == {"photoguard"}
    ratios = {
        r.control: r.latent_ratio for r in rows if r.method == "photoguard" and r.purifier == "none"
    }
    assert ratios[False] < min(1, ratios[True])


def test_masks_and_prompts_decide_what_can_run(protocol):
    bench = Bench(
        protocol(1, method="fast,paper-mask", purifier="none", editor="round-trip,inpaint")
    )
    assert outcomes(bench.evaluate(PHOTO)) == [
        (None, None, "inpaint", "mask_required"),
        ("paper-mask", None, None, "mask_required"),
    ]
    masked = Photo(pixels=PHOTO.pixels, mask=np.ones((34, 43), bool))
    assert outcomes(bench.evaluate(masked, " ")) == [(None, None, None, "prompt_required")]


def test_a_fault_fails_only_what_it_touches(protocol):
    bench = Bench(protocol(1, method="fast,photoguard", purifier="jpeg75"))
    bench.methods["fast"] = broken(MemoryError())
    bench.purifiers["jpeg75"] = broken(KeyError("bug"))
    rows = bench.evaluate(PHOTO)
    assert outcomes(rows) == [
        (None, "jpeg75", None, "internal"),
        ("fast", None, None, "out_of_memory"),
    ]
    assert sum(row.method == "photoguard" for row in rows) == 4
    assert outcomes(bench.evaluate(Photo(pixels=PHOTO.pixels[:9]))) == [
        (None, None, None, "too_small")
    ]
    bench.methods["fast"] = broken(RuntimeError("CUDA error: lost"))
    with pytest.raises(WorkerError, match="the device failed"):
        bench.evaluate(PHOTO)


def test_square_takes_the_centre_and_editors_shrink(protocol):
    bench, seen = Bench(protocol(method="fast", purifier="none", square=True, edit_side=16)), []
    bench.methods["fast"] = lambda scene, _: seen.append(scene.image) or scene.image
    bench.editors["round-trip"] = lambda scene: seen.append(scene.image) or scene.image
    bench.evaluate(PHOTO)
    assert [image.size for image in seen] == [(16, 16), (34, 34), (16, 16), (16, 16)]
    np.testing.assert_array_equal(seen[1], PHOTO.pixels[:, 4:38])
