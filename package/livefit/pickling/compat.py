"""Every use of private API in pickling. tests/compat names what an upgrade has changed."""

import sys
from types import ModuleType
from typing import Any

import cloudpickle

STORAGE_LOADER = ("torch.storage", "_load_from_bytes")
"""The function that a pickled tensor names to load its values. It takes no `map_location`."""


def live_classes() -> set[type]:
    """Return the classes that cloudpickle gives back as themselves, instead of as copies."""
    return set(cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS)


def fills_in_definition(module: str, name: str) -> bool:
    """Whether this is the function with which cloudpickle completes a class or a function."""
    return module.startswith("cloudpickle") and name in ("_class_setstate", "_function_setstate")


def is_being_imported(module: ModuleType) -> bool:
    return getattr(getattr(module, "__spec__", None), "_initializing", False)


def reduce_refusing(item: Any) -> Any:
    """Reduce the objects of torch that refuse to be pickled, although they need not."""
    torch, state = sys.modules.get("torch"), getattr(item, "__dict__", None)
    if torch is None or type(state) is not dict:
        return None
    if isinstance(item, torch.nn.Module) and "parametrizations" in state.get("_modules", ()):
        return object.__new__, (type(item),), state | {"_compiled_call_impl": None}
    if state.get("_iterator") is not None and isinstance(item, torch.utils.data.DataLoader):
        return object.__new__, (type(item),), state | {"_iterator": None}  # its persistent workers
    return None


def memory_of(item: Any) -> tuple[int, Any] | None:
    """Identify a tensor's storage. Each tensor wraps it anew, so pickling would untie them."""
    if type(item).__name__ != "TypedStorage" or type(item).__module__ != "torch.storage":
        return None
    return item._untyped_storage._cdata, item.dtype


def bytes_of_storage(storage: Any) -> Any:
    """Return a tensor of the bytes of what `memory_of` has identified."""
    import torch

    untyped = storage._untyped_storage
    return torch.empty(0, dtype=torch.uint8, device=untyped.device).set_(untyped)


def storage_of(tensor: Any) -> Any:
    """Return the storage from which pickled tensors are rebuilt."""
    return tensor._typed_storage()
