"""Cutting validation and test data as `predict` will cut arrays for a model."""

from copy import deepcopy
from typing import Any

import torch
from torch.utils.data import ConcatDataset

from livefit.hooks import Geometry, call_hook
from livefit.models.modes import evaluating
from livefit.tasks.surveys import parts_of


def as_held_out(model: Any, data: Any, geometry: Geometry | None, *, marks_gaps: bool) -> Any:
    """Data that is not ours, or whose masks are not NaN, stays as it is."""
    parts = parts_of(data)
    cuttings = [call_hook(part, "cutting", geometry and geometry.dims) for part, _ in parts]
    if not all(cuttings):
        return data
    if geometry is None:
        sample = parts[0][0][0][0]
        sizes = {each.space for each in cuttings} - {each.shape for each in cuttings}
        if all(_keeps_size(model, len(sample), size) for size in sorted(sizes)[:2]):
            geometry = Geometry(sample.ndim - 1, len(sample))
        elif not (model.classes or model._is_distance):
            return data  # its loss may not take the NaN that keeps a sample from counting twice
    cut = [call_hook(part, "held_out", indices, geometry, marks_gaps) for part, indices in parts]
    if not all(cut):
        return data
    return cut[0] if len(cut) == 1 else ConcatDataset(cut)


def _keeps_size(model: Any, channels: int, size: tuple[int, ...]) -> bool:
    """Try it without any values, which costs nothing and leaves the model as it is."""
    try:
        with evaluating(trial := deepcopy(model).to("meta")):
            return trial(torch.empty(1, channels, *size, device="meta")).shape[2:] == size
    except Exception:  # whatever a user's network raises, it is then given the dataset's patches
        return False
