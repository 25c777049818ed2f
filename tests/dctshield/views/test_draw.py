import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dctshield.presets import PRESETS
from dctshield.views.draw import Views
from dctshield.views.view import View

sizes = st.tuples(st.integers(8, 3000), st.integers(8, 3000))
kinds = st.sampled_from(["own", "edits", "edits+crops", "grids"])


def drawn(views, steps=80):
    return [views.draw(step, random.Random(step)) for step in range(steps)]


@given(kinds, st.tuples(st.integers(8, 65000), st.integers(8, 9000)) | sizes)
def test_views_stay_inside_the_photo_and_enlarge_only_a_small_one(kind, size):
    views = Views(kind, size, (512, 1024))
    deepest = 2 / 12 if kind == "grids" else 1 / 8  # A shift may take both margins from one side.
    for view in drawn(views, 24) + views.checks((0, size[1])):
        for span, extent in zip((view.across, view.down), size, strict=True):
            assert 0 <= span.start <= extent * deepest + 8 or kind == "edits+crops"
            assert span.stop <= extent
            assert 0 <= span.first <= span.last - 8 <= span.length - 8
            assert span.shrink >= 1 or (max(size) < 512 and span.length <= 512)


def test_edits_cover_the_range_the_filters_and_a_sites_recompression():
    views = drawn(Views("edits", (4000, 3000), (512, 1024)))
    scales = sorted(4000 / view.across.shrink for view in views)
    assert (scales[0], scales[-1]) == (512, 1024)
    assert max(np.diff(np.log2(scales))) < 1 / 3
    assert {view.filter for view in views} == {"lanczos", "bicubic", "bilinear", "box"}
    assert any(view.across.length == view.down.length for view in views)
    assert any(view.across.start % 8 and view.across.start > 400 for view in views)
    served = [view.served for view in views if view.served]
    assert {copy.across.length for copy in served} == {1024}
    assert not any(view.quality for view in views)


def test_only_strong_meets_jpeg_at_the_editors_own_size():
    qualities = {view.quality for view in drawn(Views("edits+crops", (4000, 3000), (512, 1024)))}
    assert 65 <= min(qualities - {None}) < max(qualities - {None}) <= 80


def test_the_default_takes_at_most_12_megapixels_in_few_shapes():
    def views(size):
        return drawn(Views("edits", size, (512, 1024)), PRESETS["robust"].steps)

    assert sum(view.area for view in views((4000, 3000))) <= 12e6
    assert len({view.shape for view in views((4000, 3000))}) <= 4
    sizes = [(4000, 3000), (3000, 4000), (6000, 4000), (4000, 6000), (3840, 2160)]
    assert len({view.shape for size in sizes for view in views(size)}) <= 16


def test_the_encoders_work_does_not_grow_with_the_megapixels():
    def work(size):
        return sum(view.area for view in drawn(Views("edits", size, (512, 1024))))

    assert work((16000, 12000)) == work((4000, 3000))


@given(
    st.tuples(st.integers(129, 3000), st.integers(129, 3000)), st.sampled_from(["edits", "grids"])
)
def test_check_views_are_never_drawn(size, kind):
    views = Views(kind, size, (64, 128))
    assert not set(views.checks((0, 0))) & set(drawn(views))


def test_own_size_presets_are_checked_at_the_editors_size_too():
    def checked(size):
        return [view.shape for view in Views("own", size, (512, 1024)).checks((0, 0))]

    assert checked((800, 600)) == [(600, 800)]
    assert checked((4000, 3000)) == [(3000, 4000), (384, 512), (768, 1024)]


def test_strong_sees_all_of_a_large_photo_at_its_own_resolution():
    views = Views("edits+crops", (4000, 3000), (512, 1024))
    assert any(view.across.shrink == 1 and view.across.length > 3990 for view in drawn(views, 24))
    face = views.checks((3000, 1000))[-1]
    assert (face.across.seen, face.down.seen) == ((2744, 3256), (744, 1256))


@given(sizes, st.sampled_from([64, 100, 128, 320, 889, 1024]), st.none() | st.integers())
def test_tiles_are_bounded_and_cover_the_view(size, side, seed):
    covered = np.zeros(size[::-1], bool)
    for tile in View.own(size).tiles(side, None if seed is None else random.Random(seed)):
        assert tile.area <= side**2
        assert min(tile.shape) >= 8
        assert tile.across.first % 8 == tile.down.first % 8 == 0
        assert tile.across.last <= size[0]
        assert tile.down.last <= size[1]
        covered[tile.down.first : tile.down.last, tile.across.first : tile.across.last] = True
    assert covered.all()


def test_a_small_photo_is_optimised_and_checked_at_its_own_size_and_enlarged():
    for kind in ("edits", "edits+crops", "grids"):
        views = Views(kind, (320, 200), (512, 1024))
        for chosen in (drawn(views, 8), views.checks((160, 100))):
            sides = sorted(view.across.length for view in chosen)
            assert (sides[0] <= 320, sides[-1]) == (True, 512)
    served = Views("served", (320, 200), (512, 1024)).checks((0, 0))
    assert [view.shape for view in served] == [(200, 320), (320, 512)]


def test_the_defaults_check_is_the_top_of_the_range_and_a_sites_jpeg_at_its_low_end():
    top, low = Views("edits", (4000, 3000), (512, 1024)).checks((0, 0))
    assert (top.shape, low.shape, low.served.quality) == ((768, 1024), (384, 512), 80)
