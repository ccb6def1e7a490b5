"""The default pruner."""

import math

from optuna import Study
from optuna.pruners import BasePruner
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

_CHECKED_AFTER = frozenset(3**power for power in range(20))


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
