"""The widget that starts, shows and steers a run."""

import os
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from IPython.display import display

from livefit.errors import OptionError, RunError
from livefit.watching.actions import Editable
from livefit.watching.handle import RunHandle, wait_until
from livefit.widgets import compat, kernel
from livefit.widgets.card import Page, Part
from livefit.widgets.clicks import ClickHandler, Planned
from livefit.widgets.live import LiveWidget
from livefit.widgets.run_view import RunView
from livefit.widgets.still import Still

_UNHEARD = "This kernel hears no clicks while a cell runs."
_DURING_FIT = f"{_UNHEARD} Interrupt it to stop the run."
_DURING_AWAIT = f"{_UNHEARD} Interrupt it to use the buttons: that ends only the waiting."
_CANNOT_START = (
    f"{_UNHEARD} Click Start first, and then run the cell that awaits the dashboard. "
    "Or start without a click, with dashboard(..., autostart=True)."
)
_WAITS_FOR_EARLIER = "This cell waits for that run. For one as the notebook is now, click New run."
_INTERRUPTED = "The dashboard and any run on it go on. Run this cell again to wait for the end."


class Dashboard(LiveWidget):
    """The widget that starts, shows and steers a run.

    `trainer.dashboard(...)` returns one. Display it in a notebook to see it. Awaiting it waits
    until Start has been clicked and the run has ended, and gives the run.

    Args:
        title: The heading to show until there is a run.
        run: An existing run to show.
        start: The function that the Start button calls, with the editable settings as keywords.
        planned: The learning rate, batch size and epochs to show before the start.
        devices: The names of the devices to show before the start.
        autostart: Whether to start at once, without a click.
        earlier: Other runs to offer, oldest first.
        on_new_run: A function that is given each run that is started or forked here.
        model: The model that Start trains, to tell when its code has been edited.
        described: The hyperparameters and options of a new run, to tell an earlier one from it.
        find_lr: The function that runs the range test, with the batch size as a keyword.

    Example:
        >>> dashboard = trainer.dashboard(train, val)
        >>> dashboard.run  # None until Start is clicked
    """

    _views = ("run",)

    def __init__(
        self,
        title: str,
        *,
        run: RunHandle | None = None,
        start: Callable[..., RunHandle] | None = None,
        planned: Editable | None = None,
        devices: Sequence[str] = (),
        autostart: bool = False,
        earlier: Sequence[RunHandle] = (),
        on_new_run: Callable[[Any], object] = lambda run: None,
        model: Any = None,
        described: Mapping[str, Any] = {},
        find_lr: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__()
        self._title = title
        settings = planned or Editable()
        plan = Planned(title, settings, devices, model, described, start, find_lr, on_new_run)
        self._clicks = clicks = ClickHandler(plan, self._wake)
        self._view = RunView(clicks)
        clicks.family += earlier
        clicks.follow(run)
        # The variable is for notebooks that run with nobody there to click.
        if start and (autostart or os.environ.get("LIVEFIT_AUTOSTART") == "1"):
            clicks.follow_new(start())

    @property
    def run(self) -> Any:
        """The run that is shown, or None before Start is clicked."""
        return self._clicks.run

    def __await__(self) -> Generator[Any, None, Any]:
        clicks = self._clicks
        if self._card is None and not self.run and kernel.in_notebook():
            display(self)
        if not (self.run or clicks.busy or _hears_clicks()):
            raise RunError(_CANNOT_START)

        def has_run() -> bool:
            error = clicks.error
            if error and not self.run and not isinstance(error, OptionError):
                raise error  # an OptionError is a mistyped field, which the user can correct
            return bool(clicks.chosen)

        def has_ended() -> bool:
            run = clicks.chosen
            return has_run() and run == clicks.chosen and run.state.has_ended and not clicks.busy

        clicks.chosen = self.run
        with self._during_a_cell(_DURING_AWAIT):
            is_earlier = clicks.planned.start and self.run not in (None, *clicks.own)
            if is_earlier and self.widget and (differences := self._view.outdated()):
                warnings.warn(f"{differences} {_WAITS_FOR_EARLIER}", stacklevel=2)
            with self._asking_for_start():
                yield from wait_until(has_run, _INTERRUPTED)
            yield from wait_until(has_ended, _INTERRUPTED)
        return clicks.chosen.wait()

    def __repr__(self) -> str:
        return f"<Dashboard of {self.run.path.name if self.run else self._title}>"

    def _offer(self, runs: Sequence[RunHandle]) -> None:
        """Point to these earlier runs, beside the one that is shown."""
        self._clicks.family[:0] = runs
        self._clicks.offered += runs

    @contextmanager
    def _shown_during_a_call(self) -> Iterator[Callable[[], None]]:
        """Display the dashboard, and yield a function for the blocking call to call as it polls."""
        display(self)
        with self._during_a_cell(_DURING_FIT):
            yield compat.read_messages

    @contextmanager
    def _during_a_cell(self, hint: str) -> Iterator[None]:
        if not _hears_clicks():
            self._view.hint, self._view.is_inactive = hint, True
        self._view.is_awaited = True
        self._refresh()
        try:
            yield
        finally:
            self._view.hint, self._view.is_inactive, self._view.is_awaited = "", False, False
            self._confirm_still()

    @contextmanager
    def _asking_for_start(self) -> Iterator[None]:
        if self.run or not kernel.in_notebook():
            yield
            return
        text = f"Waiting for a click on Start, in the dashboard of {self._title}."
        line = display({"text/plain": text}, raw=True, display_id=True)
        try:
            yield
        finally:
            line.update({"text/plain": ""}, raw=True)

    def _build(self, card: Page) -> None:
        self._view.attach(Part(card, "run"))

    def _draw(self) -> None:
        self._ending = self._view.draw()
        state, run = self._view.part.state, self._view.followed
        self._phase = state["folder"], state["doing"], run and len(run.rewinds)

    def _still(self) -> Still:
        return self._view.still()


def _hears_clicks() -> bool:
    return compat.hears_during_a_cell() or not (kernel.in_notebook() or kernel.in_marimo())
