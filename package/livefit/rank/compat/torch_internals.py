"""What livefit needs of torch, and torch gives no public way to."""

import ctypes
import json
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only


def call_uncompiled(layer: nn.Module, *inputs: Any, **named: Any) -> Any:
    return layer._call_impl(*inputs, **named)


def replace_call(layer: nn.Module, call: Callable[..., Any]) -> None:
    """This is how `Module.compile` works, and it leaves the weights' names as they are."""
    layer._compiled_call_impl = call


@contextmanager
def keeping_calls(model: nn.Module) -> Iterator[None]:
    """Undo each `replace_call` in the block."""
    before = [(vars(each), vars(each).get("_compiled_call_impl")) for each in model.modules()]
    try:
        yield
    finally:
        for attributes, call in before:
            attributes.pop("_compiled_call_impl", None)
            attributes.update({"_compiled_call_impl": call} if call else {})


def clone_tensors(outputs: Any) -> Any:
    return tree_map_only(Tensor, Tensor.clone, outputs)


def detach_tensors(outputs: Any) -> Any:
    return tree_map_only(Tensor, Tensor.detach, outputs)


def native_symbols() -> ctypes.CDLL:
    """Return a handle that finds the functions of the very OpenMP library that torch uses."""
    return ctypes.CDLL(torch._C.__file__)


def import_dynamo() -> None:
    """The first optimizer would otherwise import it, which takes a second or two."""
    import torch._dynamo  # noqa: F401


def is_one_cycle(scheduler_state: Container[str]) -> bool:
    return "_schedule_phases" in scheduler_state


LAYER_CONTENTS = ("_modules", "_parameters", "_buffers")
"""The attributes in which a layer keeps its parts."""
REBUILT = ("_flat_weight_refs",)
"""What a recurrent layer makes again by itself, after it has been moved or unpickled."""


def forward_hooks(model: nn.Module) -> list[Any]:
    kinds = (kind for e in model.modules() for kind in (e._forward_hooks, e._forward_pre_hooks))
    return [hook for hooks in kinds for hook in hooks.values()]


def hooks_of(model: nn.Module) -> list[Any]:
    kinds = (kind for e in model.modules() for kind in (e._backward_hooks, e._backward_pre_hooks))
    return forward_hooks(model) + [hook for hooks in kinds for hook in hooks.values()]


def gradient_hooks(weight: Tensor) -> tuple[list[Any], list[Any]]:
    """Return the hooks before and after a gradient is accumulated. Pickling drops both."""
    hooks: Any = weight._backward_hooks, weight._post_accumulate_grad_hooks
    return list((hooks[0] or {}).values()), list((hooks[1] or {}).values())


def unscales_by_itself(optimizer: Any) -> bool:
    """Under a gradient scaler, Lightning leaves such an optimizer's gradients scaled."""
    return getattr(optimizer, "_step_supports_amp_scaling", False)


def norms_of(tensors: list[Tensor]) -> Tensor:
    """Return each tensor's norm, with one launch on a GPU for all of them."""
    return torch.stack([each.float() for each in torch._foreach_norm(tensors)])


def collectives_begun() -> dict[str, int]:
    """Count this process's collectives in each group. An older torch does not tell of gloo's."""
    return {
        group: int(status["last_enqueued_collective"])
        for record in _flight_records(False)
        for group, status in record.get("pg_status", {}).items()
    }


def unfinished_collectives() -> list[tuple[str, int, str]]:
    """Return the group, the number and the name of each."""
    return [
        (str(each["pg_id"]), each["collective_seq_id"], each["profiling_name"].partition(":")[2])
        for record in _flight_records(True)
        for each in record.get("entries", ())
        if not (each["retired"] or each["is_p2p"])
    ]


def _flight_records(with_entries: bool) -> list[dict[str, Any]]:
    names = "_dump_fr_trace_json", "_dump_nccl_trace_json"
    dumps = filter(None, (getattr(torch._C._distributed_c10d, name, None) for name in names))
    return [json.loads(dump(with_entries, False)) for dump in dumps]
