"""A model as ONNX, with its scaling, for inputs of any size."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from livefit.errors import OptionError
from livefit.files import appearing_whole
from livefit.hooks import call_hook


def check_onnx() -> None:
    if not find_spec("onnxscript"):
        raise OptionError('Writing ONNX needs two more packages: pip install "livefit[onnx]"')


def save_onnx(model: nn.Module, sample: Tensor, path: Path) -> None:
    """An axis of `sample` stays fixed only if the model takes no other size along it."""
    if sample.dtype == torch.uint8 and call_hook(model, "classes"):
        sample = sample.float()
    batch = torch.stack([sample, sample])  # the exporter would take a size of 1 as fixed
    with torch.no_grad():
        model(batch)
    free = {axis: torch.export.Dim.AUTO for axis in range(batch.ndim) if axis != 1}
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                model,
                (batch,),
                input_names=["input"],
                output_names=["output"],
                dynamic_shapes=(free,),
                dynamo=True,
                verbose=False,
            )
    except RuntimeError as error:  # the exporter wraps whatever the model raises
        raise OptionError(
            f"torch cannot write this {type(model).__name__} as ONNX. The error above says why. "
            "End the name in .safetensors instead."
        ) from error
    finally:
        logging.disable(level)
    assert program
    if names := call_hook(model, "classes"):
        program.model.metadata_props["classes"] = json.dumps(names)
    path.parent.mkdir(parents=True, exist_ok=True)
    with appearing_whole(path) as draft:
        draft.write_bytes(program.model_proto.SerializeToString())
