"""What `livefit ui` shows: a folder's runs, and its sweeps, each of which opens as its own card."""

from pathlib import Path

from livefit.run.comparing import folder_finder
from livefit.sweeps.sweep import open_sweep, sweeps_in
from livefit.widgets.card import Page
from livefit.widgets.comparison import Comparison
from livefit.widgets.sweep_view import SweepView


class FolderPage(Comparison):
    _views = ("comparison", "sweep", "run")

    def __init__(self, root: str) -> None:
        self._root, find = Path(root), folder_finder(root)
        super().__init__(*find(), find)
        self._sweep: SweepView | None = None
        self._find_runs()

    def _find_runs(self) -> None:
        super()._find_runs()
        self._sweeps = {each.path.name: str(each.state) for each in sweeps_in(self._root)}

    def _build(self, card: Page) -> None:
        super()._build(card)
        if self._sweep:
            self._sweep._build(card)

    def _open(self, key: str | None = None, sweep: str | None = None) -> None:
        self._sweep = SweepView(open_sweep(self._root / sweep)) if sweep in self._sweeps else None
        if self._card:  # the part for a run passes to whichever lists the runs
            (self._sweep._build if self._sweep else self._opened.build)(self._card)
        super()._open(key)

    def _state(self) -> dict[str, object]:
        state = {"sweeps": list(self._sweeps.items()), "isSweepOpened": self._sweep is not None}
        return super()._state() | state

    def _draw(self) -> None:
        if self._sweep and not self._sweep._sweep.path.exists():
            self._open()
        super()._draw()
        if self._sweep:
            self._sweep._draw()
            self._ending = self._sweep._ending and self._ending
