"""Making Lightning's trainer for one rank, from the job's options and livefit's callbacks."""

from collections.abc import Iterable
from typing import Any

import torch
from lightning.pytorch.utilities.compile import from_compiled

from livefit.hooks import call_hook
from livefit.lightning_packages import class_in, is_a, package_of
from livefit.models.compat import has_bfloat16
from livefit.models.modes import set_eval_layers
from livefit.rank.group import Group
from livefit.rank.job import Job
from livefit.rank.recorder import Recorder
from livefit.rank.setup.compiling import compile_training
from livefit.rank.setup.stop_reason import RunTrainer
from livefit.rank.setup.strategy import RankStrategy
from livefit.runs.directory import RunDirectory
from livefit.runs.plan import Plan
from livefit.runs.settings import Settings

_LIMITS = ("max_epochs", "limit_train_batches", "limit_val_batches")
DDP_OPTIONS = "ddp_options"
"""The option that asks for DDP even on one rank, with these arguments for its strategy."""
USERS_COMPILE = "users_compile"
"""The option with the arguments of `torch.compile`, if the user has compiled the whole model."""


def assemble_trainer(
    job: Job,
    settings: Settings,
    group: Group,
    recorder: Recorder,
    *,
    directory: RunDirectory,
    gpu: bool,
    strategy_class: type[RankStrategy] = RankStrategy,
) -> RunTrainer:
    model, options = job.model, dict(job.options)
    model.prepare_data_per_node = False
    set_eval_layers(model, job.eval_layers)
    for name in ("data_on_device", "max_time", "compile"):
        options.pop(name, None)
    for name, how in job.compiled.items():
        model.get_submodule(name).compile(**how)
    if how := options.pop(USERS_COMPILE, None):
        from_compiled(torch.compile(model, **how))  # type: ignore[arg-type]
    compile_if_asked(job, recorder, gpu=gpu)

    theirs, logger = listed(options.pop("callbacks", None)), options.pop("logger", None)
    needs_train_loss = bool(settings.monitor or options.get("accumulate_grad_batches", 1) != 1)
    is_plain = not (theirs or logger or job.manner.adds_nothing)
    if is_plain and call_hook(model, "needs_no_logger", needs_train_loss):
        logger = False
    if settings.tensorboard:  # its logger takes the place of Lightning's default
        logger = listed(logger) or False
    strategy: Any = "auto"
    environment = class_in(str(package_of(model)), "plugins.environments.LightningEnvironment")()
    ddp: dict[str, Any] = {"find_unused_parameters": settings.strategy.endswith("_true")}
    ddp |= options.pop(DDP_OPTIONS, {})
    if group.has_met:
        strategy, environment = strategy_class(**ddp), group
        strategy.remark = recorder.remark
    defaults = {
        "max_epochs": -1,
        "default_root_dir": directory.path,
        "enable_checkpointing": any(is_a(each, "callbacks.Checkpoint") for each in theirs),
        "enable_progress_bar": any(is_a(each, "callbacks.ProgressBar") for each in theirs),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    if not any(is_a(each, "plugins.Precision") for each in listed(options.get("plugins"))):
        defaults["precision"] = _default_precision(model, directory.manifest.plan, gpu=gpu)
    limits = {name: getattr(settings, name) for name in _LIMITS}
    options |= {name: limit for name, limit in limits.items() if limit is not None}
    trainer = job.trainer or object.__new__(RunTrainer)
    type(trainer).__init__(
        trainer,
        accelerator="cuda" if gpu else "cpu",
        devices=1,
        num_nodes=group.size,
        strategy=strategy,
        plugins=[environment, *listed(options.pop("plugins", None))],
        callbacks=theirs,
        logger=logger,
        **{**defaults, **options},
    )
    recorder.trainer = trainer
    return trainer


def compile_if_asked(job: Job, recorder: Recorder, *, gpu: bool) -> None:
    if how := job.options.get("compile"):
        callbacks = listed(job.options.get("callbacks"))
        keeps = (
            job.options.get("accumulate_grad_batches", 1) != 1
            or any(is_a(each, "callbacks.GradientAccumulationScheduler") for each in callbacks)
            or not job.model.automatic_optimization
        )
        recorder.remark("compile", compile_training(job.model, how, gpu=gpu, keeps_gradients=keeps))


def listed(items: Any) -> list[Any]:
    """Lightning takes one, several or none for its callbacks, loggers and plugins."""
    if items is None or isinstance(items, bool):
        return []
    return list(items) if isinstance(items, Iterable) else [items]


def _default_precision(model: Any, plan: Plan | None = None, *, gpu: bool) -> str | None:
    wish = call_hook(model, "precision") if gpu or (plan and plan.precision) else None
    if "bf16" not in str(wish):
        return wish
    is_met = torch.cuda.is_bf16_supported(including_emulation=False) if gpu else has_bfloat16()
    return wish if is_met else None
