"""Turning an interrupt of a blocking fit into a stop with a checkpoint."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from livefit.rank.rewinding import Stopped
from livefit.runs.attempt import Attempt
from livefit.runs.directory import RunDirectory

_FORCE_SECONDS = 2


class Interrupts:
    """The first interrupt lets the step end. A second one, or a forced stop, does not wait.

    The handler itself sends the stop, since a kernel that restarts has only seconds left.
    """

    def __init__(self, directory: RunDirectory, attempt: Attempt) -> None:
        self._directory, self._attempt, self._pid = directory, attempt, os.getpid()
        self._is_handled = self._is_forced = self._is_training = False
        self.has_come = False

    @contextmanager
    def handled(self) -> Iterator[None]:
        """Raise `KeyboardInterrupt` after the block if one came. A handler of the user's stays."""
        is_main = threading.current_thread() is threading.main_thread()
        before = signal.getsignal(signal.SIGINT) if is_main else None
        self._is_handled = before is signal.default_int_handler
        if self._is_handled:
            signal.signal(signal.SIGINT, self._on_signal)
        try:
            yield
        except SystemExit as error:  # Lightning's answer to an interrupt
            if not isinstance(error.__context__, KeyboardInterrupt):
                raise
            raise error.__context__ from None
        finally:
            if before is not None:  # Lightning ignores the signal once it has seen an interrupt
                signal.signal(signal.SIGINT, before)
        if self.has_come:
            raise KeyboardInterrupt

    @contextmanager
    def while_training(self) -> Iterator[None]:
        self._is_training = True
        try:
            yield
        finally:
            self._is_training = False

    def force_if_asked(self) -> None:
        """Call this from another thread, since the one that trains may hang."""
        obeyed = progress.commands_obeyed if (progress := self._attempt.progress) else 0
        for command in self._directory.commands.since(obeyed):
            is_due = command.is_forced and time.time() > command.time + _FORCE_SECONDS
            if is_due and self._is_handled and not self._is_forced:
                self._is_forced = True
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def _on_signal(self, number: int, frame: Any) -> None:
        if os.getpid() != self._pid:  # a loader's worker must still give the last step its batch
            return
        if self._is_forced and self._is_training:
            self._is_training = False
            step = self._directory.checkpoints.last()
            origin = "the beginning" if step is None else f"the checkpoint of step {step}"
            raise Stopped(
                f"It did not answer, and was stopped by force. resume() goes on from {origin}."
            )
        if self.has_come or not (self._is_forced or self._attempt.progress):
            raise KeyboardInterrupt
        if not self._is_forced:
            self.has_come = True
            self._directory.commands.stop("It was interrupted.")
