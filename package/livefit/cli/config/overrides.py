"""Apply the command line's flags on top of a config file."""

import json
from pathlib import Path
from typing import Any

from livefit.errors import OptionError

Values = dict[str, Any]
_FILES = ("data.input", "data.target")
_PATHS = ("root", "cluster.scheduler_file", *_FILES, *(f"{file}.path" for file in _FILES))
_SHORT_FORMS = {"model": "kind", "loss": "kind", "optimizer": "kind", "split": "val"}


def as_table(name: str, value: Any) -> Any:
    """Expand a section given as a single value, such as `loss = "mae"`, into a table."""
    if value is None:
        return {}
    if name == "cluster" and isinstance(value, str):
        is_address = ":" in value and not value.lower().endswith(".json")
        return {} if value == "local" else {"address" if is_address else "scheduler_file": value}
    if name in _SHORT_FORMS and isinstance(value, str | int | float):
        return {_SHORT_FORMS[name]: value}
    if name in ("input", "target") and isinstance(value, str):
        return {"path": value}
    return value


def parse_setting(setting: str) -> tuple[str, Any]:
    """Split a setting such as `model.width=16`. The value is read as JSON, or else as text."""
    place, equals, text = setting.partition("=")
    if not equals or not place.strip():
        raise OptionError(f"--set takes KEY=VALUE, such as model.width=16, but got {setting!r}.")
    try:
        return place.strip(), json.loads(text)
    except ValueError:
        return place.strip(), text


def override(config: Values, place: str, value: Any, *, keeps_paths: bool = False) -> None:
    """Set the dotted key `place`. A flag's path is relative to the current folder."""
    if place == "cluster" and isinstance(value, str):
        config["cluster"] = {}
        for name, target in as_table(place, value).items():
            override(config, f"cluster.{name}", target)
        return
    if place in _PATHS and isinstance(value, str) and not (keeps_paths or value.startswith("~")):
        is_word = (place, value) == ("data.target", "envelope") and not Path(value).is_file()
        value = value if is_word or not value else str(Path(value).absolute())
    *sections, key = place.split(".")
    table = config
    for name in sections:
        inner = as_table(name, table.get(name))
        table[name] = inner if isinstance(inner, dict) else {}
        table = table[name]
    is_changed = str(table.get(key)).lower() != str(value).lower()
    if place in ("loss.kind", "optimizer.kind") and is_changed:
        for name in table.keys() - {"learning_rate"}:  # they belong to the other kind
            del table[name]
    table[key] = value
