"""Editors. Each takes a scene in RGB, already at its size, and gives the edited image."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from PIL import Image, ImageOps

from dctshield.evaluation import choices
from dctshield.evaluation.models import Models
from dctshield.evaluation.scene import Scene, from_tensor
from dctshield.models.round_trip import RoundTrip

Editor = Callable[[Scene], Image.Image]

_ARGUMENTS = {
    "steps": "num_inference_steps",
    "guidance": "guidance_scale",
    "image_guidance": "image_guidance_scale",
    "strength": "strength",
}


def load_editor(choice: choices.Choice, models: Models) -> Editor:
    if choice.name == choices.ROUND_TRIP:
        round_trip = RoundTrip(models.protocol.settings.families[0].model, models.device)
        return lambda scene: round_trip(scene.image)
    pipeline = models.pipeline(choice.name)
    arguments = {_ARGUMENTS[key]: value for key, value in choice.values.items()}

    def edit(scene: Scene) -> Image.Image:
        return generate(pipeline, scene, "editor", **arguments)

    def inpaint(scene: Scene) -> Image.Image:
        """Keep the subject, and paint everything around it anew."""
        assert scene.mask
        width, height = scene.image.size
        frame = {"mask_image": ImageOps.invert(scene.mask), "width": width, "height": height}
        return generate(pipeline, scene, "editor", **frame, **arguments)

    return inpaint if choice.name == choices.INPAINT else edit


def generate(pipeline: Any, scene: Scene, use: str, **arguments: Any) -> Image.Image:
    """Run a diffusers pipeline with the scene's prompt and seed."""
    # As a tensor, since diffusers would turn NaN into a black picture, and that into protection.
    output = pipeline(
        prompt=scene.prompt,
        image=scene.image,
        generator=scene.generator(use),
        output_type="pt",
        **arguments,
    )
    return from_tensor(output.images.float() * 255)
