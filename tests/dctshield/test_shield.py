import io
import math
import subprocess
import sys

import jpeglib
import numpy as np
import pytest
import torch
from PIL import Image

import samples
from dctshield import PhotoError, Settings, Shield
from dctshield.jpeg.levels import levels_of
from dctshield.pixels import as_pixels
from dctshield.presets import PRESETS

SIZE = (77, 51)


@pytest.fixture
def protect(tiny_vae):
    def run(image=None, mask=None, **overrides):
        base = {"vae": tiny_vae, "preset": "fast", "steps": 4, "max_ratio": math.inf}
        base |= {"device": "cpu", "tuning": "off"}
        image = image or samples.photo(size=SIZE)
        base["edit_range"] = (max(16, min(512, max(image.size))), 1024)  # Nothing is enlarged.
        shield = Shield(Settings(**base | overrides))
        return shield.protect(samples.encoded(image), mask and samples.encoded(mask))

    return run


@pytest.fixture
def deltas(tmp_path):
    def read(result, image, quality=95):
        """δ of Y, Cb and Cr, from the file's own levels."""
        (tmp_path / "out.jpg").write_bytes(result.data)
        file = jpeglib.read_dct(str(tmp_path / "out.jpg"))
        alpha = [c.numpy() for plane in levels_of(samples.planes(image), quality) for c in plane]
        return [level - a for level, a in zip((file.Y, file.Cb, file.Cr), alpha, strict=True)]

    return read


def box_mask(size=SIZE, box=(20, 10, 41, 24)):
    mask = Image.new("L", size)
    mask.paste(255, box)
    return mask


def latent(folder, image):
    from diffusers import AutoencoderKL

    pixels = torch.tensor(as_pixels(image.convert("RGB"))).permute(2, 0, 1)[None] / 127.5 - 1
    with torch.no_grad():
        return AutoencoderKL.from_pretrained(folder).encode(pixels).latent_dist.mean


def opened(result):
    return Image.open(io.BytesIO(result.data))


@pytest.mark.parametrize(("epsilon", "channels"), [(1, "ycbcr"), (2, "y")])
def test_fast_moves_levels_by_at_most_epsilon_in_its_channels(protect, deltas, epsilon, channels):
    result = protect(epsilon=epsilon, channels=channels, steps=8)
    reach = [np.abs(delta).max() for delta in deltas(result, samples.photo(size=SIZE))]
    assert reach == ([epsilon] * 3 if channels == "ycbcr" else [epsilon, 0, 0])


@pytest.mark.parametrize("preset", list(PRESETS))
def test_only_blocks_that_touch_the_mask_change(protect, deltas, preset):
    options = {"format": "jpeg", "edit_range": "32-48", "step_size": 4, "quality": 95}
    result = protect(mask=box_mask(), preset=preset, channels="ycbcr", **options)
    changed = [delta.any((2, 3)) for delta in deltas(result, samples.photo(size=SIZE))]
    for found, inside in zip(changed, [np.s_[1:3, 2:6], *[np.s_[0:2, 1:3]] * 2], strict=True):
        assert found[inside].sum() == found.sum() > 0


def test_the_ratio_is_measured_inside_the_mask(protect, tiny_vae):
    image = samples.photo()
    result = protect(image, box_mask((64, 64), (16, 8, 40, 32)))
    before, after = (latent(tiny_vae, i)[..., 1:4, 2:5].norm() for i in (image, opened(result)))
    assert result.latent_ratio == pytest.approx(float(after / before), abs=2e-3)


def error_of(result, image):
    return np.asarray(opened(result), float) - np.asarray(image)


def test_epsilon_bounds_the_change_of_robust_in_grey_levels(protect):
    image = Image.new("L", (64, 64), 128)
    bounded, free = (protect(image, preset="robust", epsilon=e, quality=100) for e in (1, 32))
    assert np.abs(error_of(bounded, image)).max() <= 2 < np.abs(error_of(free, image)).max() / 2


def test_robust_spends_more_in_texture_than_on_a_flat_area(protect):
    pixels = np.full((96, 192), 128, np.uint8)
    pixels[:, 96:] = np.random.default_rng(0).integers(68, 188, (96, 96))
    error = error_of(
        protect(Image.fromarray(pixels), preset="robust", steps=8, quality=100), pixels
    )
    assert error[:, 112:].std() > 1.4 * error[:, :80].std() > 0


@pytest.mark.parametrize("preset", ["robust", "strong"])
def test_each_doubling_of_the_price_takes_3_db_off_the_noise(protect, preset):
    image = samples.photo(size=SIZE).convert("L")
    results = [protect(image, preset=preset, distortion_price=p, quality=100) for p in (0.5, 1, 2)]
    assert np.diff([result.psnr for result in results]) == pytest.approx([3, 3], abs=0.6)
    assert results[1].visibility == pytest.approx(1, abs=0.15)


def test_a_large_photo_is_as_clean_on_a_screen_as_one_of_its_size(protect):
    large = samples.photo("coffee", (4096, 256))
    screen = large.resize((2048, 128), Image.Resampling.LANCZOS)
    found = [protect(image, preset="robust", steps=2).visibility for image in (large, screen)]
    assert 0.8 < found[0] <= found[1]


@pytest.mark.parametrize("preset", ["robust", "strong", "fast", "paper"])
def test_min_psnr_holds_on_the_bytes_through_the_second_round(protect, preset):
    image = samples.photo(size=(32, 32)).convert("L")
    options = {"preset": preset, "max_ratio": 0.01, "steps": 30 if preset == "paper" else None}
    free = protect(image, **options)
    held = protect(image, min_psnr=free.psnr + 1.5, **options)
    measured = 10 * math.log10(255**2 / np.square(error_of(held, image)).mean())
    assert free.psnr + 1.5 <= measured < free.psnr + 3
    assert (held.steps, held.weak) == (free.steps, True)


def test_a_photo_whose_plain_jpeg_misses_min_psnr_is_weak(protect):
    assert protect(preset="robust", min_psnr=70).weak


def test_the_second_round_adds_noise_only_where_texture_hides_it(protect):
    pixels = np.full((48, 128), 128, np.uint8)
    pixels[:, 64:] = np.random.default_rng(0).integers(48, 208, (48, 64))
    options = {"preset": "robust", "steps": None, "quality": 100}
    first, second = (
        error_of(protect(Image.fromarray(pixels), max_ratio=limit, **options), pixels)
        for limit in (math.inf, 0.01)
    )
    assert second[:, 80:].std() > 1.1 * first[:, 80:].std()
    assert second[:, :48].std() < 1.05 * first[:, :48].std()


def test_a_small_subject_gets_no_more_noise_than_a_whole_photo(protect):
    image, inside = Image.new("L", (96, 96), 128), np.s_[32:56, 32:56]
    options = {"preset": "robust", "steps": 8, "quality": 100}
    results = [protect(image, m, **options) for m in (None, box_mask((96, 96), (32, 32, 56, 56)))]
    whole, masked = (np.asarray(opened(result)) for result in results)
    assert 0 < masked[inside].std() < 1.4 * whole.std()


@pytest.mark.parametrize("preset", ["paper", "paper-y"])
def test_the_paper_presets_write_a_continuous_delta_as_png(protect, preset):
    # Half a level, which rounding would lose.
    weak, strong = (protect(preset=preset, epsilon=e, step_size=0.3) for e in (0.001, 0.45))
    assert strong.format == opened(strong).format.lower() == "png"
    assert strong.latent_ratio < weak.latent_ratio - 0.005


@pytest.mark.parametrize("preset", ["robust", "strong", "fast"])
@pytest.mark.parametrize("size", [(8, 8), (9, 17), (700, 12), (11, 400)])
def test_thumbnails_and_panoramas_keep_their_size(protect, preset, size):
    result = protect(samples.photo(size=size), preset=preset, edit_range="32-64", steps=8)
    assert opened(result).size == (result.width, result.height) == size


def test_a_run_can_be_repeated(protect):
    first, second = (protect(preset="robust", edit_range="32-48") for _ in range(2))
    assert first.data == second.data


def test_max_side_shrinks_and_grey_stays_grey(protect):
    result = protect(samples.photo(size=(120, 60)).convert("L"), max_side=40)
    assert (opened(result).size, opened(result).mode) == ((40, 20), "L")


def test_transparency_is_kept_as_png(protect):
    image = samples.photo(size=SIZE)
    image.putalpha(box_mask())
    assert opened(protect(image)).getchannel("A").tobytes() == box_mask().tobytes()


@pytest.mark.parametrize(
    ("image", "options", "kind"),
    [
        (Image.new("RGB", (7, 50)), {}, "too_small"),
        (Image.new("RGB", SIZE), {"preset": "paper-mask"}, "mask_required"),
        (Image.new("RGBA", SIZE, (9, 9, 9, 9)), {"format": "jpeg"}, "transparency"),
    ],
)
def test_a_photo_that_cannot_be_protected_says_why(protect, image, options, kind):
    with pytest.raises(PhotoError) as caught:
        protect(image, **options)
    assert caught.value.kind == kind


def test_the_target_objective_pulls_the_latent_to_the_targets(protect, tiny_vae, tmp_path):
    image, target = samples.photo(), samples.photo("coffee")
    target.save(tmp_path / "target.png")
    results = [protect(image, objective="target", target=tmp_path / "target.png"), protect(image)]
    goal = latent(tiny_vae, target)
    pulled, shrunk = ((latent(tiny_vae, opened(result)) - goal).norm() for result in results)
    assert pulled < min(shrunk, (latent(tiny_vae, image) - goal).norm())


@pytest.mark.parametrize("shift", [0.0609, 0.1159], ids=["sd3", "flux"])
def test_several_encoders_all_fall_and_the_worst_is_reported(protect, tiny_vae, tmp_path, shift):
    layout = {"latent_channels": 16, "use_quant_conv": False, "use_post_quant_conv": False}
    other = samples.save_tiny_vae(tmp_path, seed=1, shift_factor=shift, **layout)
    image = samples.photo()

    def ratios(result):
        pairs = [
            [latent(v, i) - centre for i in (opened(result), image)] for v, centre in both.items()
        ]
        return [float(after.norm() / before.norm()) for after, before in pairs]

    both = {tiny_vae: 0, other: shift}
    result = protect(image, vae=tuple(both), steps=8)
    assert result.latent_ratios == pytest.approx(
        dict(zip(both, ratios(result), strict=True)), abs=2e-3
    )
    assert result.latent_ratio == max(result.latent_ratios.values())
    assert result.latent_ratio < min(0.99, ratios(protect(image, steps=8))[1])


def test_a_photo_above_the_limit_gets_more_steps_and_is_then_weak(protect, tmp_path):
    recipe, small = PRESETS["fast"], samples.photo(size=(16, 16))
    passed, weak = (protect(small, steps=None, max_ratio=limit) for limit in (2, 0.01))
    assert (passed.steps, passed.weak) == (recipe.steps, False)
    assert (weak.steps, weak.weak) == (recipe.steps + recipe.extra_steps, True)
    assert protect(small, steps=3, max_ratio=0.01).steps == 3
    with pytest.raises(PhotoError, match="above the limit"):
        weak.save(tmp_path / "weak.jpg")
    assert not list(tmp_path.iterdir())


def test_fast_does_not_pass_off_a_large_photo_as_protected(protect):
    image = samples.photo(size=(128, 128))
    own, large = (protect(image, edit_range=sides) for sides in ("128", "16-32"))
    assert own.latent_ratio < large.latent_ratio - 0.01


def test_a_protected_file_is_not_protected_twice(tiny_vae, tmp_path):
    shield = Shield(Settings(vae=tiny_vae, preset="fast", steps=2, max_ratio=math.inf))
    first = shield.protect(samples.encoded(samples.photo()))
    first.save(tmp_path / "once.jpg")
    second = shield.protect(tmp_path / "once.jpg")
    assert (second.copied, second.steps) == (True, 0)
    assert opened(second).tobytes() == opened(first).tobytes()


def test_importing_the_library_loads_neither_torch_nor_beam():
    code = "import sys, dctshield; print({'torch', 'apache_beam'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
