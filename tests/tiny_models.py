"""Small random models of the editors' and metrics' own classes. They prove wiring, and no more."""

import functools
import string

import samples

_CONDITIONS = {"diffusion": 0, "ip2p": 4, "inpaint": 5, "upscale": 3}
_TRANSFORMER = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def folders(tmp_path_factory):
    """The models' folders by option name, saved once a test run."""
    return dict(_saved(tmp_path_factory.getbasetemp() / "tiny-models"))


@functools.cache
def _saved(root):
    import torch
    import transformers

    torch.manual_seed(0)
    letters = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    words = ["<|startoftext|>", "<|endoftext|>", *letters]
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=16)
    text = {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    text |= _TRANSFORMER
    for use in _CONDITIONS:
        encoder = transformers.CLIPTextModel(transformers.CLIPTextConfig(**text))
        _pipeline(use, root, text_encoder=encoder, tokenizer=tokenizer).save_pretrained(root / use)

    vision = {"image_size": 32, "patch_size": 8, **_TRANSFORMER}
    sizes = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    both = transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=8)
    transformers.CLIPModel(both).save_pretrained(root / "clip")
    images = transformers.CLIPImageProcessor(**sizes)
    transformers.CLIPProcessor(images, tokenizer).save_pretrained(root / "clip")
    transformers.Dinov2Model(transformers.Dinov2Config(**vision)).save_pretrained(root / "dino")
    transformers.BitImageProcessor(**sizes).save_pretrained(root / "dino")
    return {f"{use}_model": str(root / use) for use in (*_CONDITIONS, "clip", "dino")}


def _pipeline(use, root, **text):
    import diffusers

    layout, parts = {}, {"requires_safety_checker": False}
    if use == "upscale":
        layout = {
            "down_block_types": ["DownEncoderBlock2D"] * 3,
            "up_block_types": ["UpDecoderBlock2D"] * 3,
            "block_out_channels": [8] * 3,
            "scaling_factor": 0.08333,
        }
        parts = {"low_res_scheduler": diffusers.DDPMScheduler()}
    vae = samples.save_tiny_vae(root / f"{use}-vae", sample_size=256, **layout)
    unet = diffusers.UNet2DConditionModel(
        sample_size=64,
        in_channels=4 + _CONDITIONS[use],
        block_out_channels=(8, 8),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=8,
        attention_head_dim=2,
        norm_num_groups=2,
        num_class_embeds=1000 if use == "upscale" else None,
    )
    kind = {
        "diffusion": diffusers.StableDiffusionPipeline,
        "ip2p": diffusers.StableDiffusionInstructPix2PixPipeline,
        "inpaint": diffusers.StableDiffusionInpaintPipeline,
        "upscale": diffusers.StableDiffusionUpscalePipeline,
    }[use]
    # Stable Diffusion 1.x's own scheduler and schedule.
    scheduler = diffusers.PNDMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        skip_prk_steps=True,
        steps_offset=1,
    )
    return kind(
        vae=diffusers.AutoencoderKL.from_pretrained(vae),
        unet=unet,
        scheduler=scheduler,
        safety_checker=None,
        feature_extractor=None,
        **text,
        **parts,
    )


def without_torchvision(monkeypatch):
    """LPIPS and Inception fail to load, as they do without the extra, and download nothing."""
    monkeypatch.setattr("torchmetrics.image.lpip._TORCHVISION_AVAILABLE", False)
    monkeypatch.setattr("torchmetrics.image.fid._TORCH_FIDELITY_AVAILABLE", False)


def with_random_backbones(monkeypatch):
    """torchmetrics' LPIPS and FID, on stand-ins for the networks that they would download."""
    import torch
    from torch import nn

    def alexnet(*_):
        return nn.Sequential(
            *(nn.Conv2d(3, 64, 11, 4, 2), nn.ReLU(), nn.MaxPool2d(3, 2)),
            *(nn.Conv2d(64, 192, 1), nn.ReLU(), nn.MaxPool2d(3, 2)),
            *(nn.Conv2d(192, 384, 1), nn.ReLU(), nn.Conv2d(384, 256, 1), nn.ReLU()),
            *(nn.Conv2d(256, 256, 1), nn.ReLU()),
        )

    class Inception(nn.Module):
        def forward(self, images):
            assert images.dtype == torch.uint8
            return nn.functional.adaptive_avg_pool2d(images.float(), 2).flatten(1)

    torch.manual_seed(0)
    monkeypatch.setattr("torchmetrics.image.lpip._TORCHVISION_AVAILABLE", True)
    monkeypatch.setattr("torchmetrics.functional.image.lpips._get_tv_model_features", alexnet)
    monkeypatch.setattr("torchmetrics.image.fid._TORCH_FIDELITY_AVAILABLE", True)
    monkeypatch.setattr("torchmetrics.image.fid.NoTrainInceptionV3", lambda **_: Inception())


def families(tmp_path_factory):
    """A folder for `DCTSHIELD_MODELS`, with a VAE of the right class under each family's name."""
    return _saved_families(tmp_path_factory.getbasetemp() / "families")


@functools.cache
def _saved_families(root):
    import diffusers
    import torch

    from dctshield.models.families import FAMILIES

    folders = {name: root / family.model for name, family in FAMILIES.items()}
    wide = {"latent_channels": 16, "use_quant_conv": False, "use_post_quant_conv": False}
    samples.save_tiny_vae(folders["sd15"])
    samples.save_tiny_vae(folders["sdxl"], 1, scaling_factor=0.13025)
    samples.save_tiny_vae(folders["sd3"] / "vae", 2, scaling_factor=1.53, shift_factor=0.06, **wide)
    samples.save_tiny_vae(
        folders["flux1"] / "vae", 3, scaling_factor=0.36, shift_factor=0.12, **wide
    )
    flux2 = diffusers.AutoencoderKLFlux2(block_out_channels=[8] * 4, norm_num_groups=2)
    flux2.bn.running_mean.normal_(0, 0.1)
    flux2.bn.running_var.uniform_(0.5, 4)
    flux2.save_pretrained(folders["flux2"] / "vae")
    torch.manual_seed(0)
    qwen = diffusers.AutoencoderKLQwenImage(base_dim=8, num_res_blocks=1)
    qwen.save_pretrained(folders["qwen"] / "vae")
    return str(root)
