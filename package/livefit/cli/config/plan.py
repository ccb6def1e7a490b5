"""A whole config, checked and completed with its defaults, without importing torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt

from livefit.cli.config import data, model
from livefit.cli.config.checking import Checker, FilePath, Values, schema_of
from livefit.cli.config.data import Data
from livefit.cli.config.reading import as_table
from livefit.cli.config.trainer import check_cluster, check_trainer
from livefit.errors import FormatError

FORMAT_VERSION = 1
_SECTIONS = ("data", "split", "model", "loss", "optimizer", "trainer", "cluster")
_PRECISIONS = {"16": "16-mixed", "bf16": "bf16-mixed", "32": "32-true", "64": "64-true"}
_Precision = Annotated[
    Literal["32-true", "bf16-mixed", "16-mixed", "64-true", "bf16-true", "16-true"],
    BeforeValidator(lambda value: _PRECISIONS.get(str(value).lower(), str(value).lower())),
]


_TOP = schema_of(
    format=(int, FORMAT_VERSION),
    name=(Annotated[str, BeforeValidator(str)] | None, None),
    root=(FilePath, "runs"),
    seed=(NonNegativeInt, 0),
    precision=(_Precision, "32-true"),
    **dict.fromkeys(_SECTIONS, (Values, Field(default_factory=dict))),
)


@dataclass(frozen=True)
class Plan:
    config: Values
    """The config with all defaults and absolute paths, so that it means the same anywhere."""
    data: Data
    source: str
    """Where the config came from, for messages."""


def check_config(given: Values, folder: Path, source: str) -> Plan:
    """Check a config, with paths relative to `folder`. Raise all mistakes at once."""
    checker, given = Checker(folder), dict(given)
    if given.pop("sweep", None) is not None:
        checker.add("sweep", "is for `livefit sweep`. Run that, or remove the section.")
    tables = {name: as_table(name, given[name]) for name in _SECTIONS if name in given}
    config = checker.section("", _TOP, {"root": str(Path("runs").absolute())} | given | tables)
    if config["format"] > FORMAT_VERSION:
        raise FormatError(
            f"{source} has config format {config['format']}, and this livefit reads up to "
            f"{FORMAT_VERSION}. Upgrade livefit."
        )
    data_kind, model_kind = _kinds(checker, config)
    found = None
    if data_kind == "paired" and config["model"].get("ignore") is not None:
        config["data"] = {"ignore": config["model"]["ignore"]} | config["data"]
    if data_kind:
        values, found = data.KINDS[data_kind](checker, config["data"])
        config["data"] = {"kind": data_kind, **values}
    config["split"] = data.check_split(checker, config["split"], data_kind, found)

    kind, sizes = model_kind or "unet", found.sizes if found else {}
    chosen = {"kind": kind, "classes": config["model"].get("classes")}
    config["loss"] = model.check_loss(checker, config["loss"], chosen)
    config["optimizer"] = model.check_optimizer(checker, config["optimizer"], chosen)
    if (data_kind == "sequences") != (kind == "autoencoder"):
        if data_kind and model_kind:
            checker.add("model.kind", f"{kind} does not train on {data_kind} data. Leave it out.")
        sizes = {}
    if model_kind:
        config["model"] = model.check_model(checker, config["model"], kind, sizes)

    is_planned = chosen["classes"] and "batch_size" not in config["trainer"]
    config["trainer"] = check_trainer(checker, config["trainer"])
    if is_planned:
        del config["trainer"]["batch_size"]
    config["cluster"] = check_cluster(checker, config["cluster"])
    checker.raise_mistakes(source)
    assert found is not None  # or a mistake would have been raised
    return Plan(config, found, source)


def _kinds(checker: Checker, config: Values) -> tuple[str | None, str | None]:
    """Pop the data and model kinds from their sections, and infer a missing one from the other."""
    data_kind, model_kind = (config[name].pop("kind", None) for name in ("data", "model"))
    if model_kind is not None:
        model_kind = checker.choice("model.kind", model_kind, model.KINDS) or ""
    if data_kind is None:
        usual = "fields" if "in_patterns" in config["data"] else "paired"
        target = config["data"].get("target")
        if config["model"].get("classes") and data.names_images(checker, target):
            usual = "images"
        data_kind = "sequences" if model_kind == "autoencoder" else usual
    data_kind = checker.choice("data.kind", data_kind, data.KINDS)
    if model_kind is None:
        model_kind = "autoencoder" if data_kind == "sequences" else "unet"
    return data_kind, model_kind or None
