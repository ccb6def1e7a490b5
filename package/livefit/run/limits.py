"""The limits that end a run: its epochs, steps and time."""

import math
from typing import Any

from livefit.arrays.numbers import Unset
from livefit.rank.compat.torch_internals import is_one_cycle
from livefit.rank.resume_state import Checkpoint, Position
from livefit.runs.directory import RunDirectory
from livefit.runs.state import Status

ONE_UNLESS_LIMITED: int = Unset(1)
ONE_UNLESS_PLANNED: int = Unset(1)
ZERO_UNLESS_SEEDED: int = Unset(0)


def epoch_limit(max_epochs: int | None, options: dict[str, Any]) -> int | None:
    """As in Lightning, a limit of steps or time replaces the default number of epochs."""
    if max_epochs is not ONE_UNLESS_LIMITED:
        return max_epochs
    return -1 if options.get("max_time") or options.get("max_steps", -1) not in (-1, None) else 1


def reached_limits(end: Status, max_epochs: int | None, options: dict[str, Any]) -> list[str]:
    """Return the limits that leave nothing to train after the `end` of a finished run."""
    limits = {
        "max_epochs": (max_epochs, end.epoch + 1),
        "max_steps": (options.get("max_steps"), end.step),
        "max_time": (options.get("max_time"), end.seconds),
    }
    return [
        f"{name}={limit:g}"
        for name, (limit, done) in limits.items()
        if isinstance(limit, int | float) and 0 < limit <= done
    ]


def how_to_go_on(end: Status, directory: RunDirectory) -> str:
    manifest = directory.manifest
    reached = reached_limits(end, manifest.settings.max_epochs, manifest.options)
    name = reached[0].partition("=")[0] if reached else "max_epochs"
    higher = {"max_steps": 2 * end.step, "max_time": round(2 * end.seconds) + 1}
    limit = higher.get(name, end.epoch + 11)
    flag = name.replace("_", "-")
    return (
        f"To train it further, raise its limit, as in resume({name}={limit}) or --{flag} {limit}."
    )


def outlasted_cosine(checkpoint: Checkpoint) -> str:
    """Return a warning if a cosine schedule has ended, and would rise again on a resume."""
    for state in checkpoint.get("lr_schedulers", []):
        if "T_max" in state and state["last_epoch"] == state["T_max"]:
            return (
                "Its CosineAnnealingLR has reached its lowest rate, and will now rise again, as it "
                "does in Lightning. To choose the rate yourself, pass learning_rate=."
            )
    return ""


def unreachable_limit(
    checkpoint: Checkpoint, max_epochs: int | None, options: dict[str, Any]
) -> str:
    """Return why training on from `checkpoint` to these limits would fail, or ""."""
    at = Position(**checkpoint["livefit"]["position"])
    epochs = max_epochs if max_epochs and max_epochs > 0 else math.inf
    if epochs < at.epoch:
        return f"has trained {at.epoch} epochs, which is more than max_epochs={epochs}. Raise that"
    done = at.epoch + at.batch / (at.epoch_batches or math.inf)
    steps = limit if (limit := options.get("max_steps") or -1) > 0 else math.inf
    for state in checkpoint.get("lr_schedulers", []):
        if is_one_cycle(state) and state["last_epoch"] and done:
            growth = min(epochs / done, steps / at.step) if at.step else 1
            slack = state["last_epoch"] / done / 2 if at.batch else 1e-6
            if state["last_epoch"] * growth > state["total_steps"] + slack:
                return (
                    f"has a OneCycleLR that ends after {state['total_steps']:,} steps, and cannot "
                    "be extended. Start a new run from run.model() instead"
                )
    return ""
