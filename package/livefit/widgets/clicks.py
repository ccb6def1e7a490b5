"""Acting on clicks in their order, in a background thread, so that the view stays live."""

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from livefit.errors import LivefitError, WaitTimeoutError
from livefit.runs.directory import RunDirectory
from livefit.runs.state import State
from livefit.watching.actions import Editable, typed_setting, typed_value
from livefit.watching.edits import EditWatcher
from livefit.watching.handle import RunHandle
from livefit.widgets import kernel

_RECEIPT_SECONDS, _ANSWERS = 8, 50
_SETTINGS = ("set", "set_lr", "release_lr")
_UNDO_A_STOP = ("resume", "resume_new", "rewind", "more")


class Click(NamedTuple):
    """A click carries the fields' texts as they were then, and which of them the user edited."""

    action: str
    id: str = ""
    fields: Mapping[str, str] = {}
    edited: Collection[str] = ()
    target: Any = None
    """The step of a checkpoint, the folder of another run, or a setting's path and text."""

    def values(self, names: Collection[str]) -> dict[str, float | None]:
        return {name: typed_value(name, self.fields[name]) for name in names}


class Planned(NamedTuple):
    """What a card shows before there is a run, and how it starts one. See `Dashboard`."""

    title: str = ""
    settings: Editable = Editable()
    devices: Sequence[str] = ()
    model: Any = None
    described: Mapping[str, object] = {}
    start: Callable[..., RunHandle] | None = None
    find_lr: Callable[..., Any] | None = None
    on_new_run: Callable[[Any], object] = lambda run: None


class _Errand(NamedTuple):
    click: Click
    work: Callable[[], str | None]


class ClickQueue:
    """Clicks are carried out in their order, except that a stop waits for none."""

    def __init__(self, on_done: Callable[[], None]) -> None:
        self._on_done = on_done
        self.warnings: list[Warning] = []
        self.error: Exception | None = None
        self.answered: dict[str, bool] = {}
        """Whether each of the latest clicks succeeded, by its id."""
        self._waiting: list[_Errand] = []
        self._stopping: list[_Errand] = []
        self._lock = threading.RLock()
        self._receipt = ("", 0.0)

    @property
    def busy(self) -> str | None:
        return next((each.click.action for each in self._stopping + self._waiting), None)

    @property
    def receipt(self) -> str:
        """A confirmation of the last click, which expires after a few seconds."""
        text, given = self._receipt
        return text if time.monotonic() < given + _RECEIPT_SECONDS else ""

    def answer(self, click: Click, has_succeeded: bool) -> None:
        with self._lock:
            self.answered = dict([*self.answered.items(), (click.id, has_succeeded)][-_ANSWERS:])

    def add(self, click: Click, work: Callable[[], str | None]) -> None:
        with self._lock:
            lane = self._stopping if click.action in ("stop", "force") else self._waiting
            if click.action not in _SETTINGS and click.action in (e.click.action for e in lane):
                self.answer(click, False)  # a double click
                return
            if not self.busy:
                self.error, self.warnings, self._receipt = None, [], ("", 0)
            for errand in self._waiting[1:] if lane is self._stopping else ():
                if errand.click.action in _UNDO_A_STOP:
                    self._waiting.remove(errand)
                    self.answer(errand.click, False)
            lane.append(_Errand(click, work))
            if len(lane) == 1:
                kernel.in_background("livefit-click", self._act, lane)

    def _act(self, lane: list[_Errand]) -> None:
        has_more = True
        while has_more:
            receipt, warned, error = kernel.attempt(lane[0].work)
            with self._lock:
                self.warnings, self.error = self.warnings + warned, error or self.error
                self._receipt = receipt, time.monotonic()
                self.answer(lane[0].click, error is None)
                del lane[0]
                has_more = bool(lane)
            self._on_done()


class ClickHandler(ClickQueue):
    def __init__(self, planned: Planned, on_done: Callable[[], None]) -> None:
        super().__init__(on_done)
        self.planned, self.edits = planned, EditWatcher(planned.model)
        self.rate_search: Any = None
        self.run: Any = None
        self.chosen: Any = None
        """The run that `await` is for. Looking at another does not change it."""
        self.family: list[RunHandle] = []
        """The runs that the view can switch between: its own, their forks, and earlier ones."""
        self.offered: list[RunHandle] = []
        """Earlier runs that the card points to even while it shows another."""
        self.own: set[RunHandle] = set()
        """The runs that this view started, and their forks."""

    def follow(self, run: RunHandle | None) -> None:
        self.family = list(dict.fromkeys(filter(None, [*self.family, run])))
        self.run, self.error, self._receipt = run, None, ("", 0)
        if run is None or not (self.chosen or run.state.has_ended):
            self.chosen = run

    def follow_new(self, run: RunHandle, *, is_own: bool = True) -> None:
        if is_own:
            self.own.add(run)
        self.chosen = run
        self.follow(run)
        with suppress(OSError):  # the run matters more than the note of it
            self.planned.on_new_run(run)

    def click(self, click: Click) -> None:
        if click.action in ("show", "new"):
            self.follow(self.beside(Path(click.target)) if click.action == "show" else None)
            self.answer(click, True)
        else:
            self.add(click, partial(self._perform, click, self.run))

    def _perform(self, click: Click, run: Any) -> str:
        action, planned = click.action, self.planned
        if action == "start" and planned.start:
            self.rate_search = None
            self.follow_new(planned.start(**click.values(click.fields)))
        elif action in ("pause", "stop"):
            getattr(run, action)(timeout=0)
        elif action == "force":
            run.stop(force=True, timeout=0)
            with suppress(LivefitError):  # the dashboard shows how it ended, or that it has not
                run.wait(_RECEIPT_SECONDS)
        elif action == "checkpoint":
            run.checkpoint(timeout=_RECEIPT_SECONDS)
            directory = RunDirectory(run.path)
            step = directory.checkpoints.last()
            if step is None or run.status.commands_obeyed < len(directory.commands.since(0)):
                return ""  # the run's warning says that it has not answered
            return f"Saved a checkpoint at step {step:,}."
        elif action == "set_lr":
            rate = typed_value("learning_rate", click.fields["learning_rate"])
            return _set_rate(run, rate)
        elif action == "release_lr":
            return _set_rate(run, None)
        elif action in ("resume", "resume_new"):
            code = self.edits.changes_for_resume() if action == "resume_new" else {}
            run.resume(timeout=0, **click.values(click.edited), **code)
            self.chosen = run
        elif action == "fork":
            return self._fork(run, click.target, click.values(click.edited))
        elif action == "rewind":
            run.rewind(click.target, timeout=_RECEIPT_SECONDS)
        elif action == "set":
            path, text = click.target
            value = typed_setting(text, run.settable.get(path))
            run.set({path: value})
            return f"{path} is {value!r}" + (" once it is resumed." if run.state.has_ended else ".")
        elif action == "profile":
            with suppress(WaitTimeoutError):  # its pane shows the result
                run.profile(timeout=0)
        elif action == "find_lr" and planned.find_lr:
            self.rate_search = None
            self.rate_search = planned.find_lr(**click.values({"batch_size"} & {*click.fields}))
        elif action == "stop_ahead":
            ahead = self.beside(Path(click.target))
            ahead.stop(timeout=0)
            return f"{ahead.path.name} is stopping, with a checkpoint."
        return ""

    def beside(self, folder: Path) -> RunHandle:
        known = (run for run in self.family if run.path == folder)
        return next(known, None) or type(self.run)(RunDirectory.open(folder))

    def _fork(self, parent: Any, step: int | None, changes: dict[str, float | None]) -> str:
        status = parent.status
        is_at_end = status.state == State.FINISHED and step in (None, status.step)
        if is_at_end and status.epochs:  # else the fork has nothing to do
            changes.setdefault("max_epochs", 2 * (status.epoch + 1))
        fork = parent.fork(step, **changes)
        self.follow_new(fork, is_own=parent in self.own)
        goes_on = "" if parent.state.has_ended else f", which is still {parent.state}"
        return f"Forked at step {fork.parent['step']:,} from {parent.path.name}{goes_on}."


def _set_rate(run: Any, rate: float | None) -> str:
    run.set_lr(rate, timeout=0)
    return f"The learning rate is {'free again' if rate is None else f'held at {rate:g}'}."
