"""The options of a training run. Nothing here imports torch."""

from __future__ import annotations

import dataclasses

from dctshield.errors import SettingsError
from dctshield.options import at_least, check_options, option, positive
from dctshield.settings import Settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """How long to train. A file that is resumed counts what it has had already."""

    minutes: float = option(15.0, "train until the file has had this long in all", parse=float)
    train_steps: int | None = option(
        None, "train until the file has had this many steps, in place of minutes", parse=int
    )
    pieces: int | None = option(
        None, "pieces of photos in each step (default: 14 on a GPU, 2 on a CPU)", parse=int
    )
    seed: int = option(1, "changes the first weights, and the pieces that are drawn", parse=int)

    def __post_init__(self) -> None:
        check_options(self, minutes=positive(), train_steps=at_least(1), pieces=at_least(1, 256))


def check_trainable(settings: Settings) -> None:
    """Raise `SettingsError` unless a proposer can be trained for these settings."""
    if len(settings.families) > 1:
        raise SettingsError("a proposer is trained for one VAE; name one with against or vae")
    if settings.recipe.budget != "visibility":
        raise SettingsError(
            f"the preset {settings.preset} takes no proposer; choose robust, strong or scramble"
        )
