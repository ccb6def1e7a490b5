"""Commands to a run: numbered files that anyone may add, and rank 0 obeys in order."""

import json
import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from livefit.errors import FormatError, OptionError
from livefit.records import Record, read_record

FORCE = 1
"""The value of a `stop` that ends ranks which do not answer. A text is the stop's cause."""
IN_PASSING = 0
"""The value of a `checkpoint` that may be deleted later. Others have a name, or None."""
_APPEARING_SECONDS = 2


class Command(Record):
    name: str
    value: int | float | str | None
    time: float

    @property
    def rate(self) -> float | None:
        """The learning rate of a `set_lr`."""
        return None if self.value is None else float(self.value)

    @property
    def content(self) -> dict[str, Any]:
        """The values of a `set`, or the `name` and the pickled `function` of a `call`."""
        content: dict[str, Any] = json.loads(str(self.value))
        return content


class Commands:
    def __init__(self, path: Path) -> None:
        self.path = path

    def add(self, name: str, value: float | str | None = None) -> int:
        """Add a command, and return the number of commands including it."""
        number = len(self.since(0))
        while True:
            try:
                command = Command(name=name, value=value, time=time.time())
                command.write(self._file(number), exclusive=True)
            except FileExistsError:
                number += 1
            else:
                return number + 1

    def put(self, number: int, command: Command) -> None:
        """Copy a command from another directory of the same run."""
        if not self._file(number).exists():
            command.write(self._file(number))

    def since(self, number: int) -> list[Command]:
        commands: list[Command] = []
        while command := self._read(number + len(commands)):
            commands.append(command)
        return commands

    def has_stop(self, since: int) -> bool:
        return any(command.name == "stop" for command in self.since(since))

    def _read(self, number: int) -> Command | None:
        """Read a damaged command as one that does nothing, so that later ones are still obeyed."""
        if not os.access(f"{self.path}/{number:06d}.json", os.F_OK):  # a rank asks at each step
            return None
        file = self._file(number)
        try:
            stat = file.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        with suppress(FormatError):
            if command := read_record(file, Command):
                return command
        # Without hard links, a file is empty just before it appears.
        is_coming = not stat.st_size and abs(time.time() - stat.st_mtime) < _APPEARING_SECONDS
        return None if is_coming else Command(name="damaged", value=None, time=stat.st_mtime)

    def _file(self, number: int) -> Path:
        return self.path / f"{number:06d}.json"


def checked_rate(rate: Any) -> float | None:
    if rate is None:
        return None
    if isinstance(rate, bool) or not hasattr(rate, "__float__") or not 0 <= float(rate) < math.inf:
        raise OptionError(f"A learning rate is a number, 0 or more, such as 1e-3, not {rate!r}.")
    return float(rate)
