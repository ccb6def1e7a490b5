"""Going back to a checkpoint in place, and what is kept of the steps that are given up."""

import math
import time
from typing import Any

import numpy as np

from livefit.records import Record, read_record
from livefit.runs.directory import RunDirectory
from livefit.runs.history import History
from livefit.runs.saved import Saved
from livefit.runs.series import Series

_POINTS = 128


class Rewind(Record):
    to: int
    reached: int
    time: float
    commands: int
    """How many commands had been obeyed."""
    rate_scale: float | None = None
    """After a loss that was not finite, the factor on the learning rate from then on."""
    curves: dict[str, list[tuple[int, float | None]]]
    """The abandoned values of each metric, as the means of at most 128 stretches."""


def count_rewinds(directory: RunDirectory) -> int:
    return sum(1 for _ in directory.rewinds.glob("[0-9]*.json"))


def read_rewinds(directory: RunDirectory) -> list[Rewind]:
    files = sorted(directory.rewinds.glob("[0-9]*.json"))
    return list(filter(None, (read_record(file, Rewind) for file in files)))


def abandon_after(directory: RunDirectory, to: Saved, **fields: Any) -> None:
    """Make `to` the last checkpoint. Later ones that the user asked for are moved aside."""
    step, last_kept = to.step, to if to.step else None
    history, checkpoints = History(directory.events), directory.checkpoints
    history.refresh()
    curves = {name: _after(step, series) for name, series in history.series.items()}
    name = f"{count_rewinds(directory):04d}"
    record = Rewind(
        to=step, time=time.time(), curves={n: c for n, c in curves.items() if c}, **fields
    )
    record.write(directory.rewinds / f"{name}.json")
    for later in checkpoints.scores().asked.keys() & set(checkpoints.after(to)):
        file = checkpoints.file(later)
        file.rename(directory.rewinds / f"{name}-{file.name}")
    for file in checkpoints.path.glob("step-*_final.ckpt"):
        file.unlink()
    checkpoints.forget_after(last_kept)
    directory.previews.forget_after(step or -1)
    directory.facts.remark("optimizers", "")  # the next start says it again, if it holds
    if (tested := directory.test_scores) and Saved(tested.step, tested.version) > to:
        directory.test_file.unlink()


def _after(step: int, series: Series) -> list[tuple[int, float | None]]:
    steps, values = np.array(series.steps), np.array(series.values)
    if not len(later := np.flatnonzero(steps > step)):
        return []
    stretches = np.array_split(later, min(len(later), _POINTS))
    stretches = [later[:1] - 1] * bool(later[0]) + stretches  # from where it leaves the curve
    with np.errstate(all="ignore"):
        means = [(int(steps[each[-1]]), float(values[each].mean())) for each in stretches]
    return [(at, mean if math.isfinite(mean) else None) for at, mean in means]
