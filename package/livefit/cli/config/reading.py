"""A YAML, TOML or JSON file as plain values, with the command line's flags on top."""

import json
import re
import tomllib
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor

from livefit.errors import FormatError, MissingFileError, OptionError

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
    r"(?s)^Expecting.*\s//": "JSON has no comments. Remove them, or write the config in YAML.",
    "alias": "Put a value that begins with * in quotes.",
}
Values = dict[str, Any]
"""A config or a section of one, as JSON holds it."""
_FILES = ("data.input", "data.target")
_PATHS = ("root", "cluster.scheduler_file", *_FILES, *(f"{file}.path" for file in _FILES))
_SHORT_FORMS = {"model": "kind", "loss": "kind", "optimizer": "kind", "split": "val"}


def read_with_flags(
    path: Path | None, flags: Values, settings: list[str]
) -> tuple[Values, Path, str]:
    """Return the config, the folder that its paths start from, and its name for messages."""
    file = None if path is None else find_config(path)
    given = {} if file is None else read_config(file)
    changes = [(place, value) for place, value in flags.items() if value is not None]
    for setting in settings:
        place, equals, value = setting.partition("=")
        if not equals or not place.strip():
            raise OptionError(
                f"--set takes KEY=VALUE, such as model.width=16, but got {setting!r}."
            )
        with suppress(ValueError):  # what is no JSON is text
            value = json.loads(value)
        changes.append((place.strip(), value))
    for place, value in changes:
        override(given, place, value)
    if file is None:
        return given, Path.cwd(), "the flags"
    return given, file.absolute().parent, f"{file} or the flags" if changes else str(file)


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


def read_config(path: Path) -> Values:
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


def _lightning_cli_key(values: Values) -> str | None:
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


def _without_repeats(pairs: list[tuple[str, Any]]) -> Values:
    values: Values = {}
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
