"""How an array holds classes: numbers from 0, one value for none, and a name for each."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from livefit.arrays.numbers import is_whole
from livefit.errors import OptionError

UNLABELLED = 255
MOST_CLASSES = 255


def class_names(classes: Any) -> list[str]:
    if is_whole(classes) and classes <= 10**6:
        return [str(number) for number in range(classes)]
    is_ordered = isinstance(classes, Iterable) and not isinstance(classes, str | Mapping | Set)
    names = [str(name).strip() for name in classes] if is_ordered else [""]
    if not all(names) or len(set(names)) < len(names):
        raise OptionError(
            "classes is a count, or a list of different names in the order of their numbers, but "
            f"is {classes!r:.60}."
        )
    return names
