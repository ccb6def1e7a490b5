"""Arguments as plain Python values, and the checks that they have in common."""

from numbers import Integral
from typing import Any

import numpy as np

from livefit.errors import OptionError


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
    """Convert NumPy's numbers, which overflow and are no JSON, also in lists, tuples and dicts."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if type(value) is dict:
        return {name: plain(item) for name, item in value.items()}
    return type(value)(map(plain, value)) if type(value) in (list, tuple) else value


def is_whole(value: Any, least: int = 1) -> bool:
    """Whether `value` is an integer of at least `least`. A bool does not count."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def require(holds: object, name: str, value: Any, expected: str, advice: str = "") -> None:
    """Refuse an argument unless a condition holds, and say what is expected of it."""
    if not holds:
        raise OptionError(f"{name} must be {expected}, but is {value!r:.80}. {advice}".rstrip())


def check_choice(name: str, value: Any, *choices: Any) -> None:
    *others, last = (repr(each) for each in choices if each is not None)
    require(value in choices, name, value, f"{', '.join(others)} or {last}")


def whole(name: str, value: Any, least: int = 1) -> int:
    require(is_whole(value, least), name, value, f"a whole number, {least} or more")
    return int(value)
