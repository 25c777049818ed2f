import copy

import torch

from dctshield.models.latents import LatentMean
from dctshield.models.lean import make_lean
from dctshield.models.loading import load_vae


def response(model, images):
    """The latents, their gradient, and the values that were kept in between."""
    kept = {}

    def keep(tensor):
        kept[tensor.data_ptr()] = tensor.numel()
        return tensor

    images = images.clone().requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        latents = model(images)
    return latents.detach(), torch.autograd.grad(latents.square().sum(), images)[0], kept


def test_lean_layers_give_the_same_gradient_and_keep_under_half_as_much(tiny_vae):
    model = LatentMean(load_vae(tiny_vae))
    torch.manual_seed(0)
    for norm in model.modules():
        if isinstance(norm, torch.nn.GroupNorm):
            norm.weight.uniform_(0.5, 2), norm.bias.uniform_(-1, 1)
    lean = copy.deepcopy(model).to(memory_format=torch.channels_last)
    make_lean(lean)
    images = torch.rand(2, 3, 72, 43) * 2 - 1
    (*expected, plain_kept), (*found, lean_kept) = (response(m, images) for m in (model, lean))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    assert sum(lean_kept.values()) < sum(plain_kept.values()) / 2


def test_attention_in_bf16_products_gives_the_fused_gradient(tiny_vae, monkeypatch):
    model = LatentMean(load_vae(tiny_vae)).to(torch.bfloat16, memory_format=torch.channels_last)
    make_lean(model)
    images = torch.rand(1, 3, 64, 48).bfloat16()
    *_, fused, fused_kept = response(model, images)
    monkeypatch.setattr("dctshield.models.lean._FUSED_CELLS", 0)
    *_, products, products_kept = response(model, images)
    assert (8 * 6) ** 2 in set(products_kept.values()) - set(fused_kept.values())
    assert torch.cosine_similarity(fused.flatten().float(), products.flatten().float(), 0) > 0.99
