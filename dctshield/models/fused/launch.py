"""How the kernels divide an activation between their programs."""

from __future__ import annotations

import triton

from dctshield.devices import interprets_triton

#: Partial sums in one launch, over all images.
PROGRAMS = 512
#: Values that one program holds at a time on a GPU.
TILE = 4096
#: Triton's interpreter runs programs one by one in Python, so it gets fewer and larger ones.
INTERPRETED_TILE = 2**18


def rows_at_a_time(rows: int, channels: int) -> int:
    """How many of an activation's pixels one program holds at a time. It is a power of two."""
    if interprets_triton():
        return int(min(INTERPRETED_TILE // channels, triton.next_power_of_2(rows)))
    return TILE // channels


def require_power_of_two(width: int) -> None:
    """Raise `ValueError` for a number of channels that the kernels cannot take."""
    if width & (width - 1) or width > TILE:
        raise ValueError(f"the kernels need widths that are powers of two, and one is {width}")
