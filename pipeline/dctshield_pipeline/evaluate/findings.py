"""An evaluation's summaries, arranged for its tables and plots."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from dctshield.evaluation import choices
from dctshield.evaluation.protocol import Method, Protocol
from dctshield.evaluation.summary import Experiment, Summary


class Figure(NamedTuple):
    """How a figure is shown."""

    title: str
    digits: int
    #: Whether it rises as two images differ more.
    distance: bool = False


class Panel(NamedTuple):
    """One editor on one set of photos. Those with a mask are a set apart, as in the paper."""

    editor: choices.Choice
    masked: bool

    @property
    def title(self) -> str:
        return f"{self.editor.label}, photos with a mask" if self.masked else self.editor.label


class Findings:
    """Looks figures up by experiment."""

    def __init__(self, protocol: Protocol, summaries: Iterable[Summary]) -> None:
        self.protocol = protocol
        self.summaries = sorted(summaries, key=lambda summary: summary.experiment)
        self._by_experiment = {summary.experiment: summary for summary in self.summaries}
        self.figures = {
            "lpips": Figure(f"LPIPS ({protocol.options.lpips_net})", 3, distance=True),
            "fid": Figure("FID", 1, distance=True),
            "ssim": Figure("SSIM", 3),
            "psnr": Figure("PSNR", 1),
            "vifp": Figure("VIFp", 3),
            "dino": Figure("DINOv2", 3),
            "likeness": Figure("Likeness", 3),
            "clip": Figure("CLIPScore", 3),
            "latent_ratio": Figure("Latent ratio", 3),
        }

    def panels(self) -> list[Panel]:
        panels = (Panel(e, masked) for masked in (False, True) for e in self.protocol.editors)
        return [panel for panel in panels if self.methods(panel)]

    def methods(self, panel: Panel, *, swept: bool = False) -> list[Method]:
        """Those that have figures in a panel, with or without the points of their sweeps."""
        methods = (method for method in self.protocol.methods if swept or not method.swept)
        return [method for method in methods if self.edits(panel, method)]

    def noise(self, panel: Panel, method: Method, control: bool = False) -> Summary | None:
        return self._by_experiment.get(Experiment(panel.masked, method.label, control))

    def edits(
        self,
        panel: Panel,
        method: Method,
        control: bool = False,
        purifier: str = choices.NO_PURIFIER,
    ) -> Summary | None:
        experiment = Experiment(panel.masked, method.label, control, purifier, panel.editor.label)
        return self._by_experiment.get(experiment)

    def measured(self, panel: Panel, *names: str) -> list[str]:
        """Those of the named figures that every method of a panel has, with no purifier."""
        found = [self.edits(panel, method) for method in self.methods(panel)]
        return [name for name in names if all(s and name in s.figures for s in found)]

    def heading(self, name: str, *, noise: bool = False) -> str:
        """With an arrow that points to less visible noise, or to more protection."""
        figure = self.figures[name]
        return f"{figure.title} {'↑' if figure.distance != noise else '↓'}"

    def not_measured(self) -> dict[str, str]:
        """For each metric that is missing anywhere, why, and whether it is missing everywhere."""
        present = {name for summary in self.summaries for name in summary.figures}
        return {
            name: f"{'for some photos, ' * (name in present)}{' '.join(reason.split())}"
            for summary in self.summaries
            for name, reason in sorted(summary.not_measured.items())
        }
