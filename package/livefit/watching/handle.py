"""The part of `Run` that views use, since `Run` imports them, and awaiting it."""

import asyncio
import math
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, Protocol, Self

from livefit.errors import RunError
from livefit.runs.directory import RunDirectory
from livefit.runs.state import Rank, State, Status

_POLL_SECONDS = 0.2
_QUICK_SECONDS, _SLOW_SECONDS = 0.04, 0.3


class RunHandle(Protocol):
    path: Path
    _directory: RunDirectory

    def __init__(self, directory: RunDirectory) -> None: ...
    @property
    def status(self) -> Status: ...
    @property
    def state(self) -> State: ...
    @property
    def ranks(self) -> list[Rank]: ...
    @property
    def remarks(self) -> list[str]: ...
    def stop(self, force: bool = False, *, timeout: float = ...) -> None: ...
    def wait(self, timeout: float | None = None) -> Self: ...


def wait_until(condition: Callable[[], object], if_interrupted: str) -> Generator[Any, None, None]:
    """Jupyter's interrupt cancels the wait. It then shows the sentence instead of a traceback."""
    try:
        while not condition():
            yield from asyncio.sleep(_POLL_SECONDS).__await__()
    except asyncio.CancelledError as error:
        vars(error)["_render_traceback_"] = lambda: [f"Stopped waiting. {if_interrupted}"]
        raise


def poll_until(
    read: Callable[[], Status],
    condition: Callable[[Status], bool],
    timeout: float | None,
    *,
    idly: bool = False,
) -> Status:
    """Return the last status. Polls slow training, so they thin out, and `idly` until the end."""
    start, limit = time.monotonic(), math.inf if timeout is None else timeout
    while True:
        status = read()
        waited = time.monotonic() - start
        if condition(status) or waited >= limit:
            return status
        expected = (status.seconds_left or 0) if idly else 0
        gap = max(_QUICK_SECONDS, waited / 20, expected / 2)
        time.sleep(min(gap, _SLOW_SECONDS, limit - waited))


def raise_if_failed(name: str, status: Status, *, names_step: bool = False) -> None:
    if status.state in (State.FAILED, State.LOST):
        verb = "failed" if status.state == State.FAILED else "was lost"
        step = f" at step {status.step}" if names_step else ""
        raise RunError(f"{name} {verb}{step}. {status.cause}\n\n{status.traceback}".strip())
