import copy

import torch

from dctshield.models.lean import make_lean
from dctshield.models.loading import LatentMean, load_vae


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
