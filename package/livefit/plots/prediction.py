"""A prediction beside its input and its target."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator
from numpy.typing import NDArray

from livefit.arrays.lazy import LazyArray
from livefit.arrays.numbers import check_choice
from livefit.arrays.opening import open_array
from livefit.arrays.placing import placed_on, rearranged
from livefit.arrays.scores import r_squared
from livefit.colours import TRAINING, VALIDATION
from livefit.errors import DataError, OptionError
from livefit.plots.axes import Axis, axes_of
from livefit.plots.figures import InlineFigure
from livefit.plots.panels import AMPLITUDE, ERROR, colour_limit, target_colours
from livefit.plots.slices import positions_with_traces

_TRACE_SAMPLES = 300
_SCORED_SAMPLES = 2**25
_TRACE_STYLES = {
    "Original": ("0.55", 0.9, 1),
    "Target": (TRAINING, 2.6, 0.6),
    "Prediction": (VALIDATION, 1.2, 1),
}


def plot_prediction(
    original: Any,
    prediction: Any,
    target: Any = None,
    *,
    section: int | None = None,
    trace: int | None = None,
    time_axis: int = -1,
) -> Figure:
    """Plot one section of a prediction beside its input, and one trace of that section.

    Args:
        original: The model's input, as an array or a path.
        prediction: The model's output for it.
        target: The true values. They add an error panel and R² over the whole arrays, which for
            large arrays is estimated from evenly spread samples.
        section: The index of the section to draw. The default is the middle one that exists.
        trace: The index of the trace to draw, with the same default.
        time_axis: The time axis, -1 or -2. Time is drawn downwards.

    Returns:
        A matplotlib figure.

    Example:
        >>> figure = lf.plot_prediction(original, np.abs(original), lf.envelope(original))
    """
    arrays = open_alike(original, prediction, target, upright=time_axis == -1)
    check_choice("time_axis", time_axis, -1, -2)
    source = arrays["Original"]
    if section is None and source.ndim > 2:
        section = positions_with_traces(source, 0)[0]
    section = _index_or_middle("section", section, source.shape[0] if source.ndim > 2 else 1)
    panels = {name: _section(array, section, time_axis) for name, array in arrays.items()}
    live = np.flatnonzero(np.isfinite(panels["Original"]).any(1))
    if trace is None and len(live):
        trace = int(live[len(live) // 2])
    trace = _index_or_middle("trace", trace, len(panels["Original"]))
    described = axes_of(list(arrays.values()), time_axis if source.ndim > 1 else -1)
    across, time = [Axis("Trace", "index", np.arange(1)), *described][-2:][:: 2 * time_axis + 3]

    figure = InlineFigure(figsize=(12, 7), dpi=100, layout="constrained")
    upper, lower = figure.subfigures(2, 1, squeeze=False, height_ratios=(2.7, 1)).flat
    axes = upper.subplots(1, 2 if target is None else 4, sharex=True, sharey=True)
    limit = colour_limit(panels["Original"])
    image = _draw(axes[0], "Original", panels["Original"], across, AMPLITUDE, -limit, limit)
    bar: dict[str, Any] = {"location": "bottom", "pad": 0.02}
    upper.colorbar(image, ax=axes[0], ticks=MaxNLocator(3, symmetric=True), **bar)
    number_axis(axes[0].yaxis, time, 8)
    axes[0].axvline(trace, color=VALIDATION, linewidth=0.9, linestyle="--")

    names = list(panels)[1:]
    scale = target_colours(panels[names[0]])
    for axis, name in zip(axes[1:], names, strict=False):
        image = _draw(axis, name, panels[name], across, *scale)
    upper.colorbar(image, ax=list(axes[1:3]), aspect=20 * len(names), **bar)

    title = described[0].place(section) if source.ndim > 2 else ""
    if target is not None:
        error = panels["Prediction"] - panels["Target"]
        limit = colour_limit(error)
        image = _draw(axes[3], "Error (prediction − target)", error, across, ERROR, -limit, limit)
        upper.colorbar(image, ax=axes[3], ticks=MaxNLocator(3, symmetric=True), **bar)
        is_large = arrays["Target"].size > _SCORED_SAMPLES
        fit = r_squared(arrays["Prediction"], arrays["Target"], spread_over=_SCORED_SAMPLES)
        score = f"R² {'≈' if is_large else '='} {fit:.4f}"
        title = f"{score} over all sections  ·  {title}" if title else score
    if title:
        figure.suptitle(title, fontweight="bold", parse_math=False)
    trace_axis = lower.subplots()
    _draw_trace(trace_axis, {name: panel[trace] for name, panel in panels.items()}, time)
    trace_axis.set_title(across.place(trace), parse_math=False, loc="left", fontsize="medium")
    return figure


def open_alike(
    original: Any, prediction: Any, target: Any, *, upright: bool = False
) -> dict[str, LazyArray]:
    """Open the arrays, check that they cover the same samples, and return them by title.

    With `upright`, the rows of images come last, since that axis is drawn downwards.
    """
    given = {"Original": original, "Target": target, "Prediction": prediction}
    arrays = {name: open_array(array) for name, array in given.items() if array is not None}
    source = arrays["Original"]
    for name, array in arrays.items():
        if "channel" in source.axes and array.ndim < source.ndim == 4:  # the masks of colour images
            order: Any = [0, None, 1, 2] if array.ndim == 3 else [None, None, 0, 1]
            arrays[name] = rearranged(array, order, ())
        elif array is not source and "row" not in source.axes:
            arrays[name] = placed_on(array, source)
    shapes = {name.lower(): array.shape for name, array in arrays.items()}
    layouts = {((s[0], 0, *s[2:]) if len(s) > 3 else s) for s in shapes.values()}  # channels aside
    outputs = {shape for name, shape in shapes.items() if name != "original"}
    if len(layouts) > 1 or len(outputs) > 1:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise DataError(f"The shapes differ: {listed}. Pass arrays that cover the same samples.")
    if math.prod(shapes["original"]) == 0:
        raise DataError(f"There is nothing to plot: the arrays have shape {shapes['original']}.")
    if upright and "row" in source.axes:
        order = [*range(source.ndim - 2), source.ndim - 1, source.ndim - 2]
        axes = tuple(source.axes[axis] for axis in order)
        return {name: rearranged(array, order, axes) for name, array in arrays.items()}
    return arrays


def number_axis(drawn: Any, axis: Axis, ticks: int) -> None:
    """Label an image's axis, which counts positions, with the coordinates at those positions."""
    numbers, spacing = axis.numbers.astype(np.float64), axis.spacing
    is_whole = spacing is None or bool((numbers % 1 == 0).all())
    locator = MaxNLocator(ticks, integer=is_whole, steps=[1, 2, 5, 10], min_n_ticks=1)
    if spacing:
        values = np.array(locator.tick_values(numbers.min(), numbers.max()))
        places = (values - numbers[0]) / spacing
    else:
        places = np.array(locator.tick_values(0, len(numbers) - 1))
    inside = places[(places > -1e-6) & (places < len(numbers) - 1 + 1e-6)]
    drawn.set_major_locator(FixedLocator(inside.tolist()))
    positions = np.arange(len(numbers))
    drawn.set_major_formatter(
        FuncFormatter(lambda place, _: f"{np.interp(place, positions, numbers):.10g}")
    )
    drawn.set_label_text(axis.label, parse_math=False)


def _index_or_middle(name: str, number: int | None, count: int) -> int:
    if number is None:
        return count // 2
    if not -count <= number < count:
        raise OptionError(f"There is no {name} {number}. Choose one from 0 to {count - 1}.")
    return int(number) % count


def _section(array: LazyArray, number: int, time_axis: int) -> NDArray[np.float64]:
    """Read one section's first channel as (trace, time), with NaN in gaps."""
    index = (number, *[0] * array.ndim)[: max(0, array.ndim - 2)]
    values = np.atleast_2d(array[index]).astype(np.float64)
    if array.gaps is not None:
        values[np.atleast_2d(np.broadcast_to(array.gaps, array.shape)[index])] = np.nan
    return values if time_axis == -1 else values.T


def _draw(
    axis: Axes, title: str, values: Any, across: Axis, cmap: str, low: float, high: float
) -> AxesImage:
    axis.set_title(title)
    number_axis(axis.xaxis, across, 5)
    return axis.imshow(values.T, cmap, vmin=low, vmax=high, aspect="auto")


def _draw_trace(axis: Axes, traces: dict[str, NDArray[np.float64]], time: Axis) -> None:
    """Draw only the strongest part of a trace, since over a long one the curves blur together."""
    length = min(_TRACE_SAMPLES, len(time.numbers))
    energy = np.convolve(np.nan_to_num(traces["Original"]) ** 2, np.hanning(length), "valid")
    window = slice(int(energy.argmax()), int(energy.argmax()) + length)
    for name, values in traces.items():
        colour, width, alpha = _TRACE_STYLES[name]
        axis.plot(time.numbers[window], values[window], label=name, c=colour, lw=width, alpha=alpha)
    axis.margins(x=0)
    axis.set_xlabel(time.label, parse_math=False)
    axis.set_ylabel("Amplitude")
    axis.spines[["top", "right"]].set_visible(False)
    axis.legend(ncols=3, frameon=False, loc="lower right", bbox_to_anchor=(1, 0.95))
