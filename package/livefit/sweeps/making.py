"""Calling `make` in a fork of the driver, so that it can be slow, crash, or change its globals."""

import multiprocessing
import os
import shutil
import signal
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import optuna
import torch
from lightning.pytorch import seed_everything

from livefit import imports
from livefit.arrays.numbers import plain
from livefit.errors import OptionError, RunError
from livefit.launch.failures import SIGNAL_ADVICE, explain_error, from_users_code
from livefit.lightning_packages import is_a
from livefit.rank.setup.trainer import listed
from livefit.runs.checkpoints import BEST_AND_LAST
from livefit.runs.manifest import TrialOrigin
from livefit.runs.processes import kill_descendants
from livefit.runs.sweep_directory import SweepDirectory
from livefit.sweeps.choices import SEED, labels_of
from livefit.sweeps.recipe import Recipe
from livefit.training.core import TrainerCore, seeded
from livefit.training.drop_in import Trainer
from livefit.training.given_callbacks import pruning_callbacks

_PROPERTIES = ("params", "distributions", "user_attrs", "datetime_start")
_METHODS = ("set_user_attr", "set_constraint", "report", "should_prune")


class Made(NamedTuple):
    """Without a `cause`, the trial's run has been written."""

    cause: str = ""
    traceback: str = ""
    is_pruned: bool = False


class Maker:
    """The driver's side. It answers for the trial, since only it holds the sampler."""

    def __init__(self, directory: SweepDirectory, recipe: Recipe, number: int) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        arguments = directory, recipe, number, theirs
        self._process = multiprocessing.get_context("fork").Process(target=_make, args=arguments)
        with theirs:
            self._process.start()

    def answer(self, trial: optuna.Trial) -> Made | None:
        """Answer one request, or return the result once there is one."""
        try:
            request = self.connection.recv()
        except (EOFError, OSError):
            self._process.join()
            return Made(f"make() ended its process {_how(self._process.exitcode or 0)}")
        if isinstance(request, Made):
            self.connection.close()
            return request
        name, arguments, options = request
        reply: tuple[Any, Exception | None]
        try:
            found = getattr(trial, name)
            reply = (found if name in _PROPERTIES else found(*arguments, **options)), None
        except (ValueError, TypeError) as error:  # such as a low above its high
            reply = None, error
        except Exception as error:  # the user's own sampler may raise anything
            sampler = type(trial.study.sampler).__name__
            raise RunError(f"Its sampler, {sampler}, failed: {explain_error(error)}") from error
        with suppress(OSError):
            self.connection.send(reply)
        return None

    def end(self) -> None:
        kill_descendants(self._process.pid or 0)
        self._process.kill()
        self._process.join()
        self.connection.close()


def _how(code: int) -> str:
    if code >= 0:
        return f"with status {code}."
    number = signal.Signals(-code)
    return f"by {number.name}. {SIGNAL_ADVICE.get(number, '')}".strip()


@optuna.trial.BaseTrial.register
class DriversTrial:
    """The trial that `make` gets. In a job it becomes Optuna's `FixedTrial` of what was chosen."""

    def __init__(self, number: int, connection: Connection) -> None:
        self.number, self._connection = number, connection
        self._objects: dict[str, object] = {}

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        labels = labels_of(choices := list(choices))
        self._objects[name] = choices[labels.index(self._ask("suggest_categorical", name, labels))]
        return self._objects[name]

    def __getattr__(self, name: str) -> Any:
        if name in _PROPERTIES:
            return self._ask(name)
        if name in _METHODS or (name.startswith("suggest_") and hasattr(optuna.Trial, name)):
            return partial(self._ask, name)
        raise AttributeError(f"A sweep's trial has no {name}. Use sweep.study in the notebook.")

    def __reduce__(self) -> tuple[Any, ...]:
        return optuna.trial.FixedTrial, (self.params | self._objects, self.number)

    def _ask(self, method: str, /, *arguments: Any, **options: Any) -> Any:
        self._connection.send((method, plain(arguments), plain(options)))
        value, error = self._connection.recv()
        if error:
            raise error
        return value


def _make(directory: SweepDirectory, recipe: Recipe, number: int, connection: Connection) -> None:
    run, result = directory.trial(number), Made()
    try:
        shutil.rmtree(run.path, ignore_errors=True)  # what an interrupted call has left
        run.path.mkdir()
        run.make_folders()
        imports.mark_as_making(run.path)
        trial = DriversTrial(number, connection)
        _write(directory, trial, _call(recipe, trial))
    except optuna.TrialPruned as error:
        result = Made(f"make() pruned it. {error}".strip(), is_pruned=True)
    except BaseException as error:  # one trial's failure does not end the sweep
        result = Made(f"make() failed: {explain_error(error)}", from_users_code(error))
        traceback.print_exception(error)
    if result.cause:
        shutil.rmtree(run.path, ignore_errors=True)
    connection.send(result)
    os._exit(0)  # not a normal exit, which would wait for threads that make has started


def _call(recipe: Recipe, trial: DriversTrial) -> Any:
    if recipe.values is None:
        seed_everything(recipe.seed, verbose=False)
        return recipe.make(trial)
    chosen = {name: trial.suggest_categorical(name, each) for name, each in recipe.values.items()}
    seed_everything(chosen.get(SEED, recipe.seed), verbose=False)
    return recipe.make(**chosen)


def _write(directory: SweepDirectory, trial: DriversTrial, made: Any) -> None:
    trainer, arguments = _checked(made)
    job, settings, loader = trainer._prepare(*arguments)
    if pruning := pruning_callbacks(job):  # the driver does their work
        others = [each for each in listed(job.options["callbacks"]) if each not in pruning]
        job = replace(job, options=job.options | {"callbacks": others})
        settings = replace(settings, monitor=settings.monitor or pruning[0].monitor)
    settings = replace(
        settings,
        seed=seeded(settings).seed,
        devices=1 if settings.devices == "auto" else settings.devices,
        keep_checkpoints=settings.keep_checkpoints or BEST_AND_LAST,
    )
    sweep, run = directory.manifest, directory.trial(trial.number)
    trainer._write_trial(
        run,
        job,
        settings,
        trainer._name or f"{sweep.name}-{run.path.name}",
        cluster=sweep.cluster,
        caller=sweep.caller,
        loader=loader,
        trial=TrialOrigin(number=trial.number, parameters=trial.params, settings=settings),
    )


def _checked(made: Any) -> tuple[Any, Sequence[Any]]:
    trainer, *arguments = made if isinstance(made, tuple | list) and made else [made]
    shapes = "(trainer, train, val), or with lf.Trainer (trainer, model, train, val)"
    if not isinstance(trainer, TrainerCore):
        advice = " Change L.Trainer to lf.Trainer." * is_a(trainer, "Trainer")
        raise OptionError(
            f"It must return {shapes}, but gave a {type(trainer).__name__} in the trainer's "
            f"place.{advice}"
        )
    has_model = bool(arguments) and isinstance(arguments[0], torch.nn.Module)
    is_drop_in = isinstance(trainer, Trainer)
    if has_model != is_drop_in or not 0 < len(arguments) <= (5 if is_drop_in else 2):
        kinds = ", ".join(type(each).__name__ for each in (trainer, *arguments))
        raise OptionError(f"It must return {shapes}, but gave ({kinds}).")
    return trainer, arguments
