"""Zarr arrays, of format 2 or 3, in a folder or a zip file."""

import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livefit.arrays.formats.keys import choose_key
from livefit.arrays.journal import finish_cut_write
from livefit.arrays.lazy import MAIN, Box, LazyArray, StoredArray, label
from livefit.errors import DataError
from livefit.files import read_json

MARKERS = ("zarr.json", ".zarray", ".zgroup")
_OLD_DATA, _OLD_LIVE, _LIVE = "data/chunked_012", "metadata/live_mask", "trace_mask"
_MS_IN = {"s": 1000, "ms": 1}


def is_zarr(path: Path) -> bool:
    if path.is_dir():
        return any((path / marker).is_file() for marker in MARKERS)
    return _root_in_zip(path) is not None


def is_one_array(folder: Path) -> bool:
    described = read_json(folder / MARKERS[0])
    is_array = isinstance(described, dict) and described.get("node_type") == "array"
    return is_array or (folder / ".zarray").is_file()


def _root_in_zip(path: Path) -> str | None:
    """Find the store in a zip file. Zarr puts it at the top, but `zip -r` puts it in a folder."""
    with zipfile.ZipFile(path) as archive:
        places = (name.rpartition("/") for name in archive.namelist())
        folders = {folder for folder, _, name in places if name in MARKERS}
    tops = [folder for folder in folders if folder and "/" not in folder]
    if "" in folders:
        return ""
    if len(tops) == 1:
        return tops[0]
    if folders:
        raise DataError(f"{path} holds several Zarr stores, or one deep inside. Unpack it.")
    return None


class ZarrArray(StoredArray):
    def __init__(self, path: Path, key: str | None = None) -> None:
        import zarr

        finish_cut_write(path)
        root = _open(path)
        shared: Any = root.attrs if MAIN in root.attrs else {}  # the folder of a `Labels`
        if isinstance(root, zarr.Group):
            key = find_array(root, key or shared.get(MAIN) or main_array(root), str(path))
        elif key and str(key).strip("/"):
            raise DataError(f"{path} is one array, with no {key!r} inside. Leave key out.")
        else:
            key = None
        super().__init__(path, {"key": key} if key else {})
        self._array, self._pid = root[key] if key else root, os.getpid()
        self.shape, self.dtype = self._array.shape, np.dtype(self._array.dtype)
        if self.dtype.kind in "biuf":
            self.dtype = self.dtype.newbyteorder("=")
        label(self, _axis_names(self._array), {**shared, **self._array.attrs})
        self._has_own_gaps = self.gaps is not None
        if key:
            add_coordinates(self, root, key)

    def details(self) -> dict[str, str]:
        version = self._array.metadata.zarr_format
        return {"Stored as": f"Zarr {version}, in chunks of {self._array.chunks}"}

    def read(self, box: Box) -> NDArray[Any]:
        if self._pid != os.getpid():  # a fork would share the position in a zip file
            root, key = _open(self.path), self.options.get("key")
            self._array, self._pid = root[key] if key else root, os.getpid()
        try:
            values = self._array[box]
        except (RuntimeError, ValueError, EOFError) as error:
            raise DataError(f"{self.path} has a damaged chunk ({error}). Copy it again.") from error
        is_plain = self.gaps is None or self._has_own_gaps  # MDIO has NaN in gaps
        return values if is_plain else np.where(self.gaps_in(box), 0, values)


def find_array(group: Any, key: str | None, container: str) -> str:
    import zarr

    if key and isinstance(group.get(str(key).strip("/")), zarr.Array):
        return str(key).strip("/")
    members = sorted(group.members(max_depth=None), key=lambda member: member[0])
    arrays = {name: item for name, item in members if isinstance(item, zarr.Array)}
    labels = [name for name, item in arrays.items() if _axis_names(item) == [item.basename]]
    return choose_key({name: item.shape for name, item in arrays.items()}, key, container, labels)


def _axis_names(array: Any) -> list[Any]:
    """Return the axis names, from format 3's metadata or from xarray's attribute in format 2."""
    names = getattr(array.metadata, "dimension_names", None)
    return list(names or array.attrs.get("_ARRAY_DIMENSIONS", ()))


def _open(path: Path) -> Any:
    import zarr
    from zarr.storage import LocalStore, ZipStore

    store = LocalStore(path, read_only=True) if path.is_dir() else ZipStore(path, mode="r")
    try:
        return zarr.open(store, mode="r", path=None if path.is_dir() else _root_in_zip(path))
    except (ValueError, TypeError, KeyError) as error:
        raise DataError(
            f"Zarr cannot open {path}: {error}. Save it again as an array of numbers."
        ) from error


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
            is_mdio = main_array(group) is not None  # its times are in ms unless it names a unit
            factor = 1 if is_mdio and not unit else _MS_IN.get(unit)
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
    if live is not None and live.shape == array.shape[:-1]:
        gaps = ~live[...][..., None]
        array.gaps = gaps if gaps.any() else array.gaps
