"""What a sweep's driver needs of the user's process: `make`, the sampler and the pruner."""

import inspect
import os
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from livefit.cluster.cluster import Cluster
from livefit.errors import FormatError, OptionError
from livefit.files import appearing_whole
from livefit.launch.job_file import patches_of
from livefit.launch.job_pickling import (
    References,
    code_of,
    definitions_of,
    job_pickler,
    job_unpickler,
)
from livefit.launch.sources import install_sources, save_sources
from livefit.rank.surroundings import adopt_torch_settings, torch_settings
from livefit.runs.code import save_code
from livefit.runs.sweep_directory import SweepDirectory

_FILE = "recipe.pkl"


class Recipe(NamedTuple):
    make: Callable[..., Any]
    values: dict[str, list[Any]] | None
    """For a grid, the objects that `make` is called with."""
    sampler: Any
    pruner: Any
    seed: int
    prunes_until: float = 1
    """The fraction of its training after which a trial is left to finish."""


class _RecipeReferences(References):
    def __init__(self, directory: SweepDirectory) -> None:
        super().__init__(directory.recipe, directory.arrays)
        self.sets_arrays_aside = True
        self.clusters: dict[Any, Cluster] = {}

    def __call__(self, item: Any) -> tuple[str, str] | None:
        if isinstance(item, Cluster):
            self.clusters[item.backend.choice] = item
            return "nothing", ""
        return super().__call__(item)


def save_recipe(recipe: Recipe, directory: SweepDirectory) -> list[Cluster]:
    """Return the clusters that `make` names. It gets None in their place."""
    folder = directory.recipe
    with appearing_whole(folder / _FILE) as draft, draft.open("wb") as file:
        pickler = job_pickler(file, references := _RecipeReferences(directory))
        try:
            pickler.dump(recipe._asdict())
        except OSError:
            raise
        except Exception as error:
            raise OptionError(
                f"make cannot be sent to the cluster: {error}.{_culprit(recipe.make)} Open files, "
                "locks, widgets, sweeps and connections cannot be pickled, also not as globals "
                "that it uses. Keep a path instead, and open it inside make."
            ) from error
        kinds = [each for each in definitions_of(pickler) if isinstance(each, type)]
        pickler.dump((patches_of(kinds), torch_settings()))
    save_sources(pickler.codes, folder)
    save_code(code_of(pickler), folder)
    return list(references.clusters.values())


def load_recipe(directory: SweepDirectory) -> Recipe:
    install_sources(directory.recipe)
    try:
        with (path := directory.recipe / _FILE).open("rb") as file:
            unpickler = job_unpickler(file, directory.recipe)
            fields, (patches, settings) = unpickler.load(), unpickler.load()
    except (EOFError, FileNotFoundError, pickle.UnpicklingError) as error:
        raise FormatError(f"{path} cannot be read ({error}). Restore it from a copy.") from error
    for patch in patches:
        setattr(*patch)
    adopt_torch_settings(settings)
    return Recipe(**fields)


def _culprit(make: Any) -> str:
    if not inspect.isfunction(make):
        return ""
    used = inspect.getclosurevars(make)
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        for name, value in {**used.globals, **used.nonlocals}.items():
            try:
                job_pickler(nowhere).dump(None if isinstance(value, Cluster) else value)
            except Exception:
                return f" It is in {name}."
    return ""
