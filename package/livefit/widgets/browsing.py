"""`browse`: stepping through a survey or a prediction, slice by slice."""

from typing import Any

import numpy as np
from matplotlib import colormaps

from livefit.arrays.classes import class_names
from livefit.arrays.lazy import LazyArray
from livefit.errors import DataError
from livefit.plots.axes import axes_of
from livefit.plots.classes import legend, overlaid
from livefit.plots.numbers import score
from livefit.plots.panels import AMPLITUDE, ERROR, MAGNITUDE, Panel
from livefit.plots.prediction import open_alike
from livefit.plots.slices import describe_overlay, read_slices, survey_scales, thinned, within
from livefit.plots.stills import plot_slices
from livefit.tasks.class_options import Classes
from livefit.widgets.card import Page, Part
from livefit.widgets.live import LiveWidget
from livefit.widgets.still import Still

_TITLES = {"input": "Original", "target": "Target", "prediction": "Prediction", "error": "Error"}
_MAPS = (AMPLITUDE, "gray", "gray_r", "seismic", ERROR, MAGNITUDE, "viridis")
_SHADES = 255  # odd, so that zero has the middle colour of a symmetric scale


def browse(
    original: Any,
    prediction: Any = None,
    target: Any = None,
    *,
    overlay: Any = None,
    classes: Classes = None,
) -> "Browser":
    """Step through the inlines, crosslines and time slices of a survey or a prediction.

    Only the slice on display is read. Time is the last axis, and arrays have 2 to 5 axes.

    Args:
        original: A survey, or the model's input, as an array or a file that `open_array` reads.
        prediction: The model's output, in the same form.
        target: The true values. With a prediction, the error and each slice's R² are shown too.
        overlay: Classes to draw over the survey, where 255 is none, or values such as a
            confidence. It is taken as classes if it holds whole numbers from 0 to 255.
        classes: The names of the overlay's classes. A file that `predict` wrote brings its own,
            unless it is SEG-Y that you have opened again.

    Returns:
        A browser to display in a notebook. Its `widget` can go in a layout of your own.

    Example:
        >>> target = lf.envelope(original)
        >>> browser = lf.browse(original, np.abs(original), target)
    """
    arrays = open_alike(original, prediction, target, upright=True)
    if not 2 <= arrays["Original"].ndim <= 5:
        raise DataError(
            f"browse needs arrays with 2 to 5 axes, but they have shape "
            f"{arrays['Original'].shape}. plot_prediction draws a single trace."
        )
    keys = {title: name for name, title in _TITLES.items()}
    named = {keys[title]: array for title, array in arrays.items()}
    if overlay is None:
        return Browser(named)
    named["overlay"] = open_alike(original, overlay, None, upright=True)["Prediction"]
    return Browser(named, named["overlay"].classes if classes is None else class_names(classes))


class Browser(LiveWidget):
    """The widget that `browse` returns. Display it in a notebook to see it.

    Args:
        arrays: The arrays to show, under "input" and optionally "prediction", "target" and
            "overlay".
        classes: The names of the overlay's classes.

    Example:
        >>> browser = lf.browse(original, lf.envelope(original))
    """

    _views = ("survey",)

    def __init__(self, arrays: dict[str, LazyArray], classes: list[str] | None = None) -> None:
        super().__init__()
        self._arrays, self._axes = arrays, axes_of(list(arrays.values()))
        self._shape = shape = [len(axis.numbers) for axis in self._axes]
        spatial = [0, 2, 3] if len(shape) == 4 else list(range(len(shape)))[-3:]
        self._directions = spatial if len(spatial) == 3 else []
        first = [shape[0] // 2, 0, 0][: len(shape) - 2]
        self._index: list[Any] = [*first, *map(range, shape[-2:])]
        """A number for each axis, but a range for the two that are on display."""
        axis = next(iter(self._directions), None)
        self._scales, position = survey_scales(arrays, self._index, axis)
        if axis is not None:
            self._index[axis] = position
        if "row" in arrays["input"].axes or "overlay" in arrays:
            self._scales["input"] = ("gray", *self._scales["input"][1:])
        self._trace: list[int] | None = None
        self._legend: list[tuple[str, str]] = []
        if "overlay" in arrays:
            found, self._scales["overlay"] = describe_overlay(arrays["overlay"], self._index, axis)
            self._legend = legend([*(classes or ()), *found[len(classes or ()) :]]) if found else []

    def __repr__(self) -> str:
        return f"<Browser of {' × '.join(map(str, self._shape))} samples>"

    def _build(self, card: Page) -> None:
        self._part, self._ending = Part(card, "survey"), None
        self._part.handlers |= {"slice": self._go_to, "trace": self._pick_trace}
        self._sent_trace: list[int] | None = None
        shades = np.linspace(0, 1, _SHADES)
        maps = [colormaps[name](shades, bytes=True).tobytes() for name in _MAPS]
        axes = [axis.described() for axis in self._axes]
        content = {"axes": axes, "directions": self._directions, "scales": self._scales}
        self._part.send("survey", content | {"maps": _MAPS, "legend": self._legend}, maps)

    def _go_to(self, index: list[int | list[int]]) -> None:
        self._index = [n if isinstance(n, int) else range(*n) for n in index]
        self._ending = None  # the browser waits for an answer, even to the same request

    def _pick_trace(self, index: list[int]) -> None:
        self._trace = index

    def _draw(self) -> None:
        if tuple(self._index) != self._ending:
            self._send_slices()
            self._ending = tuple(self._index)
        if self._trace != self._sent_trace and self._trace:
            self._send_trace(self._trace)
            self._sent_trace = self._trace

    def _send_slices(self) -> None:
        index = self._index
        values = {name: slice_.T for name, slice_ in read_slices(self._arrays, index).items()}
        if {"target", "prediction"} <= values.keys():
            values["error"] = values["prediction"] - values["target"]
        if "overlay" in values:  # it comes last, and has no panel
            values["overlay"] = values.pop("overlay")
        self._values = values
        shown = [n if isinstance(n, int) else (n.start, n.stop, thinned(n).step) for n in index]
        panels = [{"name": name, "title": _TITLES[name]} for name in values if name in _TITLES]
        content = {"index": shown, "panels": panels, "caption": _r_squared_text(values)}
        buffers = [each.astype("<f4").tobytes() for each in values.values()]
        self._part.send("slices", content, buffers)

    def _send_trace(self, place: list[int]) -> None:
        """Send the whole trace at `place` of each array, and its amplitude spectrum."""
        buffers, time = [], self._axes[-1]
        for array in (each for name, each in self._arrays.items() if name in _TITLES):
            key = tuple(within(array, [*place, slice(None)]))
            trace = np.asarray(array[key], np.float64)
            spectrum = amplitude_spectrum(np.nan_to_num(trace, posinf=0, neginf=0))
            if array.gaps is not None and np.broadcast_to(array.gaps, array.shape)[key].all():
                trace, spectrum = trace * np.nan, spectrum * np.nan
            buffers += [trace.astype("<f4").tobytes(), spectrum.astype("<f4").tobytes()]
        interval = time.spacing if time.unit.startswith("ms") else None
        content = {
            "index": place,
            "names": [_TITLES[name] for name in self._arrays if name in _TITLES],
            "frequencyStep": (1000 / abs(interval) if interval else 1) / len(time.numbers),
            "frequencyLabel": f"Frequency ({'Hz' if interval else 'cycles per sample'})",
        }
        self._part.send("trace", content, buffers)

    def _still(self) -> Still:
        places, sides = [], []
        for axis, n in zip(self._axes, self._index, strict=True):
            if isinstance(n, range):
                sides.append(axis.at(thinned(n)))
            elif len(axis.numbers) > 1:
                places.append(axis.place(n))
        titles, values = _TITLES | {"overlay": "Overlay"}, self._values
        panels = {titles[name]: Panel(each, self._scales[name]) for name, each in values.items()}
        if self._legend:
            colours = [colour for _, colour in self._legend]
            panels["Overlay"] = Panel(overlaid(values["input"], values["overlay"], colours))
        summary = " · ".join(filter(None, [*places, _r_squared_text(values)]))
        figure = plot_slices(panels, sides[0], sides[1], self._legend)
        return Still(summary or repr(self).strip("<>"), figure)


def amplitude_spectrum(trace: Any) -> Any:
    """Scaled so that a sine of amplitude 1 over the whole trace gives a peak of 1."""
    spectrum = np.abs(np.fft.rfft(trace)) / len(trace)
    spectrum[1 : (len(trace) + 1) // 2] *= 2
    return spectrum


def _r_squared_text(values: dict[str, np.ndarray]) -> str:
    if "error" not in values:
        return ""
    known = np.isfinite(values["error"])
    spread = values["target"][known].var() if known.any() else 0
    fit = score(1 - np.mean(values["error"][known] ** 2) / spread) if spread else "–"
    return f"R² {fit}"
