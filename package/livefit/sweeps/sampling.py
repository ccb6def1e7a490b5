"""The default sampler, a Gaussian process over the trials' scores, and the default pruner."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna import Study
from optuna.distributions import CategoricalDistribution
from optuna.pruners import BasePruner
from optuna.samplers import TPESampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from scipy.linalg import cho_factor, cho_solve

Space = dict[str, Any]
Array = NDArray[np.float64]

_AT_RANDOM, _MOST_TRIALS = 6, 64
_NOISE, _NOISE_IF_CUT_SHORT, _OPTIMISM = 0.03, 0.1, 2.0
_CHECKED_AFTER = frozenset(3**power for power in range(20))


class CurveSampler(TPESampler):
    """TPE chooses the parameters that only some trials have."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed=seed, multivariate=False)
        self._random = np.random.default_rng(seed)

    def reseed_rng(self) -> None:
        super().reseed_rng()
        self._random = np.random.default_rng()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Space:
        scored = [each.distributions for each in study.get_trials(False) if _scores(study, each)]
        if len(scored) < _AT_RANDOM:
            return {}
        shared = (e for e in scored[0].items() if all(own.get(e[0]) == e[1] for own in scored))
        return {name: each for name, each in shared if not each.single()}

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: Space) -> Space:
        if not (space := search_space):
            return {}
        trials = [e for e in study.get_trials(False) if space.items() <= e.distributions.items()]
        curves = [_scores(study, each) for each in trials]
        places = np.array([[_unit(d, e.params[n]) for n, d in space.items()] for e in trials])
        values, noise = _outcomes(curves, trials)
        known = np.flatnonzero(~np.isnan(values))
        best = known[np.argsort(values[known], kind="stable")]
        used = np.union1d(best[: _MOST_TRIALS // 2], known[-_MOST_TRIALS // 2 :])
        choices = self._candidates(space, places[best[:3]])
        units = np.array(
            [[_unit(*pair) for pair in zip(space.values(), e, strict=True)] for e in choices]
        )
        process = _Process(space, places[used], values[used], noise[used])
        scales = process.likely_scales(self._random)
        pending = places[np.isnan(values)][-_MOST_TRIALS:]
        bounds = sum(process.lower_bound(units, each, pending) for each in scales)
        tried = set(map(tuple, places))
        order = (n for n in np.argsort(bounds) if tuple(units[n]) not in tried)
        return dict(zip(space, choices[next(order, np.argmin(bounds))], strict=True))

    def _candidates(self, space: Space, best: Array) -> list[list[Any]]:
        """Some lie anywhere, and some near the best trials."""
        near = best.repeat(70, 0)
        near = near + 0.2 * self._random.normal(size=near.shape)
        units = np.r_[self._random.random((300, len(space))), near].clip(0, 1)
        return [list(map(_value, space.values(), each)) for each in units.tolist()]


class _Process:
    """A Gaussian process with a Matérn kernel. Each parameter has a length scale of its own."""

    def __init__(self, space: Space, places: Array, values: Array, noise: Array) -> None:
        self._is_choice = np.array([type(e) is CategoricalDistribution for e in space.values()])
        self._places, self._noise = places, noise
        self._values = (values - values.mean()) / (values.std() or 1)

    def likely_scales(self, random: np.random.Generator) -> Array:
        scales = 0.6 * np.exp(0.9 * random.normal(size=(64, len(self._is_choice))))
        factors = (self._factor(self._places, self._noise, each) for each in scales)
        values = self._values
        misfits = np.array(
            [values @ cho_solve(e, values) / 2 + np.log(e[0].diagonal()).sum() for e in factors]
        )
        weights = np.exp(misfits.min() - misfits)
        return random.choice(scales, 4, p=weights / weights.sum())

    def lower_bound(self, places: Array, scales: Array, pending: Array) -> Array:
        """A `pending` trial has no score yet, but will leave little to learn near it."""
        weights = cho_solve(self._factor(self._places, self._noise, scales), self._values)
        taken, noise = np.r_[self._places, pending], np.r_[self._noise, [_NOISE] * len(pending)]
        near = self._kernel(places, taken, scales)
        explained = (near * cho_solve(self._factor(taken, noise, scales), near.T).T).sum(1)
        return near[:, : len(weights)] @ weights - _OPTIMISM * np.sqrt((1 - explained).clip(0))

    def _factor(self, places: Array, noise: Array, scales: Array) -> Any:
        return cho_factor(self._kernel(places, places, scales) + np.diag(noise))

    def _kernel(self, first: Array, second: Array, scales: Array) -> Array:
        gaps = first[:, None] - second
        gaps = np.where(self._is_choice, 0.7 * (gaps != 0), gaps) / scales
        distance = np.sqrt(5 * np.square(gaps).sum(-1))
        return (1 + distance + distance**2 / 3) * np.exp(-distance)


def _scores(study: Study, trial: FrozenTrial) -> list[float]:
    """Return its finite scores in order, with lower being better."""
    sign = -1 if study.direction == StudyDirection.MAXIMIZE else 1
    return [sign * each for each in trial.intermediate_values.values() if math.isfinite(each)]


def _outcomes(curves: list[list[float]], trials: list[FrozenTrial]) -> tuple[Array, Array]:
    """Estimate each trial's final score on a log scale, and that estimate's variance.

    One that was cut short is taken to gain what the longest ones gained from there on. One that
    has ended without a score is worse than all, and one that has yet to score gives NaN.
    """
    scores = np.concatenate(curves)
    shift = 0 if scores.min() > 0 else (np.median(scores) - scores.min() or 1) - scores.min()
    logs = [np.log(np.minimum.accumulate(each) + shift) for each in curves]
    longest = max(map(len, logs))
    usual = np.mean([each for each in logs if len(each) == longest], 0)
    is_short = np.array([each.state != TrialState.COMPLETE for each in trials])
    gains = is_short * np.array([usual[len(each) - 1] - usual[-1] for each in logs])
    values = np.array([each[-1] if len(each) else np.nan for each in logs]) - gains
    has_ended = np.array([each.state.is_finished() for each in trials])
    values[np.isnan(values) & has_ended] = np.nanmax(values) + 0.1
    return values, _NOISE + _NOISE_IF_CUT_SHORT * is_short


def _unit(distribution: Any, value: Any) -> float:
    """Return where a value lies in its range, from 0 to 1."""
    if isinstance(distribution, CategoricalDistribution):
        return (distribution.to_internal_repr(value) + 0.5) / len(distribution.choices)
    low, high, value = map(
        math.log if distribution.log else float, (distribution.low, distribution.high, value)
    )
    return (value - low) / (high - low)


def _value(distribution: Any, unit: float) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[
            min(int(unit * len(distribution.choices)), len(distribution.choices) - 1)
        ]
    low, high, step = distribution.low, distribution.high, distribution.step
    value = low * (high / low) ** unit if distribution.log else low + unit * (high - low)
    if step:
        value = low + round((value - low) / step) * step
    return min(max(value, low), high)


class BetterHalf(BasePruner):
    """Early scores tell poor trials from good ones, but hardly the good ones apart.

    So it cuts less than successive halving, and goes by a trial's best score so far.
    """

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        if (step := trial.last_step or 0) not in _CHECKED_AFTER:
            return False
        sign = -1 if study.direction == StudyDirection.MAXIMIZE else 1

        def best(each: FrozenTrial) -> float:
            values = (value for at, value in each.intermediate_values.items() if at <= step)
            return min((sign * value for value in values if math.isfinite(value)), default=math.inf)

        rivals = [
            best(e) for e in study.get_trials(deepcopy=False) if step in e.intermediate_values
        ]
        own = best(trial)
        return own == math.inf or own > sorted(rivals)[max(len(rivals) // 2 - 1, 0)]
