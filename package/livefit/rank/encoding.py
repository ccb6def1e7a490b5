"""From a value that is logged to the files that keep it."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, PngImagePlugin

from livefit.errors import OptionError
from livefit.plots.numbers import short
from livefit.runs.recorded.media import Kind

_CHANNELS = (1, 3, 4)
_BINS = 48
_DARK = 32  # bytes below this are all but black, as a mask of classes is
_TAKEN = (
    "It takes a number, a text, an image (an array of 2 or 3 axes, or one of PIL), a matplotlib "
    "figure, an array of 1 axis for a histogram, a DataFrame, or a list of these."
)


class Encoded(NamedTuple):
    kind: Kind
    content: bytes


def encode(value: Any) -> Iterator[Encoded]:
    if isinstance(value, Encoded):
        yield value
    elif isinstance(value, str):
        yield Encoded("text", value.encode(errors="replace"))
    elif isinstance(value, Image.Image):
        yield picture(value)
    elif is_instance(value, "matplotlib.figure.Figure", "matplotlib.axes.Axes"):
        value.figure.savefig(content := BytesIO(), format="png", bbox_inches="tight")
        yield Encoded("figure", content.getvalue())
    elif is_instance(value, "pandas.DataFrame"):
        yield table(value)
    elif isinstance(value, list | tuple) and not all(map(is_number, value)):
        if all(isinstance(row, Mapping) for row in value):
            yield table(value)
        else:
            yield from (encoded for each in value for encoded in encode(each))
    else:
        yield from _of_array(value)


def is_instance(value: Any, *classes: str) -> bool:
    """Ask without importing a library that the value cannot be from."""
    paths = (each.rpartition(".") for each in classes)
    return any(isinstance(value, getattr(sys.modules.get(m), name, ())) for m, _, name in paths)


def is_number(value: Any) -> bool:
    is_real = isinstance(value, int | float | np.number | np.bool_ | np.ndarray | torch.Tensor)
    return is_real and tuple(getattr(value, "shape", ())) in ((), (1,))


def picture(image: Image.Image, caption: str = "") -> Encoded:
    notes, content = PngImagePlugin.PngInfo(), BytesIO()
    notes.add_text("Comment", caption)
    if image.mode in ("F", "I", "I;16"):
        return _of_pixels(np.asarray(image), is_torch=False)
    fitting = image if image.mode in ("L", "LA", "RGB", "RGBA") else image.convert("RGBA")
    fitting.save(content, "png", pnginfo=notes, compress_level=1)
    return Encoded("image", content.getvalue())


def histogram(edges: Sequence[float], counts: Sequence[float], not_finite: int = 0) -> Encoded:
    """Bars of unequal widths, as TensorBoard's are, are shared out among equal ones."""
    widths, bars = np.diff(edges), np.array(counts, float)
    if edges[0] == edges[-1]:
        bars = bars.sum(keepdims=True)
    elif not np.allclose(widths / widths.max(), 1):
        even = np.linspace(edges[0], edges[-1], _BINS + 1)
        bars = np.diff([0, *np.interp(even[1:], edges[1:], bars.cumsum())])
    content = {"low": float(edges[0]), "high": float(edges[-1]), "counts": bars.tolist()}
    return Encoded("histogram", json.dumps(content | {"not_finite": not_finite}).encode())


def table(rows: Any) -> Encoded:
    import pandas as pd

    frame = pd.DataFrame(rows).map(lambda cell: cell.tolist() if hasattr(cell, "tolist") else cell)
    if not isinstance(frame.index, pd.RangeIndex):
        frame = frame.reset_index(allow_duplicates=True)
    content = {"columns": list(map(str, frame.columns)), "data": frame.astype(object).to_numpy()}
    return Encoded("table", json.dumps(content, default=_plain).encode())


def _plain(value: Any) -> object:
    return value.tolist() if isinstance(value, np.ndarray) else str(value)


def _of_array(value: Any) -> Iterator[Encoded]:
    array = _as_array(value)
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2, 3, 4):
        shape = f" of shape {array.shape} and type {array.dtype}" * (array.ndim > 0)
        raise OptionError(f"log cannot show a {type(value).__name__}{shape}. {_TAKEN}")
    if array.ndim == 1:
        finite = array[np.isfinite(array)].astype(np.float64)
        low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
        margin = max(abs(low), 1) / 2 * (high - low < abs(low) * 1e-12 or high == low)
        counts, edges = np.histogram(finite, _BINS, (low - margin, high + margin))
        yield histogram(edges.tolist(), counts.tolist(), array.size - finite.size)
    elif array.size:
        for pixels in array if array.ndim == 4 else [array]:
            yield _of_pixels(pixels, is_torch=isinstance(value, torch.Tensor))


def _as_array(value: Any) -> np.ndarray:
    if isinstance(value, list | tuple):
        return np.array([float(each) for each in value])
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value)


def _of_pixels(pixels: np.ndarray, *, is_torch: bool) -> Encoded:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.shape[0] in _CHANNELS and (is_torch or pixels.shape[-1] not in _CHANNELS):
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.shape[-1] not in _CHANNELS:
        raise OptionError(
            f"An image has 1, 3 or 4 channels, first or last, but log got the shape {pixels.shape}."
            " For several grey images, log a list of them. For a histogram, flatten it."
        )
    caption, known = "", np.isfinite(pixels)
    if pixels.dtype != np.uint8 or pixels.max() < _DARK:
        pixels = pixels.astype(np.result_type(pixels, np.float32))
        finite = pixels if known.all() else pixels[known]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
        if low < 0 or high > 1:
            caption = f"{short(low, 3)} (black) to {short(high, 3)} (white)"
            pixels = (pixels.astype(np.float64) - low) / (high - low or 1)
        pixels = (np.where(known, pixels, 0) * 255).round().astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    if not known.all():
        image.putalpha(Image.fromarray(known.all(-1)).convert("L"))
        caption = ", ".join(filter(None, [caption, "clear where not finite"]))
    return picture(image, caption)
