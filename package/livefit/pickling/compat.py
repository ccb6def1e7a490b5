"""Every use of private API in pickling. tests/compat names what an upgrade has changed."""

import re
import sys
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

import cloudpickle

if TYPE_CHECKING:
    from torch import Tensor

STORAGE_LOADER = ("torch.storage", "_load_from_bytes")
"""The function that a pickled tensor names to load its values. It takes no `map_location`."""
COMPILED = (
    *("_compiler_ctx", "forward"),
    *("training_step", "validation_step", "test_step", "predict_step"),
)
"""The attributes that Lightning gives a module which it was handed compiled."""
_OWN_RESOLVER = re.compile(r"\$\{\s*(?!oc\.)[\w.-]+\s*:")


def live_classes() -> set[type]:
    """Return the classes that cloudpickle gives back as themselves, instead of as copies."""
    return set(cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS)


def fills_in_definition(module: str, name: str) -> bool:
    """Whether this is the function with which cloudpickle completes a class or a function."""
    return module.startswith("cloudpickle") and name in ("_class_setstate", "_function_setstate")


def is_being_imported(module: ModuleType) -> bool:
    return getattr(getattr(module, "__spec__", None), "_initializing", False)


def reduce_foreign(item: Any) -> Any:
    """Reduce other libraries' objects that refuse to be pickled, or that would lose something."""
    torch, state = sys.modules.get("torch"), getattr(item, "__dict__", None)
    if torch is None or type(state) is not dict:
        return None
    if isinstance(item, torch.nn.Module):
        return _reduce_layer(item, state)
    if state.get("_iterator") is not None and isinstance(item, torch.utils.data.DataLoader):
        return object.__new__, (type(item),), state | {"_iterator": None}  # its persistent workers
    if isinstance(item, getattr(sys.modules.get("omegaconf"), "ValueNode", ())):
        return _reduce_setting(item, state)
    return None


def compile_options(context: Any) -> dict[str, Any]:
    """Return the arguments of `torch.compile` that made this context, whose pickle lacks some."""
    backend = context.callback
    while inner := _wrapped_backend(backend):
        backend = inner
    options = {"dynamic": backend.dynamic, "fullgraph": bool(getattr(context, "fullgraph", False))}
    if hasattr(backend, "compiler_fn"):
        return options | {"backend": backend.compiler_fn, **backend.kwargs}
    return options | {"options": dict(backend.config)}


def compiled_parts(model: Any) -> dict[str, dict[str, Any]]:
    """Return the options of the layers that were compiled in place, which pickling forgets."""
    found = {}
    for name, layer in model.named_modules():
        cells = getattr(layer._compiled_call_impl, "__closure__", None) or ()
        for content in (each.cell_contents for each in cells):
            if type(content).__name__ == "OptimizeContext":
                found[name] = compile_options(content)
    return found


def compiled_whole(model: Any) -> tuple[Any, dict[str, Any] | None]:
    """Return the module in what `torch.compile` gave, and the options. Others have None."""
    if "_orig_mod" in getattr(model, "__dict__", {}).get("_modules", ()):
        return model._orig_mod, compile_options(model.dynamo_ctx)
    earlier = getattr(model, "_compiler_ctx", None)  # Lightning keeps it compiled after a call
    return model, earlier and compile_options(earlier["dynamo_ctx"])


def named_as_in(model: Any, weights: dict[str, "Tensor"]) -> dict[str, "Tensor"]:
    """`torch.compile` renames a layer's weights, and `setup` may compile for `fit` alone."""
    own = {name.replace("_orig_mod.", ""): name for name in model.state_dict()}
    names = {name: own.get(name.replace("_orig_mod.", ""), name) for name in weights}
    is_same = all(old == new for old, new in names.items())  # then it keeps its layers' versions
    return weights if is_same else {names[name]: weight for name, weight in weights.items()}


def _wrapped_backend(backend: Any) -> Any:
    older = getattr(backend, "_torchdynamo_orig_callable", None)  # its name before torch 2.9
    return getattr(backend, "_torchdynamo_orig_backend", older)


def _reduce_layer(layer: Any, state: dict[str, Any]) -> Any:
    parts = state.get("_modules", ())
    if type(state.get("dynamo_ctx")).__name__ == "OptimizeContext":
        options = compile_options(layer.dynamo_ctx)
        return partial(sys.modules["torch"].compile, **options), (layer._orig_mod,)
    if state.get("_compiler_ctx") or state.get("_compiled_call_impl"):
        dropped = COMPILED if state.get("_compiler_ctx") else ()
        own = state if "parametrizations" in parts else layer.__getstate__()
        kept = {name: each for name, each in own.items() if name not in dropped}
        kept |= dict.fromkeys(state.keys() & {"_compiler_ctx", "_compiled_call_impl"})
        return object.__new__, (type(layer),), kept
    if "parametrizations" in parts:
        return object.__new__, (type(layer),), state
    return None


def _reduce_setting(node: Any, state: dict[str, Any]) -> Any:
    """Give an OmegaConf value what its resolver gives here, since no other process has that.

    OmegaConf's own resolvers work anywhere, and `oc.env` may read a secret.
    """
    text = state["_val"]
    if isinstance(text, str) and _OWN_RESOLVER.search(text):
        # Otherwise it fails in the same way wherever it is read.
        with suppress(sys.modules["omegaconf"].errors.OmegaConfBaseException):
            found = node._dereference_node()
            value = vars(found).get("_val", found)
            return object.__new__, (type(node),), state | {"_val": value}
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
