"""A table of runs: their scores, and the settings that differ between them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from livefit.runs.best import Mode
from livefit.runs.recorded import metric_names as metrics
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
    differing = [name for name in names if len(_values_of(name, runs, settings)) > 1]
    scores, cells = _score_columns(runs)
    rows = {}
    for run, own, scored in zip(runs, settings, cells, strict=True):
        row = {"run": labels[run.run.path], "state": str(run.doing), "step": run.status.step}
        row |= dict.fromkeys(scores) | scored
        row |= {name: own.get(name) for name in differing if name not in row}
        if run.status.state in (State.FAILED, State.LOST):
            row["reason"] = run.status.cause
        rows[run.run.path] = row
    for path, reason in unreadable.items():
        rows[path] = {"run": labels[path], "state": "unreadable", "reason": reason}
    blank = dict.fromkeys(name for row in rows.values() for name in row)
    return Scoreboard({path: blank | row for path, row in rows.items()}, scores)


def _values_of(name: str, runs: Sequence[WatchedRun], settings: list[dict[str, Any]]) -> set[str]:
    """A setting that another tool did not log is unknown, and so is one that only it logs."""
    pairs = list(zip(runs, settings, strict=True))
    is_ours = any(name in each for run, each in pairs if not run.logs)
    return {
        repr(each.get(name)) for run, each in pairs if name in each or (is_ours and not run.logs)
    }


def distinct_labels(paths: Sequence[Path]) -> dict[Path, str]:
    """Name each folder by as much of the end of its path as tells it from the others."""
    labels: dict[Path, str] = {}
    for depth in range(1, max((len(path.parts) for path in paths), default=0) + 1):
        ends = {path: str(Path(*path.parts[-depth:])) for path in paths if path not in labels}
        counts = Counter(ends.values())
        labels |= {path: end for path, end in ends.items() if counts[end] == 1}
    return labels


def _score_columns(
    runs: Sequence[WatchedRun],
) -> tuple[dict[str, Mode | None], list[dict[str, float | None]]]:
    """Return the headings with their directions, and each run's cells.

    Only the metric that chose a run's checkpoint is its "best". The others are "at best".
    """
    bests = [run.best for run in runs if run.best]
    ranked, unranked = [run for run in runs if run.best], [run for run in runs if not run.best]

    def mode_of(name: str) -> Mode | None:
        modes = {best.mode for best in bests if best.name == name}
        if not modes:
            return metrics.plain_mode(name)
        return modes.pop() if len(modes) == 1 else None

    chosen = dict.fromkeys(best.name for best in bests)
    beside = {name for run in ranked for name in run.series if run.best and name != run.best.name}
    at_best = {f"{name} at best": name for name in _score_names(ranked, chosen) if name in beside}
    last = {f"last {name}": name for name in _score_names(unranked, ())}
    columns = {f"best {name}": name for name in chosen} | at_best | last
    cells, test_sets = [], {each.data.digest for run in runs for each in run.tested}
    for run in runs:
        shown = at_best if run.best else last
        own = {heading: run.delivered(name) for heading, name in shown.items()}
        if run.best:
            own[f"best {run.best.name}"] = run.best.value
        for heading, name, value in _test_cells(run, names_data=len(test_sets) > 1):
            columns[heading], own[heading] = name, value
        cells.append(own)
    return {heading: mode_of(name) for heading, name in columns.items()}, cells


def _score_names(runs: list[WatchedRun], first: Iterable[str]) -> list[str]:
    others = metrics.scores(dict.fromkeys(name for run in runs for name in run.series))
    return list(dict.fromkeys([*first, *others]))


def _test_cells(run: WatchedRun, *, names_data: bool) -> Iterator[tuple[str, str, float]]:
    """Yield a heading, a metric and its value. A heading names any other model than the best."""
    for each in run.tested:
        data = each.data.name or "unknown data"
        where = f" on {data}" * (names_data or each.data.is_with_edits)
        if not run.directory.tests.is_of_best(each):
            where += " at last" if each.step == run.status.step else f" at step {each.step:,}"
        for name, value in each.scores.items():
            yield f"{'' if name.startswith('test') else 'test '}{name}{where}", name, value


def first_rate(run: WatchedRun) -> float | None:
    if run.base_rate is None and "lr" in run.series:
        return run.series["lr"].values[0]
    return run.base_rate


def settings_of(run: WatchedRun) -> dict[str, object]:
    """Return a run's settings, with the learning rate at the step whose scores are shown."""
    manifest, changes = run.manifest, run.rate_changes
    if run.logs:
        return dict(manifest.hyperparameters)
    model, parent = manifest.model, manifest.parent
    until = run.best.step if run.best else run.status.step
    held = next((rate for step, rate in reversed(changes) if step < until), None)
    rate = first_rate(run) if held is None else held
    steered = (
        f"{'auto' if r is None else f'{r:g}'} from {step:,}" for step, r in dict(changes).items()
    )
    has_own_loaders = manifest.is_watched or manifest.front == "Trainer" or manifest.loader
    unknown = ("shuffle", "num_workers") if has_own_loaders else ()
    return {
        "model": model.name,
        "learning_rate": rate,
        "rate by hand": ", ".join(steered) or None,
        **(model.arguments or {}),
        **manifest.hyperparameters,
        **{name: e for name, e in vars(manifest.settings).items() if name not in unknown},
        "batch_size": run.batch_size,
        "seed": None if manifest.is_watched else manifest.settings.seed,
        **{name: e for name, e in manifest.options.items() if name != "default_root_dir"},
        "max_epochs": manifest.settings.max_epochs or manifest.options.get("max_epochs"),
        **run.held_values,
        **(manifest.trial.parameters if manifest.trial else {}),
        "tags": ", ".join(run.tags) or None,
        "samples": manifest.samples,
        "forked from": parent and f"{Path(parent.path).name} at {parent.step:,}",
    } | {"learning_rate": rate}
