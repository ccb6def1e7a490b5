"""The kernel's side of the charts: what lines there are, their bins, and their downloads."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from livefit.errors import LivefitError
from livefit.runs.recorded.digest import TIME
from livefit.runs.recorded.series import Series
from livefit.runs.rewinds import Rewind
from livefit.watching.charts import Line, chart_csv, charts_of
from livefit.watching.feed import Feed, Key, Windows
from livefit.watching.groups import MeanRun
from livefit.watching.watched_run import EpochScale, WatchedRun
from livefit.widgets.card import Part

if TYPE_CHECKING:
    from livefit.plots.stills import Plot

_IN_A_STILL = 4
_DETAIL_BINS = 1536  # so that a zoom of one run costs less than 75 kB
_REPORT_BINS = 2**14  # a zoom gets no finer ones there


class Plotted(NamedTuple):
    run: WatchedRun | MeanRun
    label: str
    lines: Sequence[Line]


class _Zoom(NamedTuple):
    id: str
    charts: list[str]
    feed: Feed
    has_times: bool


class Curves:
    def __init__(self, part: Part) -> None:
        self._part = part
        self._overview = Feed(None, part.room // 64, _REPORT_BINS) if part.room else Feed()
        self._zooms: list[_Zoom] = []
        self._runs: Mapping[str, Plotted] = {}
        self._epochs: dict[str, EpochScale] = {}
        self._described: dict[str, tuple[object, dict[str, object]]] = {}
        part.handlers |= {"detail": self._zoom, "csv": self._send_csv}

    def describe(self, runs: Mapping[str, Plotted]) -> dict[str, object]:
        """Take the runs to show, by their keys, and return the charts' share of the state."""
        self._runs = runs
        state: dict[str, object] = {}
        for key, (run, label, _) in runs.items():
            if run.ending is None or self._described.get(key, (None,))[0] != (run.ending, label):
                self._described[key] = (run.ending, label), self._describe_run(key)
            state |= self._described[key][1]
        charts = charts_of(line for each in runs.values() for line in each.lines)
        return state | {"charts": [chart._asdict() for chart in charts], "plotted": list(runs)}

    def send_bins(self) -> None:
        if news := self._overview.news(self._series()):
            self._part.send("bins", {"lines": news.lines}, news.buffers)
        for zoom in self._zooms:
            if news := zoom.feed.news(self._series(zoom)):
                self._part.send("bins", {"lines": news.lines, "detail": zoom.id}, news.buffers)

    def _zoom(self, id: str, charts: list[str], windows: Windows) -> None:
        """The large chart comes first, and gets as many bins as all others."""
        budget = _DETAIL_BINS * min(24, len(windows))
        self._zooms = [
            _Zoom(id, charts[:1], Feed(windows, budget), has_times=True),
            _Zoom(id, charts[1:], Feed(windows, budget), has_times=False),
        ]

    def _send_csv(self, id: str, lines: list[Key]) -> None:
        known = [(self._runs[key], name) for key, name in lines if key in self._runs]
        try:
            content = chart_csv([(each.label, each.run, name) for each, name in known])
            self._part.send("csv", {"id": id}, [content])
        except LivefitError as error:
            self._part.send("csv", {"id": id, "refusal": str(error)})

    def plots(self, *, by_run: bool = False, rewinds: Sequence[Rewind] = ()) -> list["Plot"]:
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
            metrics = [line.metric for _, line in lines if line.chart == chart.name]
            abandoned = [
                each.curves[name] for each in rewinds for name in each.curves.keys() & metrics
            ]
            plots.append(Plot(chart.title + dashes, curves, chart.prefers_log, abandoned))
        return plots

    def _describe_run(self, key: str) -> dict[str, object]:
        run, label, lines = self._runs[key]
        scale = self._epochs.setdefault(key, EpochScale())
        return {
            f"lines {key}": {"label": label, "lines": [line._asdict() for line in lines]},
            f"epochs {key}": scale.knots(run.series.get("epoch", Series()), run.status),
            f"marks {key}": [(step, ", ".join(words)) for step, words in run.marks().items()],
        }

    def _series(self, zoom: _Zoom | None = None) -> dict[Key, Series]:
        found: dict[Key, Series] = {}
        for key, (run, _, lines) in self._runs.items():
            if zoom and key not in zoom.feed.windows:
                continue
            for line in lines:
                if zoom is None or line.chart in zoom.charts:
                    found[key, line.metric] = run.series[line.metric]
                    found |= {(key, name): edge for name, edge in _edges(run, line).items()}
            if zoom is None or zoom.has_times:
                found[key, TIME] = run.times
        return found


def _edges(run: WatchedRun | MeanRun, line: Line) -> dict[str, Series]:
    return {name: run.edges[name] for name in line.edges} if isinstance(run, MeanRun) else {}
