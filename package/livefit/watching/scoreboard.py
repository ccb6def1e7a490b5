"""A table of runs: their scores, and the settings that differ between them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from livefit.runs import metric_names as metrics
from livefit.runs.best import Mode
from livefit.runs.state import State
from livefit.watching.watched_run import WatchedRun


class Scoreboard(NamedTuple):
    rows: dict[Path, dict[str, Any]]
    scores: dict[str, Mode | None]
    """The columns that are scores, each with whether lower or higher is better, if known."""


def scoreboard(runs: Sequence[WatchedRun], unreadable: Mapping[Path, str]) -> Scoreboard:
    labels = distinct_labels([*(run.run.path for run in runs), *unreadable])
    settings = [settings_of(run) for run in runs]
    names = dict.fromkeys(name for each in settings for name in each)
    differing = [name for name in names if len({repr(each.get(name)) for each in settings}) > 1]
    modes = {run.best.name: run.best.mode for run in runs if run.best}
    shown = {
        "best": _score_names([run for run in runs if run.best], list(modes)),
        "last": _score_names([run for run in runs if not run.best], []),
    }
    scores = {
        f"{kind} {name}": modes.get(name) or metrics.plain_mode(name)
        for kind in shown
        for name in shown[kind]
    }
    tests = [_test_columns(run) for run in runs]
    scores |= {name: metrics.plain_mode(name) for each in tests for name in each}
    rows = {}
    for run, own, tested in zip(runs, settings, tests, strict=True):
        row = {"run": labels[run.run.path], "state": str(run.doing), "step": run.status.step}
        kind = "best" if run.best else "last"
        row |= dict.fromkeys(scores) | {f"{kind} {n}": run.delivered(n) for n in shown[kind]}
        row |= tested
        if run.best:
            row[f"best {run.best.name}"] = run.best.value
        row |= {name: own.get(name) for name in differing if name not in row}
        if run.status.state in (State.FAILED, State.LOST):
            row["reason"] = run.status.cause
        rows[run.run.path] = row
    for path, reason in unreadable.items():
        rows[path] = {"run": labels[path], "state": "unreadable", "reason": reason}
    blank = dict.fromkeys(name for row in rows.values() for name in row)
    return Scoreboard({path: blank | row for path, row in rows.items()}, scores)


def distinct_labels(paths: Sequence[Path]) -> dict[Path, str]:
    """Name each folder by as much of the end of its path as tells it from the others."""
    labels: dict[Path, str] = {}
    for depth in range(1, max((len(path.parts) for path in paths), default=0) + 1):
        ends = {path: str(Path(*path.parts[-depth:])) for path in paths if path not in labels}
        counts = Counter(ends.values())
        labels |= {path: end for path, end in ends.items() if counts[end] == 1}
    return labels


def _score_names(runs: list[WatchedRun], first: list[str]) -> list[str]:
    others = metrics.scores(dict.fromkeys(name for run in runs for name in run.series))
    return list(dict.fromkeys([*first, *others]))


def _test_columns(run: WatchedRun) -> dict[str, float]:
    scores = run.tested.scores.items() if run.tested else ()
    return {name if name.startswith("test") else f"test {name}": value for name, value in scores}


def settings_of(run: WatchedRun) -> dict[str, Any]:
    """Return a run's settings, with the learning rate at the step whose scores are shown."""
    manifest, changes = run.manifest, run.rate_changes
    model, parent = manifest.model, manifest.parent
    until = run.best.step if run.best else run.status.step
    held = next((rate for step, rate in reversed(changes) if step < until), None)
    rate = run.base_rate if held is None else held
    if rate is None and "lr" in run.series:
        rate = run.series["lr"].values[0]
    steered = (f"{'auto' if r is None else f'{r:g}'} from {step:,}" for step, r in changes)
    return {
        "model": model.name,
        "learning_rate": rate,
        "rate by hand": ", ".join(steered) or None,
        **(model.arguments or {}),
        **manifest.hyperparameters,
        **vars(manifest.settings),
        "batch_size": run.batch_size,
        **manifest.options,
        **run.held_values,
        **(manifest.trial.parameters if manifest.trial else {}),
        "tags": ", ".join(run.tags) or None,
        "samples": manifest.samples,
        "forked from": parent and f"{Path(parent.path).name} at {parent.step:,}",
    } | {"learning_rate": rate}
