"""What a model file says of itself. Reading that needs no torch."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from livefit.errors import FormatError, LivefitError, MissingFileError

FORMAT_VERSION = 1


def read_description(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise MissingFileError(f"There is no model file {file}. Write one with run.export(path).")
    try:
        with safe_open(file, "np") as content:
            description: dict[str, Any] = json.loads((content.metadata() or {})["livefit"])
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
