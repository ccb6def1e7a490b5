"""What a model file says of itself. Reading that needs no torch."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

from safetensors import SafetensorError, safe_open

from livefit.errors import FormatError, LivefitError, MissingFileError
from livefit.hooks import Axes

FORMAT_VERSION = 1


class StoredLoss(TypedDict):
    name: str
    options: dict[str, object] | None
    """None unless they rebuild one of torch's losses."""


_Rebuilt = TypedDict("_Rebuilt", {"class": str, "arguments": Any})


class Description(_Rebuilt, total=False):
    format: int
    loss: StoredLoss | None
    classes: list[str]
    mapping: list[Any]
    axes: Axes | None
    attributes: dict[str, object]
    run: str
    step: int


def read_description(file: Path) -> Description:
    if not file.is_file():
        raise MissingFileError(f"There is no model file {file}. Write one with run.export(path).")
    try:
        with safe_open(file, "np") as content:
            description = json.loads((content.metadata() or {})["livefit"])
        is_newer = description["format"] > FORMAT_VERSION
        description = {"class": "model", "arguments": None} | description
    except (SafetensorError, KeyError, ValueError, TypeError, RecursionError) as error:
        raise FormatError(
            f"{file} is not a whole livefit model file. Write one with run.export(path)."
        ) from error
    if is_newer:
        raise FormatError(
            f"{file} has model format {description['format']}, and this livefit reads up to "
            f"{FORMAT_VERSION}. Upgrade livefit."
        )
    return description


def is_model_file(file: Path) -> bool:
    with suppress(LivefitError, OSError):
        return bool(read_description(file))
    return False
