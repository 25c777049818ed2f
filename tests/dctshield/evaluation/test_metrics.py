import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

import samples
import tiny_models
from dctshield.evaluation.metrics import Metrics
from dctshield.evaluation.models import Models
from dctshield.evaluation.rows import Row
from dctshield.evaluation.summary import MIN_FID_PHOTOS, frechet_distance, summarise


@pytest.fixture
def comparer(protocol):
    def make(**options):
        metrics = Metrics(Models(protocol(**{"metric": (), "editor": "ip2p", **options}), bytes))
        return lambda *images, prompt="a cat": metrics.compare(
            Row(), *(metrics.look(image, prompt) for image in images)
        )

    return make


def test_every_metric_orders_same_near_and_far(comparer, monkeypatch):
    tiny_models.with_random_backbones(monkeypatch)
    compare, photo = comparer(), samples.photo()
    blurred = photo.filter(ImageFilter.GaussianBlur(1))
    same, near, far = (compare(photo, other) for other in (photo, blurred, samples.photo("coffee")))
    assert same.not_measured == {}
    assert (same.ssim, same.vifp, same.dino, same.lpips) == pytest.approx((1, 1, 1, 0), abs=1e-3)
    for name in ("psnr", "ssim", "vifp", "dino"):
        assert getattr(same, name) > getattr(near, name) > getattr(far, name)
    assert same.lpips < near.lpips < far.lpips
    assert len(set(np.frombuffer(same.features, np.float32))) == 12
    assert len(set(np.frombuffer(far.features, np.float32))) == 24
    assert same.clip == same.clip_clean == far.clip_clean


def test_clipscore_is_the_scaled_cosine(comparer, models):
    from transformers import CLIPModel, CLIPProcessor

    folder, photo, prompts = models.protocol.options.clip_model, samples.photo(), list("acmsxz")
    network = CLIPModel.from_pretrained(folder).requires_grad_(False)
    inputs = CLIPProcessor.from_pretrained(folder)(text=prompts, images=photo, return_tensors="pt")
    cosines = network(**inputs).logits_per_image[0] / network.logit_scale.exp()
    compare = comparer(metric="clip")
    scores = [compare(photo, photo, prompt=prompt).clip for prompt in prompts]
    assert any(scores)
    assert scores == pytest.approx((2.5 * cosines).clamp(min=0).tolist(), abs=1e-4)
    assert compare(photo, photo, prompt="long " * 100).clip is not None


def test_a_metric_without_its_weights_is_not_measured(comparer, models, tmp_path, monkeypatch):
    tiny_models.without_torchvision(monkeypatch)
    other_weights = models.protocol.options.clip_model
    row = comparer(clip_model=str(tmp_path), dino_model=other_weights)(*[samples.photo()] * 2)
    assert (row.lpips, row.features, row.clip, row.dino, row.psnr) == (None, None, None, None, 100)
    assert row.not_measured.keys() == {"lpips", "fid", "clip", "dino"}
    assert "dctshield[perceptual]" in row.not_measured["lpips"]
    assert f"cannot load {tmp_path}" in row.not_measured["clip"]


def test_vifp_says_where_it_is_undefined(comparer):
    compare, flat = comparer(metric="vifp"), Image.new("RGB", (48, 48), (128,) * 3)
    assert "41 pixels" in compare(*[samples.photo(size=(64, 40))] * 2).not_measured["vifp"]
    assert "undefined" in compare(flat, flat).not_measured["vifp"]


@pytest.mark.parametrize("photos", [6, 40])
def test_the_frechet_distance_is_torchmetrics(photos):
    from torchmetrics.image.fid import FrechetInceptionDistance

    features = torch.nn.Identity()
    features.num_features = 12
    first, second = np.random.default_rng(0).normal(size=(2, photos, 12))
    metric = FrechetInceptionDistance(features)
    metric.update(torch.from_numpy(first), real=True)
    metric.update(torch.from_numpy(2 * second + 1), real=False)
    assert frechet_distance(first, 2 * second + 1) == pytest.approx(float(metric.compute()), 1e-5)


def test_fid_is_refused_on_too_few_photos():
    features = np.random.default_rng(0).normal(size=(MIN_FID_PHOTOS, 3)).astype(np.float32)
    rows = [
        Row(psnr=index, features=np.stack([one, one + 2]).tobytes())
        for index, one in enumerate(features)
    ]
    assert summarise(rows).figures == pytest.approx({"psnr": 24.5, "fid": 12})
    few = summarise(rows[1:])
    assert (few.figures.keys(), few.not_measured) == (
        {"psnr"},
        {"fid": "it needs at least 50 photos"},
    )
