"""How a job is pickled so that it outlasts a move of livefit's modules, with arrays outside it."""

import pickle
from inspect import ismodule
from itertools import chain, filterfalse
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import IO, Any

import numpy as np
import torch

import livefit
from livefit.caller import is_users_file
from livefit.hooks import call_hook
from livefit.imports import is_findable
from livefit.launch.array_store import link_stored
from livefit.lightning_packages import classes
from livefit.pickling.compat import bytes_of_storage, is_being_imported, memory_of, storage_of
from livefit.pickling.picklers import Pickler, Unpickler
from livefit.rank.compat.logger_internals import without_connection
from livefit.runs import data_files
from livefit.runs.code import CodeRecord, describe_code, module_of

_LARGE_BYTES = 2**20
_MAPPED_AT_MOST = 256  # each map holds a descriptor, and a process may have only 1,024
# The private classes that our public ones hold. Stored runs use these names, so never drop one.
_PARTS = {
    "ClassNetwork": "livefit.models.class_network",
    "ClassOptions": "livefit.tasks.class_options",
    "ClassScaling": "livefit.models.class_inputs",
    "ClassTask": "livefit.tasks.classes",
    "PaintedPatches": "livefit.annotation.patches",
    "WeightPublisher": "livefit.annotation.publishing",
    "ResidualBlock": "livefit.models.class_network",
    "TimeAxis": "livefit.models.class_inputs",
    "RegressionScores": "livefit.tasks.regression",
    "Scaling": "livefit.models.scaling",
    "Subset": "livefit.datasets.base",
    "UNetConfig": "livefit.models.unet_config",
    "UNetNetwork": "livefit.models.unet_network",
    "WindowReader": "livefit.datasets.field_windows",
    "make_from_config": "livefit.cli.config.sweep_trials",
}


class References:
    """Give a pickler the keys to store for livefit's own names, GPUs and large arrays."""

    def __init__(self, folder: Path | None = None, store: Path | None = None) -> None:
        """With a `store`, weights are set aside too, and `folder` gets links to files there."""
        self._folder, self._store = folder, store
        self.sets_arrays_aside = False
        self.paths: dict[str, None] = {}
        """The texts and paths that were met, since they may name data files."""
        self.notes_paths_until: object = None
        self._trainers = classes("Trainer")
        self._written: dict[object, tuple[Any, tuple[str, str]]] = {}

    def __call__(self, item: Any) -> tuple[str, str] | None:
        if self.notes_paths_until is not None:
            if item is self.notes_paths_until or len(self.paths) > data_files.LIMIT:
                self.notes_paths_until = None
            elif isinstance(item, str | Path) and str(item):
                self.paths[str(item)] = None
        if type(item) in (np.ndarray, np.memmap, torch.Tensor):
            return self._set_aside(item)
        if self._store and (memory := memory_of(item)):
            return self._set_storage_aside(item, memory)
        if type(item) is torch.device and item.type == "cuda":
            return "gpu", str(item)
        if isinstance(item, self._trainers):  # a data module or a callback may still hold one
            return "trainer", ""
        is_ours = callable(item) and str(getattr(item, "__module__", "")).startswith("livefit.")
        name = getattr(item, "__qualname__", None) if is_ours else None
        return ("livefit", name) if name in _PARTS or name in livefit.__all__ else None

    def _set_aside(self, item: Any) -> tuple[str, str] | None:
        if id(item) in self._written:
            return self._written[id(item)][1]
        is_tensor = isinstance(item, torch.Tensor)
        try:
            values = item.numpy() if is_tensor else item
        except (TypeError, RuntimeError):  # on a GPU, in a graph, or of a dtype that NumPy lacks
            return None
        if not self.sets_arrays_aside or values.nbytes < _LARGE_BYTES or values.dtype.hasobject:
            return None
        return self._write(id(item), item, "tensor" if is_tensor else "array", values)

    def _set_storage_aside(self, storage: Any, memory: object) -> tuple[str, str] | None:
        """Weights go by their storage, which keeps their strides and what they share."""
        if memory in self._written:
            return self._written[memory][1]
        content = bytes_of_storage(storage)
        if not content.is_cpu or content.nbytes < _LARGE_BYTES:
            return None
        return self._write(memory, storage, str(storage.dtype), content.numpy())

    def _write(self, identity: object, item: Any, kind: str, values: Any) -> tuple[str, str]:
        assert self._folder
        key = kind, f"array-{len(self._written)}.npy"
        if self._store:
            link_stored(self._store, values, self._folder / key[1])
        else:
            np.save(self._folder / key[1], values)
        self._written[identity] = item, key  # held, so that its id is not reused
        return key


def job_pickler(file: IO[bytes], references: References | None = None) -> Pickler:
    refer = references or References()
    return Pickler(file, refer=refer, reduce=_recipe, by_value=is_unimportable)


def job_unpickler(
    file: IO[bytes], arrays: Path, *, gpu: bool = False, trainer: Any = None, **options: Any
) -> Unpickler:
    device = "cuda:0" if gpu else "cpu"  # a rank sees only one GPU
    loaded: dict[str, Any] = {}

    def resolve(key: tuple[str, str]) -> Any:
        kind, name = key
        if kind == "livefit":
            return resolve_name(f"{_PARTS.get(name, 'livefit')}:{name}")
        if kind == "trainer":
            return trainer
        if kind == "nothing":
            return None
        if kind == "gpu":
            return torch.device(device)
        if name not in loaded:
            mode: Any = "c" if len(loaded) < _MAPPED_AT_MOST else None
            try:
                values = np.load(arrays / name, mmap_mode=mode).view(np.ndarray)
            except (ValueError, FileNotFoundError) as error:
                raise pickle.UnpicklingError(f"its array {name}: {error}") from error
            loaded[name] = values if kind == "array" else torch.from_numpy(values)
            if kind.startswith("torch."):  # copied, as the alignment of weights affects rounding
                dtype = getattr(torch, kind.removeprefix("torch."))
                loaded[name] = storage_of(loaded[name].clone().view(dtype))
        return loaded[name]

    return Unpickler(file, resolve=resolve, device=device, **options)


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
