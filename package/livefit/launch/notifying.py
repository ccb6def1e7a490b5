"""Storing `notify`, and standing by to call it in a process that outlives the one that trains."""

import inspect
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from livefit.errors import OptionError
from livefit.imports import environment
from livefit.pickling.picklers import dumps
from livefit.runs.attempt import Attempt
from livefit.runs.directory import NOTIFY

Notify = Callable[[Any], object] | None
# A shell waits for a line or for the pipe's end, since hundreds may be queued, and each Python
# would take 50 MB. It outlasts the signals with which a batch system announces a job's end.
_STAND_BY = 'trap "" TERM HUP USR1 USR2; exec 3<&0; (read line <&3; exec "$@" 3<&-) &'


def pickled_notify(function: Notify) -> bytes:
    """It is kept apart from the job, whose code and options are shown, since it holds secrets."""
    from livefit.launch.job_pickling import is_unimportable

    if function is None:
        return b""
    try:
        with suppress(ValueError):  # some built-in functions have no signature
            inspect.signature(function).bind(None)
        return dumps(function, by_value=is_unimportable)
    except TypeError:  # its message would show the value, which may be the secret address
        raise OptionError(
            "notify must be a function that takes one argument, the run or sweep that has ended."
        ) from None
    except pickle.PicklingError as error:
        raise OptionError(
            f"notify cannot be sent to another process: {error}. Open its connections and files "
            "inside the function."
        ) from error


def save_notify(folder: Path, pickled: bytes) -> None:
    if pickled:
        (folder / NOTIFY).write_bytes(pickled)
    else:
        (folder / NOTIFY).unlink(missing_ok=True)


@contextmanager
def notifying(attempt: Attempt, variables: dict[str, str] | None = None) -> Iterator[None]:
    """Have `notify` called after this block, or after this process if that dies first."""
    folder, shell = attempt.path.parents[1], None
    command = [sys.executable, "-P", "-u", "-m", "livefit.cli.news"]
    own = environment()
    with suppress(OSError):  # training matters more
        if (folder / NOTIFY).exists():
            shell = subprocess.Popen(
                [
                    "/bin/sh",
                    "-c",
                    _STAND_BY,
                    "livefit-notify",
                    *command,
                    folder,
                    str(attempt.number),
                ],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=os.sep,
                env=(variables or own) | {"PYTHONPATH": own.get("PYTHONPATH", "")},
                start_new_session=True,
            )
            shell.wait()
    try:
        yield
    finally:
        if shell and shell.stdin:
            with suppress(OSError), shell.stdin:
                shell.stdin.write(b"\n")  # a loader's workers may hold the pipe open
