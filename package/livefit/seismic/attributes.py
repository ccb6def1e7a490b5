"""Attributes of whole traces, computed as they are read."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.lazy import LazyArray
from livefit.arrays.numbers import is_whole
from livefit.errors import OptionError
from livefit.seismic.envelopes import Envelope, envelope

_NAMES = ("envelope", "phase", "frequency", "rms")


def attribute(array: Any, name: str, axis: int = -1, *, window: int = 11) -> LazyArray:
    """Compute a seismic attribute lazily, from whole traces, and cache what is read.

    Args:
        array: The amplitudes, as an array or a path.
        name: "envelope"; "phase", the instantaneous phase in radians; "frequency", the
            instantaneous frequency, in Hz if the array has a sample interval and otherwise in
            cycles per sample; or "rms", the root mean square amplitude.
        axis: The time axis.
        window: For "rms", the odd number of samples around each sample that it is taken over.

    Returns:
        A lazy array of the same shape.

    Example:
        >>> lf.attribute(original, "phase")[0].shape
        (16, 32)
    """
    if name not in _NAMES:
        raise OptionError(f"The attributes are {', '.join(_NAMES)}, and not {name!r}.")
    if not (is_whole(window) and window % 2):
        raise OptionError(f"window is an odd number of samples, but is {window!r}.")
    whole: Any = envelope(array, axis)
    return whole if name == "envelope" else Attribute(whole.source, whole.axis, name, int(window))


class Attribute(Envelope):
    def __init__(self, source: LazyArray, axis: int, name: str, window: int) -> None:
        super().__init__(source, axis)
        self._window = window
        self.name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(attribute, window=self._window), (self.source, self.name, self.axis)

    def details(self) -> dict[str, str]:
        units = {"phase": "radians", "frequency": "Hz" if self.interval_ms else "cycles per sample"}
        return super().details() | ({"Unit": units[self.name]} if self.name in units else {})

    def _of_traces(self, values: NDArray[Any]) -> NDArray[Any]:
        from scipy.ndimage import convolve1d
        from scipy.signal import hilbert

        if self.name == "rms":  # a running sum would leave a loud event's rounding in what follows
            sums = (
                convolve1d(e, np.ones(self._window), self.axis, mode="constant")
                for e in (values**2, np.ones_like(values))
            )
            return np.sqrt(np.divide(*sums))
        phase = np.angle(hilbert(values, axis=self.axis))
        if self.name == "phase" or values.shape[self.axis] < 2:
            return phase * (self.name == "phase")
        cycles = np.gradient(np.unwrap(phase, axis=self.axis), axis=self.axis) / (2 * np.pi)
        return cycles * (1000 / self.interval_ms if self.interval_ms else 1)
