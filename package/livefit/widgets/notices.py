"""The sentences that a run's card shows above its curves and below them."""

import traceback
from collections.abc import Iterator, Mapping

from livefit.errors import LivefitError, OldCodeWarning
from livefit.runs.code import listed_edits
from livefit.runs.directory import MANIFEST
from livefit.runs.state import State
from livefit.watching import wording
from livefit.watching.edits import EditWatcher
from livefit.watching.handle import RunHandle
from livefit.watching.hints import Hint
from livefit.watching.watched_run import WatchedRun, folder_ahead
from livefit.widgets.card import Button, Notice
from livefit.widgets.clicks import ClickHandler

_UNANSWERED = (
    "The run has not answered the stop: its step is long, or hangs. Force stop ends it now, and "
    "loses what it has trained since its last checkpoint."
)
_TO_DEBUG = "To take that step again in a cell, for %debug:"
_OFFERED = 3


def notices(
    run: WatchedRun | None, clicks: ClickHandler, note: str, hints: list[Hint]
) -> list[Notice]:
    # `_of_edits` says the same of code, for as long as it holds.
    warned = [str(each) for each in clicks.warnings if not isinstance(each, OldCodeWarning)]
    found = [Notice(kind="note", text=each) for each in (note, *warned)]
    if error := clicks.error:
        lines = [] if isinstance(error, LivefitError) else traceback.format_exception(error)
        found.append(_failure(str(error) or type(error).__name__, {"Traceback": "".join(lines)}))
    if run is None:
        found += [*_of_edits(None, clicks.edits), *_offers(clicks.family)]
    else:
        found += _of_status(run)
        found += [Notice(kind="note", text=f"{each.evidence} {each.remedy}") for each in hints]
        found += _of_edits(run, clicks.edits)
        found += _offers([each for each in clicks.offered if each != run.run])
        found += [Notice(kind="remark", text=each) for each in (run.logs or run.run).remarks]
    for notice in found:
        notice["text"] = wording.for_buttons(notice["text"])
    return [each for each in found if each["text"]]


def footer(run: WatchedRun | None, clicks: ClickHandler) -> Notice:
    if clicks.busy == "find_lr":
        return Notice(kind="receipt", text="Trying 100 learning rates on a copy of the model…")
    if clicks.receipt or run is None:
        return Notice(kind="receipt", text=clicks.receipt)
    if run.history.is_behind:
        return Notice(kind="remark", text="Reading the history…")
    if run.status.state in (State.QUEUED, State.STARTING):
        return Notice(kind="remark", text=f"{wording.progress_text(run.status).capitalize()}…")
    if hint := wording.data_hint(run):
        return Notice(kind="warning", text=hint)
    return Notice(kind="remark", text=f"{run.run.path.parent.name}/{run.run.path.name}")


def _of_status(run: WatchedRun) -> Iterator[Notice]:
    status = run.status
    if run.logs:
        said = f"{run.manifest.front} wrote these logs. They do not say whether training goes on."
        yield Notice(kind="remark", text=said + " They hold no wall times." * (not run.times))
    if status.state in (State.FAILED, State.LOST):
        yield _failure(status.cause, {"Traceback": status.traceback, **run.log_tails()})
        yield Notice(kind="note", text=wording.going_back(run))
        if status.traceback and not run.manifest.is_watched:
            line = f"lf.open_run({str(run.run.path)!r}).debug()"
            yield Notice(kind="remark", text=_TO_DEBUG, code=line)
    else:
        yield Notice(kind="note", text=status.cause, buttons=_for_run_ahead(run))
    if status.stop_unanswered:
        yield Notice(kind="note", text=_UNANSWERED)


def _of_edits(run: WatchedRun | None, edits: EditWatcher) -> Iterator[Notice]:
    has_ended = run is None or run.status.state.has_ended
    if run and (names := edits.since_run.definitions):
        said = f"{listed_edits(names)} changed since this run started"
        button = Button(label="Resume with the new code", action="resume_new", target=None)
        if has_ended:
            text = f"{said}. Resume keeps the old code."
            yield Notice(kind="info", text=text, buttons=[button])
        else:
            yield Notice(kind="info", text=f"{said}. Stop it, to resume it with the new code.")
    if run and edits.since_run.files:
        said = f"{listed_edits(edits.since_run.files)} changed since this run started"
        yield Notice(kind="info", text=f"{said}. After a stop, it goes on with the new code.")
    if has_ended and edits.since_model:
        said = f"{listed_edits(edits.since_model)} changed since the model was made"
        advice = "Run the cells that make the model and this dashboard again."
        yield Notice(kind="note", text=f"{said}, so Start would train the old code. {advice}")


def _offers(runs: list[RunHandle]) -> Iterator[Notice]:
    for run in runs[: -_OFFERED - 1 : -1]:
        if (run.path / MANIFEST).exists():
            status = run.status
            verb = "is"
            if status.state.has_ended:
                verb = "was" if status.state == State.LOST else "has"
            text = f"{run.path.name} {verb} {status.state}, at step {status.step:,}."
            button = Button(label="Show it", action="show", target=str(run.path))
            yield Notice(kind="info", text=text, buttons=[button])


def _for_run_ahead(run: WatchedRun) -> list[Button]:
    if not (folder := folder_ahead(run.run, run.status)):
        return []
    labels = {"stop_ahead": f"Stop {folder.name}", "show": "Show it"}
    return [Button(label=text, action=name, target=str(folder)) for name, text in labels.items()]


def _failure(cause: str, details: Mapping[str, str]) -> Notice:
    cause = wording.for_buttons(cause)
    line = wording.one_line(cause)
    texts = {"Whole message": cause if line != cause.strip() else "", **details}
    folds = [(title, text) for title, text in texts.items() if text]
    return Notice(kind="failure", text=line or "It failed.", folds=folds)
