"""The summary of an array that a notebook or a terminal shows."""

import base64
import io
import math
import zlib
from html import escape
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.source import ArraySource

_TRACES, _SAMPLES = 1024, 4096  # the most that is read of the middle section
_PIXELS = (560, 380)


def facts(array: ArraySource, sample: NDArray[Any] | None = None) -> dict[str, str]:
    """Describe an array as text by heading. Given a `sample` of its values, add their range."""
    shape = " × ".join(f"{size:,}" for size in array.shape)
    found = {"Shape": f"{shape}, {array.dtype}, {size_text(array.size * array.dtype.itemsize)}"}
    if array.axes:
        found["Axes"] = ", ".join(_axis_text(array, name) for name in array.axes)
    if array.interval_ms:
        found["Sample interval"] = f"{array.interval_ms:g} ms"
    found.update(array.details())
    if array.gaps is not None and array.gaps.any():
        found["Masked"] = f"{array.gaps.sum():,} of {array.gaps.size:,} traces are missing or dead"
    if sample is not None and (known := sample[np.isfinite(sample)]).size:
        where = "" if sample.size == array.size else " in the middle section"
        found["Range"] = f"{known.min():.5g} to {known.max():.5g}{where}"
    return found


def middle_section(array: ArraySource) -> NDArray[np.float64] | None:
    """Read a bounded part of the middle section as (trace, time), with NaN in gaps.

    Return None if reading could be slow.
    """
    if array.is_computed or not array.size:
        return None
    leading = [size // 2 for size in array.shape[:-2]]
    if array.gaps is not None and array.ndim == 3 and array.gaps[leading[0]].all():
        leading = [int(array.gaps.sum(axis=(1, 2)).argmin())]
    sides: list[slice] = []
    for size, most in zip(array.shape[::-1], (_SAMPLES, _TRACES), strict=False):
        start = max(0, (size - most) // 2)
        sides.insert(0, slice(start, min(size, start + most)))
    box = (*(slice(at, at + 1) for at in leading), *sides)
    values = np.where(array.gaps_in(box), np.nan, array.read_once(box)).astype(np.float64)
    return values.reshape(-1, values.shape[-1])


def checksum_of(array: ArraySource) -> int | None:
    """It is of the middle section, and the same for a copy in another format."""
    if (section := middle_section(array)) is None:
        return None
    return zlib.crc32((np.nan_to_num(section).astype(np.float32) + 0).tobytes())


def as_html(array: ArraySource) -> str:
    section = middle_section(array)
    cell = "padding:2px 14px 2px 0;text-align:left;vertical-align:top"
    rows = "".join(
        f'<tr style="background:none"><td style="{cell};opacity:.65;white-space:nowrap">'
        f'{escape(heading)}</td><td style="{cell}">{escape(text)}</td></tr>'
        for heading, text in facts(array, section).items()
    )
    name = array.path.name if array.path else f"An array {array.describe()}"
    if key := getattr(array, "options", {}).get("key"):
        name = f"{key} in {name}"
    picture = ""
    if section is not None:
        png = base64.b64encode(_thumbnail(array, section)).decode()
        picture = (
            f'<img alt="The middle section" src="data:image/png;base64,{png}" '
            'style="width:280px;height:190px;border-radius:4px;border:1px solid #8886;margin:0">'
        )
    return (
        '<div class="tex2jax_ignore mathjax_ignore" '
        'style="display:flex;flex-wrap:wrap;gap:8px 20px;align-items:flex-start">'
        f'{picture}<div style="flex:1;min-width:280px"><b>{escape(name)}</b>'
        f'<table style="margin:6px 0 0;font-size:inherit;table-layout:auto">{rows}</table>'
        "</div></div>"
    )


def size_text(size: float) -> str:
    size = float(f"{size:.3g}")
    power = min(4, int(math.log10(max(1, size))) // 3)
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def _axis_text(array: ArraySource, name: str) -> str:
    numbers = array.coordinates.get(name)
    if numbers is None or not len(numbers) or numbers.dtype.kind not in "iuf":
        return name
    text = f"{name} {numbers[0]:.10g} to {numbers[-1]:.10g}"
    if name == "time":
        return text + " ms" * bool(array.interval_ms)
    steps = np.diff(numbers)
    if (steps == 1).all():
        return text
    return f"{text} by {steps[0]:.6g}" if np.allclose(steps, steps[0]) else f"{text} unevenly"


def _thumbnail(array: ArraySource, section: NDArray[np.float64]) -> bytes:
    """Draw the section as a PNG, with time downwards. A single trace is drawn as a curve."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(_PIXELS[0] / 200, _PIXELS[1] / 200), dpi=200, facecolor="none")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    if len(section) > 1:
        figure.set_facecolor("#8886")  # it shows in the gaps
    known = section[np.isfinite(section)]
    if len(section) == 1:
        axes.plot(section[0], color="#3b82f6", linewidth=0.7)
    elif known.size:
        limit = float(np.percentile(np.abs(known), 99) or np.abs(known).max() or 1)
        is_signed = known.min() < -0.25 * limit
        low = -limit if is_signed else min(known.min(), 0.999 * limit)
        upright = section if array.axes[-2:-1] in (("time",), ("row",)) else section.T
        cmap = "RdGy_r" if is_signed else "magma"
        cmap = "gray" if "row" in array.axes else cmap
        axes.imshow(upright, cmap, vmin=low, vmax=limit, aspect="auto")
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=200 if len(section) == 1 else 130)
    return png.getvalue()
