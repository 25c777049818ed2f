import io
from concurrent.futures import ThreadPoolExecutor

import av
import jpeglib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import samples
from dctshield.checks.fidelity import psnr
from dctshield.jpeg import codec, levels
from dctshield.jpeg.tables import tables
from dctshield.jpeg.writer import write_jpeg

sizes = st.tuples(st.integers(8, 90), st.integers(8, 90))
modes = st.sampled_from(["RGB", "L"])


def pixels(size, mode="RGB"):
    return samples.planes(samples.photo(size=size).convert(mode))


def test_tables_are_libjpegs_at_every_quality():
    for quality in range(1, 101):
        data = samples.encoded(Image.new("RGB", (8, 8)), "JPEG", quality=quality)
        written = Image.open(io.BytesIO(data)).quantization
        assert tables(quality).flatten(1).tolist() == [written[0], written[1]]


@given(sizes, modes, st.integers(30, 100))
def test_decoder_agrees_with_libjpeg(size, mode, quality):
    alpha = levels.levels_of(pixels(size, mode), quality)
    image = Image.open(io.BytesIO(write_jpeg(alpha, quality, size)))
    assert (image.size, image.mode) == (size, mode)
    assert psnr(samples.planes(image), levels.planes_of(alpha, quality, size)) >= 45


@pytest.mark.parametrize("size", [(64, 48), (77, 51)])
def test_encoder_agrees_with_libjpeg(size):
    theirs = Image.open(io.BytesIO(samples.encoded(samples.photo(size=size), "JPEG", quality=95)))
    ours = levels.planes_of(levels.levels_of(pixels(size), 95), 95, size)
    assert psnr(samples.planes(theirs), ours) >= 42


@given(sizes, modes, st.integers(1, 100), st.integers(0, 2**32 - 1))
def test_a_file_holds_exactly_the_levels_given(tmp_path_factory, size, mode, quality, seed):
    generator = torch.Generator().manual_seed(seed)
    planes = [
        levels.moved(a, torch.randint(-2000, 2000, a.shape, generator=generator).short())
        for a in levels.levels_of(pixels(size, mode), quality)
    ]
    path = tmp_path_factory.getbasetemp() / "levels.jpg"
    path.write_bytes(write_jpeg(planes, quality, size))
    read = jpeglib.read_dct(str(path))
    found = [read.Y, read.Cb, read.Cr] if mode == "RGB" else [read.Y]
    for ours, theirs in zip([c for plane in planes for c in plane], found, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(read.qt[: len(planes)], tables(quality)[: len(planes)])


@pytest.mark.parametrize(("size", "mode"), [((64, 64), "RGB"), ((77, 51), "RGB"), ((33, 9), "L")])
def test_ffmpeg_sees_the_same_picture(size, mode):
    data = write_jpeg(levels.levels_of(pixels(size, mode), 95), 95, size)
    with av.open(io.BytesIO(data)) as container:
        frame = next(container.decode(video=0))
        luma = np.frombuffer(frame.planes[0], np.uint8).reshape(frame.height, -1)[:, : frame.width]
    image = Image.open(io.BytesIO(data))
    assert [layer[0] for layer in image.layer] == [1, 2, 3][: len(mode)]
    image.draft("L", size)
    assert psnr(torch.tensor(luma)[None], samples.planes(image)) >= 45


def test_bands_leave_no_trace(monkeypatch):
    size = (45, 203)
    whole = levels.levels_of(pixels(size), 90)
    decoded = levels.planes_of(whole, 90, size)
    monkeypatch.setattr("dctshield.tensors.CPU_BAND_PIXELS", 1)
    assert all(map(torch.equal, whole, levels.levels_of(pixels(size), 90)))
    np.testing.assert_array_equal(decoded, levels.planes_of(whole, 90, size))


def test_codec_is_batched_and_passes_gradients_straight_through():
    images = torch.rand(3, 3, 21, 30, generator=torch.Generator().manual_seed(0)) * 50 + 100
    images.requires_grad_()
    decoded = codec.decode(codec.encode(images, 75), 75, (30, 21))
    alone = codec.decode(codec.encode(images[1:2], 75), 75, (30, 21))
    torch.testing.assert_close(decoded[1:2], alone)
    decoded[1].sum().backward()
    assert images.grad[1].mean().item() == pytest.approx(1, abs=1e-3)
    assert not images.grad[[0, 2]].any()


def test_threads_write_side_by_side_and_get_their_own_files():
    sizes = [(200 + 8 * n, 150 + n) for n in range(8)] * 4
    jobs = [(levels.levels_of(pixels(size), 90), 90, size) for size in sizes[:8]] * 4
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda job: write_jpeg(*job), jobs))
    assert together == [write_jpeg(*job) for job in jobs]
