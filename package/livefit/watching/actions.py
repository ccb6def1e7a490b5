"""What may be done to a run now, and the settings that may be changed for it."""

import ast
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from livefit.errors import OptionError
from livefit.runs.settings import Settings
from livefit.runs.state import State
from livefit.watching.watched_run import WatchedRun

_FOR_WATCHED_RUNS = ("pause", "resume", "stop", "set_lr", "release_lr")
_WORDS = {"true": "True", "false": "False", "null": "None", "none": "None"}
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


def describe_start(
    hyperparameters: Mapping[str, Any],
    settings: Settings,
    options: Mapping[str, Any],
    samples: int | None,
) -> dict[str, object]:
    """Return what tells two starts apart. The seed is settled only by a start itself."""
    described = {**hyperparameters, **vars(settings), **options, "samples": samples}
    described["max_epochs"] = settings.max_epochs or -1
    return {name: value for name, value in described.items() if name != "seed"}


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


def typed_setting(text: str, old: Any) -> Any:
    """Read a value as Python would. Where that fails, or the old one is a text, it is a text."""
    try:
        value = ast.literal_eval(_WORDS.get(text.strip(), text.strip()))
    except (ValueError, SyntaxError, TypeError):
        return text
    return text if isinstance(old, str) and not isinstance(value, str) else value


def editable_settings(run: WatchedRun, *, offers_start: bool) -> Editable:
    """Beside a Start button that is enabled, the rate is the one that it would begin with."""
    is_held = run.held_rate is not None and not (offers_start and run.status.state.has_ended)
    rate, loader = run.held_rate if is_held else run.base_rate, run.manifest.loader
    return Editable(
        rate, run.batch_size, run.manifest.settings.max_epochs, bool(loader and loader.is_fixed)
    )


def valid_actions(run: WatchedRun | None, edited: Collection[str]) -> set[str]:
    if run is None:
        return {"start", "find_lr"}
    status, doing = run.status, run.doing
    if status.state.has_ended:
        # A job that raised before its first step would only raise again, unless it is changed.
        would_fail_again = status.state == State.FAILED and status.traceback and not status.step
        can_go_on = (
            "max_epochs" in edited if doing == State.FINISHED else edited or not would_fail_again
        )
        rules = {"start": True, "resume": can_go_on, "fork": run.directory.checkpoints.steps()}
        rules |= {"release_lr": run.held_rate is not None, "rewind": rules["fork"]}
        rules |= {"set": True, "resume_new": doing != State.FINISHED or can_go_on, "find_lr": True}
    else:
        is_under_way = doing in (State.RUNNING, State.PAUSED)
        rules = {
            "pause": doing == State.RUNNING,
            "resume": doing == State.PAUSED,
            "stop": doing != "stopping",
            "force": status.stop_unanswered,
            "checkpoint": is_under_way,
            "fork": is_under_way,
            "rewind": is_under_way,
            "set": is_under_way,
            "profile": doing == State.RUNNING,
            "set_lr": doing != "stopping",
            "release_lr": doing != "stopping" and run.held_rate is not None,
        }
    if run.manifest.is_watched:
        rules = {name: holds for name, holds in rules.items() if name in _FOR_WATCHED_RUNS}
        rules = {} if status.state.has_ended else rules
    return {action for action, holds in rules.items() if holds}
