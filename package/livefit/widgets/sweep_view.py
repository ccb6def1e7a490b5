"""A sweep's card: its progress, its trials' curves and settings, and its buttons."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypedDict

import numpy as np

from livefit.errors import OptionError
from livefit.plots.numbers import score
from livefit.runs.state import State
from livefit.watching.handle import RunHandle
from livefit.watching.trials import ENDED, Standing, SweepHandle, Trial, parameters_text, value_text
from livefit.watching.wording import Fact, duration, one_line
from livefit.widgets.card import Button, Notice, Page, Part
from livefit.widgets.clicks import Click, ClickQueue
from livefit.widgets.live import LiveWidget
from livefit.widgets.run_view import OpenedRun
from livefit.widgets.still import Still

_CURVE_POINTS, _IN_A_STILL = 100, 5
_IMPORTANCE_SECONDS = 2.0
_BUSY = {"pause": "pausing", "resume": "resuming", "stop": "stopping", "force": "stopping"}
_Cell = tuple[str, float | None]
"""A text, and the number to sort it by."""


class _Row(TypedDict):
    state: str
    score: _Cell
    values: dict[str, _Cell]
    curve: list[tuple[int, float | None]]
    time: _Cell
    cause: str
    hasRun: bool


class SweepView(LiveWidget):
    _views = ("sweep", "run")

    def __init__(self, sweep: SweepHandle) -> None:
        super().__init__()
        self._opened, self._clicks = OpenedRun(self._wake), ClickQueue(self._wake)
        self._switch_to(sweep)

    def _switch_to(self, sweep: SweepHandle) -> None:
        self._sweep = sweep
        self._others = [each for each in sweep._siblings() if not each.status.state.has_ended]
        self._rows: dict[int, tuple[Trial, _Row]] = {}
        self._shares: dict[str, float] = {}
        self._shares_for: tuple[object, float] = (None, 0)

    def __repr__(self) -> str:
        return repr(self._sweep)

    def _listed_runs(self) -> dict[str, RunHandle]:
        trials = [*self._now.ranked, *self._now.trials]
        return {str(each.number): self._sweep._run_of(each) for each in trials if each.folder}

    def _build(self, card: Page) -> None:
        self._part = Part(card, "sweep")
        self._part.handlers |= {"open": self._open, "click": self._click}
        self._opened.build(card)

    def _draw(self) -> None:
        busy, answered = self._clicks.busy, self._clicks.answered  # first, so the sweep is no older
        now = self._now = self._sweep._standing()
        status, best, by = now.status, now.best, now.criterion
        is_still = status.state.has_ended and all(map(_has_ended, now.trials))
        self._weigh(now, at_once=is_still)
        state = {
            "name": self._sweep.path.name,
            "folder": str(self._sweep.path),
            "doing": _BUSY.get(busy or "", now.doing),
            "fraction": round(status.fraction or 0, 3),
            "facts": list(_facts(now)),
            "notices": [*_notices(now), *self._of_clicks(), *self._offers()],
            "valid": [each for each in _valid(now) if each != busy],
            "more": _more(now),
            "answered": answered,
            "metric": {"name": by.name if by else "score", "mode": by.mode if by else "min"},
            "axes": [_axis(*each, now) for each in now.distributions.items()],
            "importances": list(self._shares.items()),
            "best": best and best.number,
            "trials": [each.number for each in now.trials],
            "reopening": self._reopening(),
            "isOpened": self._opened.view is not None,
        }
        self._part.show(state | {f"trial {each.number}": self._row(each) for each in now.trials})
        is_quiet = self._opened.draw()
        self._phase = status.state
        ending = status.state, status.seconds, tuple((e.state, e.score) for e in now.trials)
        self._ending = ending if is_still and is_quiet and not busy else None

    def _weigh(self, now: Standing, *, at_once: bool) -> None:
        """Importances cost more as trials add up, so they take a twentieth of the time at most."""
        scores = [each.score for each in now.trials if _has_ended(each)]
        known, due = self._shares_for
        if scores != known and (at_once or time.monotonic() > due):
            began = time.monotonic()
            with suppress(ValueError, RuntimeError):  # such as a space that changes its bounds
                self._shares = self._sweep._importances(now)
            cost = time.monotonic() - began
            self._shares_for = scores, began + max(_IMPORTANCE_SECONDS, 20 * cost)

    def _row(self, trial: Trial) -> _Row:
        known = self._rows.get(trial.number)
        if known is None or known[0] is not trial:
            known = self._rows[trial.number] = trial, _describe_trial(trial)
        return known[1]

    def _open(self, key: int | None) -> None:
        trial = next((e for e in self._now.trials if e.number == key and e.folder), None)
        self._opened.open(self._sweep._run_of(trial) if trial else None)

    def _of_clicks(self) -> Iterator[Notice]:
        if error := self._clicks.error:
            yield Notice(kind="failure", text=str(error))
        yield from (Notice(kind="note", text=str(each)) for each in self._clicks.warnings)

    def _offers(self) -> Iterator[Notice]:
        """Running a sweep's cell again starts another, and takes away the card of the first."""
        for other in () if self._part.room else self._others:
            if not (state := other.status.state).has_ended:
                name = other.path.name
                labels = {"stop": f"Stop {name}", "show": "Show it"}
                buttons = [Button(label=text, action=e, target=name) for e, text in labels.items()]
                yield Notice(kind="info", text=f"The sweep {name} is {state} too.", buttons=buttons)

    def _click(self, id: str, action: str, amount: str, unit: str, target: str) -> None:
        known = {each.path.name: each for each in self._others} | {"": self._sweep}
        click, sweep = Click(action, id), known.get(target)
        if sweep is None:
            self._clicks.answer(click, False)
        elif action == "show":
            self._switch_to(sweep)
            self._clicks.answer(click, True)
        else:
            self._clicks.add(click, partial(_perform, sweep, action, amount.strip(), unit))

    def _reopening(self) -> str:
        return f"import livefit as lf; lf.open_sweep({str(self._sweep.path)!r})"

    def _still(self) -> Still:
        from livefit.plots.trials import TrialCurve, plot_trials

        now, by, best = self._now, self._now.criterion, self._now.best
        lines = [
            " · ".join(filter(None, [self._sweep.path.name, now.doing, now.progress, now.time])),
            " · ".join(filter(None, [now.counts, now.best_text])),
            *(each["text"] for each in _notices(now)),
        ]
        summary = "\n".join(filter(None, lines))
        if not (by and best):
            return Still(summary, None, self._reopening())
        scored = [each for each in now.trials if each.score is not None]
        table = [
            [
                *(str(each.number), each.state, score(each.score or 0)),
                *(value_text(each.parameters.get(name, ""))[:40] for name in now.distributions),
            ]
            for each in now.ranked[:_IN_A_STILL]
        ]
        curves = [TrialCurve(e.number, e.curve, e.score or 0, e.state == "pruned") for e in scored]
        figure = plot_trials(curves, best.number, by.name, by.mode == "max", self._shares)
        headings = ["trial", "state", by.name, *now.distributions]
        return Still(summary, figure, self._reopening(), [headings, *table])


def _perform(sweep: SweepHandle, action: str, amount: str, unit: str) -> None:
    if action == "pause":
        sweep.pause(timeout=0)
    elif action in ("stop", "force"):
        sweep.stop(action == "force", timeout=0)
    elif action == "resume":
        sweep.resume()
    elif not (amount.isdecimal() and int(amount)):
        raise OptionError(f"Type how many {unit} to add, such as 10, not {amount!r}.")
    elif unit == "trials":
        sweep.extend(int(amount))
    else:
        sweep.extend(max_time=60 * int(amount))


def _has_ended(trial: Trial) -> bool:
    return trial.state in (*ENDED, "lost")


def _describe_trial(trial: Trial) -> _Row:
    count = len(trial.curve)
    places = np.linspace(0, count - 1, min(count, _CURVE_POINTS)).round().astype(int).tolist()
    return _Row(
        state=trial.state,
        score=("", None) if trial.score is None else (score(trial.score), trial.score),
        values={name: (value_text(e), _finite(e)) for name, e in trial.parameters.items()},
        curve=[(n + 1, _finite(trial.curve[n])) for n in places],
        time=(duration(trial.seconds), round(trial.seconds)) if trial.seconds else ("", None),
        cause=one_line(trial.cause),
        hasRun=trial.folder is not None,
    )


def _facts(now: Standing) -> Iterator[Fact]:
    status, best, by = now.status, now.best, now.criterion
    limit = f"of {duration(now.budget.seconds)}" if now.budget.seconds else ""
    yield Fact("Trials", now.progress.removesuffix(" trials"), now.counts)
    yield Fact("Time", duration(status.seconds), limit)
    yield Fact("Left", "–" if status.seconds_left is None else duration(status.seconds_left))
    if best and by:
        which = f"trial {best.number}: {parameters_text(best.parameters)}"
        yield Fact(f"Best {by.name}", score(best.score or 0), which)
    else:
        yield Fact("Best")


def _notices(now: Standing) -> Iterator[Notice]:
    status = now.status
    if status.cause:
        is_bad = status.state in (State.FAILED, State.LOST)
        text = status.cause.replace("resume() goes", "Resume goes")
        text = text.replace("extend(max_time=...)", "More time")
        folds = [("Traceback", status.traceback)] if status.traceback else []
        yield Notice(kind="failure" if is_bad else "info", text=text, folds=folds)
    if now.remark:
        yield Notice(kind="remark", text=now.remark)


def _more(now: Standing) -> str:
    """Return the unit in which the budget can be raised, if it can."""
    seconds, is_counted = now.budget.seconds, now.budget.trials and not now.is_grid
    if seconds is not None and (not is_counted or now.status.seconds >= seconds):
        return "minutes"
    return "" if now.is_grid else "trials"


def _valid(now: Standing) -> list[str]:
    state = now.status.state
    if now.doing == "stopping":
        return ["force"]
    if not state.has_ended:
        return ["resume" if now.doing in ("paused", "pausing") else "pause", "stop", "more"]
    has_orphans = state == State.LOST and not all(map(_has_ended, now.trials))
    return ["more", *["resume"] * (state != State.FINISHED), *["stop"] * has_orphans]


def _axis(name: str, distribution: Any, now: Standing) -> dict[str, object]:
    """Numbers that were listed as choices are put in their order."""
    if (choices := getattr(distribution, "choices", None)) is not None:
        are_numbers = all(_finite(each) is not None for each in choices)
        texts = map(value_text, sorted(choices) if are_numbers else choices)
        return {"name": name, "choices": list(texts)}
    values = [_finite(each.parameters.get(name)) for each in now.trials]
    ends = [distribution.low, distribution.high, *(each for each in values if each is not None)]
    return {"name": name, "low": min(ends), "high": max(ends), "isLog": distribution.log}


def _finite(value: Any) -> float | None:
    is_number = type(value) in (int, float) and math.isfinite(value)
    return value if is_number else None
