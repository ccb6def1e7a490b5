"""Which runs are repeats of one experiment, and may be averaged."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from livefit.errors import OptionError
from livefit.files import read_json
from livefit.runs.code import read_code
from livefit.runs.recorded.metric_names import is_bookkeeping
from livefit.runs.state import State
from livefit.watching.scoreboard import distinct_labels, first_rate, settings_of
from livefit.watching.trials import parameters_text
from livefit.watching.watched_run import WatchedRun

# These say where a run is kept and how it is looked after, and not what it trains.
_HOUSEKEEPING = {
    *("tags", "default_root_dir", "logger", "tensorboard", "enable_progress_bar"),
    *("enable_model_summary", "checkpoint_seconds", "keep_checkpoints", "max_pause_seconds"),
    *("max_restarts", "threads"),
}
_Values = frozenset[tuple[str, str]]


class _Identity(NamedTuple):
    settings: dict[str, object]
    details: dict[str, object]
    """What else tells two models apart. A label has these only where the settings do not."""

    @property
    def values(self) -> dict[str, object]:
        return self.settings | self.details


class _Group(NamedTuple):
    identity: _Identity
    """That of its first run."""
    runs: list[WatchedRun]


def group_runs(runs: Sequence[WatchedRun], over: Collection[str]) -> dict[str, list[WatchedRun]]:
    """Return the groups by a label of what tells them apart. Trials go by their parameters."""
    sweeps = distinct_labels(list({run.run.path.parent for run in runs}))
    identities = {run: _identity(run, sweeps[run.run.path.parent]) for run in runs}
    _check_names(list(identities.values()), over)
    names = distinct_labels([run.run.path for run in runs])
    for run in runs:
        if run.logs and not _texts(identities[run], over, averaged=True):
            identities[run].settings["run"] = names[run.run.path]  # nothing says what it repeats
    groups: dict[_Values, _Group] = {}
    for run in sorted(runs, key=_has_trained, reverse=True):
        own = _texts(identities[run], over, averaged=False)
        if not (own in groups or _has_trained(run)):
            fitting = [each for each in groups if _may_become(own, each, groups[each].identity)]
            own = fitting[0] if len(fitting) == 1 else own
        groups.setdefault(own, _Group(identities[run], [])).runs.append(run)
    labels = _labels(list(groups.values()), over)
    return {
        label: _each_once(group.runs, identities, over)
        for label, group in zip(labels, groups.values(), strict=True)
    }


def _may_become(own: _Values, theirs: _Values, identity: _Identity) -> bool:
    """Before its first step, a run lacks what only its ranks can find out."""
    found_later = {"batch_size", "learning_rate", *identity.details}
    return own <= theirs and all(name in found_later for name, _ in theirs - own)


def _identity(run: WatchedRun, folder: str) -> _Identity:
    manifest = run.manifest
    if trial := manifest.trial:  # each sweep has its own make, which decides all else
        altered = run.run.path.name if run.directory.is_altered_trial() else None
        return _Identity({"sweep": folder, **trial.parameters, "changed": altered}, {})
    settings = {name: e for name, e in settings_of(run).items() if name not in _HOUSEKEEPING}
    settings["learning_rate"] = first_rate(run)  # the rate at the best step depends on the seed
    settings["forked from"] = manifest.parent and f"step {manifest.parent.step:,}"
    details = {f"hparams.{name}": value for name, value in manifest.hyperparameters.items()}
    attributes = read_json(run.directory.settable) if _has_trained(run) else None
    details |= attributes if isinstance(attributes, dict) else {}
    return _Identity(
        settings, details | {"layers": run.facts.layers, "code": _code_digest(run.directory.job)}
    )


def _has_trained(run: WatchedRun) -> bool:
    """A fork has its parent's history before that."""
    has_started = run.logs or any(start >= run.manifest.created for start in run.starts)
    return bool(run.series and has_started)


def _code_digest(job: Path) -> str:
    code = read_code(job)
    members = sorted(
        (name, part, member.digest)
        for name, definition in code.definitions.items()
        for part, member in definition.items()
    )
    content = repr((members, sorted(code.files.values())))
    return hashlib.blake2s(content.encode(), digest_size=4).hexdigest()


def _is_averaged(name: str, over: Collection[str]) -> bool:
    """A module may keep the same setting again, as `hparams.fold` or as an attribute."""
    return name in over or name.rpartition(".")[2] in over


def _texts(identity: _Identity, over: Collection[str], *, averaged: bool) -> _Values:
    """Return the known values that are `averaged` over, or the others, in a form to compare."""
    return frozenset(
        (name, repr(value))
        for name, value in identity.values.items()
        if value is not None and _is_averaged(name, over) == averaged
    )


def _check_names(identities: list[_Identity], over: Collection[str]) -> None:
    known = {name for each in identities for name in each.values}
    for name in over:
        if known and not any(_is_averaged(each, [name]) for each in known):
            settings = dict.fromkeys(each for identity in identities for each in identity.settings)
            raise OptionError(
                f"over={name!r} is no setting of these runs. They have {', '.join(settings)}."
            )


def _labels(groups: list[_Group], over: Collection[str]) -> list[str]:
    values = [group.identity.values for group in groups]

    def kinds(names: list[str]) -> int:
        return len({repr([each.get(name) for name in names]) for each in values})

    settings = dict.fromkeys(name for group in groups for name in group.identity.settings)
    details = dict.fromkeys(name for group in groups for name in group.identity.details)
    shown = [name for name in settings if not _is_averaged(name, over) and kinds([name]) > 1]
    for name in details:
        if not _is_averaged(name, over) and kinds([*shown, name]) > kinds(shown):
            shown.append(name)
    owns = [{name: each[name] for name in shown if each.get(name) is not None} for each in values]
    labels = [parameters_text(own) or ("others" if shown else "all") for own in owns]
    return [
        label if labels.count(label) == 1 else repr(own)
        for label, own in zip(labels, owns, strict=True)
    ]


def _each_once(
    runs: list[WatchedRun], identities: dict[WatchedRun, _Identity], over: Collection[str]
) -> list[WatchedRun]:
    """Of the runs that repeat a seed, keep the one that got furthest."""
    repeats: dict[object, list[WatchedRun]] = {}
    for run in runs:
        repeats.setdefault(_texts(identities[run], over, averaged=True) or run, []).append(run)
    kept = []
    for same in repeats.values():
        furthest = max(same, key=lambda e: (e.status.state == State.FINISHED, e.status.step))
        for run in same:
            if run is not furthest and not (run.manifest.trial or _agree(run, furthest)):
                raise OptionError(
                    f"{furthest.run.path.name} and {run.run.path.name} have the same "
                    f"{' and '.join(over)} and settings, but different curves. If they are "
                    "different experiments, keep what differs with save_hyperparameters(), or "
                    "compare them apart. If one repeats the other, leave one out."
                )
        kept.append(furthest)
    return kept


def _agree(first: WatchedRun, second: WatchedRun) -> bool:
    """Whether they logged the same wherever both did, but for rounding."""
    for name in first.series.keys() & second.series.keys():
        one, other = first.series[name], second.series[name]
        _, here, there = np.intersect1d(one.steps, other.steps, return_indices=True)
        values = np.array(one.values)[here], np.array(other.values)[there]
        if not (is_bookkeeping(name) or np.allclose(*values, rtol=1e-3, equal_nan=True)):
            return False
    return True
