"""The signals with which a batch system announces a job's end, and outlasting them.

It may send them to every process of the job. A checkpoint then still needs the ranks, their
loaders' workers, and the local cluster that holds them.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from livefit.records import read_record
from livefit.runs.processes import ProcessId, identify, is_alive

WARNINGS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGUSR1", "SIGUSR2")]
HOST_FOLDER, SPARING = "LIVEFIT_HOST_FOLDER", "spared-for-*.json"


class JobEnd:
    """A signal handler that notes the first warning, and lets its process go on."""

    def __init__(self) -> None:
        self.number = 0
        self.on_warning: Callable[[], object] = lambda: None

    @property
    def cause(self) -> str:
        return f"Its job was told to end, by {signal.Signals(self.number).name}."

    def listen(self) -> dict[signal.Signals, Any]:
        """Return the handlers that it replaces. One of the user's stays."""
        is_main = threading.current_thread() is threading.main_thread()
        found = {each: signal.getsignal(each) for each in WARNINGS if is_main}
        free = [n for n, each in found.items() if isinstance(each, signal.Handlers | JobEnd)]
        return {each: signal.signal(each, self) for each in free}

    def __call__(self, number: int, frame: Any) -> None:
        if not self.number:
            self.number = number
            self.on_warning()


@contextmanager
def sparing(host_folder: Path) -> Iterator[None]:
    """Have that local cluster ignore the warnings during the block, while this process lives."""
    file = host_folder / SPARING.replace("*", str(os.getpid()))
    identify().write(file)
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


def is_spared() -> bool:
    folder = os.environ.get(HOST_FOLDER)
    callers = (read_record(e, ProcessId) for e in Path(folder).glob(SPARING)) if folder else ()
    return any(each and is_alive(each) for each in callers)


def end_unless_spared() -> None:
    """Call this in each of a cluster's processes."""

    def end(number: int, frame: Any) -> None:
        if not is_spared():
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    for each in WARNINGS:
        signal.signal(each, end)


def _shield_fork() -> None:
    """Let only its parent end a fork. In a loader's worker, torch would replace any handler."""

    def await_parent() -> None:
        while signal.sigwaitinfo(WARNINGS).si_pid != os.getppid():
            pass
        os._exit(0)

    if any(isinstance(signal.getsignal(each), JobEnd) for each in WARNINGS):
        signal.pthread_sigmask(signal.SIG_BLOCK, WARNINGS)
        threading.Thread(target=await_parent, daemon=True).start()


if hasattr(signal, "sigwaitinfo"):
    os.register_at_fork(after_in_child=_shield_fork)
