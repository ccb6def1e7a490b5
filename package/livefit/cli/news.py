"""The process that waits until an attempt has ended for good, and then calls `notify` once."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from livefit import imports
from livefit.pickling.picklers import loads
from livefit.run.run import Run
from livefit.runs.directory import NOTIFY, SWEEP_MANIFEST, RunDirectory
from livefit.runs.state import State
from livefit.runs.status import NOTIFY_SECONDS, read_status
from livefit.runs.sweep_directory import SweepDirectory

_POLL_SECONDS, _RESTART_SECONDS = 0.5, 90
_LOG = "notify.log"


def tell(path: Path, number: int, seconds: float = NOTIFY_SECONDS) -> None:
    directory = SweepDirectory(path) if (path / SWEEP_MANIFEST).exists() else RunDirectory(path)
    while not _ends_for_good(directory, number):
        number += 1
    attempt = directory.attempt(number)
    (attempt.path / "notified").touch(exist_ok=False)  # of several watchers, one gets past this
    call = multiprocessing.Process(target=_call, args=(directory, seconds))
    call.start()
    call.join()
    if isinstance(directory, RunDirectory):  # the error itself may quote a secret address
        failure = f"notify failed, or took over {seconds:g} s. See {_LOG} in the run's folder."
        directory.facts.remark("notify", failure if call.exitcode else "")
    (attempt.path / "notified").write_text("done")
    attempt.sign_off("notify")


def _ends_for_good(directory: RunDirectory | SweepDirectory, number: int) -> bool:
    """Wait for the end, and return False if an automatic restart has taken over."""
    directory.last_attempt = number  # so that a quick resume cannot change what is told
    attempt, later = directory.attempt(number), directory.attempt(number + 1)
    while True:
        status = (
            read_status(directory) if isinstance(directory, RunDirectory) else directory.status()
        )
        state, silence = status.state, attempt.silence("keeper")
        if state == State.LOST and later.find_request():
            return later.request.restarts != attempt.request.restarts - 1
        # A restarter that died with its worker is silent until Dask has moved it.
        may_restart = state == State.LOST and silence is not None and silence < _RESTART_SECONDS
        if state.has_ended and not may_restart:
            return True
        time.sleep(_POLL_SECONDS)


def _call(directory: RunDirectory | SweepDirectory, seconds: float) -> None:
    faulthandler.dump_traceback_later(seconds, exit=True)
    with suppress(OSError), (directory.path / _LOG).open("ab") as log:  # the disk may be full
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    imports.mark_as_rank()
    directory.manifest.caller.adopt()
    function = loads((directory.path / NOTIFY).read_bytes())
    if isinstance(directory, RunDirectory):
        function(Run(directory))
    else:
        from livefit.sweeps.sweep import Sweep  # slow: it imports Optuna

        function(Sweep(directory))


if __name__ == "__main__":
    try:
        tell(Path(sys.argv[1]), int(sys.argv[2]))
    finally:
        os.killpg(0, signal.SIGKILL)  # with whatever the function has left running
