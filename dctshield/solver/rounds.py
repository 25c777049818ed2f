"""The rounds that a photo may get: its first, and the remedies for as long as it is weak."""

from __future__ import annotations

from dataclasses import dataclass

from dctshield.settings import Settings
from dctshield.views.draw import Views

#: The step size that refines a proposer's pattern.
_REFINING_STEP = 0.25
#: The steps of the first remedy that takes any.
_REFINING_STEPS = 16
#: The steps that a photo below the edit range takes at once, since the pass is poor there.
SMALL_PHOTO_STEPS = 8
#: A remedy refines the pattern that it finds, with steps of this share of the preset's.
_REMEDY_STEP = 0.6


@dataclass(frozen=True)
class Round:
    """A run of steps with one schedule. With no steps, it only fits δ to the round's budget."""

    steps: int
    step_size: float = 0.0
    #: Whether the photo is still weak, and so may have more noise where texture hides it.
    lenient: bool = False
    #: Whether it favours the high end of the edit range.
    sharp: bool = False


def rounds_of(settings: Settings, size: tuple[int, int], proposed: bool) -> list[Round]:
    """For a photo of (width, height), cheapest first. `proposed` says if δ starts from a pass."""
    recipe, families = settings.recipe, settings.families
    remedy_step = _REMEDY_STEP * recipe.step_size
    # A proposer knows one VAE, so its pass is only a start where there are several.
    if not (proposed and recipe.proposal == "result" and len(families) == 1):
        remedy = Round(recipe.extra_steps, remedy_step, lenient=True)
        return [Round(recipe.steps, recipe.step_size), *[remedy] * bool(remedy.steps)]
    refining = settings.step_size or _REFINING_STEP
    if settings.steps is not None:
        return [Round(settings.steps, refining)]
    small = Views(recipe.views, size, families[0].edit_range).is_small
    return [
        Round(SMALL_PHOTO_STEPS * small, refining),
        Round(0, lenient=True),
        Round(_REFINING_STEPS, refining, lenient=True),
        Round(recipe.steps, remedy_step, lenient=True, sharp=True),
    ]
