"""`compile=True`: torch.compile for the forward passes of training, and for nothing else.

Validation and previews have other shapes and no gradients, so each would be compiled anew.
"""

import inspect
from collections.abc import Iterator
from typing import Any, Literal, final

import torch
from torch import nn

from livefit.models.supervised import Supervised

Mode = Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]
Compiling = bool | Mode | dict[str, Any]


def compile_training(model: nn.Module, how: Compiling, *, gpu: bool) -> None:
    """In place, so that the weights keep their names. "reduce-overhead" means CUDA graphs."""
    mode = how if isinstance(how, str) else "reduce-overhead" if gpu else "default"
    # A user's step may call the module's networks, and never the module itself.
    parts = [model.network] if isinstance(model, Supervised) else [model, *_networks(model)]
    options = how if isinstance(how, dict) else {"mode": mode}
    for part in parts:
        part._compiled_call_impl = _CompiledInTraining(part, options)  # as Module.compile does


def _networks(model: nn.Module) -> Iterator[nn.Module]:
    for child in model.children():
        if isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield from _networks(child)
        elif list(child.parameters()):
            yield child


@final
class _CompiledInTraining:
    def __init__(self, part: nn.Module, options: dict[str, Any]) -> None:
        def eager(*inputs: Any, **named: Any) -> Any:
            return part._call_impl(*inputs, **named)

        self._part, self._eager, self._compiled = part, eager, torch.compile(eager, **options)

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        if torch.compiler.is_compiling() or not torch.is_grad_enabled():
            return self._eager(*inputs, **named)
        # Under DDP, Lightning swaps `forward` for the whole step, whose logging does not compile.
        is_step = hasattr(self._part, "training_step") and not inspect.ismethod(self._part.forward)
        return (self._eager if is_step else self._compiled)(*inputs, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module runs eagerly, on its own weights."""
        return type(None), ()
