"""Which failures are transient, which are permanent, and when to try again."""

from __future__ import annotations

import datetime

from dctshield_transforms.runtime.fetching import UNREACHABLE

#: Failures that say nothing against the photo itself, so later runs try again. Any other kind is
#: permanent: it stands until the source, the mask or the settings change.
TRANSIENT = UNREACHABLE | {
    *("bad_output_name", "bad_preset", "bad_row", "conflict", "inside_output", "name_taken"),
    *("mask_unreachable", "sidecar_unreachable", "output_exists", "unwritable"),
    *("internal", "missing_extra", "out_of_memory"),
}

#: Permanent failures that are tried again when `--max-bytes` or a like option changes.
OVER_A_LIMIT = frozenset({"too_large", "decoder_timeout"})

TAKEN_DOWN = "taken_down"
#: The kind of the row that stands for a recycle bin, a snapshot or a cache which a scan left out.
LEFT_OUT_FOLDER = "system_folder"

#: A transient failure is tried again by the next run until it has happened this often.
PROMPT_ATTEMPTS = 3
_MAX_PAUSE_DAYS = 32

#: Stands for the hash of an attempt that an earlier release made, and hashed in another way.
EARLIER_ATTEMPT = "earlier release"


def retry_after(attempts: int, now: str) -> str | None:
    """When to try a transient failure again: at once at first, then after 2, 4 and more days."""
    if attempts < PROMPT_ATTEMPTS:
        return None
    days = min(_MAX_PAUSE_DAYS, 2 ** (attempts - PROMPT_ATTEMPTS + 1))
    # Half a day less, so that the nightly run on that day does not come a minute too early.
    due = datetime.datetime.fromisoformat(now) + datetime.timedelta(days=days - 0.5)
    return due.isoformat(timespec="seconds")
