"""A model's `loss_fn` in a file that holds no code."""

import inspect
from dataclasses import dataclass
from typing import Any, NoReturn

from torch import Tensor, nn
from torch.nn import functional

from livefit.errors import OptionError
from livefit.models.compat import trainer_of
from livefit.models.description import StoredLoss

CHECKPOINT_KEY = "livefit_loss"
_WEIGHTS = ("weight", "pos_weight")
_DEPRECATED = ("size_average", "reduce")
_CLASSES = {name: getattr(nn, name) for name in nn.modules.loss.__all__ if hasattr(nn, name)}
_FUNCTIONS = {
    name: function
    for name, function in vars(functional).items()
    if name.endswith("_loss") or "cross_entropy" in name or name == "kl_div"
}


@dataclass(frozen=True)
class MissingLoss:
    """A placeholder for a custom loss that was not stored, so no default silently replaces it."""

    name: str

    def __call__(self, *batches: Tensor) -> NoReturn:
        raise OptionError(
            f"This model was trained with the loss {self.name}, which its file does not hold. Set "
            "model.loss_fn to that loss, or to None for the default, before you train or evaluate."
        )


def describe_loss(loss_fn: Any) -> StoredLoss | None:
    if loss_fn is None:
        return None
    if isinstance(loss_fn, MissingLoss):
        return {"name": loss_fn.name, "options": None}
    name = getattr(loss_fn, "__name__", type(loss_fn).__name__)
    if _FUNCTIONS.get(name) is loss_fn:
        return {"name": name, "options": {}}
    if _CLASSES.get(name) is type(loss_fn):
        names = inspect.signature(type(loss_fn)).parameters.keys() - {*_WEIGHTS, *_DEPRECATED}
        options: dict[str, object] = {each: getattr(loss_fn, each, None) for each in sorted(names)}
        if all(type(value) in (bool, int, float, str) for value in options.values()):
            return {"name": name, "options": options}
    return {"name": name, "options": None}


def build_loss(description: StoredLoss | None, weights: dict[str, Tensor]) -> Any:
    """Rebuild a described loss. Its class weights are taken from the whole model's `weights`."""
    if description is None:
        return None
    name, options = description["name"], description["options"]
    if options is not None and name in _FUNCTIONS:
        return _FUNCTIONS[name]
    if options is None or name not in _CLASSES:
        return MissingLoss(name)
    stored = {each: weights[f"loss_fn.{each}"] for each in _WEIGHTS if f"loss_fn.{each}" in weights}
    return _CLASSES[name](**options, **stored)


def take_stored_loss(model: Any, checkpoint: dict[str, Any]) -> None:
    """Restore the loss in `load_from_checkpoint`, which builds a model from plain values only."""
    if model.loss_fn is None and trainer_of(model) is None:
        model.loss_fn = build_loss(checkpoint.get(CHECKPOINT_KEY), checkpoint["state_dict"])
        if isinstance(model.loss_fn, MissingLoss):
            for key in [key for key in checkpoint["state_dict"] if key.startswith("loss_fn.")]:
                del checkpoint["state_dict"][key]
