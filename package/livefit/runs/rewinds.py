"""Going back to a checkpoint in place, and to which one after the loss has diverged."""

import math
import time
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from livefit.records import Record, read_record
from livefit.runs.directory import RunDirectory
from livefit.runs.recorded.history import History
from livefit.runs.recorded.series import Series
from livefit.runs.saved import Saved

_POINTS = 128
_WINDOW, _MOST_WINDOWS = 9, 200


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


def last_good_checkpoint(directory: RunDirectory) -> Saved:
    """Return the last one from before the loss began to climb, or step 0 for the beginning."""
    history = History.read(directory.events)
    loss = history.series.get("train_loss", Series())
    for saved in reversed(directory.checkpoints.whole()):
        loss.forget_after(saved.step)
        before = sorted(map(abs, loss.values[-40:-1]))
        has_jumped = before and loss.values[-1] > 100 * before[len(before) // 2]
        if not (has_jumped or find_divergence(loss)):
            return saved
    return Saved(0)


def before_divergence(directory: RunDirectory) -> Saved | None:
    """Return where to go on from, if the run has diverged and its last checkpoint had begun to."""
    outcome = next((each.outcome for each in directory.attempts()[-1:]), None)
    newest = directory.checkpoints.newest() if outcome and outcome.reason == "diverged" else None
    if newest is None:
        return None
    good = last_good_checkpoint(directory)
    if (best := directory.checkpoints.best()) and best._saved != directory.checkpoints.all()[0]:
        good = max(good, best._saved)  # a loss may rise while a model improves
    return good if good < newest else None


def abandon_after(
    directory: RunDirectory, to: Saved, spared: Collection[Saved] = (), **fields: Any
) -> None:
    """Make `to` the last checkpoint. Later ones that were asked for or `spared` are moved aside."""
    step, last_kept = to.step, to if to.step else None
    history, checkpoints = History.read(directory.events), directory.checkpoints
    curves = {name: _after(step, series) for name, series in history.series.items()}
    name = f"{count_rewinds(directory):04d}"
    record = Rewind(
        to=step, time=time.time(), curves={n: c for n, c in curves.items() if c}, **fields
    )
    record.write(directory.rewinds / f"{name}.json")
    for later in {*checkpoints.scores().asked, *spared} & set(checkpoints.after(to)):
        file = checkpoints.file(later)
        file.rename(directory.rewinds / f"{name}-{file.name}")
    for file in checkpoints.path.glob("step-*_final.ckpt"):
        file.unlink()
    checkpoints.forget_after(last_kept)
    directory.previews.forget_after(step or -1)
    directory.media.forget_after(step or -1)
    directory.facts.remark("optimizers", "")  # the next start says it again, if it holds
    directory.facts.forget_after(step)
    directory.tests.forget_after(to)


def _after(step: int, series: Series) -> list[tuple[int, float | None]]:
    steps, values = np.array(series.steps), np.array(series.values)
    if not len(later := np.flatnonzero(steps > step)):
        return []
    stretches = np.array_split(later, min(len(later), _POINTS))
    stretches = [later[:1] - 1] * bool(later[0]) + stretches  # from where it leaves the curve
    with np.errstate(all="ignore"):
        means = [(int(steps[each[-1]]), float(values[each].mean())) for each in stretches]
    return [(at, mean if math.isfinite(mean) else None) for at, mean in means]


class Divergence(NamedTuple):
    since: int
    """The last step at which the loss was still near its lowest."""
    lowest: float
    now: float


def levels(series: Series) -> tuple[list[int], list[float]]:
    """Return the last steps and the medians of evenly spread windows, at a bounded cost."""
    stride = _WINDOW << (len(series) // (_WINDOW * _MOST_WINDOWS)).bit_length()  # it seldom changes
    ends = [*range(_WINDOW, len(series) - _WINDOW + 1, stride), len(series)] * (
        len(series) >= _WINDOW
    )
    windows = np.array([series.values[end - _WINDOW : end] for end in ends]).reshape(-1, _WINDOW)
    medians = np.sort(np.where(np.isfinite(windows), windows, np.inf))[:, _WINDOW // 2]
    return [series.steps[end - 1] for end in ends], medians.tolist()


def find_divergence(loss: Series) -> Divergence | None:
    """A loss has diverged if it is far above its start, or has lost all of a large gain."""
    steps, medians = levels(loss)
    if not medians:
        return None
    first = np.array(loss.values[:_WINDOW])
    has_blown_up = np.nanmax([0, *loss.values[: 5 * _WINDOW]]) > 100 * first[0] > 0
    if (medians[0] == math.inf == medians[-1]) or (has_blown_up and medians[-1] > first[0]):
        return Divergence(loss.steps[0], min(first[0], *medians), medians[-1])
    start, lowest, now = medians[0], min(medians), medians[-1]
    if lowest > 0:
        settled = float(np.median(sorted(medians)[:5]))  # one lucky window is no gain
        has_diverged = now > 10 * start or (now > 0.8 * start and settled < start / 5)
    else:  # ratios mean nothing for a loss that may be negative
        has_diverged = now - start > 10 * max(start - lowest, first.max() - first.min()) > 0
    if not (has_diverged or (now == math.inf and lowest < now)):
        return None
    near = lowest + min(abs(lowest), (now - lowest) / 10)
    since = max(step for step, level in zip(steps, medians, strict=True) if level <= near)
    return Divergence(since, lowest, now)
