"""The options that declare a model's task. Checking them needs no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from livefit.arrays.classes import MOST_CLASSES, class_names
from livefit.arrays.numbers import is_whole, plain, require
from livefit.errors import OptionError

Classes = int | Sequence[str] | None
ClassWeights = str | Sequence[float] | None
TargetKind = Literal["labels", "values"]


@dataclass(frozen=True)
class ClassOptions:
    classes: list[str]
    ignore: int | None
    class_weights: str | list[float] | None
    dice: float | None
    """The weight of the Dice loss. None is 1 in segmentation, and 0 for whole samples."""
    lovasz: float | None = None


def class_options(
    classes: Any, ignore: Any, weights: Any, dice: Any, lovasz: Any = None
) -> ClassOptions | None:
    ignore, weights, dice, lovasz = plain([ignore, weights, dice, lovasz])
    if classes is None:
        if (ignore, weights, dice, lovasz) != (None,) * 4:
            raise OptionError(
                "ignore, class_weights, dice and lovasz need classes=, a count or names."
            )
        return None
    names = class_names(classes)
    is_count = 2 <= len(names) <= 100 * MOST_CLASSES
    advice = 'For salt and the rest, pass classes=["sediment", "salt"].'
    require(is_count, "classes", classes, "2 or more, with the background", advice)
    is_label = ignore is None or is_whole(ignore, least=-(2**31))
    require(is_label, "ignore", ignore, "the label of unlabelled samples, such as 255")
    require(dice is None or _is_weight(dice), "dice", dice, "the Dice loss's weight, 0 or more")
    if not (lovasz is None or _is_weight(lovasz)) or (lovasz and len(names) > 2):
        raise OptionError(
            f"lovasz is the weight of a loss for two classes, 0 or more, but is {lovasz!r} with "
            f"{len(names)} classes."
        )
    weights = weights.tolist() if hasattr(weights, "tolist") else weights
    is_listed = isinstance(weights, list | tuple) and len(weights) == len(names)
    are_weights = is_listed and all(map(_is_weight, weights)) and any(weights)
    expected = f"'balanced', or a number for each of the {len(names)} classes"
    require(are_weights or weights in (None, "balanced"), "class_weights", weights, expected)
    return ClassOptions(names, ignore, list(weights) if is_listed else weights, dice, lovasz)


def _is_weight(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < math.inf
