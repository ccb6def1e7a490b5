"""A run that another tool has logged, which can be looked at and nothing else."""

from typing import Any, NoReturn

from livefit.errors import RunError
from livefit.run.run import Run
from livefit.runs.foreign.directory import ForeignDirectory
from livefit.runs.state import State, Status

# Every other method is refused, so that a new one cannot write into such a folder by oversight.
_READING = ("history", "plot", "report")


class ForeignRun(Run):
    def __init__(self, directory: ForeignDirectory) -> None:
        super().__init__(directory)
        self._history = directory.new_history()

    @property
    def status(self) -> Status:
        self._history.refresh()
        return self._history.status

    @property
    def state(self) -> State:
        return State.READ_ONLY

    @property
    def remarks(self) -> list[str]:
        self._history.refresh()
        return self._history.remarks

    def history(self) -> Any:
        self._history.refresh()
        return self._history.frame()

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(getattr(Run, name, None), property):
            self._refuse()
        super().__setattr__(name, value)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise RunError(
            f"{self.path} was written by {self._directory.manifest.front}, so livefit only reads "
            "its curves, and cannot steer it, change it, load its model or tell when it ends. Use "
            "history(), plot(), report() or compare(), or train with livefit.Trainer."
        )


for _name, _member in vars(Run).items():
    if callable(_member) and (_name[0] != "_" or _name == "__await__") and _name not in _READING:
        setattr(ForeignRun, _name, ForeignRun._refuse)
