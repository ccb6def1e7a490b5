"""What a sweep's driver needs of the user's process: `make`, the sampler and the pruner."""

import pickle
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

from livefit.cluster.cluster import Cluster
from livefit.errors import FormatError, OptionError
from livefit.files import appearing_whole
from livefit.launch.array_store import ArrayStore
from livefit.launch.job_code import install_sources, save_sources
from livefit.launch.job_file import dump_surroundings, patches_of
from livefit.launch.job_pickling import (
    References,
    code_of,
    definitions_of,
    job_pickler,
    job_unpickler,
    name_culprit,
)
from livefit.launch.surroundings.carrying import adopt_surroundings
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
    def __init__(self, store: ArrayStore | None = None) -> None:
        super().__init__(store)
        self.maps_arrays = True
        self.clusters: dict[Any, Cluster] = {}

    def __call__(self, item: Any) -> tuple[Any, ...] | None:
        if isinstance(item, Cluster):
            self.clusters[item.backend.choice] = item
            return "nothing", ""
        return super().__call__(item)


def save_recipe(recipe: Recipe, directory: SweepDirectory) -> list[Cluster]:
    """Return the clusters that `make` names. It gets None in their place."""
    folder = directory.recipe
    with (
        closing(ArrayStore(folder, directory.path.parent)) as store,
        appearing_whole(folder / _FILE) as draft,
        draft.open("wb") as file,
    ):
        pickler = job_pickler(file, references := _RecipeReferences(store))
        try:
            pickler.dump(recipe._asdict())
        except pickle.PicklingError as error:
            culprit = name_culprit([recipe.make], _RecipeReferences)
            raise OptionError(
                f"make cannot be sent to the cluster: {error}.{culprit} Open files, "
                "locks, widgets, sweeps and connections cannot be pickled, also not as globals "
                "that it uses. Keep a path instead, and open it inside make."
            ) from error
        kinds = [each for each in definitions_of(pickler) if isinstance(each, type)]
        pickler.dump((patches_of(kinds), torch_settings()))
        dump_surroundings(pickler)
    save_sources(pickler.codes, folder)
    save_code(code_of(pickler), folder)
    return list(references.clusters.values())


def load_recipe(directory: SweepDirectory) -> Recipe:
    install_sources(directory.recipe)
    try:
        with (path := directory.recipe / _FILE).open("rb") as file:
            unpickler = job_unpickler(file, directory.recipe)
            fields, (patches, settings) = unpickler.load(), unpickler.load()
            surroundings = unpickler.load()["surroundings"] if file.peek(1) else None
    except (EOFError, FileNotFoundError, pickle.UnpicklingError) as error:
        raise FormatError(f"{path} cannot be read ({error}). Restore it from a copy.") from error
    for patch in patches:
        setattr(*patch)
    adopt_torch_settings(settings)
    adopt_surroundings(surroundings)
    return Recipe(**fields)
