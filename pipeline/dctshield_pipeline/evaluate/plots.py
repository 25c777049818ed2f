"""Plots like the paper's Figures 5, 7 and 8, each with one row for an editor and a set of photos.

Where the paper's metric was not measured another is drawn, and the axis names it.
"""

from __future__ import annotations

import io
import math
from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from dctshield.evaluation import choices
from dctshield.evaluation.summary import Summary
from dctshield_pipeline.evaluate.findings import Findings, Panel

#: Draws one panel into a subfigure, and gives the axes that it made: none if it has no figures.
Draw = Callable[[Findings, Panel, Any], list[Any]]

_OTHERS = ("ssim", "psnr", "vifp", "dino", "likeness")
_CONTROL = "control: noise of equal PSNR"


def png(draw: Draw, findings: Findings) -> bytes | None:
    """The plot, or None if the evaluation has nothing to put in it."""
    panels = findings.panels()
    if not panels:
        return None
    figure = Figure(figsize=(12, 4.2 * len(panels)), layout="constrained")
    rows = figure.subfigures(len(panels), 1, squeeze=False)[:, 0]
    for panel, row in zip(panels, rows, strict=True):
        if axes := draw(findings, panel, row):
            row.suptitle(panel.title)
            row.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    if not figure.axes:
        return None
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def tradeoff(findings: Findings, panel: Panel, row: Any) -> list[Any]:
    """Figure 5: protection against visible noise, with each point's ε."""
    names = findings.measured(panel, "fid", "lpips", *_OTHERS)[:1]
    if not names:
        return []
    methods = sorted(findings.methods(panel, swept=True), key=lambda method: method.epsilon)
    all_axes = _axes(findings, row, [names[0], "latent_ratio"])
    for name, axes in all_axes.items():
        axes.set_xlabel(f"Noise {findings.heading(names[0], noise=True)}")
        for series in findings.methods(panel):
            points = [method for method in methods if method.series == series.label]
            for control in (False, True):
                across = [_value(findings.noise(panel, m, control), names[0]) for m in points]
                up = [_value(findings.edits(panel, m, control), name) for m in points]
                axes.plot(across, up, **_line(findings, series.label, control))
                for method, *place in zip(() if control else points, across, up, strict=False):
                    offset = {"xytext": (4, 4), "textcoords": "offset points", "fontsize": 8}
                    axes.annotate(f"{method.epsilon:g}", place, **offset)
        axes.plot([], [], "x:", color="grey", label=_CONTROL)
    return list(all_axes.values())


def jpeg(findings: Findings, panel: Panel, row: Any) -> list[Any]:
    """Figure 7: protection after JPEG at each quality."""
    chosen = {purifier.label for purifier in findings.protocol.purifiers}
    qualities = {name: q for name, q in choices.JPEG_QUALITIES.items() if name in chosen}
    if not qualities:
        return []
    names = findings.measured(panel, "lpips", *_OTHERS)[:1]
    all_axes = _axes(findings, row, [*names, "latent_ratio"])
    for name, axes in all_axes.items():
        axes.set(xlabel="JPEG quality", xticks=list(qualities.values()))
        for method in findings.methods(panel):
            for control in (False, True):
                up = [_value(findings.edits(panel, method, control, p), name) for p in qualities]
                axes.plot(list(qualities.values()), up, **_line(findings, method.label, control))
        axes.plot([], [], "x:", color="grey", label=_CONTROL)
    return list(all_axes.values())


def purifiers(findings: Findings, panel: Panel, row: Any) -> list[Any]:
    """Figure 8: protection after each of the other purifiers."""
    labels = [p.label for p in findings.protocol.purifiers if p.name not in choices.JPEG_QUALITIES]
    if labels == [choices.NO_PURIFIER]:
        return []
    names = findings.measured(panel, "lpips", "fid", "ssim", "latent_ratio")[:3]
    all_axes, methods = _axes(findings, row, names), findings.methods(panel)
    width = 0.8 / len(methods)
    for name, axes in all_axes.items():
        axes.set_xticks(range(len(labels)), labels, rotation=30, ha="right")
        for index, method in enumerate(methods):
            across = [place - 0.4 + (index + 0.5) * width for place in range(len(labels))]
            own, noise = (
                [_value(findings.edits(panel, method, control, p), name) for p in labels]
                for control in (False, True)
            )
            axes.bar(across, own, width, color=_colour(findings, method.label), label=method.label)
            axes.plot(across, noise, "kx", markersize=5, label=None if index else _CONTROL)
    return list(all_axes.values())


def _axes(findings: Findings, row: Any, names: list[str]) -> dict[str, Any]:
    found = (
        dict(zip(names, row.subplots(1, len(names), squeeze=False)[0], strict=True))
        if names
        else {}
    )
    for name, axes in found.items():
        axes.set_ylabel(f"{'Edit ' * (name != 'latent_ratio')}{findings.heading(name)}")
        axes.spines[["top", "right"]].set_visible(False)
    return found


def _line(findings: Findings, label: str, control: bool) -> dict[str, Any]:
    style = {"marker": "x", "linestyle": ":"} if control else {"marker": "o", "label": label}
    return {"color": _colour(findings, label), **style}


def _colour(findings: Findings, label: str) -> str:
    """The same for a method in every plot."""
    return f"C{[method.label for method in findings.protocol.methods].index(label)}"


def _value(summary: Summary | None, name: str) -> float:
    return summary.figures.get(name, math.nan) if summary else math.nan


PLOTS: dict[str, Draw] = {"tradeoff": tradeoff, "jpeg": jpeg, "purifiers": purifiers}
