"""Which runs a new dashboard shows or offers, so that running a cell again hides no run."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from livefit.errors import LivefitError
from livefit.files import read_json, write_json
from livefit.run.run import Run
from livefit.runs.directory import MANIFEST, RunDirectory
from livefit.runs.state import State
from livefit.widgets import kernel

_CELL_FILE = "cell.json"


class EarlierRuns(NamedTuple):
    shown: Run | None
    offered: list[Run]


class Origin:
    """The notebook cell that makes a dashboard, known by the id that the front end gives it."""

    def __init__(self, root: Path, title: str) -> None:
        self._root, self._title, self._execution = root, title, kernel.execution()

    def note(self, run: Run) -> None:
        if self._execution.cell:
            write_json(run.path / _CELL_FILE, {"title": self._title, **self._execution._asdict()})

    def earlier_runs(self, trainers_run: Run | None) -> EarlierRuns:
        """Show the trainer's or this cell's live run. Offer its last, and any other live one."""
        live, own = {}, {}
        for manifest in self._root.glob(f"[!.]*/{MANIFEST}"):
            with suppress(LivefitError, OSError):
                directory = RunDirectory(manifest.parent)
                is_own = self._started(directory) or directory.path == getattr(
                    trainers_run, "path", None
                )
                is_open = not any(each.outcome for each in directory.attempts()[-1:])
                if is_own or is_open:
                    run, created = Run(directory), directory.manifest.created
                    if is_own:
                        own[run] = created
                    if not run.state.has_ended:
                        live[run] = created
        last = sorted(own, key=own.__getitem__)[-1:]
        offered = sorted({*live, *last}, key=(live | own).__getitem__)
        return EarlierRuns(
            next((run for run in offered[::-1] if run in own and run in live), None), offered
        )

    def unfinished_runs(self) -> list[Run]:
        """Return the last run of this cell's earlier executions, unless that has finished."""
        files = self._root.glob(f"[!.]*/{_CELL_FILE}") if self._execution.cell else ()
        with suppress(LivefitError, OSError):
            own = filter(self._started, (RunDirectory(each.parent) for each in files))
            last = sorted(own, key=lambda each: each.manifest.created)[-1:]
            return [run for run in map(Run, last) if run.state != State.FINISHED]
        return []

    def _started(self, directory: RunDirectory) -> bool:
        """Whether an earlier execution of this cell started the run."""
        noted = read_json(directory.path / _CELL_FILE)
        if not isinstance(noted, dict) or noted.get("title") != self._title:
            return False
        return self._execution.replaces(kernel.Execution(noted.get("cell"), noted.get("request")))
