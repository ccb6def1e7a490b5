"""The kernel's side of a run's card: its state, and what a click on it may do."""

import time
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, Literal, TypedDict

from livefit.errors import LivefitError, RunError
from livefit.plots.numbers import score, short
from livefit.runs.state import Rank, State
from livefit.watching import wording
from livefit.watching.actions import describe_start, editable_settings, valid_actions
from livefit.watching.charts import lines_of_run
from livefit.watching.handle import RunHandle
from livefit.watching.hints import Hint, find_hints, last_redefinition
from livefit.watching.scoreboard import settings_of
from livefit.watching.watched_run import WatchedRun, folder_ahead
from livefit.widgets.card import Notice, Page, Part
from livefit.widgets.clicks import Click, ClickHandler, Planned
from livefit.widgets.curves import Curves, Plotted
from livefit.widgets.gallery import Gallery
from livefit.widgets.notices import footer, notices
from livefit.widgets.panes import Panes, last_printed
from livefit.widgets.pictures import Pictures
from livefit.widgets.still import Still, without_buttons

_BUSY = {"start": "starting", "stop": "stopping", "pause": "pausing", "resume": "resuming"}
_BUSY |= {"resume_new": "resuming", "rewind": "rewinding", "find_lr": "searching"}
_SLOW_SECONDS = 0.9
_GREY_STRETCHES = 5
_SETTINGS = "max_epochs", "batch_size", "seed"


class _Device(TypedDict, total=False):
    name: str
    about: str
    load: float | None
    detail: str


class RunView:
    def __init__(self, clicks: ClickHandler) -> None:
        self._clicks, self._planned = clicks, clicks.planned
        self.followed: WatchedRun | None = None
        self.hint, self.is_inactive, self.is_awaited = "", False, False

    def attach(self, part: Part) -> None:
        self.part, self._curves, self._panes = part, Curves(part), Panes(part)
        self._gallery = Gallery(part)
        self.pictures = self.followed and Pictures(part, self.followed.directory.previews)
        self._hints: list[Hint] = []
        self._slow_for: Hashable = None
        self._slow_due = 0.0
        part.handlers["click"] = lambda folder, click: self._click(folder, Click(**click))
        if self.pictures:
            part.handlers["preview"] = self.pictures.choose

    def draw(self) -> Hashable:
        """Redraw, and return a value that identifies the end state, or None if more is to come."""
        clicks = self._clicks
        busy, answered = clicks.busy, clicks.answered  # read first, so that the run is no older
        run = self._follow()
        self._clicks.edits.refresh(run.directory if run else None)
        if run and (run.ending != self._slow_for or time.monotonic() > self._slow_due):
            self._slow_due, self._slow_for = time.monotonic() + _SLOW_SECONDS, run.ending
            self._slow = _slow_state(run)
            since = last_redefinition(run.manifest, run.history.control_events)
            self._hints = find_hints(run.series, run.layers.refresh(), since)
        search = clicks.rate_search
        points = search and list(zip(*search.curve(), strict=True))
        state: dict[str, object] = {
            "folder": str(run.run.path) if run else "",
            "name": run.run.path.name if run else self._planned.title,
            "doing": _BUSY.get(busy or "", str(run.doing) if run else "ready"),
            "fraction": round(run.status.fraction or 0, 3) if run else 0,
            "facts": [*wording.progress_facts(run), *wording.score_facts(run)],
            "family": [(str(each.path), each.path.name) for each in clicks.family],
            "notices": [
                *self._of_origin(run),
                *self._of_waiting(),
                *notices(run, clicks, self.hint, self._hints),
            ],
            "rateSearch": search and {"points": points, "suggestion": search.suggestion},
            "footer": footer(run, clicks),
            "reopening": self._reopening(),
            "busy": busy,
            "answered": answered,
            "isAwaited": self.is_awaited and not (run or busy),
            **self._controls(run),
        }
        if run is None:
            self.part.show(state | {"devices": [{"name": name} for name in self._planned.devices]})
            return None if busy else ()
        plotted = {"0": Plotted(run, run.run.path.name, lines_of_run(run))}
        previews = self.pictures and self.pictures.show(run.ending is not None)
        state |= self._gallery.describe({"0": run}) | {"previews": previews}
        state |= {"described": _described(run)} if self.part.room else {}
        self.part.show(state | self._slow | self._curves.describe(plotted))
        self._curves.send_bins()
        self._gallery.send(has_ended=run.ending is not None)
        self._panes.send(run)
        return None if busy else run.ending

    def still(self) -> Still:
        if (run := self.followed) is None:
            advice = without_buttons("pass autostart=True to dashboard()")
            return Still(f"{self._planned.title}: not started\n{advice}")
        run.refresh(whole=True)
        summary = wording.summary(run)
        summary += "".join(f"\n{each['text']}" for each in self._of_origin(run, advice=""))
        for each in run.rewinds[-_GREY_STRETCHES:]:
            summary += f"\nRewound from step {each.reached:,} to step {each.to:,}."
        if not run.ending:
            summary += f"\nThis is how it stood at {time.strftime('%H:%M on %Y-%m-%d')}."
        plots = self._curves.plots(rewinds=run.rewinds[-_GREY_STRETCHES:]) if run.series else []
        if not (plots and self.pictures):
            return Still(summary, None, self._reopening())
        from livefit.plots.stills import plot_run

        shown = self.pictures
        figure = plot_run(
            plots, run.marks(), shown.panels, lines=shown.are_lines, legend=shown.legend
        )
        return Still(summary, figure, self._reopening())

    def outdated(self) -> str:
        """Say how an earlier run that is shown differs from one that Start would begin."""
        run = self.followed
        if run is None or self._starter(run) != "new":
            return ""
        self._clicks.edits.refresh(run.directory)
        manifest, now = run.manifest, self._planned.described
        then = describe_start(
            manifest.hyperparameters, manifest.settings, manifest.options, manifest.samples
        )
        names = [name for name in now if now[name] != then.get(name)]
        differences = [f"{name} {then.get(name)} (now {now[name]})" for name in names[:4]]
        differences += ["older code"] * any(self._clicks.edits.since_run)
        said = f"{run.run.path.name} was started earlier, with {', '.join(differences)}."
        return said if differences else ""

    def _of_origin(
        self, run: WatchedRun | None, advice: str = " New run sets up another."
    ) -> list[Notice]:
        if self._starter(run) != "new":
            return []
        if differences := self.outdated():
            return [{"kind": "note", "text": differences + advice}]
        return [{"kind": "remark", "text": f"This run is from before this cell last ran.{advice}"}]

    def _of_waiting(self) -> list[Notice]:
        chosen = self._clicks.chosen
        if not self.is_awaited or chosen == self._clicks.run:
            return []
        wanted = chosen.path.name if chosen else "a run that you start or resume"
        return [{"kind": "info", "text": f"A cell is waiting for {wanted}."}]

    def _click(self, folder: str, click: Click) -> None:
        clicks, run = self._clicks, self._follow()
        is_meant = folder == (str(run.run.path) if run else "")  # not for a run that has gone
        if is_meant and click.action in self._valid(run, click.edited):
            clicks.click(click)
        else:
            clicks.answer(click, False)

    def _follow(self) -> WatchedRun | None:
        clicks = self._clicks
        if clicks.run and not clicks.run.path.exists():
            self._let_go(clicks.run)
        run = clicks.run
        if run != (self.followed and self.followed.run):
            self.followed = run and WatchedRun(run)
            self.part.start_over()
            self.attach(self.part)
        if self.followed:
            self.followed.refresh(whole=bool(self.part.room))
        return self.followed

    def _let_go(self, deleted: RunHandle) -> None:
        """A card that has Start offers it again. Any other goes on to fail to read the run."""
        clicks = self._clicks
        if self._planned.start:
            clicks.family.remove(deleted)
            clicks.follow(None if clicks.chosen == deleted else clicks.chosen)
            clicks.error = RunError(f"The folder of {deleted.path.name} was deleted or moved.")
        elif self.part.state:
            self.part.show(self.part.state | {"doing": "deleted", "valid": [], "editable": []})

    def _valid(self, run: WatchedRun | None, edited: Collection[str] = ()) -> set[str]:
        if self.is_inactive:
            return set()
        valid = valid_actions(run, edited) | {"show"}
        if run and folder_ahead(run.run, run.status):
            valid.add("stop_ahead")
        starter = self._starter(run)
        if starter == "new":
            valid.add("new")
        if starter != "start":
            valid.discard("start")
        if not self._planned.find_lr or "start" not in valid:
            valid.discard("find_lr")
        return valid

    def _starter(self, run: WatchedRun | None) -> Literal["start", "new"] | None:
        """It is "new" if the fields may show other settings than Start would begin with."""
        if not self._planned.start:
            return None
        return "start" if run is None or run.run in self._clicks.own else "new"

    def _controls(self, run: WatchedRun | None) -> dict[str, object]:
        starter = self._starter(run)
        values = self._planned.settings
        if run:
            values = editable_settings(run, offers_start=starter == "start")
        is_live = run is not None and not run.status.state.has_ended
        texts, valid = values.texts(), self._valid(run)
        locked = dict.fromkeys(("batch_size", "max_epochs"), is_live and "fork" not in valid)
        locked["batch_size"] |= values.is_batch_size_fixed
        editable = [name for name in texts if not (self.is_inactive or locked.get(name))]
        return {
            "fields": texts,
            "editable": editable,
            "valid": sorted(valid),
            "validIfEdited": {name: sorted(self._valid(run, [name]) - valid) for name in editable},
            "starter": starter,
            "canFindRate": bool(self._planned.find_lr) and starter == "start" and not is_live,
            "isHeld": bool(run and run.held_rate is not None),
        }

    def _reopening(self) -> str:
        run = self.followed
        return f"import livefit as lf; lf.open_run({str(run.run.path)!r})" if run else ""


class OpenedRun:
    """The card of the run that was clicked in a comparison or a sweep, if one was."""

    def __init__(
        self, wake: Callable[[], None], on_fork: Callable[[Any], object] = lambda run: None
    ) -> None:
        self._wake, self._planned = wake, Planned(on_new_run=on_fork)
        self.view: RunView | None = None

    def build(self, card: Page) -> None:
        self.part = Part(card, "run")
        if self.view:
            self.view.attach(self.part)

    def open(self, run: RunHandle | None) -> None:
        self.view = None
        self.part.start_over()
        if run:
            clicks = ClickHandler(self._planned, self._wake)
            clicks.follow(run)
            self.view = RunView(clicks)
            self.view.attach(self.part)

    def draw(self) -> bool:
        """Redraw, and return whether no more is to come."""
        try:
            return not self.view or self.view.draw() is not None
        except (LivefitError, OSError):  # its row says why
            self.open(None)
            return False


def _described(run: WatchedRun) -> list[tuple[str, str]]:
    """What a report lists of a run: the scores of its tests, and how it was set up."""
    manifest, tests = run.manifest, run.directory.tests.current()
    scores = {f"{n} on {e.data.name}": score(each) for e in tests for n, each in e.scores.items()}
    unasked = vars(manifest.settings).keys() - {*_SETTINGS, *manifest.hyperparameters}
    given = {name: value for name, value in settings_of(run).items() if name not in unasked}
    listed = scores | given | {"notes": run.directory.tags.notes}
    return [(name, str(value)[:2000]) for name, value in listed.items() if value not in (None, "")]


def _slow_state(run: WatchedRun) -> dict[str, object]:
    is_training = run.status.state in (State.RUNNING, State.PAUSED)
    changed = max((step for step, _ in run.rate_changes), default=-1)
    is_logged = is_training and "lr" in run.series and run.series["lr"].steps[-1] > changed
    rate = run.latest("lr") if is_logged else run.held_rate
    word = "held at" if rate == run.held_rate else "now"
    ranks, precision = run.run.ranks, run.facts.precision
    devices = [_device(number, ranks) for number in range(len(ranks))]
    if precision:
        devices.append({"detail": wording.in_bits(precision), "about": "The precision of training"})
    checkpoints, best = run.directory.checkpoints, run.best
    names = checkpoints.scores().names_by_step()
    if best:
        names = names | {best.step: [*names.get(best.step, []), f"best, {score(best.value)}"]}
    return {
        "devices": devices,
        "rate": "" if rate is None else f"{word} {short(rate, 2)}",
        "checkpoints": [(n, ", ".join(names.get(n, []))) for n in checkpoints.whole_steps()],
        "best": best and best.step,
        "abandoned": [each.curves for each in run.rewinds[-_GREY_STRETCHES:]],
        "ranks": 0 if run.manifest.is_watched else len(ranks),
        "printed": last_printed(run),
    }


def _device(number: int, ranks: Sequence[Rank]) -> _Device:
    rank, is_spread = ranks[number], len({each.host for each in ranks}) > 1
    card = rank.device_name * (len(ranks) == 1 and rank.device != "cpu")
    return _Device(
        name=" ".join(filter(None, [rank.host * is_spread, rank.device, card])),
        about=f"Rank {number}: {rank.device_name or rank.device} on {rank.host}, pid {rank.pid}",
        load=None if rank.load is None else round(rank.load, 2),
        detail=wording.memory_text(rank),
    )
