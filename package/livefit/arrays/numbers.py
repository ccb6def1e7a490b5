"""Converting NumPy numbers to Python numbers, which do not overflow and can be written as JSON."""

from numbers import Integral
from typing import Any

import numpy as np


class Unset(int):
    """A default that shows as a number in a signature, but can be told from a given one."""


class UnsetFloat(float):
    """The same for a float."""


class UnsetText(str):
    """The same for a text."""


def unmarked(value: Any) -> Any:
    """Turn a default that can be told from a given value into an ordinary one."""
    is_marked = isinstance(value, Unset | UnsetFloat | UnsetText)
    return type(value).__mro__[1](value) if is_marked else value


def plain(value: Any) -> Any:
    """Convert NumPy numbers and arrays to Python types, also inside lists, tuples and dicts."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if type(value) is dict:
        return {name: plain(item) for name, item in value.items()}
    return type(value)(map(plain, value)) if type(value) in (list, tuple) else value


def is_whole(value: Any, least: int = 1) -> bool:
    """Whether `value` is an integer of at least `least`. A bool does not count."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
