import numpy as np
import pytest
from skimage import metrics

import samples
from dctshield.checks import fidelity
from dctshield.pixels import as_pixels
from dctshield.tensors import to_planes


@pytest.mark.parametrize("size", [(8, 8), (90, 300)])
def test_figures_agree_with_scikit_image(size, monkeypatch):
    monkeypatch.setattr("dctshield.tensors.CPU_BAND_PIXELS", 1)
    clean = as_pixels(samples.photo(size=size))
    noise = np.random.default_rng(0).normal(0, 9, clean.shape)
    noisy = np.clip(clean + noise, 0, 255).astype(np.uint8)
    lumas = [pixels @ [0.299, 0.587, 0.114] for pixels in (clean, noisy)]
    expected = metrics.structural_similarity(*lumas, data_range=255)
    first, second = to_planes(clean), to_planes(noisy)
    assert fidelity.ssim(first, second) == pytest.approx(expected, abs=1e-4)
    expected = metrics.peak_signal_noise_ratio(clean, noisy)
    assert fidelity.psnr(first, second) == pytest.approx(expected)
    assert fidelity.psnr(first, first) == fidelity.MAX_PSNR
