"""What can be checked of the values for `set` without the model."""

import json
from collections.abc import Mapping
from typing import Any

from livefit.arrays.numbers import plain
from livefit.errors import OptionError
from livefit.files import read_json
from livefit.runs.directory import RunDirectory
from livefit.runs.settable import check_path_and_type


def checked_values(values: Any) -> dict[str, Any]:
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


def check_paths(directory: RunDirectory, values: dict[str, Any]) -> None:
    """Check them against what the run last listed, while no rank is there to answer."""
    if known := read_json(directory.settable):
        for path, value in values.items():
            check_path_and_type(known, path, value)
