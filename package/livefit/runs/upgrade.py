"""What earlier releases stored, as this one stores it. See docs/reference/formats.md."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from livefit.runs.recorded import metric_names
from livefit.runs.settable import Setting

# Format 1 stored no mode, and negated the scores of names like these.
_NEGATED = re.compile(r"r2|acc|f1|iou|auc|auroc|dice|psnr|ssim|precision|recall|score")
_SENDERS = {"Pruned": "pruner", "Its sweep ended first.": "sweep", "sweep": "sweep"}


def upgraded_scores(stored: dict[str, Any]) -> dict[str, Any]:
    if "mode" in stored:
        return stored
    name = stored.get("name") or "val_loss"
    scores = {key: each for key, each in stored.items() if key[:1].isdecimal()}
    mode, is_loss = metric_names.plain_mode(name), bool(metric_names.losses([name]))
    if not (scores and mode):
        return {"mode": None, "unranked": [name] if scores else [], "asked": {}}
    was_negated = "loss" not in name.lower() and bool(_NEGATED.search(name.lower()))
    sign = 1 if was_negated == (mode == "max") else -1
    criterion = {"name": name, "mode": mode, "basis": "loss" if is_loss else "name"}
    signed = {key: sign * each for key, each in scores.items()}
    return signed | criterion | {"assumed": not is_loss, "asked": {}}


def upgraded_job(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 trained every layer, shuffled by the run's seed, and named no method."""
    if "eval_layers" not in fields:
        fields = fields | {"heeds_generator": False}
    if "method" not in fields and fields["train_data"] is None:
        fields = fields | {"method": "validate", "arguments": {"verbose": False}}
    return fields


def upgraded_key(key: tuple[Any, ...], job: Path) -> tuple[Any, ...]:
    """Format 2 gave each large storage a file, and named it by its dtype."""
    kind, name, *_ = key
    if not kind.startswith("torch."):
        return key
    dtype = getattr(sys.modules["torch"], kind.removeprefix("torch."))
    return "storage", name, 0, np.load(job / name, mmap_mode="r").nbytes, dtype, False


def upgraded_resume_state(stored: Any) -> Any:
    """Format 1 did not tell the rate that was held from the one that had been applied."""
    return {"applied_rate": stored.get("hand_rate")} | stored


def upgraded_request(stored: Any) -> Any:
    is_old = isinstance(stored, dict) and "is_watched" in stored
    return stored | {"in_caller": stored["is_watched"]} if is_old else stored


def tells_rate(event: Any) -> bool:
    """In format 1, a start does not say which rate was held."""
    return "rate" in event.model_fields_set


def rate_at_start(event: Any, given: list[tuple[float, float | None]]) -> float | None:
    """`given` has the time and the rate of each command."""
    if tells_rate(event):
        return event.rate
    return next((rate for time, rate in reversed(given) if time < event.time), None)


def hides_hyperparameters(checkpoint: Mapping[str, Any], arguments: object) -> bool:
    """Format 1 kept some where Lightning does not look. `arguments` build the run's model."""
    return "hyper_parameters" not in checkpoint and bool(arguments or "pickled" in checkpoint)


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


def attributes_in(checkpoint: Mapping[str, Any]) -> dict[str, Setting]:
    """Return the plain attributes in which a checkpoint's model differs from the job's."""
    state = checkpoint.get("livefit", {})
    return state.get("attributes", state.get("values", {}))  # up to format 2, those that were set


def upgraded_pairs(state: dict[str, object]) -> dict[str, object]:
    """A `PairedDataset` paired by position up to format 2, and in 1 had no such options."""
    return {"_is_aligned": False, "rare": False, "_given_time_axis": "auto"} | state
