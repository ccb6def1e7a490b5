"""Faults of training that show in a run's curves and layers, each with its evidence."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from livefit.plots.numbers import short
from livefit.runs.changes import value_changes
from livefit.runs.manifest import Manifest
from livefit.runs.recorded import metric_names as metrics
from livefit.runs.recorded.digest import ControlEvent
from livefit.runs.recorded.layer_log import Sample
from livefit.runs.recorded.series import Series
from livefit.runs.rewinds import find_divergence, levels

_SINCE_LOWEST, _MOST_VALIDATIONS = 4, 200
_LEAST_SAMPLES, _RECENT_SAMPLES, _LAYERS_NAMED = 3, 10, 3
_NOT_OF_LOSS = ("optimizer.", "trainer.")


class Hint(NamedTuple):
    kind: str
    """ "diverged", "overfitting" or "no gradient"."""
    evidence: str
    remedy: str


def last_redefinition(manifest: Manifest, events: list[ControlEvent]) -> int:
    """Return the last step at which a setting or new code may have changed what the loss is."""
    coded = pairwise(event for event in events if event.code)
    steps = [now.step for then, now in coded if now.code != then.code]
    for _, (step, values) in value_changes(manifest, events):
        if not all(e.startswith(_NOT_OF_LOSS) or e.endswith(".frozen") for e in values):
            steps.append(step)
    return max(steps, default=0)


def find_hints(
    series: Mapping[str, Series], samples: Sequence[Sample], since: int = 0
) -> list[Hint]:
    """Only the steps after `since` count."""
    loss = _after(since, series.get("train_loss", Series()))
    if diverged := _diverged(loss):
        return [diverged]  # which would explain the others too
    validated = metrics.losses(filter(metrics.is_validation, series))
    name = next(filter(metrics.is_plain_loss, validated), next(iter(validated), None))
    hints = [
        _overfitting(loss, name, _after(since, series[name])) if name else None,
        _no_gradient(samples),
    ]
    return list(filter(None, hints))


def _after(step: int, series: Series) -> Series:
    first = bisect_left(series.steps, step + 1) if step else 0
    return Series(series.steps[first:], series.values[first:]) if first else series


def _diverged(loss: Series) -> Hint | None:
    if (found := find_divergence(loss)) is None:
        return None
    now = f"is now {short(found.now)}" if math.isfinite(found.now) else "is no longer finite"
    past = f"was down to {short(found.lowest)}, has risen since about step {found.since:,}, and "
    return Hint(
        "diverged",
        f"The training loss has diverged: it {past * math.isfinite(found.lowest)}{now}.",
        "Pause, rewind to an earlier checkpoint, and lower the learning rate or set "
        "trainer.gradient_clip_val.",
    )


def _overfitting(loss: Series, name: str, validation: Series) -> Hint | None:
    stride = 1 + len(validation) // _MOST_VALIDATIONS
    steps, values = (each[::-stride][::-1] for each in (validation.steps, validation.values))
    scores = np.array(values)
    if len(scores) <= _SINCE_LOWEST or not np.isfinite(scores).all():
        return None
    lowest = int(scores.argmin())
    later = scores[lowest:]
    if len(later) <= _SINCE_LOWEST:
        return None
    # The lowest value is a lucky one, so the rise is measured from its neighbours too.
    base, now = np.median(scores[max(0, lowest - 1) : lowest + 2]), np.median(later[-3:])
    noise = np.median(np.abs(np.diff(later, 2)))
    if now - base <= max(0.05 * abs(base), 3 * noise):
        return None
    trend = np.corrcoef(later.argsort().argsort(), np.arange(len(later)))[0, 1]
    ends, medians = levels(loss)
    at = bisect_left(ends, steps[lowest])
    then = medians[max(0, at - 2) : at + 1]
    if trend < 0.8 or not then or len(medians) - at < 2:
        return None
    before, after = np.median(then), np.median(medians[max(at + 1, len(medians) - 5) :])
    if after > before - 0.1 * abs(before):
        return None
    return Hint(
        "overfitting",
        f"{name} has risen from {short(later[0])} at step {steps[lowest]:,} to {short(later[-1])}, "
        f"while the training loss fell from {short(before)} to {short(after)}.",
        "The model is overfitting. Stop and take the best checkpoint, or rewind to it and raise "
        "the dropout or the weight decay.",
    )


def _no_gradient(samples: Sequence[Sample]) -> Hint | None:
    recent = samples[-_RECENT_SAMPLES:]
    norms: dict[str, list[float | None]] = {}
    for sample in recent:
        for name, (gradient, *_) in sample.layers.items():
            norms.setdefault(name, []).append(gradient)
    idle = [
        name for name, each in norms.items() if len(each) >= _LEAST_SAMPLES and set(each) == {0}
    ]
    if not idle or not any(map(any, norms.values())):  # a loss of 0 gives no gradient at all
        return None
    more = f" and {len(idle) - _LAYERS_NAMED} more layers" * (len(idle) > _LAYERS_NAMED)
    return Hint(
        "no gradient",
        f"{', '.join(idle[:_LAYERS_NAMED])}{more} got no gradient at any of the {len(recent)} "
        f"steps that were measured from step {recent[0].step:,} to {recent[-1].step:,}.",
        "Check that the loss depends on it, with no detach(), no_grad() or dead ReLU in between. "
        "If that is meant, freeze it.",
    )
