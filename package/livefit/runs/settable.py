"""Whether a path names one of a run's settings, and a value is of its type."""

import json
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from livefit.arrays.numbers import plain
from livefit.errors import OptionError
from livefit.files import read_json

RATE_NAMES = ("learning_rate", "lr")
Setting = bool | int | float | str | list[Any] | tuple[Any, ...] | None
"""A value that `set` takes, and that a checkpoint keeps of a model's attributes."""
KINDS = {bool: "True or False", int: "a whole number", float: "a number", str: "a text"}


def check_path_and_type(known: Mapping[str, Any], path: str, value: Any) -> None:
    last = path.rpartition(".")[2]
    if path not in known:
        if last in RATE_NAMES:
            raise OptionError(f"{path} cannot be set. To change the rate, set 'optimizer.lr'.")
        alike = [each for each in known if each.rpartition(".")[2] == last]
        near = [*get_close_matches(path, alike, 3, 0), *get_close_matches(path, known, 3)]
        advice = f"Did you mean {' or '.join(list(dict.fromkeys(near))[:3])}?" if near else ""
        raise OptionError(f"There is no setting {path}. {advice or 'run.settable lists them all.'}")
    old = known[path]
    if not (_is_like(old, value) or (value is None and last == "gradient_clip_val")):
        kind = KINDS.get(type(old), f"a value like {old!r}")
        raise OptionError(f"{path} is {old!r}, so it takes {kind}, and not {value!r}.")


def _is_like(old: Any, new: Any) -> bool:
    if isinstance(old, list | tuple):
        is_as_long = isinstance(new, list | tuple) and len(new) == len(old)
        return is_as_long and all(map(_is_like, old, new))
    # People write 0 and 1 for factors too, so those alone do not make a setting a count.
    takes_fractions = type(old) is float or (type(old) is int and old in (0, 1))
    return old is None or type(old) is type(new) or (takes_fractions and type(new) in (int, float))


def checked_values(values: Any) -> dict[str, Setting]:
    if not (isinstance(values, Mapping) and all(isinstance(path, str) for path in values)):
        raise OptionError(
            f"Give the values as a dict by their paths, such as {{'dropout.p': 0.2}}, and not as "
            f"{values!r:.60}."
        )
    checked = {}
    for path, value in plain(dict(values)).items():
        try:
            checked[path] = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError):
            raise OptionError(
                f"{path} cannot be {value!r:.60}. A setting takes a finite number, a text, True, "
                "False or None. For anything else, use run.call()."
            ) from None
    return checked


def check_paths(settable: Path, values: dict[str, Setting]) -> None:
    """Check them against what the run last listed, while no rank is there to answer."""
    if known := read_json(settable):
        for path, value in values.items():
            check_path_and_type(known, path, value)
