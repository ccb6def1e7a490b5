"""The caller's side of `run.call`. Only the process that sent a call unpickles its outcome."""

import json
from base64 import b64encode
from collections.abc import Callable
from pathlib import Path
from typing import Any

from livefit.errors import OptionError
from livefit.launch.job_pickling import is_unimportable
from livefit.pickling.picklers import CANNOT_PICKLE, dumps, loads
from livefit.rank.hand_back import reading_options

_MOST_BYTES = 2**23  # every view of the run reads its commands


def describe_call(function: Callable[[Any], Any]) -> str:
    if not callable(function):
        raise OptionError(f"call takes a function of the module, but got {function!r:.60}.")
    try:
        pickled = dumps(function, by_value=is_unimportable)
    except CANNOT_PICKLE as error:
        raise OptionError(
            f"The function cannot be sent to the run: {error}. It may not use open files, locks, "
            "widgets or connections, also not as globals."
        ) from error
    if len(pickled) > _MOST_BYTES:
        raise OptionError(
            f"The function and the variables that it uses take {len(pickled) / 2**20:.0f} MB, and "
            f"a call takes {_MOST_BYTES >> 20} MB at most. Let it read large data from a file."
        )
    name = getattr(function, "__name__", type(function).__name__).strip("<>")
    return json.dumps({"name": name, "function": b64encode(pickled).decode()})


def take_outcome(file: Path, package: str) -> Any:
    content = file.read_bytes()
    file.unlink()
    outcome = loads(content, resolve=lambda trainer: None, **reading_options(package))
    if isinstance(outcome, Exception):
        raise outcome
    return outcome[0]
