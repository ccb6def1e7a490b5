"""What earlier releases stored, as this one stores it. docs/formats.md has the formats."""

import re
from typing import Any

# Format 1 stored no mode, and negated the scores of names like these.
_NEGATED = re.compile(r"r2|acc|f1|iou|auc|auroc|dice|psnr|ssim|precision|recall|score")
_SENDERS = {"Pruned": "pruner", "Its sweep ended first.": "sweep", "sweep": "sweep"}


def was_negated(metric: str) -> bool:
    return "loss" not in metric.lower() and bool(_NEGATED.search(metric.lower()))


def upgraded_command(stored: Any) -> Any:
    """Up to format 2, only its text told who had sent a stop or a pause."""
    if not isinstance(stored, dict) or "sender" in stored:
        return stored
    text = str(stored.get("value")) if stored.get("name") in ("stop", "pause") else ""
    senders = (sender for start, sender in _SENDERS.items() if text.startswith(start))
    return stored | {"sender": next(senders, None)}


def upgraded_outcome(stored: Any) -> Any:
    """Up to format 2, only its text told why an attempt had ended, and on which rank."""
    if not isinstance(stored, dict) or "reason" in stored:
        return stored
    cause, reason = str(stored.get("cause")), None
    if re.search("The (loss|weights) became", cause):
        reason = "diverged"
    elif cause.startswith("Pruned"):
        reason = "pruned"
    rank = re.match(r"Rank (\d+):", cause)
    return stored | {"reason": reason, "rank": rank and int(rank[1])}


def attributes_in(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the plain attributes in which a checkpoint's model differs from the job's."""
    state = checkpoint.get("livefit", {})
    return state.get("attributes", state.get("values", {}))  # up to format 2, those that were set


def upgraded_pairs(state: dict[str, object]) -> dict[str, object]:
    """A `PairedDataset` paired by position up to format 2, and in 1 had no such options."""
    return {"_is_aligned": False, "rare": False, "_given_time_axis": "auto"} | state
