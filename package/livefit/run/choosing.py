"""Which checkpoint "best", "last", a step or a name stands for."""

import operator
import warnings
from pathlib import Path
from typing import NamedTuple

from livefit.errors import OptionError, RunError, warn
from livefit.runs.checkpoints import Checkpoints, is_whole
from livefit.runs.directory import RunDirectory
from livefit.runs.facts import PRUNED
from livefit.runs.manifest import WATCHED_ONLY
from livefit.runs.saved import Saved

Which = str | int
_RESERVED = ("best", "last")


class Chosen(NamedTuple):
    saved: Saved
    file: Path


def choose(directory: RunDirectory, which: Which) -> Chosen:
    """Return the checkpoint that `which` names, after verifying every byte of it."""
    checkpoints, run = directory.checkpoints, directory.path.name
    if directory.manifest.is_watched:
        raise RunError(f"{run} has no checkpoint. {WATCHED_ONLY}")
    if which not in _RESERVED:
        saved = _named(checkpoints, which, run)
        if not is_whole(checkpoints.file(saved), thorough=True):
            raise RunError(
                f"The checkpoint of step {saved.step} of {run} is damaged. Restore it from a copy, "
                f"or choose from steps {checkpoints.whole_steps()}."
            )
        return Chosen(saved, checkpoints.file(saved))

    if which == "last" and (pruned := directory.facts.read().remarks.get(PRUNED)):
        warn(pruned, stacklevel=4)
    for candidate in _candidates(checkpoints, wants_best=which == "best"):
        if is_whole(candidate.file, thorough=True):
            return candidate
        if not candidate.file.exists():  # the live run has just deleted it
            return choose(directory, which)
        message = f"{candidate.file} is damaged, so the {which} whole checkpoint is used instead."
        warnings.warn(message, stacklevel=4)
    raise RunError(
        f"{run} has no checkpoint yet. The first is written after one epoch, or by checkpoint() "
        "or stop()."
    )


def checked_name(name: object) -> str | None:
    if name is None or (isinstance(name, str) and name.strip() and name not in _RESERVED):
        return name
    raise OptionError(f"A checkpoint's name is a text other than 'best' or 'last', not {name!r}.")


def _candidates(checkpoints: Checkpoints, *, wants_best: bool) -> list[Chosen]:
    newest_first = checkpoints.all()[::-1]
    ranked = [each._saved for each in checkpoints.ranking()] if wants_best else []
    first = [Chosen(each, checkpoints.file(each)) for each in ranked]
    first += [Chosen(each, checkpoints.final_file(each.step)) for each in newest_first[:1]]
    newest = [Chosen(each, checkpoints.file(each)) for each in newest_first]
    return [each for each in dict.fromkeys([*first, *newest]) if each.file.exists()]


def _named(checkpoints: Checkpoints, which: Which, run: str) -> Saved:
    """Of several at one step, the step stands for the one that has its score, else the newest."""
    there, scores, steps = checkpoints.all(), checkpoints.scores(), checkpoints.steps()
    named = {name: each for each, names in scores.asked.items() for name in names if each in there}
    choices = ", ".join(map(repr, [*_RESERVED, *named]))
    advice = f"Choose from steps {steps}, or {choices}." if steps else "Let it train first."
    if isinstance(which, str) and which in named:
        return named[which]
    if isinstance(which, str | bool) or not hasattr(which, "__index__"):
        raise OptionError(f"{run} has no checkpoint called {which!r}. {advice}")
    if (step := operator.index(which)) not in steps:
        raise RunError(f"{run} has no checkpoint at step {step}. {advice}")
    return max((e for e in there if e.step == step), key=lambda e: (e in scores.values, e))
