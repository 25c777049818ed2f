import dataclasses

import pytest
from PIL import Image, ImageOps

from dctshield import PhotoError, WorkerError
from dctshield.evaluation.editors import load_editor
from dctshield.evaluation.models import Models
from dctshield.models.round_trip import RoundTrip


@pytest.fixture
def editor(protocol, models):
    return lambda text: load_editor(protocol(editor=text).editors[0], models)


def test_the_default_is_the_vaes_round_trip(protocol, models, scene, tiny_vae):
    (default,) = protocol().editors
    assert load_editor(default, models)(scene) == RoundTrip(tiny_vae)(scene.image)


@pytest.mark.parametrize("name", ["ip2p", "inpaint", "img2img"])
def test_an_edit_is_decided_by_image_prompt_and_seed(editor, scene, name):
    edit = editor(f"{name}:steps=2")
    first = edit(scene)
    assert first.size == scene.image.size
    assert edit(scene) == first
    for other in ({"image": ImageOps.invert(scene.image)}, {"prompt": "dog"}, {"seed": 4}):
        assert edit(dataclasses.replace(scene, **other)) != first


def test_inpainting_sees_the_subject_and_nothing_around_it(editor, scene):
    edit, red = editor("inpaint:steps=2"), Image.new("RGB", scene.image.size, "red")
    assert edit(scene.showing(Image.composite(scene.image, red, scene.mask))) == edit(scene)
    assert edit(scene.showing(Image.composite(red, scene.image, scene.mask))) != edit(scene)


def test_an_edit_that_is_not_finite_is_no_black_picture(protocol, scene):
    chosen = protocol(editor="ip2p:steps=2")
    broken = Models(chosen, bytes)
    broken.pipeline("ip2p").unet.conv_out.bias.fill_(float("nan"))
    with pytest.raises(PhotoError, match="not finite"):
        load_editor(chosen.editors[0], broken)(scene)


def test_a_pipeline_of_another_kind_is_refused(protocol, models):
    wrong = protocol(editor="inpaint", inpaint_model=models.protocol.options.diffusion_model)
    with pytest.raises(WorkerError, match="not that of a StableDiffusionInpaintPipeline"):
        load_editor(wrong.editors[0], Models(wrong, bytes))
