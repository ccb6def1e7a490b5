"""`compile=True`: torch.compile for the forward passes of training, and for nothing else.

Validation and previews have other shapes and no gradients, so each would be compiled anew.
"""

import inspect
from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import nn

from livefit.hooks import call_hook
from livefit.rank.compat.torch_internals import call_uncompiled, clone_tensors, replace_call

Mode = Literal["graph", "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]
Compiling = bool | Mode | dict[str, Any]

_WITHOUT_GRAPHS = {"reduce-overhead": "default", "max-autotune": "max-autotune-no-cudagraphs"}
_GRAPHS_OPTION = "triton.cudagraphs"
_LEFT_OUT = (
    "The model is compiled without CUDA graphs, which would overwrite the gradients that this "
    "run may accumulate."
)


def compile_training(
    model: nn.Module, how: Compiling, *, gpu: bool, keeps_gradients: bool = False
) -> str:
    """Compile in place, so that the weights keep their names. Return a remark, or "".

    A CUDA graph writes its outputs and gradients to the same memory each time that it runs.
    """
    if how == "graph":
        return "" if gpu else 'compile="graph" does nothing on a CPU.'
    mode = how if isinstance(how, str) else "reduce-overhead" if gpu else "default"
    options: dict[str, Any] = dict(how) if isinstance(how, dict) else {"mode": mode}
    wants_graphs = gpu and _without_graphs(options) != options
    if wants_graphs and keeps_gradients:
        options = _without_graphs(options)
    # A user's step may call the module's networks, and never the module itself.
    parts = call_hook(model, "parts_to_compile") or [model, *_networks(model)]
    for part in parts:
        copies = wants_graphs and not keeps_gradients
        replace_call(part, _CompiledInTraining(part, options, copies=copies))
    return _LEFT_OUT if wants_graphs and keeps_gradients else ""


def _without_graphs(options: dict[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if options.get("mode") in _WITHOUT_GRAPHS:
        changes["mode"] = _WITHOUT_GRAPHS[options["mode"]]
    if options.get("backend") == "cudagraphs":
        changes["backend"] = "aot_eager"
    if (options.get("options") or {}).get(_GRAPHS_OPTION):
        changes["options"] = options["options"] | {_GRAPHS_OPTION: False}
    return options | changes


def _networks(model: nn.Module) -> Iterator[nn.Module]:
    for child in model.children():
        if isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield from _networks(child)
        elif list(child.parameters()):
            yield child


class _CompiledInTraining:
    def __init__(self, part: nn.Module, options: dict[str, Any], *, copies: bool) -> None:
        """With `copies`, outputs are cloned, so that callbacks can keep them beyond the step."""

        def eager(*inputs: Any, **named: Any) -> Any:
            return call_uncompiled(part, *inputs, **named)

        eager.__code__ = eager.__code__.replace()  # torch compiles one code only eight times
        self._part, self._eager, self._compiled = part, eager, torch.compile(eager, **options)
        self._copies = copies

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        if torch.compiler.is_compiling() or not torch.is_grad_enabled():
            return self._eager(*inputs, **named)
        # Under DDP, Lightning swaps `forward` for the whole step, whose logging does not compile.
        is_step = hasattr(self._part, "training_step") and not inspect.ismethod(self._part.forward)
        if is_step:
            return self._eager(*inputs, **named)
        outputs = self._compiled(*inputs, **named)
        return clone_tensors(outputs) if self._copies else outputs

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module runs eagerly, on its own weights."""
        return type(None), ()
