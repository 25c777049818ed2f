"""The tables, in Markdown: the paper's Tables 1 and 2, and one a figure for the purifiers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dctshield.evaluation import choices
from dctshield.evaluation.summary import Summary
from dctshield_pipeline.evaluate.findings import Findings, Panel

NOT_MEASURED = "n/m"
_SIMILARITIES = ("lpips", "fid", "ssim", "psnr", "vifp", "dino", "likeness")


def markdown(findings: Findings) -> str:
    protocol = findings.protocol
    shape = "Central squares" if protocol.square else "Photos"
    parts = [
        "# Evaluation",
        f"{shape} of at most {protocol.side} px, edited at up to {protocol.edit_side} px. *Noise* "
        "compares a protected photo with the clean one. The other figures compare their edits, "
        "made with the same purifier, prompt and seed. Arrows point to less noise and to more "
        "protection. A method protects only as far as it beats its control, which is random noise "
        f"of the same PSNR. {NOT_MEASURED} is not measured.",
    ]
    for panel in findings.panels():
        parts += [f"## {panel.title}", _table(main_table(findings, panel))]
        if len(protocol.purifiers) > 1:
            for name in findings.measured(panel, "latent_ratio", *_SIMILARITIES):
                parts.append(f"### {findings.heading(name)} by purifier (control in brackets)")
                parts.append(_table(purifier_table(findings, panel, name)))
    if not findings.panels():
        parts.append("No photo could be evaluated; `results.parquet` says why.")
    if reasons := findings.not_measured():
        # As code, since a reason may quote a path or a server.
        lines = [
            f"- {findings.figures[name].title}: `{reason.replace('`', '')}`"
            for name, reason in reasons.items()
            if name in findings.figures
        ]
        parts += ["## Not measured", "\n".join(lines)]
    return "\n\n".join(parts) + "\n"


def main_table(findings: Findings, panel: Panel) -> Iterator[list[str]]:
    """Table 1's shape or, for inpainting, Table 2's: no noise, and the clean edit's CLIPScore."""
    wanted = findings.protocol.metrics
    edit = [name for name in _SIMILARITIES if name in wanted]
    noise = [] if panel.editor.name == choices.INPAINT else list(edit)
    if "clip" in wanted and panel.editor.name != choices.ROUND_TRIP:
        edit.append("clip")
    edit.append("latent_ratio")
    yield [
        "Method",
        "Photos",
        *(f"Noise {findings.heading(name, noise=True)}" for name in noise),
        *(f"Edit {findings.heading(name)}" for name in edit[:-1]),
        findings.heading("latent_ratio"),
    ]
    methods = findings.methods(panel)
    if "clip" in edit:
        found = filter(None, (findings.edits(panel, method) for method in methods))
        fullest = max(found, key=lambda summary: summary.photos)
        clean = _number(findings, fullest, "clip", "clip_clean")
        blanks = [""] * (len(noise) + len(edit) - 2)
        yield ["Unprotected", str(fullest.photos), *blanks, clean, ""]
    for method in methods:
        for control in (False, True):
            edits = findings.edits(panel, method, control)
            yield [
                "its control" if control else f"`{method.label}`",
                str(edits.photos if edits else 0),
                *(_number(findings, findings.noise(panel, method, control), n) for n in noise),
                *(_number(findings, edits, name) for name in edit),
            ]


def purifier_table(findings: Findings, panel: Panel, name: str) -> Iterator[list[str]]:
    """One figure for each method and purifier. A mean over fewer photos says over how many."""
    purifiers = [purifier.label for purifier in findings.protocol.purifiers]
    yield ["Method", *purifiers]
    for method in findings.methods(panel):
        whole = findings.edits(panel, method)

        def cell(summary: Summary | None, photos: int = whole.photos if whole else 0) -> str:
            fewer = f" of {summary.photos}" if summary and summary.photos != photos else ""
            return _number(findings, summary, name) + fewer

        pairs = ([findings.edits(panel, method, c, p) for c in (False, True)] for p in purifiers)
        yield [f"`{method.label}`", *(f"{cell(own)} ({cell(noise)})" for own, noise in pairs)]


def _number(findings: Findings, summary: Summary | None, name: str, key: str = "") -> str:
    value = summary.figures.get(key or name) if summary else None
    return NOT_MEASURED if value is None else f"{value:.{findings.figures[name].digits}f}"


def _table(rows: Iterator[Sequence[str]]) -> str:
    header = next(rows)
    rule = ["---"] + ["--:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
