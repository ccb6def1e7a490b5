"""Making Lightning's loggers go on with an earlier record. Only their constructors could say so."""

import csv
import sys
from contextlib import suppress
from typing import Any

from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

from livefit.lightning_packages import class_in, is_a, package_of


def set_version(logger: Any, version: str | int | None) -> None:
    """Have the logger write to this version or run. With None, it begins a new one."""
    if is_a(logger, "loggers.CSVLogger") or is_a(logger, "loggers.TensorBoardLogger"):
        logger._version, logger._experiment = version, None
    elif is_a(logger, "loggers.MLFlowLogger"):
        logger._run_id, logger._initialized = version and str(version), False
    elif is_a(logger, "loggers.WandbLogger"):
        logger._id = logger._wandb_init["id"] = version
        logger._wandb_init["resume"], logger._experiment = "allow", None


def has_open_csv(logger: CSVLogger) -> bool:
    return logger._experiment is not None


def reopen_csv(logger: CSVLogger, rows: int | None) -> None:
    """Append after the first `rows` rows. Lightning's own writer would delete the file."""
    if logger._experiment is None:
        kind = class_in(str(package_of(logger)), "loggers.csv_logs.ExperimentWriter")
        writer = logger._experiment = object.__new__(kind)
        vars(writer)["_check_log_dir_exists"] = lambda: None
        kind.__init__(writer, logger.log_dir)
        del vars(writer)["_check_log_dir_exists"]
    header, *earlier = read_csv(logger) or [[]]
    logger._experiment.metrics_keys = header
    if rows is not None and rows < len(earlier):
        with logger._fs.open(logger._experiment.metrics_file_path, "w", newline="") as file:
            csv.writer(file).writerows([header, *earlier[:rows]])


def read_csv(logger: CSVLogger) -> list[list[str]]:
    path = logger.experiment.metrics_file_path
    with suppress(FileNotFoundError), logger._fs.open(path, "r", newline="") as file:
        return list(csv.reader(file))
    return []


def reopen_tensorboard(logger: TensorBoardLogger, hidden_from: int | None) -> None:
    """Hide the steps that are about to be trained again, and log no second `hp_metric`."""
    logger._default_hp_metric = False
    if hidden_from is not None:
        given, logger._kwargs = logger._kwargs, {**logger._kwargs, "purge_step": hidden_from}
        _ = logger.experiment  # which opens the record
        logger._kwargs = given


def wandb_run(logger: Any) -> Any:
    """Return the run that a `WandbLogger` has open in this process, or would take over."""
    if not is_a(logger, "loggers.WandbLogger"):
        return None
    return logger._experiment or getattr(sys.modules.get("wandb"), "run", None)


def close_wandb(logger: Any, exit_code: int = 0) -> None:
    """End this process's part of a W&B run, so that another process can go on with it."""
    if (run := wandb_run(logger)) is None:
        return
    logger._wandb_init |= _place_of(run)
    set_version(logger, run.id)
    run.finish(exit_code)


def without_connection(item: Any) -> Any:
    """Reduce a `WandbLogger`, whose own pickling starts a run that ends with this process."""
    if hasattr(type(item), "LOGGER_JOIN_CHAR") and is_a(item, "loggers.WandbLogger"):
        state = vars(item) | {"_experiment": None}
        if run := wandb_run(item):  # it stays open in a caller that trains
            place = _place_of(run) | {"id": run.id, "resume": "allow"}
            state |= {"_id": run.id, "_wandb_init": item._wandb_init | place}
        return object.__new__, (type(item),), state
    return None


def _place_of(run: Any) -> dict[str, str | None]:
    place = {"project": run.project, "entity": run.entity or None, "name": run.name}
    return place | {"mode": run.settings.mode}
