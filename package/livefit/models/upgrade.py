"""Models with classes from before they had a `Sight`. An empty one predicts as they did."""

from typing import Any

from torch import Tensor

from livefit.models.networks.sight import Sight


def upgrade_weights(model: Any, weights: dict[str, Tensor], prefix: str, *others: Any) -> None:
    if f"{prefix}task.weights" in weights:
        weights.setdefault(f"{prefix}sight.record", Sight().record)


def add_sight(model: Any) -> None:
    if hasattr(model, "task") and not hasattr(model, "sight"):
        model.sight = Sight()
        model.register_load_state_dict_pre_hook(upgrade_weights)
