"""Going on from a checkpoint: in place, or in a fork."""

import json
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from livefit.arrays.numbers import plain
from livefit.caller import Caller
from livefit.cluster.choosing import backend_for
from livefit.errors import OptionError, RunError, warn
from livefit.files import link_or_copy
from livefit.hooks import call_hook
from livefit.launch.attempts import open_attempt
from livefit.launch.job_file import ChangedOptions, check_job, read_runs_checkpoint
from livefit.launch.notifying import pickled_notify, save_notify
from livefit.run.limits import outlasted_cosine, reached_limits, unreachable_limit
from livefit.run.new_code import NewCode, overruled_by
from livefit.run.options import (
    SETTINGS,
    check_batch_size_change,
    check_model,
    check_options,
    summarise,
)
from livefit.run.starting import Plan, new_directory
from livefit.runs.changes import RATE, pending_values, rate_changes, value_changes
from livefit.runs.checkpoints import Checkpoints
from livefit.runs.commands import checked_rate
from livefit.runs.data_files import changed_data_files
from livefit.runs.directory import FORMAT_VERSION, NOTIFY, RunDirectory
from livefit.runs.facts import PRUNED, checked_tags
from livefit.runs.manifest import Parent
from livefit.runs.recorded.events import EventWriter
from livefit.runs.recorded.history import History
from livefit.runs.recorded.layer_log import LayerLog, append_sample
from livefit.runs.recorded.series import Series
from livefit.runs.rewinds import abandon_after, before_divergence
from livefit.runs.saved import Saved
from livefit.runs.settable import RATE_NAMES, check_paths, checked_values
from livefit.runs.state import State, Status
from livefit.runs.status import read_status

_OF_THE_PROGRAM = {"shuffle", "num_workers", "unsqueeze_dim", "seed"}


class _Changes:
    """Changed trainer options, checked before anything is written."""

    def __init__(
        self, directory: RunDirectory, saved: Saved | None, changes: dict[str, Any]
    ) -> None:
        manifest, changes = directory.manifest, dict(changes)
        stored = directory.path / NOTIFY
        self._notify = stored.read_bytes() if stored.exists() else b""
        if "notify" in changes:
            self._notify = pickled_notify(changes.pop("notify"))
        model, is_wanted = changes.pop("model", None), bool(changes.pop("new_code", False))
        strict, self._values = changes.pop("strict", True), checked_values(changes.pop("set", {}))
        if model is None:
            check_paths(
                directory.settable, {path: e for path, e in self._values.items() if path != RATE}
            )
        else:
            check_model(model)
            if manifest.plan:
                call_hook(model, "follow", manifest.plan)
            self._values = overruled_by(model, directory) | self._values
        if RATE in self._values:
            rate = self._values.pop(RATE)
            changes = changes if changes.keys() & RATE_NAMES else changes | {"lr": rate}
        options = plain(changes)
        rates = [options.pop(name) for name in ("learning_rate", "lr") if name in changes]
        self._rates = list(map(checked_rate, rates))
        given = options.pop("cluster", None)
        cluster = given.backend if given else backend_for(manifest.cluster)
        own = {name: options.pop(name) for name in changes if name in SETTINGS}
        if manifest.front == "Trainer" and (idle := sorted(own.keys() & _OF_THE_PROGRAM)):
            raise OptionError(
                f"{', '.join(idle)} cannot be changed here, because your own program made the "
                "loaders and set the seed. Change it there, and start a new run."
            )
        before = manifest.settings
        if own.get("monitor", before.monitor) != before.monitor:
            own.setdefault("mode", None)  # the stored mode belongs to the old metric
        settings = replace(before, **own)
        check_options(settings, options)
        check_batch_size_change(manifest.loader, before.batch_size, settings.batch_size)
        check_job(directory.job)
        self._summary, self._pickled = summarise(options), ChangedOptions(options)
        self._max_epochs, self._all_options = settings.max_epochs, manifest.options | options
        if saved and changes.keys() & {"max_epochs", "max_steps"}:
            self._check_limits(directory, saved)
        self.code = NewCode(directory, saved, model, is_wanted=is_wanted, strict=strict)
        self.plan = Plan.make(cluster, settings, manifest.samples)
        self._changed_data = changed_data_files(directory.job)
        if self._changed_data:
            warn(self._changed_data, stacklevel=4)

    def hindrance(self, directory: RunDirectory, step: int | None) -> str:
        """Return why nothing would be trained from `step` on, or "" if something would."""
        end = read_status(directory)
        if end.state != State.FINISHED or step != end.step:
            return ""
        reached = reached_limits(end, self._max_epochs, self._all_options)
        return f"{directory.path.name} has reached {' and '.join(reached)}" if reached else ""

    def apply(self, directory: RunDirectory) -> None:
        if self._summary:
            self._pickled.save(directory.job)
        options = directory.manifest.options | self._summary
        caller = directory.manifest.caller.with_path_of(Caller.here())
        directory.facts.remark(PRUNED, "")
        directory.facts.remark("notify", "")
        save_notify(directory.path, self._notify)
        if "logger" in self._summary:
            directory.facts.update(loggers=[])
        directory.amend(
            format=FORMAT_VERSION, options=options, caller=caller, changed_data=self._changed_data
        )
        self.code.apply(directory)
        if self._values:
            directory.commands.add("set", json.dumps(self._values))
        for rate in self._rates:
            directory.commands.add("set_lr", rate)

    def _check_limits(self, directory: RunDirectory, saved: Saved) -> None:
        reason = ""
        with suppress(ImportError, AttributeError):  # only the ranks can import what it holds
            file = directory.checkpoints.file(saved)
            content = read_runs_checkpoint(file, directory.job, mapped=True)
            reason = unreachable_limit(content, self._max_epochs, self._all_options)
            if not (reason or self._rates) and (cosine := outlasted_cosine(content)):
                warn(cosine, stacklevel=5)
        if reason:
            raise RunError(f"{directory.path.name} {reason}.")


def resume_in_place(directory: RunDirectory, attempts: int, changes: dict[str, Any]) -> None:
    """Open the attempt after the first `attempts`, unless another process just has."""
    if not changes.get("strict", True):
        raise OptionError(
            "strict=False is for fork(), since the run's earlier checkpoints would no longer fit."
        )
    if changes.keys() & {"tags", "notes"}:
        raise OptionError("Tags and notes need no resume. Assign to run.tags or run.notes.")
    newest, earlier = directory.checkpoints.newest(thorough=True), before_divergence(directory)
    saved = newest if earlier is None else earlier if earlier.step else None
    changed = _Changes(directory, saved, changes)
    if reason := changed.hindrance(directory, saved.step if saved else None):
        raise RunError(f"{reason}. To train it further, pass resume() a higher limit.")
    if newest and earlier is not None:
        rewind_ended(directory, attempts, earlier, spared=[newest])
        attempts += 1

    def prepare() -> None:
        changed.apply(directory)
        directory.tests.forget_after(saved or Saved(0))

    won = changed.plan.launch(directory, attempts + 1, prepare)
    if changes and not won:
        raise RunError(
            f"Another process resumed {directory.path.name} first, without these changes. "
            "Stop it, and resume it again."
        )


def fork(parent: RunDirectory, saved: Saved, changes: dict[str, Any]) -> RunDirectory:
    manifest, changes, step = parent.manifest, dict(changes), saved.step
    name = changes.pop("name", None) or f"{manifest.name}-fork"
    tags = checked_tags(changes.pop("tags", parent.tags.tags), changes.pop("notes", ""))
    if saved == parent.checkpoints.newest() and read_status(parent).state.has_ended:
        changes["set"] = pending_values(parent) | checked_values(changes.get("set", {}))
    changed = _Changes(parent, saved, changes)
    if reason := changed.hindrance(parent, step):
        warn(f"{reason}, so this fork trains nothing. Pass a higher limit.", stacklevel=3)
    history = History.read(parent.events)
    rates = rate_changes(manifest, history.control_events, parent.commands.since(0))
    with new_directory(parent.root, name) as child:  # a trial's fork outlives the sweep
        child.write_tags(tags)
        for file in parent.job.iterdir():
            link_or_copy(file, child.job / file.name)
        for file in parent.inbox.glob("[!.]*"):
            child.inbox.mkdir(exist_ok=True)
            link_or_copy(file, child.inbox / file.name)
        if changed.code.refitted:
            changed.code.write_refitted(child.checkpoints.file(saved))
        else:
            _inherit_checkpoints(parent.checkpoints, child.checkpoints, saved)
        child.facts.update(**parent.facts.read().as_json() | {"loggers": []})
        child.facts.remark("rewinds", "")
        child.facts.forget_after(step)
        for sample in LayerLog(parent.layers).refresh():
            if sample.step <= step:
                append_sample(child.layers, *sample)
        _copy_history(history, child, step)
        parent.media.share_with(child.media, step)
        origin = Parent(path=str(parent.path), step=step)
        earlier = [change for _, change in rates if change[0] < step]
        values = [each for _, each in value_changes(manifest, history.control_events)]
        past = {"earlier_rates": earlier, "earlier_values": [(n, e) for n, e in values if n < step]}
        child.publish(**manifest.changed(name=name, parent=origin, trial=None, **past).as_json())
        changed.apply(child)
    changed.plan.launch(child)
    return child


def rewind_ended(
    directory: RunDirectory, attempts: int, to: Saved, spared: Collection[Saved] = ()
) -> None:
    """It takes an attempt of its own, in which no rank runs, so that no resume comes between."""
    status, request = read_status(directory), directory.attempt(attempts).request
    if (step := to.step) == status.step and not directory.checkpoints.after(to):
        return
    attempt = open_attempt(directory, attempts + 1, request.ranks, gpu=request.gpu)
    if attempt is None:
        raise RunError(f"Another process has just resumed {directory.path.name}. Try again.")
    obeyed = attempt.request.first_command
    with attempt.failing_visibly():
        abandon_after(directory, to, spared, reached=status.step, commands=obeyed)
        with closing(EventWriter(directory.events)) as events:
            events.write("started", step, rewound=True)
        append_sample(directory.layers, step, {})
        history = History.read(directory.events)
        epoch = int(history.series.get("epoch", Series()).at(step) or 0)
        share = step / max(step, status.step, 1)
        progress = Status(State.STOPPED, step, epoch, status.epochs, commands_obeyed=obeyed)
        attempt.report(
            replace(
                progress, fraction=(status.fraction or 0) * share, seconds=status.seconds * share
            )
        )
    cause = f"It was rewound from step {status.step:,}. resume() goes on from step {step:,}."
    attempt.conclude(State.STOPPED, cause)


def _inherit_checkpoints(parent: Checkpoints, child: Checkpoints, saved: Saved) -> None:
    """Copy the fork's first checkpoint and the best before it, since its history shows both."""
    theirs, whole = parent.scores(), [each for each in parent.whole() if each <= saved]
    best = [each._saved for each in theirs.ranked() if each._saved in whole]
    for each in {saved, *best[:1]}:
        link_or_copy(parent.file(each), child.file(each))
    with child.changing_scores() as ours:
        ours.criterion, ours.values = theirs.criterion, theirs.values
        ours.unranked = theirs.unranked


def _copy_history(history: History, child: RunDirectory, until: int) -> None:
    rows: dict[int, dict[str, float]] = {}
    for name, series in history.series.items():
        series.forget_after(until)
        for step, value in zip(series.steps, series.values, strict=True):
            rows.setdefault(step, {})[name] = value
    with closing(EventWriter(child.events)) as events:
        for step in sorted(rows):
            events.write("metrics", step, values=rows[step], time=history.times.at(step) or 0)
