"""Models and their notes as earlier releases stored them, as this one stores them."""

from typing import Any

from torch import Tensor

from livefit.models.networks.sight import Sight
from livefit.models.task import Notes, Supervised

_OLD_SCALING_KEPT = (
    "An earlier livefit began this run, which goes on with the scaling that it began with, "
    "even of labels. Train a new model to leave labels unscaled."
)


def upgrade_weights(model: Any, weights: dict[str, Tensor], prefix: str, *others: Any) -> None:
    """Models with classes had no `Sight`. An empty one predicts as they did."""
    if f"{prefix}task.weights" in weights:
        weights.setdefault(f"{prefix}sight.record", Sight().record)


def upgrade_model(model: Any) -> None:
    """Give an unpickled model what its release did not have."""
    vars(model).pop("_begins_with_nan", None)
    if hasattr(model, "time") and "axis" not in vars(model.time):
        model.time.keep_axis()
    if hasattr(model, "task") and not hasattr(model, "sight"):
        model.sight = Sight()
        model.register_load_state_dict_pre_hook(upgrade_weights)


def missing_notes(model: Supervised) -> Notes:
    """Runs of format 1 kept no notes. They scaled any target, and checked no label."""
    is_scaled = hasattr(model, "target_scaling") and model.target_scaling.is_settled
    remarks = {"scaling": _OLD_SCALING_KEPT} if is_scaled and not model._is_distance else {}
    return {"found": (None, ""), "remarks": remarks, "unchecked": is_scaled}
