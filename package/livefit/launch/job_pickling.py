"""How a job is pickled so that it outlasts a move of livefit's modules, with arrays outside it."""

import pickle
from collections.abc import Callable
from functools import lru_cache, partial
from inspect import ismodule
from itertools import chain, count, filterfalse
from mmap import mmap
from pathlib import Path
from pkgutil import resolve_name
from types import FunctionType, ModuleType
from typing import IO, Any

import numpy as np
import torch

import livefit
from livefit.caller import is_users_file
from livefit.hooks import call_hook
from livefit.imports import is_findable
from livefit.launch.array_store import LARGE_BYTES, ArrayStore
from livefit.lightning_packages import classes
from livefit.pickling.compat import bytes_of_storage, is_being_imported, memory_of, storage_of
from livefit.pickling.culprit import find_culprit
from livefit.pickling.picklers import Pickler, Unpickler
from livefit.rank.compat.logger_internals import without_connection
from livefit.rank.resuming.frozen_weights import Stored, is_dense
from livefit.runs import data_files
from livefit.runs.code import CodeRecord, describe_code, module_of
from livefit.runs.upgrade import upgraded_key

_SMALL_BYTES = 512  # a reference to less would take as much room in the pickle
_MAPPED_AT_MOST = 256  # each map holds a descriptor, and a process may have only 1,024
_GPU_ELSEWHERE = torch.device("cpu")
"""It stands for a GPU in a process that has none, and is a GPU again in a job that that writes."""
# The private classes that our public ones hold. Stored runs use these names, so never drop one.
_PARTS = {
    "Channels": "livefit.arrays.channels",
    "HeldOut": "livefit.datasets.held_out",
    "Sight": "livefit.models.networks.sight",
    "Zeros": "livefit.models.networks.gaps",
    "read_axis_of": "livefit.models.classes.inputs",
    "read_record_of": "livefit.models.networks.sight",
    "take_planned_shape": "livefit.models.unet_tasks",
    "upgrade_weights": "livefit.models.upgrade",
    "ClassNetwork": "livefit.models.networks.classes",
    "ClassOptions": "livefit.tasks.class_options",
    "ClassScaling": "livefit.models.classes.inputs",
    "ClassTask": "livefit.tasks.classes",
    "PaintedPatches": "livefit.annotation.patches",
    "WeightPublisher": "livefit.annotation.publishing",
    "ResidualBlock": "livefit.models.networks.classes",
    "TimeAxis": "livefit.models.classes.inputs",
    "RegressionScores": "livefit.tasks.regression",
    "Scaling": "livefit.models.scaling",
    "Subset": "livefit.datasets.base",
    "UNetConfig": "livefit.models.networks.config",
    "UNetNetwork": "livefit.models.networks.unet",
    "WindowReader": "livefit.datasets.periodic.windows",
    "make_from_config": "livefit.cli.config.experiment",
}


Key = tuple[Any, ...]
"""What a pickle holds in place of an object: its kind, a name, and for an array how to read it."""


class References:
    """Give a pickler the keys to store for livefit's own names, GPUs and arrays."""

    def __init__(self, store: ArrayStore | None = None) -> None:
        """Without a `store`, arrays stay in the pickle."""
        self._store = store
        self.maps_arrays = False
        """Whether the reader maps large arrays. A model's are copied, as it outlives the run."""
        self.names_files = False
        """Whether a read-only map of a file is stored as that file's name, and not as a copy."""
        self.paths: dict[str, None] = {}
        """The texts and paths that were met, since they may name data files."""
        self.notes_paths_until: object = None
        self._trainers = classes("Trainer")
        self._trained: set[object] = set()
        self._written: dict[object, tuple[Any, Key]] = {}

    def __call__(self, item: Any) -> Key | None:
        if self.notes_paths_until is not None:
            if item is self.notes_paths_until or len(self.paths) > data_files.LIMIT:
                self.notes_paths_until = None
            elif isinstance(item, str | Path) and str(item):
                self.paths[str(item)] = None
        if self._store and type(item) in (np.ndarray, np.memmap, torch.Tensor):
            return self._set_aside(self._store, item)
        if self._store and (memory := memory_of(item)):
            return self._set_storage_aside(self._store, item, memory)
        if type(item) is torch.device and (item.type == "cuda" or item is _GPU_ELSEWHERE):
            return "gpu", str(item)
        if isinstance(item, self._trainers):  # a data module or a callback may still hold one
            return "trainer", ""
        is_ours = isinstance(item, type | FunctionType) and _is_livefits(item)
        name = item.__qualname__ if is_ours else None
        public = getattr(livefit, str(name)) if name in livefit.__all__ else None
        is_public = public and public.__module__ == item.__module__  # `norms.log` is not `log`
        return ("livefit", name) if name in _PARTS or is_public else None

    def note_trained(self, model: torch.nn.Module) -> None:
        """Keep its trained weights out of the packs, so that runs can share the frozen ones."""
        trained = (each for each in model.parameters() if each.requires_grad and is_dense(each))
        self._trained = {memory_of(storage_of(each)) for each in trained}

    def frozen_weights(self, model: torch.nn.Module) -> dict[str, Stored]:
        """Say where the model's frozen weights and its buffers were written."""
        found = {}
        weights = model.named_parameters(remove_duplicate=False)
        for name, weight in chain(weights, model.named_buffers(remove_duplicate=False)):
            is_frozen = is_dense(weight) and not weight.requires_grad
            if is_frozen and (written := self._written.get(memory_of(storage_of(weight)))):
                _, file, offset, *_ = written[1]
                offset += weight.storage_offset() * weight.element_size()
                found[name] = Stored.of(weight, file, offset)
        return found

    def _set_aside(self, store: ArrayStore, item: Any) -> Key | None:
        if id(item) in self._written:
            return self._written[id(item)][1]
        if self.names_files and _is_whole_map(item):
            self.paths[file := str(item.filename)] = None
            return "map", file, item.offset, item.dtype, item.shape, item.flags.fnc
        is_tensor = isinstance(item, torch.Tensor)
        try:
            values = item.numpy() if is_tensor else item
        except (TypeError, RuntimeError):  # on a GPU, in a graph, or of a dtype that NumPy lacks
            return None
        if values.nbytes < _SMALL_BYTES or values.dtype.hasobject:
            return None
        key: Key
        if self.maps_arrays and values.nbytes >= LARGE_BYTES:
            key = "tensor" if is_tensor else "array", store.add(values)
        elif not is_tensor and values.flags.c_contiguous:
            key = "values", *store.add_bytes(values), values.nbytes, values.dtype, values.shape
        else:
            return None
        self._written[id(item)] = item, key  # held, so that its id is not reused
        return key

    def _set_storage_aside(self, store: ArrayStore, storage: Any, memory: object) -> Key | None:
        """Weights go by their storage, which keeps their strides and what they share."""
        if memory in self._written:
            return self._written[memory][1]
        content = bytes_of_storage(storage)
        least = LARGE_BYTES if memory in self._trained else _SMALL_BYTES
        if content.is_meta or content.nbytes < least:
            return None
        place = store.add_bytes(content.cpu().numpy())
        key = "storage", *place, content.nbytes, storage.dtype, content.is_cuda
        self._written[memory] = storage, key
        return key


def _is_livefits(definition: Any) -> bool:
    return str(definition.__module__).startswith("livefit.")


def _is_whole_map(item: Any) -> bool:
    is_map = type(item) is np.memmap and item.mode == "r" and isinstance(item.base, mmap)
    return is_map and bool(item.filename)


def job_pickler(file: IO[bytes], references: Callable[[Any], Any] | None = None) -> Pickler:
    refer = references or References()
    return Pickler(file, refer=refer, reduce=_recipe, by_value=is_unimportable)


def job_unpickler(
    file: IO[bytes], arrays: Path, *, gpu: bool = False, trainer: Any = None, **options: Any
) -> Unpickler:
    device = "cuda:0" if gpu else "cpu"  # a rank sees only one GPU
    files = _ArrayFiles(arrays, device)

    def resolve(key: Key) -> Any:
        kind, name, *_ = key
        if kind == "livefit":
            return resolve_name(f"{_PARTS.get(name, 'livefit')}:{name}")
        if kind == "trainer":
            return trainer
        if kind == "nothing":
            return None
        if kind == "gpu":
            return torch.device(device) if gpu else _GPU_ELSEWHERE
        if kind == "map":
            offset, dtype, shape, is_fortran = key[2:]
            return np.memmap(name, dtype, "r", offset, shape, "F" if is_fortran else "C")
        try:
            return files.read(upgraded_key(key, arrays))
        except (ValueError, EOFError, FileNotFoundError) as error:
            raise pickle.UnpicklingError(f"its array {name}: {error}") from error

    return Unpickler(file, resolve=resolve, device=device, **options)


class _ArrayFiles:
    """Reads what `References` has set aside, and gives one object for each key."""

    def __init__(self, folder: Path, device: str) -> None:
        self._folder, self._device = folder, device
        self._read: dict[Key, Any] = {}
        self._maps = count()
        self._map = lru_cache(1)(partial(np.load, mmap_mode="r"))

    def read(self, key: Key) -> Any:
        if key[:3] not in self._read:
            self._read[key[:3]] = self._part(*key) if key[2:] else self._whole(*key)
        return self._read[key[:3]]

    def _whole(self, kind: str, name: str) -> Any:
        mode: Any = "c" if next(self._maps) < _MAPPED_AT_MOST else None
        values = np.load(self._folder / name, mmap_mode=mode).view(np.ndarray)
        return values if kind == "array" else torch.from_numpy(values)

    def _part(self, kind: str, name: str, offset: int, size: int, dtype: Any, detail: Any) -> Any:
        """`detail` is an array's shape, or whether a storage was on a GPU."""
        content = self._map(self._folder / name)[offset : offset + size]
        if kind == "values":
            return np.array(content).view(dtype).reshape(detail)
        copy = torch.empty(size, dtype=torch.uint8)  # aligned, since that affects the rounding
        copy.numpy()[:] = content
        return storage_of(copy.view(dtype).to(self._device if detail else "cpu"))


def code_of(pickler: Pickler) -> CodeRecord:
    """Describe the user's code among what a job's pickler has met."""
    modules = set(filter(None, map(module_of, [*pickler.met, *definitions_of(pickler)])))
    users = [each for each in modules if is_users_file(str(vars(each).get("__file__")))]
    return describe_code(definitions_of(pickler), filterfalse(is_unimportable, users))


def definitions_of(pickler: Pickler) -> list[Any]:
    """Return the classes and functions that a pickler has met, with the classes' bases."""
    met = (getattr(each, "__mro__", [each]) for each in pickler.met if not ismodule(each))
    return list(dict.fromkeys(chain.from_iterable(met)))


def _recipe(item: Any) -> Any:
    return call_hook(item, "recipe") or without_connection(item)


def is_unimportable(module: ModuleType) -> bool:
    """Whether no import would find it, or importing it would start this very job."""
    has_file = bool(getattr(module, "__file__", None))
    return has_file and (is_being_imported(module) or not is_findable(module.__name__))


def name_culprit(parts: list[Any], references: type[References] = References) -> str:
    """Say where these hold what cannot be pickled, in a sentence with a space before it, or ""."""

    def dump(file: IO[bytes], item: Any, skipped: set[int]) -> None:
        def refer(part: Any) -> Any:
            is_array = type(part) is np.ndarray and not part.dtype.hasobject
            return 0 if is_array or memory_of(part) or id(part) in skipped else known(part)

        job_pickler(file, refer).dump(item)

    known = references()
    return find_culprit(parts, dump)
