"""Carrying what a rank and its children print from their pipe to the rank's log."""

import os
import select
import threading
import time
from contextlib import closing
from pathlib import Path

from livefit.runs.attempt import Attempt
from livefit.runs.recorded.logs import LogWriter

_PIPE_BYTES = 2**16
_GATHER_SECONDS = 0.005  # waking for each print would take the worker's time
_SAVE_SECONDS = 2
_LAST_LINES, _LAST_CHARACTERS = 3, 400


class Output(threading.Thread):
    def __init__(self, attempt: Attempt, log: Path) -> None:
        super().__init__(name="livefit-output", daemon=True)
        self._attempt, self._log = attempt, LogWriter(log)
        self._recent, self._is_finishing = b"", False
        self.pipe = os.pipe()
        self.start()

    def run(self) -> None:
        saved = time.monotonic()
        with closing(self._log), os.fdopen(self.pipe[0], "rb", buffering=0) as pipe:
            waiting = select.poll()
            waiting.register(pipe, select.POLLIN)
            while True:
                is_last = self._is_finishing  # a process that outlives the rank may hold the pipe
                if waiting.poll(0 if is_last else 200):
                    output = pipe.read(16 * _PIPE_BYTES)
                    self._log.write(output)
                    self._recent = (self._recent + output)[-_PIPE_BYTES:]
                    if len(output) < _PIPE_BYTES // 2:
                        time.sleep(_GATHER_SECONDS)
                if is_last or time.monotonic() > saved + _SAVE_SECONDS:
                    saved = time.monotonic()
                    if not self._attempt.is_gone:
                        self._log.save_newest()
                if is_last:
                    return

    def close(self) -> None:
        """Read what is left in the pipe, once the rank has ended."""
        self._is_finishing = True
        os.close(self.pipe[1])
        self.join()

    def last_lines(self) -> str:
        """Return the last lines before any crash report, whose stack would crowd them out."""
        text = self._recent.decode(errors="replace").rsplit("Fatal Python error", 1)[0]
        lines = [line for line in text.splitlines() if line.strip()]
        return "\n".join(lines[-_LAST_LINES:])[-_LAST_CHARACTERS:]
