"""Tables of a sweep's trials, and how much each parameter matters."""

import warnings
from collections.abc import Iterable
from typing import Any

import optuna

from livefit.errors import OptionError, warn
from livefit.watching.trials import Standing

_FEWEST_FOR_IMPORTANCES = 8


def trial_table(standing: Standing) -> Any:
    import pandas as pd

    metric = standing.criterion.name if standing.criterion else "score"
    own = ["trial", "state", metric, "validations", "seconds", "cause"]
    names = _column_names(standing.distributions, own)
    rows = [
        [
            *(each.number, each.state, each.score),
            *(each.parameters.get(name) for name in names),
            *(len(each.curve), each.seconds, each.cause),
        ]
        for each in standing.trials
    ]
    table = pd.DataFrame(rows, columns=[*own[:3], *names.values(), *own[3:]])
    return table.astype({metric: float, "seconds": float})


def summary_table(standing: Standing, over: str | Iterable[str]) -> Any:
    import pandas as pd

    repeats = [over] if isinstance(over, str) else list(over)
    known = standing.distributions
    if known and (unknown := [name for name in repeats if name not in known]):
        raise OptionError(
            f"This sweep has no parameter {unknown[0]!r} to average over. Choose from "
            f"{', '.join(known)}, with over=."
        )
    own = ["mean", "std", "count"]
    names = _column_names([name for name in known if name not in repeats], own)
    groups: dict[tuple[Any, ...], dict[tuple[Any, ...], float]] = {}
    for trial in standing.trials:
        if trial.state != "making":
            scores = groups.setdefault(tuple(trial.parameters.get(name) for name in names), {})
            if trial.state == "finished" and trial.score is not None and not trial.is_altered:
                # A search may draw the same values again, and that is no further sample.
                scores[tuple(map(trial.parameters.get, repeats))] = trial.score
    if altered := [str(trial.number) for trial in standing.trials if trial.is_altered]:
        warn(f"Left out, as their settings were changed by hand: trial {', '.join(altered)}.", 3)
    series = {setting: pd.Series([*each.values()], dtype=float) for setting, each in groups.items()}
    rows = [[*setting, each.mean(), each.std(), len(each)] for setting, each in series.items()]
    table = pd.DataFrame(rows, columns=[*names.values(), *own])
    rises = bool(standing.criterion and standing.criterion.mode == "max")
    return table.sort_values("mean", ascending=not rises, kind="stable", ignore_index=True)


def importances(standing: Standing, study: optuna.Study) -> dict[str, float]:
    """Pruned trials count with their best score. Without them a search has too few to go by."""
    stored = study.get_trials(deepcopy=False)
    trials = [
        optuna.create_trial(
            params=stored[each.number].params,
            distributions=stored[each.number].distributions,
            value=each.score,
        )
        for each in standing.trials
        if each.state in ("finished", "pruned") and each.score is not None
    ]
    if len(trials) < _FEWEST_FOR_IMPORTANCES or len({each.value for each in trials}) < 2:
        return {}
    # A view calls this from its thread, so what Optuna says would land under any cell.
    warnings.filterwarnings("ignore", module=__name__)
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        scored = optuna.create_study(direction=study.direction)
        scored.add_trials(trials)
        found = optuna.importance.get_param_importances(scored)
    finally:
        optuna.logging.set_verbosity(level)
    return {name: float(share) for name, share in found.items()}


def _column_names(parameters: Iterable[str], own: list[str]) -> dict[str, str]:
    return {name: f"{name} (parameter)" if name in own else name for name in parameters}
