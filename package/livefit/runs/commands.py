"""Commands to a run, as numbered files that anyone may add, and rank 0's replies."""

import json
import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NotRequired

from pydantic import Field, model_validator
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from livefit.errors import FormatError, OptionError
from livefit.records import Record, read_record
from livefit.runs.saved import Saved
from livefit.runs.upgrade import upgraded_command

Name = Literal[
    "pause", "resume", "stop", "checkpoint", "set_lr", "set", "call", "rewind", "profile",
    "extend",
]  # fmt: skip
Sender = Literal["pruner", "scorer", "sweep"] | None

_FORCED, _IN_PASSING = 1, 0  # how a stop and a checkpoint store that
_APPEARING_SECONDS = 2


class Command(Record):
    """Read its `value` through the property that belongs to its name."""

    name: str
    value: int | float | str | None = None
    time: float = 0
    sender: Sender = None
    """None is the user."""

    _upgraded = model_validator(mode="before")(upgraded_command)

    @property
    def is_forced(self) -> bool:
        """Whether it is a `stop` that also ends ranks which do not answer."""
        return self.name == "stop" and self.value == _FORCED

    @property
    def is_kept(self) -> bool:
        """Whether it is a `checkpoint` that is never deleted."""
        return self.name == "checkpoint" and self.value != _IN_PASSING

    @property
    def text(self) -> str:
        """The cause of a `stop`, or the name of a `checkpoint`."""
        return self.value if isinstance(self.value, str) else ""

    @property
    def steps(self) -> int:
        """How many steps to `profile`."""
        return int(self.value or 1)

    @property
    def saved(self) -> Saved:
        """The checkpoint to `rewind` to."""
        return Saved.parse(str(self.value))

    @property
    def rate(self) -> float | None:
        """The learning rate of a `set_lr`."""
        return None if self.value is None else float(self.value)

    @property
    def content(self) -> dict[str, Any]:
        """The values of a `set`, or the `name` and the pickled `function` of a `call`."""
        return json.loads(str(self.value))


class Commands:
    def __init__(self, path: Path) -> None:
        self.path = path

    def add(self, name: Name, value: float | str | None = None, sender: Sender = None) -> int:
        """Add a command, and return the number of commands including it."""
        number = len(self.since(0))
        while True:
            try:
                command = Command(name=name, value=value, time=time.time(), sender=sender)
                command.write(self._file(number), exclusive=True)
            except FileExistsError:
                number += 1
            else:
                return number + 1

    def stop(self, cause: str = "", *, force: bool = False, sender: Sender = None) -> int:
        return self.add("stop", _FORCED if force else cause or None, sender)

    def checkpoint(self, name: str | None, *, is_kept: bool) -> int:
        return self.add("checkpoint", name if is_kept else _IN_PASSING)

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
        return None if is_coming else Command(name="damaged", time=stat.st_mtime)

    def _file(self, number: int) -> Path:
        return self.path / f"{number:06d}.json"


def checked_rate(rate: Any) -> float | None:
    if rate is None:
        return None
    if isinstance(rate, bool) or not hasattr(rate, "__float__") or not 0 <= float(rate) < math.inf:
        raise OptionError(f"A learning rate is a number, 0 or more, such as 1e-3, not {rate!r}.")
    return float(rate)


class ProfileRow(TypedDict):
    name: str
    calls_per_step: float
    cpu_ms_per_step: float
    cpu_share: float
    gpu_ms_per_step: NotRequired[float]


class Reply(Record):
    step: int
    refusal: str = ""
    note: str = ""
    rows: list[ProfileRow] = Field(default_factory=list)


class Replies:
    def __init__(self, path: Path) -> None:
        self.path = path

    def file(self, number: int, suffix: str) -> Path:
        return self.path / f"{number:06d}{suffix}"

    def trace(self, number: int, rank: int = 0) -> Path:
        return self.file(number, f".rank-{rank}.trace.json")

    def write(self, number: int, reply: Reply) -> None:
        reply.write(self.file(number, ".json"))

    def read(self, number: int) -> Reply | None:
        return read_record(self.file(number, ".json"), Reply)
