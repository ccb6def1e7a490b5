"""A list of runs that displays as a table."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from livefit.errors import LivefitError
from livefit.plots.numbers import score
from livefit.runs.best import Best
from livefit.runs.disk_use import disk_use
from livefit.runs.sweep_directory import SweepDirectory
from livefit.runs.tags import Tags
from livefit.training.run import Run
from livefit.watching.wording import disk_text, duration, one_line, test_facts
from livefit.widgets import tables

HEADINGS = (
    *("run", "state", "epoch", "step", "best", "test", "trained for", "started"),
    *("size", "tags", "remark"),
)


class RunList(list[Run]):
    def __init__(
        self,
        runs: Iterable[Run] = (),
        unreadable: Mapping[Path, str] = {},
        sweeps: Iterable[Path] = (),
    ) -> None:
        super().__init__(runs)
        self.unreadable = dict(unreadable)
        """The folders that could not be opened, each with the reason."""
        self.sweeps = list(sweeps)
        """The folders of the sweeps that lie among the runs."""

    def tagged(self, wanted: Tags) -> "RunList":
        if not (wanted.tags or wanted.notes):
            return self
        return RunList((run for run in self if run._directory.tags.match(wanted)), self.unreadable)

    def __getitem__(self, index: Any) -> Any:
        picked = super().__getitem__(index)
        return RunList(picked) if isinstance(index, slice) else picked

    def _repr_html_(self) -> str | None:
        rows = [
            [str(number) if number < len(self) else "", name, tables.state_cell(state), *rest]
            for number, (name, state, *rest) in enumerate(self.rows())
        ]
        return tables.table(["", *HEADINGS], rows) if rows else None

    def rows(self) -> list[list[str]]:
        rows = []
        for run in self:
            try:
                rows.append(describe(run))
            except LivefitError as error:  # damaged or deleted since it was listed
                rows.append(_unreadable(run.path, str(error)))
        rows += [_unreadable(*each) for each in self.unreadable.items()]
        return rows + list(map(_sweep, self.sweeps))


def _sweep(folder: Path) -> list[str]:
    blank, size = [""] * (len(HEADINGS) - 5), disk_text(disk_use(folder))
    try:
        state = str(SweepDirectory(folder).status().state)
    except LivefitError as error:
        return _unreadable(folder, str(error))
    return [folder.name, state, *blank, size, "", "a sweep, whose folder holds its trials"]


def _unreadable(folder: Path, reason: str) -> list[str]:
    return [folder.name, "unreadable", *[""] * (len(HEADINGS) - 3), reason]


def describe(run: Run) -> list[str]:
    """One text for each of `HEADINGS`."""
    status, manifest = run.status, run._directory.manifest
    parent = manifest.parent
    origin = f"forked from {Path(parent.path).name} at {parent.step:,}" if parent else ""
    return [
        run.path.name,
        status.state,
        f"{status.epoch + 1}" + (f" of {status.epochs}" if status.epochs else ""),
        f"{status.step:,}",
        _best(run._directory.checkpoints.best()),
        ", ".join(
            f"{each.label} {each.value}" for each in test_facts(run._directory.tests.current())
        ),
        duration(status.seconds),
        time.strftime("%Y-%m-%d %H:%M", time.localtime(manifest.created)),
        disk_text(disk_use(run.path)),
        ", ".join(run.tags),
        " · ".join(filter(None, [one_line(status.cause) or origin, one_line(run.notes)])),
    ]


def _best(best: Best | None) -> str:
    if best is None:
        return ""
    return f"{best.name} {score(best.value)}" + " (assumed)" * best.assumed
