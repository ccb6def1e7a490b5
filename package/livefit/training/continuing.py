"""Going on from a checkpoint: in place, or in a fork."""

import os
import shutil
import warnings
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from livefit.cluster.cluster import Cluster
from livefit.errors import RunError
from livefit.rank.job import save_changes
from livefit.rank.settings import Settings
from livefit.runs.directory import RunDirectory
from livefit.runs.events import EventWriter
from livefit.runs.history import History
from livefit.runs.status import State, read_status
from livefit.training.limits import reached_limits
from livefit.training.options import SETTINGS, check_options, summarise
from livefit.training.rates import checked_rate
from livefit.training.starting import Plan, new_directory


class _Changes:
    """Changed trainer options, checked before anything is written."""

    def __init__(self, manifest: dict[str, Any], changes: dict[str, Any]) -> None:
        self._options = dict(changes)
        rates = [self._options.pop(name) for name in ("learning_rate", "lr") if name in changes]
        self._rates = list(map(checked_rate, rates))
        cluster = self._options.pop("cluster", None) or Cluster._for(**manifest["cluster"])
        own = {name: self._options.pop(name) for name in changes if name in SETTINGS}
        settings = replace(Settings(**manifest["settings"]), **own)
        check_options(settings, self._options)
        self._max_epochs, self._all_options = (
            settings.max_epochs,
            manifest["options"] | self._options,
        )
        self.plan = Plan.make(cluster, settings, manifest["samples"])

    def hindrance(self, directory: RunDirectory, step: int | None) -> str:
        """Why nothing would be trained from `step` on; empty if something would."""
        end = read_status(directory)
        if end.state != State.FINISHED or step != end.step:
            return ""
        reached = reached_limits(end, self._max_epochs, self._all_options)
        return f"{directory.path.name} has reached {' and '.join(reached)}" if reached else ""

    def apply(self, directory: RunDirectory) -> None:
        if self._options:
            save_changes(self._options, directory.job)
            directory.amend(options={**directory.manifest["options"], **summarise(self._options)})
        for rate in self._rates:
            directory.commands.add("set_lr", rate)


def resume_in_place(directory: RunDirectory, attempts: int, changes: dict[str, Any]) -> None:
    """Open the attempt after the first `attempts`, unless another process just has."""
    changed = _Changes(directory.manifest, changes)
    if reason := changed.hindrance(directory, directory.checkpoints.last()):
        raise RunError(f"{reason}. To train it further, pass resume() a higher limit.")
    won = changed.plan.launch(directory, attempts + 1, lambda: changed.apply(directory))
    if changes and not won:
        raise RunError(
            f"Another process resumed {directory.path.name} first, without these changes. "
            "Stop it, and resume it again."
        )


def fork(parent: RunDirectory, step: int, changes: dict[str, Any]) -> RunDirectory:
    manifest, changes = parent.manifest, dict(changes)
    name = changes.pop("name", None) or f"{manifest['name']}-fork"
    changed = _Changes(manifest, changes)
    if reason := changed.hindrance(parent, step):
        warnings.warn(f"{reason}, so this fork trains nothing. Pass a higher limit.", stacklevel=3)
    with new_directory(parent.path.parent, name) as child:
        for file in parent.job.iterdir():
            _link_or_copy(file, child.job / file.name)
        _link_or_copy(parent.checkpoints.file(step), child.checkpoints.file(step))
        score, metric = parent.checkpoints.scores().get(step), parent.checkpoints.score_name()
        child.checkpoints.register(step, score, metric)
        _copy_history(parent, child, step)
        origin = {"path": str(parent.path), "step": step}
        child.publish({**manifest, "name": name, "parent": origin})
        changed.apply(child)
    changed.plan.launch(child)
    return child


def _link_or_copy(source: Path, destination: Path) -> None:
    """These files are only ever replaced, never changed, so two runs can share them."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)


def _copy_history(parent: RunDirectory, child: RunDirectory, until: int) -> None:
    history = History(parent.events)
    history.refresh()
    rows: dict[int, dict[str, float]] = {}
    for name, series in history.series.items():
        series.forget_after(until)
        for step, value in zip(series.steps, series.values, strict=True):
            rows.setdefault(step, {})[name] = value
    with closing(EventWriter(child.events)) as events:
        for step in sorted(rows):
            events.write("metrics", step, values=rows[step])
