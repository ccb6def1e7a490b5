"""How an array holds classes: numbers from 0, one value for none, and a name for each."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from livefit.arrays.numbers import is_whole, require

UNLABELLED = 255
MOST_CLASSES = 255


def class_names(classes: Any) -> list[str]:
    if is_whole(classes) and classes <= 10**6:
        return [str(number) for number in range(classes)]
    is_ordered = isinstance(classes, Iterable) and not isinstance(classes, str | Mapping | Set)
    names = [str(name).strip() for name in classes] if is_ordered else [""]
    expected = "a count, or a list of different names in the order of their numbers"
    require(all(names) and len(set(names)) == len(names), "classes", classes, expected)
    return names
