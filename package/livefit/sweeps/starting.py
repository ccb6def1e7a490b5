"""`sweep` and `grid`: checking what they are given, writing it down, and starting the driver."""

import inspect
import math
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Set
from datetime import timedelta
from itertools import islice
from typing import Any

import optuna

from livefit import __version__
from livefit.caller import Caller
from livefit.cluster.choosing import default_backend
from livefit.cluster.cluster import Cluster
from livefit.errors import OptionError, on_failure
from livefit.files import PathLike, absolute
from livefit.imports import refuse_start_by_import
from livefit.launch.notifying import Notify, pickled_notify, save_notify
from livefit.run.starting import naming_a_full_disk
from livefit.runs.directory import reserve_folder
from livefit.runs.manifest import ClusterChoice
from livefit.runs.sweep_directory import SWEEP_FORMAT, SweepDirectory, SweepManifest
from livefit.sweeps.choices import SEED, as_python, labels_of
from livefit.sweeps.keeper import start_driver
from livefit.sweeps.limits import MOST_TRIALS, checked_count, checked_seconds
from livefit.sweeps.recipe import Recipe, save_recipe
from livefit.sweeps.sampling import BetterHalf, CurveSampler
from livefit.sweeps.sweep import Sweep

_MOST_SEED = 2**32 - 1


def sweep(
    make: Callable[[Any], Any],
    trials: int | None = None,
    *,
    max_time: float | timedelta | None = None,
    sampler: optuna.samplers.BaseSampler | None = None,
    pruner: optuna.pruners.BasePruner | bool = True,
    parallel: int | None = None,
    per_gpu: int = 1,
    seed: int = 0,
    cluster: Cluster | None = None,
    root: PathLike = "runs",
    name: str | None = None,
    notify: Notify = None,
) -> Sweep:
    """Search for good settings with Optuna, on the cluster. Each trial is an ordinary run.

    A trial's score is its run's best value of the trainer's `monitor`.

    Args:
        make: A function that takes an Optuna trial, and returns a trainer followed by the
            arguments of its `start`: `(trainer, train, val)`, or for `Trainer`
            `(trainer, model, train, val)`. It is called on the cluster, once for each trial.
        trials: How many trials to make, with those that are pruned or fail.
        max_time: Seconds after which to stop, without those of pauses.
        sampler: Any Optuna sampler. By default a Gaussian process models the trials' scores.
        pruner: Any Optuna pruner, whose steps are the validations, counted from 1. True keeps the
            better half after 1, 3, 9, ... validations, until a trial is half done. False lets
            every trial finish.
        parallel: The most trials at once. By default they fill the GPUs, or the CPU's cores.
        per_gpu: How many trials share each GPU.
        seed: For the default sampler, and for `seed_everything` before each call of `make`.
        cluster: Where to train. None is the last `Cluster.local()`, or a new local cluster.
        root: The folder in which the sweep's folder is made.
        name: The sweep's name. By default it is "sweep" and the time.
        notify: A function that is given the sweep each time that it ends, however it ends.

    Returns:
        The `Sweep`, at once. It goes on even if this process ends.

    Example:
        >>> def make(trial):
        ...     model = lf.UNet(width=4, learning_rate=trial.suggest_float("lr", 1e-4, 1e-2))
        ...     return lf.LightningTrainer(model, batch_size=4), train, val
        >>> best = lf.sweep(make, 2).wait().best
    """
    if trials is None and max_time is None:
        raise OptionError("Give the sweep a budget: a number of trials, a max_time, or both.")
    if not isinstance(sampler, optuna.samplers.BaseSampler | None):
        raise OptionError(
            f"sampler must be one of Optuna's, such as RandomSampler(), not {sampler!r:.60}."
        )
    _check_call(make, "one trial, as in make(trial)", None)
    seed = _checked_seed(seed)
    recipe = Recipe(
        make, None, sampler or CurveSampler(seed), _pruner(pruner), seed, _until(pruner)
    )
    count = None if trials is None else checked_count("trials", trials)
    return _start(recipe, count, max_time, parallel, per_gpu, cluster, root, name, notify)


def grid(
    make: Callable[..., Any],
    *,
    max_time: float | timedelta | None = None,
    pruner: optuna.pruners.BasePruner | bool = False,
    parallel: int | None = None,
    per_gpu: int = 1,
    cluster: Cluster | None = None,
    root: PathLike = "runs",
    name: str | None = None,
    notify: Notify = None,
    **values: Iterable[Any],
) -> Sweep:
    """Train every combination of some values, on the cluster. Each trial is an ordinary run.

    Args:
        make: A function that takes one of each of the values by keyword, and returns what it
            would for `sweep`.
        max_time: As in `sweep`.
        pruner: As in `sweep`. By default every trial finishes, so that averages are fair.
        parallel: As in `sweep`.
        per_gpu: As in `sweep`.
        cluster: As in `sweep`.
        root: As in `sweep`.
        name: The grid's name. By default it is "grid" and the time.
        notify: As in `sweep`.
        **values: A list of any objects for each argument of `make`. A `seed` also goes to
            `seed_everything` before the call, so it decides the first weights too.

    Returns:
        The `Sweep`, at once. It goes on even if this process ends.

    Example:
        >>> def make(width, seed):
        ...     return lf.LightningTrainer(lf.UNet(width=width), batch_size=4), train, val
        >>> summary = lf.grid(make, width=[4], seed=[0, 1]).wait().summary()
    """
    if not values:
        raise OptionError(
            "Give the grid some values, as in grid(make, width=[8, 16], seed=[0, 1])."
        )
    if not isinstance(name, str | None):
        raise OptionError(
            f"name is the grid's own name, but is {name!r:.60}. Call yours otherwise."
        )
    lists = {key: _checked_values(key, each) for key, each in values.items()}
    _check_call(make, f"the grid's values by keyword, as in make({', '.join(lists)})", **lists)
    count = checked_count("trials", math.prod(map(len, lists.values())))
    recipe = Recipe(make, lists, None, _pruner(pruner), 0, _until(pruner))
    return _start(recipe, count, max_time, parallel, per_gpu, cluster, root, name, notify)


def _start(
    recipe: Recipe,
    trials: int | None,
    max_time: Any,
    parallel: Any,
    per_gpu: Any,
    cluster: Cluster | None,
    root: PathLike,
    name: str | None,
    notify: Notify,
) -> Sweep:
    refuse_start_by_import()
    if not isinstance(cluster, Cluster | None):
        raise OptionError(f"cluster must be a livefit Cluster, but is a {type(cluster).__name__}.")
    values = recipe.values
    title = str(name or f"{'grid' if values else 'sweep'}-{time.strftime('%m%d-%H%M%S')}")
    manifest = SweepManifest(
        format=SWEEP_FORMAT,
        livefit=__version__,
        created=time.time(),
        name=title,
        grid=values and {key: labels_of(each) for key, each in values.items()},
        trials=trials,
        max_time=checked_seconds(max_time),
        parallel=None if parallel is None else checked_count("parallel", parallel),
        per_gpu=checked_count("per_gpu", per_gpu),
        cluster=ClusterChoice(),
        caller=Caller.here(),
    )
    with naming_a_full_disk(absolute(root)):
        directory = SweepDirectory(reserve_folder(absolute(root), title))
        with on_failure(lambda _: shutil.rmtree(directory.path, ignore_errors=True)):
            directory.make_folders()
            save_notify(directory.path, pickled_notify(notify))
            named = [*filter(None, [cluster]), *save_recipe(recipe, directory)]
            backend = named[0].backend if named else default_backend()
            if any(each.backend.choice != backend.choice for each in named):
                raise OptionError(
                    "make names another cluster than the sweep's. Leave it out there."
                )
            directory.publish(manifest.changed(cluster=backend.choice))
            start_driver(backend, directory, 1)
    if name and title != directory.path.name and (directory.path.parent / title).exists():
        print(f"{title} exists, so this sweep is {directory.path.name}.")
    return Sweep(directory)


def _pruner(pruner: Any) -> optuna.pruners.BasePruner:
    if pruner is True:
        return BetterHalf()
    if pruner is False or pruner is None:
        return optuna.pruners.NopPruner()
    if not isinstance(pruner, optuna.pruners.BasePruner):
        raise OptionError(
            f"pruner is True, False or one of Optuna's, such as MedianPruner(), not {pruner!r:.60}."
        )
    return pruner


def _until(pruner: Any) -> float:
    """Late in a trial a stop saves little, and would lose what a decaying rate gains."""
    return 0.5 if pruner is True else 1


def _check_call(make: Any, expected: str, /, *arguments: Any, **options: Any) -> None:
    if not callable(make):
        raise OptionError(f"make must be a function, but is a {type(make).__name__}.")
    try:
        inspect.signature(make).bind(*arguments, **options)
    except TypeError as error:
        raise OptionError(f"make must take {expected}, but does not: {error}.") from None


def _checked_values(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise OptionError(f"{name} must be a list of values, as in {name}=[{values!r:.40}].")
    chosen = sorted(values, key=repr) if isinstance(values, Set) else values
    chosen = list(map(as_python, islice(chosen, MOST_TRIALS + 1)))
    if not (labels := labels_of(chosen)) or len(set(labels)) < len(labels):
        raise OptionError(f"{name} needs one or more values that differ, but has {labels!r:.80}.")
    return list(map(_checked_seed, chosen)) if name == SEED else chosen


def _checked_seed(seed: Any) -> int:
    if (number := checked_count(SEED, seed, 0)) > _MOST_SEED:
        raise OptionError(f"seed must be {_MOST_SEED} or less, but is {number}.")
    return number
