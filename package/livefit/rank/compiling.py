"""`compile=True`: torch.compile for training steps, and for nothing else.

Validation and previews have other shapes and no gradients, so each would be compiled anew.
"""

from typing import Any

import torch

from livefit.models.autoencoder import Autoencoder
from livefit.models.supervised import Supervised


def compile_training(model: Any, how: bool | dict[str, Any], *, gpu: bool) -> None:
    """In place, so that the weights keep their names. "reduce-overhead" means CUDA graphs."""
    defaults: dict[str, Any] = {"mode": "reduce-overhead"} if gpu else {}
    options = how if isinstance(how, dict) else defaults
    if type(model).training_step not in (Autoencoder.training_step, Supervised.training_step):
        # It need not call `forward` at all. The compiler fails on Lightning's logging.
        model.log, model.log_dict = map(torch.compiler.disable, (model.log, model.log_dict))
        model.training_step = torch.compile(model.training_step, **options)
        return
    eager, compiled = model.forward, torch.compile(model.forward, **options)

    def forward(*inputs: Any, **named: Any) -> Any:
        return (compiled if torch.is_grad_enabled() else eager)(*inputs, **named)

    model.forward = forward
