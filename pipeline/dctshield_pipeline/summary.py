"""What a run's totals mean, and what to do about them, in sentences."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from dctshield_pipeline import terminal
from dctshield_transforms.archive import STATUSES

_NOTES = {
    "copied": "were protected already, and were copied through.",
    "masked": "have a mask. Outside it nothing is protected, a second face included.",
    "deferred": "are left for the next run.",
    "paused": "keep failing, and wait some days for their next try; --retry-failed tries now.",
    "orphaned": "are still published though their source is gone; dctshield prune removes them.",
    "outdated": "were made by an earlier release or under other settings; --reprotect redoes them.",
}


def of_run(run_file: Mapping[str, Any]) -> list[str]:
    totals, output = run_file["totals"], run_file["output"]
    took = terminal.duration(run_file["seconds"])
    lines = [f"Finished in {took}: {terminal.counts(totals, STATUSES)}."]
    lines += terminal.failure_lines(totals["failures"])
    lines += rendition_lines(totals["renditions"])
    lines.append(f"Published files: {effects(totals)}.")
    if totals["mean_latent_ratio"] is not None:
        means = totals["mean_latent_ratios"]
        each = ", ".join(f"{name} {ratio:.3f}" for name, ratio in means.items())
        mean = f"{totals['mean_latent_ratio']:.3f}" + f" ({each})" * (len(means) > 1)
        lines.append(f"Mean latent_ratio {mean}; lower protects more.")
    if totals["mean_likeness"] is not None:
        lines.append(
            f"Mean likeness of the round trip {totals['mean_likeness']:.3f}, against "
            f"{totals['mean_source_likeness']:.3f} for the sources; lower protects more."
        )
    return [
        *lines,
        *left_out_lines(totals),
        *weak_lines(totals, output),
        *notes(totals, _NOTES),
        f"Images:  {run_file['images']}",
        f"Results: {output}/results/run_id={run_file['run_id']}",
        *purge_lines(run_file["purge_list"]),
    ]


def rendition_lines(counts: Mapping[str, Any]) -> list[str]:
    statuses = ("protected", "weak", "failed")
    if not any(counts[status] for status in statuses):
        return []
    return [f"Renditions: {terminal.counts(counts, statuses)}."]


def purge_lines(purge_list: str | None) -> list[str]:
    advice = "A CDN may still serve what was replaced or removed. Purge the paths in"
    return [f"{advice} {purge_list}"] if purge_list else []


def effects(totals: Mapping[str, Any]) -> str:
    """What became of the files that were published before. Losses are given even when zero."""
    others = {"rewritten": "given new metadata", "renamed": "renamed"}
    parts = [f"{totals['replaced']:,} replaced", f"{totals['removed']:,} removed"]
    return ", ".join(
        parts + [f"{totals[key]:,} {how}" for key, how in others.items() if totals[key]]
    )


def notes(totals: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    return [f"{totals[key]:,} {_NOTES[key]}" for key in keys if totals[key]]


def left_out_lines(totals: Mapping[str, Any]) -> list[str]:
    """The folders that a scan did not enter, with an example of each kind."""
    lines = [
        f"  {found['source_uri']} is {what}"
        + f", as are {found['count'] - 1:,} more" * (found["count"] > 1)
        for what, found in totals["left_out"].items()
    ]
    return ["Folders left out; name one as the input to read it:", *lines] if lines else []


def weak_lines(totals: Mapping[str, Any], output: str) -> list[str]:
    """The weakest photos by name, and the ways on."""
    count, weakest = totals["weak_files"], totals["weakest"]
    if not count:
        return []
    lines = [f"{count:,} did not meet the protection limit, and are kept apart in {output}/weak:"]
    lines += [f"  {row['source_uri']} ({row['figure']}, {row['psnr']:.1f} dB)" for row in weakest]
    if count > len(weakest):
        lines.append(f"  and {count - len(weakest):,} more, with the status weak in current/")
    return [
        *lines,
        "Allow them more noise with --preset strong, or a lower --distortion-price or --min-psnr,",
        "and --keep-published to leave the rest alone. Or accept them with a higher --max-ratio",
        "(for scramble, --max-likeness).",
    ]
