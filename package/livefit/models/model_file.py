"""One safetensors file that holds a model's weights, scaling, architecture and axes."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from livefit.arrays.classes import class_names
from livefit.arrays.images.masks import mapping_from
from livefit.arrays.numbers import plain
from livefit.errors import FormatError, OptionError
from livefit.files import PathLike, absolute, appearing_whole
from livefit.hooks import call_hook
from livefit.models.autoencoder import Autoencoder
from livefit.models.description import FORMAT_VERSION, Description, read_description
from livefit.models.knobs import put_into
from livefit.models.modes import ready_to_predict
from livefit.models.rebuilding import build_blank, has_built_layers
from livefit.models.scaling import Scaling
from livefit.models.stored_loss import build_loss, describe_loss
from livefit.models.unet import UNet
from livefit.models.upgrade import upgrade_weights
from livefit.pickling.compat import named_as_in
from livefit.tasks.class_options import Classes

# The models that livefit can rebuild. Stored files use these names, so never drop one.
_BUILT_IN: dict[str, type[Autoencoder | UNet]] = {"Autoencoder": Autoencoder, "UNet": UNet}


class _Misfit(FormatError):
    """The weights are not those of the model that is described."""


def describe_model(model: nn.Module) -> Description:
    """Return the model's class name, and its `arguments` if they are enough to rebuild it."""
    description: Description = {"class": type(model).__name__, "arguments": None}
    if type(model) in _BUILT_IN.values() and has_built_layers(model):
        description["arguments"] = plain(model.arguments)
        description["loss"] = describe_loss(model.loss_fn)
    return description


def build_model(description: Description, weights: dict[str, Tensor]) -> nn.Module:
    own = {key: each for key, each in weights.items() if not key.startswith("loss_fn.")}
    upgrade_weights(None, own, "")
    _check_shapes(description["class"], description["arguments"], own)
    model = _loaded(build_blank(_BUILT_IN[description["class"]], description["arguments"]), own)
    model.loss_fn = build_loss(description.get("loss"), weights)
    return model


def save_model(model: nn.Module, path: Path, details: Mapping[str, object]) -> None:
    description = {"format": FORMAT_VERSION, **describe_model(model), **details}
    if names := call_hook(model, "classes"):
        description["classes"] = names
    # Cloned, because safetensors refuses tensors that share memory.
    weights = {name: each.cpu().contiguous().clone() for name, each in model.state_dict().items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with appearing_whole(path) as draft:
        draft.write_bytes(save(weights, metadata={"livefit": json.dumps(plain(description))}))


def load_model(path: PathLike, *, into: nn.Module | None = None, classes: Classes = None) -> Any:
    """Load a model file that `run.export` wrote. Nothing in it is unpickled.

    Args:
        path: The model file.
        into: A model to load the weights into. The file holds no code, so a model of your own class
            needs this.
        classes: Other classes to fine-tune for, which `into` must have. The last layer starts anew.

    Returns:
        The model in eval mode, ready to predict. One that livefit builds has the `mapping` of the
        masks that it trained on, or None.

    Example:
        >>> run.export("model.safetensors")
        >>> model = lf.load_model("model.safetensors")
    """
    file = absolute(path)
    description = read_description(file)
    if into is None and description["arguments"] is None:
        raise OptionError(
            f"{file} holds the weights of a {description['class']}, which livefit cannot build "
            "by itself. Build it, and call load_model(path, into=model)."
        )
    theirs, ours = description.get("classes"), call_hook(into, "classes")
    wanted = theirs if classes is None else class_names(classes)
    if into is not None and wanted and ours != wanted:
        raise OptionError(
            f"{file} holds the classes {theirs}, and into= has {ours}. Give it the same ones. To "
            "fine-tune it for others, pass those as classes= too."
        )
    attributes = description.get("attributes", {})
    try:
        if into is None:
            model = build_model(description, load_file(file))
            put_into(model, attributes)
            vars(model)["mapping"] = mapping_from(description.get("mapping", ())) or None
            return model if classes is None else _with_classes(model, classes)
        put_into(into, attributes)
        weights = named_as_in(into, load_file(file))
        return _loaded(into, weights if classes is None else _for_other_classes(into, weights))
    except _Misfit as error:
        raise FormatError(
            f"The weights in {file} do not fit the {description['class']} that it describes: "
            f"{error} Export it again, or upgrade livefit if a newer one wrote it."
        ) from error
    except (RuntimeError, TypeError, KeyError) as error:
        raise FormatError(
            f"The weights in {file} do not fit the model. Build it as it was trained. {error}"
        ) from error


def _with_classes(model: Any, classes: Classes) -> nn.Module:
    if not getattr(model, "classes", None):
        raise OptionError("This model predicts values, and its layers do not suit classes.")
    arguments = model.arguments | {"classes": classes, "out_channels": 1, "lovasz": None}
    if isinstance(arguments["class_weights"], list):
        arguments["class_weights"] = None
    other: Any = build_blank(UNet, arguments)
    anew = ("network.head", "task.")
    kept = {name: each for name, each in model.state_dict().items() if not name.startswith(anew)}
    other.load_state_dict(kept, strict=False)
    return ready_to_predict(other)


def _for_other_classes(model: nn.Module, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Layers whose shape follows the number of classes keep the model's own weights."""
    own = model.state_dict()
    counts = len(weights["task.weights"]), len(own["task.weights"])

    def is_anew(name: str) -> bool:
        sizes = set(zip(weights[name].shape, own[name].shape, strict=False))
        changed = [(old, new) for old, new in sizes if old != new]
        fits = all(old in (1, counts[0]) and new in (1, counts[1]) for old, new in changed)
        return name.startswith("task.") or (bool(changed) and fits)

    return {name: own[name] if is_anew(name) else each for name, each in weights.items()}


def _check_shapes(name: Any, arguments: Any, weights: dict[str, Tensor]) -> None:
    """Check the shapes before allocating the model, since a description can ask for gigabytes."""
    if str(name) not in _BUILT_IN:
        raise FormatError(f"This livefit has no model called {name}. Upgrade livefit.")
    try:
        # Even meta layers take time to build, so bound the depth: each level has its own weights.
        levels = max(arguments.get("depth", 0), int(arguments.get("side", 0)).bit_length())
        if levels > len(weights):
            raise ValueError(f"{len(weights)} tensors cannot make {levels} levels.")
        with torch.device("meta"):
            claimed = build_blank(_BUILT_IN[name], {**arguments, "optimizer": None}).state_dict()
    except (ArithmeticError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise _Misfit(f"{error!s:.300}") from error
    for key in claimed | weights:
        needed, stored = (
            tuple(each[key].shape) if key in each else "absent" for each in (claimed, weights)
        )
        if needed != stored:
            raise _Misfit(f"{key:.80} should be {needed}, but is {stored}.")


def _loaded(model: nn.Module, weights: dict[str, Tensor]) -> nn.Module:
    model.load_state_dict(weights)
    for part in model.modules():
        if isinstance(part, Scaling):
            part.settle()  # a model that was loaded keeps its scaling
    return ready_to_predict(model)
