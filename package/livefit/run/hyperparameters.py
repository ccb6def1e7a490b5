"""A model's own settings: describing them, and starting from another learning rate."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

from livefit.run.options import summarise
from livefit.runs.settable import RATE_NAMES


def describe_hyperparameters(model: Any) -> dict[str, Any]:
    """Return them as plain values. The learning rate is always called `learning_rate`."""
    given = {str(name): value for name, value in model.hparams.items() if name not in RATE_NAMES}
    rates = [float(holder[name]) for holder, name in _rate_places(model)]
    return summarise(given | ({"learning_rate": rates[0]} if rates else {}))


@contextmanager
def with_rate(model: Any, rate: float | None) -> Iterator[bool]:
    """Give the model another learning rate for a moment. Yield False if it has no such field."""
    before = [] if rate is None else [(h, name, h[name]) for h, name in _rate_places(model)]
    try:
        for holder, name, _ in before:
            holder[name] = rate
        yield rate is None or bool(before)
    finally:
        for holder, name, value in before:
            holder[name] = value


def _rate_places(model: Any) -> list[tuple[dict[str, Any], str]]:
    places = [(holder, name) for holder in (vars(model), model.hparams) for name in RATE_NAMES]
    return [(holder, name) for holder, name in places if isinstance(holder.get(name), Real)]
