"""What an MDIO store, or any other that xarray wrote, says of its main array's axes."""

from typing import Any

import numpy as np

from livefit.arrays.lazy import LazyArray

_OLD_DATA, _OLD_LIVE, _LIVE = "data/chunked_012", "metadata/live_mask", "trace_mask"
_MS_IN = {"s": 1000, "ms": 1}


def main_array(group: Any) -> str | None:
    """MDIO 1 names it in an attribute, and MDIO 0 has it in a fixed place."""
    named = group.attrs.get("attributes")
    if isinstance(named, dict) and (name := named.get("defaultVariableName")):
        return str(name)
    return _OLD_DATA if "dimension" in group.attrs and _OLD_DATA in group else None


def add_coordinates(array: LazyArray, group: Any, key: str) -> None:
    factor: float | None = None
    if key == _OLD_DATA and isinstance(listed := group.attrs.get("dimension"), list):
        found = {
            each["name"].replace("sample", "time"): np.array(each["coords"]) for each in listed
        }
        array.axes, factor = tuple(found), 1
    else:
        folder = key.rpartition("/")[0]
        stored = {name: group.get(f"{folder}/{name}".lstrip("/")) for name in array.axes}
        stored = {name: each for name, each in stored.items() if hasattr(each, "shape")}
        found = {name: each[...] for name, each in stored.items()}
        if "time" in stored:
            attributes = stored["time"].attrs
            unit = (attributes.get("unitsV1") or {}).get("time") or attributes.get("units")
            factor = _MS_IN.get(unit) if unit else 1 if main_array(group) else None
    sizes = dict(zip(array.axes, array.shape, strict=False))
    array.coordinates = dict(array.coordinates) | {
        name: each * (factor or 1) if name == "time" else each
        for name, each in found.items()
        if each.shape == (sizes[name],) and each.dtype.kind in "iuf"
    }
    if factor and len(times := array.coordinates.get("time", ())) > 1:
        steps = np.diff(times)
        array.interval_ms = float(steps[0]) if np.allclose(steps, steps[0]) else None
    live = group.get(_OLD_LIVE if key == _OLD_DATA else _LIVE) if main_array(group) == key else None
    if live is not None and live.shape == array.shape[:-1] and not (is_live := live[...]).all():
        array.gaps = ~is_live[..., None]
