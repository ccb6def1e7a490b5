"""What the widgets show, as figures that can be read at a width of 600 pixels."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from livefit.plots.axes import Axis
from livefit.plots.figures import InlineFigure
from livefit.plots.numbers import short
from livefit.plots.panels import Panel
from livefit.plots.prediction import number_axis
from livefit.plots.thinning import bin_width, smoothed, summarise
from livefit.runs.recorded.series import Series

_INK, _WIDTH, _DPI, _POINTS = "#444444", 6.2, 120, 9
_BINS, _SMOOTHING, _IN_LEGEND, _DOTTED, _BLOWN_UP = 256, 0.6, 10, 40, 20


class Curve(NamedTuple):
    label: str
    colour: str
    series: Series
    is_noisy: bool
    is_dashed: bool
    edges: Sequence[Series] = ()
    """For a mean of several runs, the lower and the upper edge of its band."""


class Plot(NamedTuple):
    title: str
    curves: Sequence[Curve]
    prefers_log: bool
    abandoned: Sequence[Sequence[tuple[int, float | None]]] = ()
    """The steps and values of each stretch that a rewind has left behind."""


def plot_run(
    plots: Sequence[Plot],
    marks: Mapping[int, list[str]],
    panels: Mapping[str, Panel],
    *,
    lines: bool = False,
    legend: Sequence[tuple[str, str]] = (),
) -> Figure:
    """Plot one chart across, the others below it, and then the panels.

    With `lines`, the panels hold 1-D samples.
    """
    heights = [2.4, *[1.35] * (len(plots) > 1), *[1.9] * bool(panels)]
    figure = new_figure(sum(heights))
    rows = iter(figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat)
    lead = next(rows).subplots()
    _draw_plot(lead, plots[0], ticks=6)
    _draw_marks(lead, marks)
    _draw_legend(lead, len(plots[0].curves))
    lead.set_xlabel("step", fontsize=_POINTS, color=_INK, labelpad=1)
    if others := plots[1:]:
        axes = next(rows).subplots(1, len(others), squeeze=False).flat
        for axis, plot in zip(axes, others, strict=True):
            _draw_plot(axis, plot, ticks=3)
    if panels:
        shape = (2, 2) if lines else (1, len(panels))
        row = next(rows)
        _draw_panels(row.subplots(*shape, squeeze=False).flat, panels, lines=lines)
        _draw_classes(row, legend)
    return figure


def plot_slices(
    panels: Mapping[str, Panel], across: Axis, down: Axis, legend: Sequence[tuple[str, str]] = ()
) -> Figure:
    figure = new_figure(3.6)
    axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axis, image in zip(axes, _draw_panels(axes, panels, lines=False), strict=True):
        axis.set_axis_on()
        number_axis(axis.xaxis, across, 8 // len(panels))
        axis.tick_params(labelsize=_POINTS - 1, colors=_INK)
        if np.ndim(image.get_array()) == 3:  # a finished picture
            continue
        bar = figure.colorbar(image, location="bottom", pad=0.02, ticks=list(image.get_clim()))
        bar.ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: short(value, 2)))
        for label, side in zip(bar.ax.get_xticklabels(), ("left", "right"), strict=False):
            label.set(horizontalalignment=side)
        bar.ax.tick_params(labelsize=_POINTS - 1, colors=_INK)
    _draw_classes(figure, legend)
    number_axis(axes[0].yaxis, down, 6)
    for label in (axes[0].yaxis.label, *(axis.xaxis.label for axis in axes)):
        label.set(fontsize=_POINTS, color=_INK)
    return figure


def new_figure(height: float) -> Figure:
    return InlineFigure((_WIDTH, height), _DPI, layout="constrained", facecolor="white")


def _draw_plot(axis: Axes, plot: Plot, ticks: int) -> None:
    is_positive = True
    for curve in plot.curves:
        count = len(curve.series)
        bins = summarise(curve.series, 0, count, bin_width(count, _BINS))
        is_positive &= not (bins.lows <= 0).any()
        faint: dict[str, Any] = {"color": curve.colour, "alpha": 0.25, "linewidth": 0.6}
        smoothing = _SMOOTHING if curve.is_noisy else 0
        if curve.edges:
            edges = (summarise(each, 0, count, bin_width(count, _BINS)) for each in curve.edges)
            lower, upper = (smoothed(each, smoothing) for each in edges)
            axis.fill_between(bins.steps, lower, upper, **faint)
        elif len(plot.curves) <= _IN_LEGEND and (curve.is_noisy or count > _BINS):
            axis.fill_between(bins.steps, bins.lows, bins.highs, **faint)
        trend = smoothed(bins, smoothing)
        is_dotted = count == 1 or (count <= _DOTTED and not curve.is_noisy)
        style = "." * is_dotted + ("--" if curve.is_dashed else "-")
        axis.plot(bins.steps, trend, style, color=curve.colour, lw=1.3, ms=4, label=curve.label)
    low, high = axis.dataLim.intervaly
    first = np.nanmax([0, *(abs(curve.series.values[0]) for curve in plot.curves)])
    is_cut = plot.prefers_log and len(plot.curves) > 2 and high > _BLOWN_UP * first > low
    high = _BLOWN_UP * first if is_cut else high
    is_log = plot.prefers_log and is_positive and high > 5 * low > 0
    axis.set_yscale("log" if is_log else "linear")
    if is_cut:  # one run that blows up would flatten all others
        axis.set_ylim(low - abs(low) / 10, high)
    for stretch in plot.abandoned:  # often a blow-up, which must not set the scale
        axis.set_ylim(axis.get_ylim())
        axis.plot(*np.array(stretch, float).T, color="#aaaaaa", linewidth=1, zorder=1.8)
    style_axes(axis, plot.title, ticks, is_log=is_log)
    axis.set_xlim(0, None)


def style_axes(axis: Axes, title: str, ticks: int, *, is_log: bool = False) -> None:
    if is_log:
        low, high = axis.get_ylim()
        axis.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 70 * low else (1,)))
        axis.yaxis.set_minor_formatter(NullFormatter())
    else:
        axis.yaxis.set_major_locator(MaxNLocator(ticks))
    axis.xaxis.set_major_locator(MaxNLocator(ticks, integer=True, steps=[1, 2, 5, 10]))
    for each in (axis.xaxis, axis.yaxis):
        each.set_major_formatter(FuncFormatter(lambda value, _: short(value, 6)))
    axis.set_title(title, loc="left", fontsize=_POINTS + 1, color="black", parse_math=False)
    axis.set_facecolor("white")
    axis.tick_params(which="both", length=0, labelsize=_POINTS, colors=_INK)
    axis.grid(color="#e5e5e5")
    axis.spines[:].set_visible(False)


def _draw_legend(axis: Axes, curves: int) -> None:
    by_colour = {line.get_color(): line for line in reversed(axis.lines[:curves])}
    lines = list(by_colour.values())[::-1]
    if 0 < len(lines) <= _IN_LEGEND:
        style: dict[str, Any] = {"fontsize": _POINTS, "labelcolor": _INK, "edgecolor": "none"}
        labels = [f" {line.get_label()}" for line in lines]  # a leading _ would hide it
        legend = axis.legend(lines, labels, facecolor="white", ncols=1 + len(lines) // 6, **style)
        for text in legend.get_texts():
            text.set_parse_math(False)


def _draw_marks(axis: Axes, marks: Mapping[int, list[str]]) -> None:
    """A label that would overlap a later one is left out."""
    end = free = axis.get_xlim()[1]
    style: dict[str, Any] = {"fontsize": _POINTS - 1, "color": _INK, "parse_math": False}
    for step in sorted(marks, reverse=True):
        axis.axvline(step, color="#999999", linewidth=0.8, linestyle=":")
        if step <= free:
            label, place = ", ".join(marks[step][-2:])[:30], axis.get_xaxis_transform()
            axis.text(step, 1, label, transform=place, rotation=90, ha="right", va="top", **style)
            free = step - end / 30


def _draw_classes(figure: Any, legend: Sequence[tuple[str, str]]) -> None:
    if 0 < len(legend) <= 2 * _IN_LEGEND:
        patches = [Patch(color=colour, label=f" {name[:18]}") for name, colour in legend]
        style = {"fontsize": _POINTS - 1, "frameon": False, "handlelength": 0.8, "labelcolor": _INK}
        drawn = figure.legend(handles=patches, loc="outside lower center", ncols=5, **style)
        for text in drawn.get_texts():
            text.set_parse_math(False)


def _draw_panels(axes: Any, panels: Mapping[str, Panel], *, lines: bool) -> list[Any]:
    images = []
    for axis, (title, panel) in zip(axes, panels.items(), strict=True):
        cmap, low, high = panel.scale
        if lines:
            joined = np.pad(panel.values, ((0, 0), (0, 8)), constant_values=np.nan).ravel()
            axis.plot(joined, color=_INK, linewidth=0.8)
            axis.set_ylim(low, high)
        else:
            images.append(axis.imshow(panel.values, cmap, vmin=low, vmax=high, aspect="auto"))
        style: dict[str, Any] = {"fontsize": _POINTS + 1, "color": "black", "parse_math": False}
        if panel.caption:
            true, predicted = panel.caption
            title = predicted[:11] + f"\nis {true[:9]}" * (true != predicted)
            style |= {"fontsize": _POINTS - 1, "color": "black" if true == predicted else "#dc2626"}
            axis.set_aspect("equal")
        axis.set_title(title, loc="left", pad=3, **style)
        axis.set_axis_off()
    return images
