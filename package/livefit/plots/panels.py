"""Input, target, prediction and error, with the colour scales that the dashboard shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.colours import class_colours
from livefit.plots import classes

AMPLITUDE, MAGNITUDE, ERROR = "RdGy_r", "magma", "RdBu_r"
CLASSES, WRONG = "turbo", "coolwarm"
Scale = tuple[str, float, float]
"""A colour map, with the values at its two ends."""

_WRONG = "#ef2020"
_NARROW = 2  # samples this many times as high as wide are shown side by side


def colour_limit(values: NDArray[Any]) -> float:
    """Return a high percentile of the magnitudes, so that one spike does not wash out the rest."""
    magnitudes = np.abs(values[np.isfinite(values)].astype(np.float64))
    if magnitudes.size == 0:
        return 1.0
    return float(np.percentile(magnitudes, 99.5) or magnitudes.max() or 1)


def target_colours(values: NDArray[Any]) -> tuple[str, float, float]:
    """Return a colour map and its limits: from zero for magnitudes, symmetric for signed values."""
    limit = colour_limit(values)
    is_signed = np.any(values < -0.25 * limit)
    if is_signed:
        return AMPLITUDE, -limit, limit
    lowest = float(np.min(values, initial=limit, where=np.isfinite(values)))
    # Start from zero, unless all the values are far from it.
    return MAGNITUDE, lowest if limit / 2 < lowest < limit else 0.0, limit


@dataclass(frozen=True)
class Panel:
    values: NDArray[Any]
    """Numbers for the scale, or a finished RGBA picture."""
    scale: Scale = (CLASSES, 0, 1)
    caption: tuple[str, str] | None = None
    """For a sample that is classified whole, its true and its predicted class."""


def steady_scales(given: NDArray[Any], wanted: NDArray[Any]) -> dict[str, Scale]:
    """Choose colour scales from the input and the target only, so they stay fixed in training."""
    target = target_colours(wanted)
    limit = float(f"{(target[2] - max(target[1], 0)) / 8:.1g}")
    source = target_colours(given)
    is_alike = source[0] == target[0] and source[1] <= 0 and 0.5 < source[2] / target[2] < 2
    return {
        "input": target if is_alike and target[1] <= 0 else source,
        "target": target,
        "prediction": target,
        "error": (ERROR, -limit, limit),
    }


def preview_panels(preview: Mapping[str, NDArray[Any]]) -> dict[str, Panel]:
    """Build a preview's panels. Images are joined into one; 1-D samples stay (sample, position)."""
    if preview["target"].ndim == 1:
        return _classified(preview)
    values = {name: preview[name] for name in ("input", "target", "prediction")}
    scales = steady_scales(values["input"], values["target"])
    with np.errstate(invalid="ignore", over="ignore"):
        values["error"] = values["prediction"] - values["target"]
    if "classes" in preview:
        scales["target"] = scales["prediction"] = (CLASSES, 0, int(preview["classes"]) - 1)
        if np.array_equal(values["input"], values["target"], equal_nan=True):
            scales["input"] = scales["target"]
        values["error"], scales["error"] = np.sign(np.abs(values["error"])), (WRONG, 0, 1)
    if values["target"].ndim == 3:
        shape = values["target"].shape
        values = {name: _mosaic(samples, *shape[1:]) for name, samples in values.items()}
    else:  # widen the scale, since a line that leaves it cannot be seen at all
        cmap, low, high = scales["error"]
        scales["error"] = (cmap, 4 * low, 4 * high)
    panels = {name: Panel(values[name], scales[name]) for name in values}
    if is_overlaid(preview):
        given, table = values["input"], class_colours(len(classes.names_in(preview)))
        panels["input"] = Panel(classes.overlaid(given, np.full_like(given, -1), table))
        for name in ("target", "prediction"):
            panels[name] = Panel(classes.overlaid(given, values[name], table))
        wrong = np.where(values["error"] > 0, 0, -1)
        panels["error"] = Panel(classes.overlaid(given, wrong, [_WRONG], 0.85))
    return panels


def is_overlaid(preview: Mapping[str, NDArray[Any]]) -> bool:
    """Whether it has classes to draw over its input. An autoencoder's input is its classes."""
    given, target = preview["input"], preview["target"]
    has_classes = "classes" in preview and target.ndim == 3 and given.shape == target.shape
    return has_classes and not np.array_equal(given, target, equal_nan=True)


def _classified(preview: Mapping[str, NDArray[Any]]) -> dict[str, Panel]:
    names = classes.names_in(preview)
    rows = zip(preview["input"], preview["target"], preview["prediction"], strict=True)
    return {
        f"sample {number + 1}": Panel(
            classes.thumbnail(image),
            caption=("none" if np.isnan(true) else names[int(true)], names[int(predicted)]),
        )
        for number, (image, true, predicted) in enumerate(rows)
    }


def _mosaic(samples: NDArray[Any], rows: int, columns: int) -> NDArray[Any]:
    """Join samples with gaps between: narrow ones side by side, flat ones one below the other."""
    axis = 1 if rows >= _NARROW * columns else 0
    shown = samples[:2] if not axis and 2 * rows > columns else samples
    factor = 32 // max(shown.shape[1:])
    if factor > 1:  # so that the gap is thin
        shown = shown.repeat(factor, 1).repeat(factor, 2)
    gap = np.full_like(shown[0, :, :1] if axis else shown[0, :1], np.nan)
    return np.concatenate([part for sample in shown for part in (gap, sample)][1:], axis)
