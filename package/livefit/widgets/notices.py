"""The sentences that a run's card shows above its curves and below them."""

import traceback
from collections.abc import Mapping
from typing import Any

from livefit.errors import LivefitError
from livefit.runs.code import listed_edits
from livefit.runs.directory import MANIFEST
from livefit.runs.state import State
from livefit.watching import wording
from livefit.watching.edits import EditWatcher
from livefit.watching.handle import RunHandle
from livefit.watching.hints import Hint
from livefit.watching.watched_run import WatchedRun
from livefit.widgets.clicks import ClickHandler

Notice = dict[str, Any]

_UNANSWERED = (
    "The run has not answered the stop: its step is long, or hangs. Force stop ends it now, and "
    "loses what it has trained since its last checkpoint."
)
_OFFERED = 3


def notices(
    run: WatchedRun | None, clicks: ClickHandler, note: str, edits: EditWatcher, hints: list[Hint]
) -> list[Notice]:
    # `_of_edits` says the same of code, for as long as it holds.
    warned = [each for each in clicks.warnings if "the old code" not in each]
    found = [_notice("note", each) for each in (note, *warned)]
    if error := clicks.error:
        lines = [] if isinstance(error, LivefitError) else traceback.format_exception(error)
        found.append(_failure(str(error) or type(error).__name__, {"Traceback": "".join(lines)}))
    if run is None:
        found += [*_of_edits(None, edits), *_offers(clicks.family)]
    else:
        status = run.status
        if status.state in (State.FAILED, State.LOST):
            found.append(_failure(status.cause, {"Traceback": status.traceback, **run.log_tails()}))
            found.append(_notice("note", wording.going_back(run)))
            if status.traceback and not run.manifest.is_watched:
                line = f"lf.open_run({str(run.run.path)!r}).debug()"
                found.append(
                    _notice("remark", "To take that step again in a cell, for %debug:", code=line)
                )
        else:
            found.append(_notice("note", status.cause, buttons=_for_run_ahead(run)))
        found.append(_notice("note", _UNANSWERED * status.stop_unanswered))
        found += [_notice("note", f"{each.evidence} {each.remedy}") for each in hints]
        found += _of_edits(run, edits)
        found += _offers([each for each in clicks.offered if each != run.run])
        found += [_notice("remark", each) for each in run.run.remarks]
    return [each for each in found if each["text"]]


def footer(run: WatchedRun | None, clicks: ClickHandler) -> Notice:
    if clicks.busy == "find_lr":
        return _notice("receipt", "Trying 100 learning rates on a copy of the model…")
    if clicks.receipt or run is None:
        return _notice("receipt", clicks.receipt)
    if run.history.is_behind:
        return _notice("remark", "Reading the history…")
    if run.status.state in (State.QUEUED, State.STARTING):
        return _notice("remark", f"{wording.progress_text(run.status).capitalize()}…")
    if hint := wording.data_hint(run):
        return _notice("warning", hint)
    return _notice("remark", f"{run.run.path.parent.name}/{run.run.path.name}")


def _of_edits(run: WatchedRun | None, edits: EditWatcher) -> list[Notice]:
    found, has_ended = [], run is None or run.status.state.has_ended
    if run and (names := edits.since_run.definitions):
        said = f"{listed_edits(names)} changed since this run started"
        button = {"label": "Resume with the new code", "action": "resume_new", "target": None}
        if has_ended:
            found.append(_notice("info", f"{said}. Resume keeps the old code.", buttons=[button]))
        else:
            found.append(_notice("info", f"{said}. Stop it, to resume it with the new code."))
    if run and edits.since_run.files:
        said = f"{listed_edits(edits.since_run.files)} changed since this run started"
        found.append(_notice("info", f"{said}. After a stop, it goes on with the new code."))
    if has_ended and edits.since_model:
        said = f"{listed_edits(edits.since_model)} changed since the model was made"
        advice = "Run the cells that make the model and this dashboard again."
        found.append(_notice("note", f"{said}, so Start would train the old code. {advice}"))
    return found


def _offers(runs: list[RunHandle]) -> list[Notice]:
    offers = []
    for run in runs[: -_OFFERED - 1 : -1]:
        if (run.path / MANIFEST).exists():
            status = run.status
            verb = (
                "is" if not status.state.has_ended else "was" if status.state == "lost" else "has"
            )
            text = f"{run.path.name} {verb} {status.state}, at step {status.step:,}."
            button = {"label": "Show it", "action": "show", "target": str(run.path)}
            offers.append(_notice("info", text, buttons=[button]))
    return offers


def _for_run_ahead(run: WatchedRun) -> list[dict[str, str]]:
    if not (folder := run.folder_ahead()) or not (folder / MANIFEST).exists():
        return []
    labels = {"stop_ahead": f"Stop {folder.name}", "show": "Show it"}
    return [{"label": text, "action": name, "target": str(folder)} for name, text in labels.items()]


def _failure(cause: str, details: Mapping[str, str]) -> Notice:
    line = wording.one_line(cause := wording.for_buttons(cause))
    folds = {"Whole message": cause if line != cause.strip() else "", **details}
    return _notice("failure", line or "It failed.", folds=[f for f in folds.items() if f[1]])


def _notice(kind: str, text: str, **more: Any) -> Notice:
    return {"kind": kind, "text": wording.for_buttons(text), **more}
