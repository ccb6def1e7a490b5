"""A slice's amplitudes as shades for the browser, and the picture that a saved notebook keeps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.annotation.slices import Slice, Slices
from livefit.labels.chunks import Bytes
from livefit.plots.classes import overlaid
from livefit.plots.panels import Panel
from livefit.plots.slices import positions_with_traces, thinned

_NO_DATA, _SAMPLED = 255, 3
_HEADROOM = 0.25  # beyond the percentiles, so that the browser can lower the contrast


class Shading:
    """One scale for all slices, so that they compare."""

    def __init__(self, slices: Slices) -> None:
        positions = positions_with_traces(slices.array, 0 if slices.shape[0] > 1 else None)
        self.position = 0 if slices.are_images else positions[0]
        seen = [slices.amplitudes(Slice(0, at)).ravel()[::7] for at in positions[:_SAMPLED]]
        finite = (values := np.concatenate(seen))[np.isfinite(values)].astype(np.float64)
        low, high = np.percentile(finite, [0.5, 99.5]) if finite.size else (0, 1)
        if slices.are_images and slices.array.dtype == np.uint8:
            low, high = 0, 255
        span = high - low or np.ptp(finite) or 1
        self._low, self._span = low - _HEADROOM * span, (1 + 2 * _HEADROOM) * span

    def shades(self, amplitudes: NDArray[Any]) -> Bytes:
        """Three channels are shown in colour, and of any other number the first."""
        shown = amplitudes if len(amplitudes) == 3 else amplitudes[:1]
        scaled = ((shown - self._low) / self._span).clip(0, 1) * (_NO_DATA - 1)
        return np.nan_to_num(np.rint(scaled), nan=_NO_DATA).astype(np.uint8)


def slice_still(
    amplitudes: NDArray[Any], layers: dict[str, Bytes], across: Any, down: Any, legend: Any
) -> Any:
    from livefit.plots.stills import plot_slices

    rows, columns = (thinned(range(size)) for size in amplitudes.shape[1:])
    part, colours = np.ix_(rows, columns), [colour for _, colour in legend]
    panels = {
        title: Panel(overlaid(amplitudes[0][part], each[part], colours))
        for title, each in layers.items()
    }
    axes = (e._replace(numbers=e.numbers[at]) for e, at in ((across, columns), (down, rows)))
    return plot_slices(panels, next(axes), next(axes), legend)
