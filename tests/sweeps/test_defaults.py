"""The default sampler and pruner, on studies whose trials train nothing."""

import math

import numpy as np
import optuna
import pytest

from livefit.sweeps.sampling import BetterHalf, CurveSampler


def searched(score, trials, sampler, direction="minimize"):
    """Each trial's curve comes down to its score over nine validations."""

    def objective(trial):
        value = score(trial)
        for step in range(1, 10):
            trial.report(value + (9 - step) / 9 * (1 if direction == "minimize" else -1), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    study = optuna.create_study(sampler=sampler, pruner=BetterHalf(), direction=direction)
    study.optimize(objective, trials, catch=ZeroDivisionError)
    return study


def bowl(trial):
    rate = math.log10(trial.suggest_float("rate", 1e-5, 1, log=True))
    width, kind = (
        trial.suggest_int("width", 4, 64, step=4),
        trial.suggest_categorical("kind", "abc"),
    )
    return 0.1 + (rate + 2) ** 2 + (width / 32 - 1) ** 2 + (kind != "b")


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_it_finds_in_twenty_trials_what_forty_at_random_do_not(direction, sign):
    def best(trials, sampler):
        return sign * searched(lambda e: sign * bowl(e), trials, sampler, direction).best_value

    ours = [best(20, CurveSampler(seed)) for seed in range(5)]
    assert np.median(ours) < np.median(
        [best(40, optuna.samplers.RandomSampler(n)) for n in range(5)]
    )


def test_it_copes_with_conditions_failures_nan_and_equal_scores():
    def uneven(trial):
        layers = trial.suggest_int("layers", 1, 3)
        widths = [trial.suggest_float(f"width {n}", 0, 1, step=0.1) for n in range(layers)]
        trial.suggest_int("fixed", 1, 1)
        return math.nan if widths[0] > 0.7 else 0 / (layers - 2)

    states = [each.state.name for each in searched(uneven, 30, CurveSampler(0)).trials]
    assert states[10:].count("COMPLETE") >= 10


def test_it_repeats_no_setting_while_others_are_untried():
    def few(trial):
        return trial.suggest_int("a", 1, 4) + trial.suggest_int("b", 1, 4)

    tried = [tuple(each.params.values()) for each in searched(few, 16, CurveSampler(0)).trials]
    assert all(each not in tried[:number] for number, each in enumerate(tried) if number >= 6)


def test_the_pruner_keeps_the_better_half_by_the_best_score_so_far():
    study = optuna.create_study(pruner=BetterHalf())

    def is_pruned(*curve):
        trial = study.ask()
        for step, value in enumerate(curve, 1):
            trial.report(value, step)
        return trial.should_prune()

    assert [is_pruned(each) for each in (3, 4, 1, 2, math.nan)] == [False, True, False, False, True]
    assert not is_pruned(9, 9)
    assert [is_pruned(5, 4, 3), is_pruned(5, 2, 9), is_pruned(5, 4, 4)] == [False, False, True]
