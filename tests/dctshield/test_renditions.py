import io
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import samples
from dctshield import PhotoError, Rendition, Settings, SettingsError, Shield
from dctshield.checks.fidelity import psnr
from dctshield.photos import read_photo, shrunk
from dctshield.tensors import to_planes

QUICK = {"steps": 2, "max_ratio": math.inf, "edit_range": "32-64", "tuning": "off"}


def opened(result):
    return Image.open(io.BytesIO(result.data))


@given(
    st.lists(
        st.tuples(st.integers(16, 9999), st.sampled_from(["auto", "jpeg", "avif"])), max_size=9
    )
)
def test_every_spelling_gives_the_same_renditions_and_leaves_the_main_files_hashes(pairs):
    settings = Settings(renditions=[list(pair) for pair in pairs])
    assert set(settings.renditions) == set(pairs)
    assert Settings(renditions=", ".join(map(str, settings.renditions[::-1])).upper()) == settings
    assert settings.recipe_hash == Settings().recipe_hash
    assert settings.settings_hash == Settings().settings_hash


@pytest.mark.parametrize("text", ["640x480", "640.gif", "-5", "8", "1.5", "640/../x"])
def test_a_rendition_that_cannot_be_made_is_refused(text):
    with pytest.raises(SettingsError, match="rendition"):
        Settings(renditions=text)


def test_each_rendition_is_its_own_file_with_its_own_figures(tiny_vae):
    shield = Shield(Settings(vae=tiny_vae, renditions="60,60.webp,24.avif,400", **QUICK))
    data = samples.encoded(samples.photo(size=(120, 80)))
    main, photo = shield.protect(data), read_photo(data, shield.settings)
    found = {name: (opened(r).format, opened(r).size) for name, r in main.renditions.items()}
    assert found == {
        "400": ("JPEG", (120, 80)),
        "60": ("JPEG", (60, 40)),
        "60.webp": ("WEBP", (60, 40)),
        "24.avif": ("AVIF", (24, 16)),
    }
    progressive = [opened(r).info.get("progressive") for r in (main, main.renditions["60"])]
    assert progressive == [None, 1]
    for name, result in main.renditions.items():
        source = shrunk(photo, Rendition.parse(name).side)
        measured = psnr(to_planes(source.pixels), samples.planes(opened(result)))
        assert result.psnr == pytest.approx(measured)
        assert result.latent_ratio == pytest.approx(shield.latent_ratio(source, result.data))
        again = read_photo(result.data, shield.settings.for_rendition(Rendition.parse(name)))
        assert again.earlier.data == result.data


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
@pytest.mark.parametrize("kind", ["webp", "avif"])
def test_webp_and_avif_keep_transparency(tiny_vae, kind, mode):
    image, alpha = samples.photo(size=(48, 32)).convert(mode), np.zeros((32, 48), np.uint8)
    alpha[:, 10:], alpha[:, 30:] = 128, 255
    image.putalpha(Image.fromarray(alpha))
    result = Shield(Settings(vae=tiny_vae, format=kind, **QUICK)).protect(image)
    assert (result.suffix, opened(result).format.lower()) == (f".{kind}", kind)
    assert np.abs(np.asarray(opened(result).getchannel("A"), int) - alpha).max() <= 4


def test_a_side_that_webp_cannot_hold_is_refused_before_any_work(tiny_vae):
    with pytest.raises(PhotoError, match="16,383") as caught:
        Shield(Settings(vae=tiny_vae, format="webp", **QUICK)).protect(Image.new("L", (16384, 8)))
    assert caught.value.kind == "too_large"
