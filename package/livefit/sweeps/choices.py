"""Choices among any objects, of which a study stores only labels, and the order of a grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution

SEED = "seed"
_LABEL_LENGTH = 60


def as_python(choice: Any) -> Any:
    """A loop over an array gives NumPy's numbers. An array that is itself a choice stays one."""
    return choice.item() if isinstance(choice, np.generic) else choice


def labels_of(choices: Sequence[Any]) -> list[Any]:
    """A number, a text or None is its own label. Other objects go by their name or their repr."""
    labels: list[Any] = []
    texts = {choice for choice in choices if isinstance(choice, str)}
    for place, choice in enumerate(map(as_python, choices)):
        if type(choice) in (bool, int, float, str, type(None)):
            labels.append(choice)
            continue
        text = " ".join(str(getattr(choice, "__name__", None) or repr(choice)).split())
        is_telling = " at 0x" not in text and len(text) <= _LABEL_LENGTH
        text = text if is_telling else type(choice).__name__
        labels.append(f"{text} #{place}" if text in texts or not is_telling else text)
        texts.add(text)
    return labels


def combination(grid: dict[str, list[Any]], number: int) -> dict[str, object]:
    """The last parameter changes fastest, as in nested loops."""
    chosen = {}
    for name, values in reversed(grid.items()):
        number, place = divmod(number, len(values))
        chosen[name] = values[place]
    return chosen


class InOrder(optuna.samplers.BaseSampler):
    """Trial n gets combination n, so that no interruption can skip or repeat one."""

    def __init__(self, grid: dict[str, list[Any]]) -> None:
        self._grid = grid

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> dict[str, object]:
        return {}

    def sample_independent(
        self, study: Any, trial: Any, param_name: str, param_distribution: Any
    ) -> Any:
        return combination(self._grid, trial.number)[param_name]
