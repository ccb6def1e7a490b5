"""The `model`, `loss` and `optimizer` sections, checked without torch.

The tables here restate signatures, and tests/cli/test_config_schemas.py compares them.
"""

from collections.abc import Sequence
from dataclasses import fields
from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from livefit.cli.config.checking import Checker, Schema, Values, schema_of
from livefit.models.networks.config import FOR_CLASSES, RATE_FOR_CLASSES, UNetConfig, per_axis
from livefit.tasks.class_options import Classes, ClassWeights, class_options


class _UNet(Schema):
    n_channels: int = 1
    bilinear: bool = False
    out_channels: int = 1
    width: int = 24
    depth: int = 3
    growth: float = 1.4
    kernel: int | Sequence[int] = 3
    stride: int | Sequence[int] = 2
    norm: str | None = None
    bias: bool = False
    dims: int = 2
    scaling: str | None = "rms"
    target_kind: Literal["labels", "values"] | None = None
    classes: Classes = None
    ignore: int | None = None
    class_weights: ClassWeights = None
    dice: float | None = None
    lovasz: float | None = None
    position: bool = False
    warp: bool = True


class _Autoencoder(Schema):
    n_channels: int | None = None
    side: int | None = None
    latent_size: PositiveInt = 64
    width: PositiveInt = 64


KINDS = {"unet": "UNet", "autoencoder": "Autoencoder"}
_SCHEMAS: dict[str, type[Schema]] = {"unet": _UNet, "autoencoder": _Autoencoder}
_USUAL_RATE = {"unet": 1e-3, "autoencoder": 5e-3}
USUAL_LOSS = {"unet": "mse", "autoencoder": "bce"}
LOSSES: dict[str, tuple[str, Values]] = {
    "mse": ("MSELoss", {}),
    "mae": ("L1Loss", {}),
    "l1": ("L1Loss", {}),
    "huber": ("HuberLoss", {"delta": (PositiveFloat, 1.0)}),
    "smooth_l1": ("SmoothL1Loss", {"beta": (NonNegativeFloat, 1.0)}),
    "bce": ("BCEWithLogitsLoss", {}),
    "cross_entropy": ("CrossEntropyLoss", {}),
}
"""Each loss's class in `torch.nn`, and its options."""


def usual_loss(model: Values) -> str:
    return "cross_entropy" if model.get("classes") else USUAL_LOSS[model["kind"]]


def check_loss(checker: Checker, given: Values, model: Values) -> Values:
    options, usual = dict(given), usual_loss(model)
    kind = checker.choice("loss", options.pop("kind", usual), LOSSES)
    if kind is None:
        return given
    if model.get("classes") and kind != usual:
        checker.add("loss", f"classes are learnt by cross_entropy, not by {kind}. Leave it out.")
    elif model["kind"] == "unet" and kind != usual and kind in ("bce", "cross_entropy"):
        checker.add("loss", f"{kind} is for classes. Give their count or names, with --classes.")
    return {"kind": kind, **checker.section("loss", schema_of(**LOSSES[kind][1]), options)}


def check_optimizer(checker: Checker, given: Values, model: Values) -> Values:
    """With no `kind`, the model chooses. Only torch can check the options, when the run starts."""
    options = dict(given)
    rate = RATE_FOR_CLASSES if model.get("classes") else _USUAL_RATE[model["kind"]]
    known: Values = {"learning_rate": (PositiveFloat, rate)}
    own = {name: options.pop(name) for name in given if name not in ("learning_rate", "lr")}
    kind = own.pop("kind", "adam" if own else None)
    values = checker.section("optimizer", schema_of(**known), options)
    return {"kind": kind and str(kind).lower(), **values, **own}


def check_model(checker: Checker, given: Values, kind: str, sizes: dict[str, int]) -> Values:
    """Check the section, and complete it with the `sizes` that the data determines."""
    usual: Values = {}
    if kind == "unet" and given.get("classes"):  # the classes decide the outputs
        usual, sizes = FOR_CLASSES, {name: e for name, e in sizes.items() if name != "out_channels"}
    values = checker.section("model", _SCHEMAS[kind], usual | sizes | given)
    for name, size in sizes.items():
        if name in given and values[name] != size:
            checker.add(f"model.{name}", f"is {given[name]!r}, but the data needs {size}.")
    if kind == "unet":
        shape = {each.name: values[each.name] for each in fields(UNetConfig)}
        shape |= {name: per_axis(values[name], values["dims"]) for name in ("kernel", "stride")}
        with checker.trying("model"):
            UNetConfig(**shape)
            class_options(
                *(values[e] for e in ("classes", "ignore", "class_weights", "dice", "lovasz"))
            )
    if usual:  # these are left to the plan
        values = {n: e for n, e in values.items() if n in given or n not in ("width", "depth")}
    return {"kind": kind, **values}
