"""A YAML, TOML or JSON file as plain values."""

import json
import re
import tomllib
from collections import deque
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor

from livefit.errors import FormatError, MissingFileError

STORED_NAME = "config.json"
_LARGEST_BYTES = 2**20
_NO_CONFIG = (
    "is no config file, which is small and ends in .yaml, .toml or .json. Name a data file with "
    "--input and --target."
)
_MOST_VALUES = 20_000
# What the file holds or the parser says, and what to do about it.
_REMEDIES = {
    "codec|unacceptable character": "Save it as plain text in UTF-8.",
    "```": "Remove the ``` lines that were copied along with the config.",
    "[\u201c\u201d\u2018\u2019]": 'Replace the curly quotes by plain ones (").',
    "\u00a0": "Replace the no-break spaces by plain ones.",
    r"\t": "Replace the tabs by spaces.",
    r"[Ee]scape|hex": "Write paths with / instead of \\.",
    "alias": "Put a value that begins with * in quotes.",
}


def find_config(path: Path) -> Path:
    """Return `path` if it is a file, or else the config stored in the run that it names."""
    path = path.expanduser()
    if not path.exists() and ("runs" / path).is_dir():
        path = "runs" / path
    if path.is_dir():
        if not (path / STORED_NAME).is_file():
            raise MissingFileError(
                f"{path} has no {STORED_NAME}. Only a run that `livefit train` started has one."
            )
        return path / STORED_NAME
    if not path.exists():
        close = get_close_matches(path.name, [each.name for each in path.parent.glob("*")], n=1)
        advice = f"Did you mean {close[0]}?" if close else "Check the path."
        raise MissingFileError(f"There is no config file {path}. {advice}")
    return path


def read_config(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(_LARGEST_BYTES + 1)
    parse = _PARSERS.get(path.suffix.lower())
    if len(content) > _LARGEST_BYTES or parse is None:
        raise FormatError(f"{path} {_NO_CONFIG}")
    try:
        values = parse(content)
    except (ValueError, LookupError, TypeError, AssertionError, RecursionError, YAMLError) as error:
        seen = f"{error} {content.decode(errors='ignore')}"
        remedies = (remedy for sign, remedy in _REMEDIES.items() if re.search(sign, seen))
        said = " ".join(str(error).split())
        raise FormatError(
            f"{path} cannot be read: {said:.400}. {next(remedies, 'Correct it.')}"
        ) from error
    if not isinstance(values, dict):
        raise FormatError(
            f"{path} holds no settings. It needs at least data.input and data.target."
        )
    if place := _lightning_cli_key(values):
        raise FormatError(
            f"{path} has {place}, as a file for LightningCLI does. livefit's config differs: it "
            "names a built-in model, as in model.kind, and no classes. To train from this file, "
            "keep your script and call LightningCLI(..., trainer_class=livefit.Trainer)."
        )
    return values


def _lightning_cli_key(values: dict[str, Any]) -> str | None:
    """Return the dotted place of the first key by which LightningCLI names a class."""
    waiting: deque[tuple[str, Any]] = deque([("", values)])
    while waiting:
        place, value = waiting.popleft()
        if isinstance(value, list):
            waiting += [(place, item) for item in value]
        for key, item in value.items() if isinstance(value, dict) else ():
            if {"class_path", "init_args"} & set(key.split(".")):
                return f"{place}{key}"
            if not key.startswith(("$", "_")):
                waiting.append((f"{place}{key}.", item))
    return None


class _Bounded(SafeConstructor):
    """A few lines of aliases can stand for gigabytes."""

    def construct_document(self, node: Any) -> Any:
        waiting, count = [node], 0
        while waiting:
            item = waiting.pop()
            item = getattr(item, "value", item)
            waiting += item if isinstance(item, list | tuple) else ()
            count += 1 + isinstance(item, str) * len(item) // 100
            if count > _MOST_VALUES:
                raise ValueError("it is too large with its anchors written out. Use fewer of them")
        return super().construct_document(node)


def _parse_yaml(content: bytes) -> Any:
    yaml = YAML(typ="safe", pure=True)  # the parser in C reads YAML 1.1
    yaml.Constructor = _Bounded
    # A copy, or a flag would change every alias of a table. A date, as in a name, is text.
    return json.loads(json.dumps(yaml.load(content), default=str))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values:
            raise ValueError(f"the key {name!r} appears twice in one object; remove one of them")
        values[name] = value
    return values


_PARSERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys((".yaml", ".yml"), _parse_yaml),
    ".toml": lambda content: tomllib.loads(content.decode("utf-8-sig")),
    ".json": lambda content: json.loads(content, object_pairs_hook=_without_repeats),
}
