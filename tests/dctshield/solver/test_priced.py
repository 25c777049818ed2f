import pytest
import torch

from dctshield import Settings
from dctshield.picture import Picture
from dctshield.solver.descent import _inverse
from dctshield.solver.priced import PricedDelta


@pytest.mark.parametrize("channels", [1, 3])
def test_each_pixel_s_price_is_inverted(channels):
    roots = torch.randn(5, 7, channels, channels, generator=torch.Generator().manual_seed(0))
    prices = roots @ roots.mT + torch.eye(channels)
    found = _inverse(prices.permute(2, 3, 0, 1)).permute(2, 3, 0, 1)
    torch.testing.assert_close(found, torch.linalg.inv(prices))


def started_from(field):
    picture = Picture(torch.full((3, 64, 128), 128, dtype=torch.uint8))
    delta = PricedDelta(picture, Settings().recipe, 128)
    delta.start_from(field)
    return delta.values


def test_a_pass_is_turned_down_where_it_shows_most():
    field = torch.randn(3, 64, 128, generator=torch.Generator().manual_seed(0))
    field[..., 64:] *= 3
    values = started_from(field)
    assert 1.3 < values[..., 80:].std() / values[..., :48].std() < 2.3


def test_the_strength_of_a_pass_s_field_does_not_matter():
    field = torch.randn(3, 64, 128, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(started_from(field * 50), started_from(field), atol=1e-3, rtol=0)
