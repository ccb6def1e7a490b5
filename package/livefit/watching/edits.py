"""Whether the code in the notebook and in its files is still that of a run, or of a model."""

import time
from typing import Any

from livefit.runs import code
from livefit.runs.directory import RunDirectory

_SECONDS = 1.5


class EditWatcher:
    """`model` is what Start would train, if there is such a button."""

    def __init__(self, model: Any) -> None:
        layers = model.modules() if model is not None else ()
        self._classes = list(dict.fromkeys(each for e in layers for each in type(e).__mro__))
        self._of_model = code.describe_code(self._classes, ())
        self._model, self._due = model, 0.0
        self._seen: tuple[Any, code.CodeRecord] = None, code.CodeRecord()
        self.since_run = code.Edits([], [])
        self.since_model: list[str] = []

    def refresh(self, run: RunDirectory | None) -> None:
        versions = run and code.code_versions(run.job)
        if versions != self._seen[0]:
            self._seen = versions, code.read_code(run.job) if run else code.CodeRecord()
        elif time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _SECONDS
        self.since_run = code.find_edits(self._seen[1])
        self.since_model = code.find_edits(self._of_model).definitions

    def changes_for_resume(self) -> dict[str, object]:
        """Only a model that was made after its `__init__` changed can bring that into a run."""
        remade = {f"{each.__qualname__}.__init__" for each in self._classes}
        is_needed = remade & set(self.since_run.definitions) - set(self.since_model)
        return {"new_code": True} | ({"model": self._model} if is_needed else {})
