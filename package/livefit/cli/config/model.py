"""The `model`, `loss` and `optimizer` sections, checked without torch."""

from dataclasses import fields

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from livefit.cli.config.checking import Checker, Schema, Values, arguments_of, schema_of
from livefit.models.networks.config import FOR_CLASSES, RATE_FOR_CLASSES, UNetConfig
from livefit.tasks.class_options import ClassOptions, class_options

KINDS = {"unet": "UNet", "autoencoder": "Autoencoder"}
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


def model_arguments(kind: str) -> Values:
    sizes = {"latent_size": PositiveInt, "width": PositiveInt} if kind == "autoencoder" else {}
    others = "loss_fn optimizer encoder decoder"
    return arguments_of(
        f"models/{kind}.py", KINDS[kind], others, learning_rate=PositiveFloat, **sizes
    )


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
    """With no `kind`, the model chooses. Only torch knows the options, when the run starts."""
    rate, usual = model_arguments(model["kind"])["learning_rate"]
    known = {"learning_rate": (rate, RATE_FOR_CLASSES if model["classes"] else usual)}
    options = dict(given)
    kind = options.pop("kind", None)
    # No option is text, and torch would take "false" for true.
    own = [name for name in options if name not in ("learning_rate", "lr") and _is_option(name)]
    known |= dict.fromkeys(own, (int | float | bool | list[float | None] | None, None))
    values = checker.section("optimizer", schema_of(**known), options)
    kind = "adam" if own and kind is None else kind
    return {"kind": kind and str(kind).lower(), **values}


def _is_option(name: str) -> bool:
    return name[:1].isalpha() and not hasattr(Schema, name)


def check_model(checker: Checker, given: Values, kind: str, sizes: dict[str, int]) -> Values:
    """Check the section, and complete it with the `sizes` that the data determines."""
    usual: Values = {}
    if kind == "unet" and given.get("classes"):  # the classes decide the outputs
        usual, sizes = FOR_CLASSES, {name: e for name, e in sizes.items() if name != "out_channels"}
    arguments = {name: e for name, e in model_arguments(kind).items() if name != "learning_rate"}
    values = checker.section("model", schema_of(**arguments), usual | sizes | given)
    for name, size in sizes.items():
        if name in given and values[name] != size:
            checker.add(f"model.{name}", f"is {given[name]!r}, but the data needs {size}.")
    if kind == "unet":
        with checker.trying("model"):
            UNetConfig(*(values[each.name] for each in fields(UNetConfig)))
            class_options(*(values[each.name] for each in fields(ClassOptions)))
    if usual:  # these are left to the plan
        values = {n: e for n, e in values.items() if n in given or n not in ("width", "depth")}
    return {"kind": kind, **values}
