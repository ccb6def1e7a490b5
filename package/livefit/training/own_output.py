"""Copying what the caller's own process prints into the log of the run that it trains."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from livefit.rank.compat.lightning_internals import replacing
from livefit.runs.logs import LogWriter


@contextmanager
def copying_output(path: Path) -> Iterator[LogWriter]:
    """The streams stay the same objects, since handlers of `logging` and debuggers hold them."""
    is_open = True

    def copying(write: Callable[[str], Any]) -> Callable[[str], Any]:
        def write_both(text: str) -> Any:
            count = write(text)
            if is_open:  # a library may have kept this function
                log.write(text.encode(errors="replace"))
            return count

        return write_both

    with closing(LogWriter(path)) as log, ExitStack() as undo:
        for stream in {id(each): each for each in (sys.stdout, sys.stderr)}.values():
            if hasattr(stream, "__dict__"):
                undo.enter_context(replacing(stream, "write", copying(stream.write)))
        try:
            yield log
        finally:
            is_open = False
            log.save_newest()
