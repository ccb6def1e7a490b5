"""The kernel's side of the charts: what lines there are, their bins, and their downloads."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from livefit.errors import LivefitError
from livefit.runs.recorded.digest import TIME
from livefit.runs.recorded.series import Series
from livefit.watching.charts import Line, chart_csv, charts_of
from livefit.watching.feed import Feed, Key
from livefit.watching.groups import MeanRun
from livefit.watching.watched_run import EpochScale, WatchedRun
from livefit.widgets.card import Message, Part

if TYPE_CHECKING:
    from livefit.plots.stills import Plot

_IN_A_STILL = 4
_DETAIL_BINS = 1536  # so that a zoom of one run costs less than 75 kB


class Plotted(NamedTuple):
    run: WatchedRun | MeanRun
    label: str
    lines: Sequence[Line]


class Curves:
    def __init__(self, part: Part) -> None:
        self._part, self._overview = part, Feed()
        self._details: list[tuple[Message, list[str], Feed]] = []
        self._runs: Mapping[str, Plotted] = {}
        self._epochs: dict[str, EpochScale] = {}
        self._described: dict[str, tuple[object, dict[str, Any]]] = {}

    def describe(self, runs: Mapping[str, Plotted]) -> dict[str, Any]:
        """Take the runs to show, by their keys, and return the charts' share of the state."""
        self._runs = runs
        state: dict[str, Any] = {}
        for key, (run, label, _) in runs.items():
            if run.ending is None or self._described.get(key, (None,))[0] != (run.ending, label):
                self._described[key] = (run.ending, label), self._describe_run(key)
            state |= self._described[key][1]
        charts = charts_of(line for each in runs.values() for line in each.lines)
        return state | {"charts": [chart._asdict() for chart in charts], "plotted": list(runs)}

    def send_bins(self) -> None:
        if news := self._overview.news(self._series()):
            self._part.send("bins", {"lines": news.lines}, news.buffers)
        for asked, charts, feed in self._details:
            is_large = asked["charts"][0] in charts
            if news := feed.news(self._series(asked["windows"], charts, has_times=is_large)):
                self._part.send("bins", {"lines": news.lines, "detail": asked["id"]}, news.buffers)

    def hear(self, message: Message) -> None:
        if message["kind"] == "detail":
            runs = min(24, len(message["windows"]))
            large, *small = message["charts"]  # the large one gets as many bins as all others
            self._details = [
                (message, charts, Feed(message["windows"], _DETAIL_BINS * runs))
                for charts in filter(None, ([large], small))
            ]
        elif message["kind"] == "csv":
            known = [(self._runs[key], name) for key, name in message["lines"] if key in self._runs]
            try:
                content = chart_csv([(each.label, each.run, name) for each, name in known])
                self._part.send("csv", {"id": message["id"]}, [content])
            except LivefitError as error:
                self._part.send("csv", {"id": message["id"], "refusal": str(error)})

    def plots(self, *, by_run: bool = False) -> list["Plot"]:
        """Return the first charts, for a still. With `by_run`, lines are labelled by their run."""
        from livefit.plots.stills import Curve, Plot

        lines = [(each, line) for each in self._runs.values() for line in each.lines]
        plots: list[Plot] = []
        for chart in charts_of(line for _, line in lines)[:_IN_A_STILL]:
            curves = [
                Curve(
                    each.label if by_run else line.label,
                    line.colour,
                    each.run.series[line.metric],
                    line.is_noisy,
                    line.is_dashed,
                    list(_edges(each.run, line).values()),
                )
                for each, line in lines
                if line.chart == chart.name
            ]
            dashes = " (validation dashed)" * (not plots and any(c.is_dashed for c in curves))
            plots.append(Plot(chart.title + dashes, curves, chart.prefers_log))
        return plots

    def _describe_run(self, key: str) -> dict[str, Any]:
        run, label, lines = self._runs[key]
        scale = self._epochs.setdefault(key, EpochScale())
        return {
            f"lines {key}": {"label": label, "lines": [line._asdict() for line in lines]},
            f"epochs {key}": scale.knots(run.series.get("epoch", Series()), run.status),
            f"marks {key}": [(step, ", ".join(words)) for step, words in run.marks().items()],
        }

    def _series(
        self, keys: Any = None, charts: Any = None, has_times: bool = True
    ) -> dict[Key, Series]:
        found: dict[Key, Series] = {}
        for key, (run, _, lines) in self._runs.items():
            if keys is None or key in keys:
                for line in (each for each in lines if charts is None or each.chart in charts):
                    found[key, line.metric] = run.series[line.metric]
                    found |= {(key, name): edge for name, edge in _edges(run, line).items()}
                if has_times:
                    found[key, TIME] = run.history.times
        return found


def _edges(run: WatchedRun | MeanRun, line: Line) -> dict[str, Series]:
    return {name: run.edges[name] for name in line.edges} if isinstance(run, MeanRun) else {}
