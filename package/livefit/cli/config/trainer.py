"""The `trainer` and `cluster` sections, checked without torch."""

from dataclasses import fields
from importlib.util import find_spec
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, NonNegativeFloat, PositiveFloat, PositiveInt

import livefit as lf
from livefit.cli.config.checking import Checker, FilePath, Schema, Values, schema_of
from livefit.runs.settings import Settings

_SETTINGS: Values = {
    each.name: (bool if each.name == "tensorboard" else each.type, each.default)
    for each in fields(Settings)
    if each.name not in ("seed", "unsqueeze_dim")
}
_CompileMode = Literal[
    "graph", "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"
]
_TUNING: Values = {"compile": bool | _CompileMode | dict[str, Any], "data_on_device": bool}
_LABELS: Values = {"tags": list[str] | str, "notes": str}


def as_seconds(time: float | str) -> float:
    """Convert a number of seconds, or a duration such as "01:30:00", to seconds."""
    parts = str(time).split(":")
    try:
        units = zip(reversed(parts), (1, 60, 3600, 86400)[: len(parts)], strict=True)
        seconds = sum(float(part) * unit for part, unit in units)
    except ValueError:
        seconds = 0
    if not 0 < seconds < float("inf"):
        raise ValueError('must be a number of seconds, or a time such as "01:30:00"')
    return seconds


# Those of Lightning's options that plain values can set, and that livefit has not taken over.
_LIGHTNING: Values = {
    "max_time": Annotated[float | str, AfterValidator(as_seconds)] | None,
    "max_steps": PositiveInt | Literal[-1],
    "min_epochs": PositiveInt | None,
    "min_steps": PositiveInt | None,
    "accumulate_grad_batches": PositiveInt,
    "gradient_clip_val": NonNegativeFloat | None,
    "gradient_clip_algorithm": Literal["norm", "value"] | None,
    "check_val_every_n_epoch": PositiveInt | None,
    "val_check_interval": PositiveInt | PositiveFloat | None,
    "num_sanity_val_steps": int,
    "log_every_n_steps": PositiveInt,
    "overfit_batches": int | float,
    "deterministic": bool | Literal["warn"] | None,
    "benchmark": bool | None,
    "detect_anomaly": bool,
    "sync_batchnorm": bool,
    "profiler": Literal["simple", "advanced", "pytorch"] | None,
}


class _Cluster(Schema):
    address: str | None = None
    scheduler_file: FilePath | None = None
    n_workers: PositiveInt | None = None


def check_trainer(checker: Checker, given: Values) -> Values:
    optional = {name: (kind, None) for name, kind in (_LIGHTNING | _TUNING | _LABELS).items()}
    values = checker.section("trainer", schema_of(**_SETTINGS, **optional), given)
    is_limited = values["max_time"] or values["max_steps"] not in (-1, None)
    if is_limited and "max_epochs" not in given:
        values["max_epochs"] = -1
    if str(values["devices"]).isdecimal():
        values["devices"] = int(values["devices"])
    for problem in Settings(**{name: values[name] for name in _SETTINGS}).problems():
        checker.add("trainer", problem)
    if values["tensorboard"] and not find_spec("tensorboard"):
        checker.add("trainer.tensorboard", "needs that package: pip install tensorboard")
    return {name: value for name, value in values.items() if name in given or name not in optional}


def check_cluster(checker: Checker, given: Values) -> Values:
    values = checker.section("cluster", _Cluster, given)
    chosen = [name for name, value in values.items() if value is not None]
    if len(chosen) > 1:
        checker.add("cluster", f"{' and '.join(chosen)} exclude each other. Keep one.")
    return values


def open_cluster(values: Values, use_gpu: bool | None) -> Any:
    if target := values["address"] or values["scheduler_file"]:
        return lf.Cluster.connect(target)
    return lf.Cluster.local(values["n_workers"], use_gpu)
