"""A sweep's card: its progress, its trials' curves and settings, and its buttons."""

import math
import time
from contextlib import suppress
from typing import Any

import numpy as np

from livefit.errors import LivefitError, OptionError, warnings_wanted_in
from livefit.plots.numbers import score
from livefit.runs.state import State
from livefit.watching.trials import ENDED, Standing, SweepHandle, Trial, parameters_text, value_text
from livefit.watching.wording import duration, one_line
from livefit.widgets import kernel
from livefit.widgets.card import Card, Message, Part
from livefit.widgets.clicks import ClickHandler
from livefit.widgets.live import LiveWidget
from livefit.widgets.run_view import Planned, RunView
from livefit.widgets.still import Still

_CURVE_POINTS, _IN_A_STILL = 100, 5
_IMPORTANCE_SECONDS = 2.0
_BUSY = {"pause": "pausing", "resume": "resuming", "stop": "stopping", "force": "stopping"}


class SweepView(LiveWidget):
    def __init__(self, sweep: SweepHandle) -> None:
        super().__init__()
        self._sweep = sweep
        self._opened: RunView | None = None
        self._rows: dict[int, tuple[Trial, dict[str, Any]]] = {}
        self._shares: dict[str, float] = {}
        self._shares_for: tuple[object, float] = (None, 0)
        self._busy, self._answered = "", ""
        self._said: list[tuple[str, str]] = []

    def __repr__(self) -> str:
        return repr(self._sweep)

    def _build(self, card: Card) -> None:
        self._part, self._run_part = Part(card, "sweep"), Part(card, "run")
        if self._opened:
            self._opened.attach(self._run_part)

    def _draw(self) -> None:
        busy, answered = self._busy, self._answered  # read first, so that the sweep is no older
        now = self._now = self._sweep._standing()
        status, best, by = now.status, now.best, now.criterion
        is_still = status.state.has_ended and all(map(_has_ended, now.trials))
        self._weigh(now, at_once=is_still)
        state = {
            "name": self._sweep.path.name,
            "folder": str(self._sweep.path),
            "doing": _BUSY.get(busy, now.doing),
            "fraction": round(status.fraction or 0, 3),
            "facts": _facts(now),
            "notices": [*_notices(now), *self._said],
            "valid": [] if busy else _valid(now),
            "more": "minutes" if _needs_time(now) else "" if now.is_grid else "trials",
            "answered": answered,
            "metric": {"name": by.name, "mode": by.mode}
            if by
            else {"name": "score", "mode": "min"},
            "axes": [_axis(*each, now) for each in now.distributions.items()],
            "importances": list(self._shares.items()),
            "best": best and best.number,
            "trials": [each.number for each in now.trials],
            "reopening": self._reopening(),
            "isOpened": self._opened is not None,
        }
        self._part.show(state | {f"trial {each.number}": self._row(each) for each in now.trials})
        try:
            is_quiet = not self._opened or self._opened.draw() is not None
        except (LivefitError, OSError):  # its row says why
            self._opened, is_quiet = None, False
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

    def _row(self, trial: Trial) -> dict[str, Any]:
        if (known := self._rows.get(trial.number)) and known[0] is trial:
            return known[1]
        count = len(trial.curve)
        places = np.linspace(0, count - 1, min(count, _CURVE_POINTS)).round().astype(int).tolist()
        row = {
            "state": trial.state,
            "score": [score(trial.score), trial.score] if trial.score is not None else [""],
            "values": {name: [value_text(e), _finite(e)] for name, e in trial.parameters.items()},
            "curve": [(n + 1, _finite(trial.curve[n])) for n in places],
            "time": [duration(trial.seconds), round(trial.seconds)] if trial.seconds else [""],
            "cause": one_line(trial.cause),
            "hasRun": trial.folder is not None,
        }
        self._rows[trial.number] = trial, row
        return row

    def _hear(self, message: Message) -> None:
        if message["part"] == "run":
            if self._opened:
                self._opened.hear(message)
        elif message["kind"] == "open":
            self._opened = None
            for trial in self._now.trials:
                if trial.number == message["key"] and trial.folder:
                    (clicks := ClickHandler(None, self._wake)).follow(self._sweep._run_of(trial))
                    self._opened = RunView(clicks, Planned())
                    self._opened.attach(self._run_part)
        elif message["kind"] == "click" and not self._busy:
            self._busy, self._said = message["action"], []
            kernel.in_background("livefit-click", self._act, message)

    def _act(self, click: Message) -> None:
        sweep, action = self._sweep, click["action"]
        warnings_wanted_in.set(warned := list[str]())
        try:
            if action == "pause":
                sweep.pause(timeout=0)
            elif action in ("stop", "force"):
                sweep.stop(action == "force", timeout=0)
            elif action == "resume":
                sweep.resume()
            elif not (text := str(click["amount"]).strip()).isdecimal() or not int(text):
                raise OptionError(
                    f"Type how many {click['unit']} to add, such as 10, not {text!r}."
                )
            elif click["unit"] == "trials":
                sweep.extend(int(text))
            else:
                sweep.extend(max_time=60 * int(text))
            self._said = [("note", each) for each in warned]
        except Exception as error:
            self._said = [("failure", str(error))]
        self._answered, self._busy = click["id"], ""
        self._wake()

    def _reopening(self) -> str:
        return f"import livefit as lf; lf.open_sweep({str(self._sweep.path)!r})"

    def _still(self) -> Still:
        from livefit.plots.trials import TrialCurve, plot_trials

        now, by = self._now, self._now.criterion
        lines = [
            " · ".join(filter(None, [self._sweep.path.name, now.doing, now.progress, now.time])),
            " · ".join(filter(None, [now.counts, now.best_text])),
            *(text for _, text, *_ in _notices(now)),
        ]
        summary = "\n".join(filter(None, lines))
        if not (by and (best := now.best)):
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


def _has_ended(trial: Trial) -> bool:
    return trial.state in (*ENDED, "lost")


def _facts(now: Standing) -> list[list[str]]:
    status, best, by = now.status, now.best, now.criterion
    left = status.seconds_left
    limit = f"of {duration(now.budget.seconds)}" if now.budget.seconds else ""
    return [
        ["Trials", now.progress.removesuffix(" trials"), now.counts],
        ["Time", duration(status.seconds), limit],
        ["Left", "–" if left is None else duration(left), ""],
        [
            f"Best {by.name}",
            score(best.score or 0),
            f"trial {best.number}: {parameters_text(best.parameters)}",
        ]
        if best and by
        else ["Best", "–", ""],
    ]


def _notices(now: Standing) -> list[tuple[str, ...]]:
    status = now.status
    said: list[tuple[str, ...]] = []
    if status.cause:
        is_bad = status.state in (State.FAILED, State.LOST)
        cause = status.cause.replace("resume() goes", "Resume goes").replace(
            "extend(max_time=...)", "More time"
        )
        said.append(("failure" if is_bad else "info", cause, status.traceback))
    return [*said, *([("remark", now.remark)] if now.remark else [])]


def _needs_time(now: Standing) -> bool:
    seconds, is_counted = now.budget.seconds, now.budget.trials and not now.is_grid
    return seconds is not None and (not is_counted or now.status.seconds >= seconds)


def _valid(now: Standing) -> list[str]:
    state = now.status.state
    if now.doing == "stopping":
        return ["force"]
    if not state.has_ended:
        return ["resume" if now.doing in ("paused", "pausing") else "pause", "stop", "more"]
    has_orphans = state == State.LOST and not all(map(_has_ended, now.trials))
    return ["more", *["resume"] * (state != State.FINISHED), *["stop"] * has_orphans]


def _axis(name: str, distribution: Any, now: Standing) -> dict[str, Any]:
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
