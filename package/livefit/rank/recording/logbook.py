"""`log`, and where it writes while a run trains."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from livefit.errors import OptionError
from livefit.rank.compat.logger_taps import listen_to
from livefit.rank.encoding import encode, is_number
from livefit.rank.recorder import Recording
from livefit.rank.recording.step_metrics import StepMetrics
from livefit.runs.directory import RunDirectory
from livefit.runs.recorded.events import EventWriter
from livefit.runs.recorded.media import Item, Media

_VARIABLE = "LIVEFIT_LOGS_TO"
"""It tells the processes that a rank starts, such as a loader's workers, their rank and run."""
_LONGEST_NAME = 200


def log(name: str, value: Any) -> None:
    """Show a value in the dashboard of the run that is training, at its current step.

    Call it from any hook of a module or a callback, or from a dataset. Outside a run it does
    nothing, so the same module still trains under plain Lightning.

    Args:
        name: What the curve or the tile is called.
        value: A number, a text, an image (an array with 2 or 3 axes, or one of PIL), a batch of
            images, a matplotlib figure, an array with 1 axis for a histogram, a DataFrame or a
            list of dicts for a table, or a list of several of these.

    Example:
        >>> lf.log("weights", torch.randn(1000))
    """
    if not (isinstance(name, str) and name.strip() and len(name) <= _LONGEST_NAME):
        raise OptionError(
            f"log takes a name of up to {_LONGEST_NAME} characters, and then a value, as in "
            f"log('sample', image). It got {name!r:.60} for the name."
        )
    books = Logbook.open.get(os.getpid(), {})
    if book := books.get(threading.get_ident()) or next(iter(books.values()), None):
        book.write(name, value)
    elif place := os.environ.get(_VARIABLE):
        directory, rank = _place_of_parent(place)
        for attempt in directory.attempts()[-1:]:
            if not attempt.outcome:
                step = attempt.progress.step if attempt.progress else 0
                _store(directory, name, value, step, rank, f"loader of rank {rank}")


class Logbook(Callback):
    open: ClassVar[dict[int, dict[int, "Logbook"]]] = {}
    """By process and thread, since a fork has its parent's, and threads may each run a fit."""
    entries = 0
    """A step that changes this count cannot be replayed as a graph."""

    def __init__(
        self,
        directory: RunDirectory,
        rank: int,
        recorder: Recording | None = None,
        metrics: StepMetrics | None = None,
        first_step: int = 0,
    ) -> None:
        """A test needs no `recorder` and no `metrics`, since it has only one step."""
        self._directory, self._rank, self._recorder = directory, rank, recorder
        self._metrics, self._first_step = metrics, first_step
        self._began = time.time_ns()
        self._renewed: set[str] = set()
        self._undo = ExitStack()
        self.overheard: set[str] = set()
        """The names that came from a logger, which must not be given them again."""

    @contextmanager
    def kept(self, trainer: Any) -> Iterator[None]:
        self._trainer, books = trainer, Logbook.open.setdefault(os.getpid(), {})
        outer, place = books.get(threading.get_ident()), os.environ.get(_VARIABLE)
        books[threading.get_ident()] = self
        os.environ[_VARIABLE] = f"{self._rank} {self._directory.path}"
        try:
            with self._undo:
                yield
        finally:
            _put_back(books, threading.get_ident(), outer)
            _put_back(os.environ, _VARIABLE, place if books else None)

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        for logger in trainer.loggers if trainer.is_global_zero else ():
            self._undo.enter_context(listen_to(logger, self._overhear))

    def _overhear(self, name: str, value: Any) -> None:
        with suppress(OptionError):  # such as audio, which only its logger can show
            self.overheard.add(name)
            self.write(name[:_LONGEST_NAME], value)

    def write(self, name: str, value: Any) -> None:
        if self._metrics and self._metrics not in self._trainer.callbacks:
            return  # a search has taken the callbacks away, and its steps will be undone
        if name in ("step", "epoch") and is_number(value):
            raise OptionError(f"A run counts its own {name}. Log this number under another name.")
        Logbook.entries += 1
        step = max(self._metrics.step(self._trainer) if self._metrics else 0, self._first_step)
        if is_number(value) and self._recorder and self._rank == 0:
            # Reading it now would wait for a GPU.
            number = value.detach().clone() if isinstance(value, torch.Tensor) else _float(value)
            self._recorder.add({name: number}, step)
            return
        if step == self._first_step and name not in self._renewed:  # as a resume logs it again
            self._renewed.add(name)
            self._directory.media.forget(name, self._is_superseded)
        _store(self._directory, name, value, step, self._rank, f"rank {self._rank}")

    def _is_superseded(self, item: Item) -> bool:
        return (item.step, item.rank) == (self._first_step, self._rank) and item.time < self._began


@contextmanager
def logged_apart(trainer: Any, *, listens: bool) -> Iterator[Media]:
    """Hold what a test logs, until it is known whether the tested weights are those of a run."""
    with TemporaryDirectory() as folder, ExitStack() as undo:
        book = Logbook(directory := RunDirectory(Path(folder)), 0)
        if listens:
            undo.enter_context(book.kept(trainer))
            book.setup(trainer, trainer.lightning_module, "test")
        yield directory.media


def _store(directory: RunDirectory, name: str, value: Any, step: int, rank: int, who: str) -> None:
    """A number from beside rank 0's own process gets a curve of its own."""
    with suppress(OSError):  # the next checkpoint reports a full disk
        if is_number(value):
            values = {f"{name} ({who})": _float(value)}
            with closing(EventWriter(directory.events)) as events:
                events.write_all([{"kind": "metrics", "step": step, "values": values}])
        else:
            for kind, content in encode(value):
                directory.media.write(name, step, rank, kind, content)


def _float(number: Any) -> float:
    return float(number.item() if hasattr(number, "item") else number)


@cache
def _place_of_parent(place: str) -> tuple[RunDirectory, int]:
    rank, _, path = place.partition(" ")
    return RunDirectory(Path(path)), int(rank)


def _put_back(mapping: Any, key: object, value: object) -> None:
    mapping.pop(key, None)
    if value is not None:
        mapping[key] = value
