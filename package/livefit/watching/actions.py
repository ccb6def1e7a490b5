"""What may be done to a run now, and the settings that may be changed for it."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from livefit.errors import OptionError
from livefit.runs.state import State
from livefit.watching.watched_run import WatchedRun

_FIELDS = {
    "learning_rate": ("Learning rate", "a number, 0 or more, such as 1e-3"),
    "batch_size": ("Batch size", "a whole number, 1 or more"),
    "max_epochs": ("Epochs", "a whole number, 1 or more, or empty for no limit"),
}


class Editable(NamedTuple):
    learning_rate: float | None = None
    batch_size: int | None = None
    max_epochs: int | None = None
    is_batch_size_fixed: bool = False

    def texts(self) -> dict[str, str]:
        values = {name: getattr(self, name) for name in _FIELDS}
        return {name: "" if v is None or v < 0 else f"{v:.12g}" for name, v in values.items()}


def typed_value(name: str, text: str) -> Any:
    """Read the text of one of the fields of `Editable`."""
    if not text.strip() and name != "batch_size":
        return None
    try:
        number = float(text) if name == "learning_rate" else int(text)
    except ValueError:
        number = -1
    if not (0 if name == "learning_rate" else 1) <= number < math.inf:
        label, expected = _FIELDS[name]
        raise OptionError(f"{label} must be {expected}, but is {text!r}.")
    return number


def editable_settings(run: WatchedRun, *, offers_start: bool) -> Editable:
    """Beside a Start button that is enabled, the rate is the one that it would begin with."""
    is_held = run.held_rate is not None and not (offers_start and run.status.state.has_ended)
    rate, loader = run.held_rate if is_held else run.base_rate, run.manifest.loader
    return Editable(
        rate, run.batch_size, run.manifest.settings.max_epochs, bool(loader and loader.is_fixed)
    )


def valid_actions(run: WatchedRun | None, edited: Collection[str]) -> set[str]:
    if run is None:
        return {"start"}
    status, doing = run.status, run.doing
    if status.state.has_ended:
        # A job that raised before its first step would only raise again, unless it is changed.
        would_fail_again = status.state == State.FAILED and status.traceback and not status.step
        can_go_on = (
            "max_epochs" in edited if doing == State.FINISHED else edited or not would_fail_again
        )
        rules = {"start": True, "resume": can_go_on, "fork": run.directory.checkpoints.steps()}
        rules["release_lr"] = run.held_rate is not None
    else:
        is_under_way = doing in (State.RUNNING, State.PAUSED)
        rules = {
            "pause": doing == State.RUNNING,
            "resume": doing == State.PAUSED,
            "stop": doing != "stopping",
            "force": status.stop_unanswered,
            "checkpoint": doing == State.RUNNING,
            "fork": is_under_way,
            "set_lr": doing != "stopping",
            "release_lr": doing != "stopping" and run.held_rate is not None,
        }
    if run.manifest.front == "Watch":
        rules |= dict.fromkeys(("start", "fork", "checkpoint", "force"), False)
        rules = {} if status.state.has_ended else rules
    return {action for action, holds in rules.items() if holds}
