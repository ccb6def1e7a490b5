"""The `sweep` section: which settings of a config vary, and how they are searched."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field, PositiveInt

from livefit.cli.config.checking import Checker, Schema, Values
from livefit.cli.config.plan import Plan, check_config
from livefit.cli.config.reading import override
from livefit.cli.config.trainer import as_seconds
from livefit.errors import OptionError

_FIXED = ("format", "name", "root", "cluster", "sweep")
_MOST_CHOICES = 1000


class _Sweep(Schema):
    trials: PositiveInt | None = None
    max_time: Annotated[float | str, AfterValidator(as_seconds)] | None = None
    sampler: Literal["tpe", "random"] | None = None
    pruner: Literal["halving", "median", "hyperband", "none"] | None = None
    parallel: PositiveInt | None = None
    per_gpu: PositiveInt = 1
    search: Values = Field(default_factory=dict)
    grid: Values = Field(default_factory=dict)


class _Range(Schema):
    low: float
    high: float
    log: bool = False
    step: float | None = None


class SweepPlan(NamedTuple):
    options: Values
    """The section's settings. In `search`, a range has whole ends if its setting is whole."""
    given: Values
    folder: Path
    first: Plan
    """The config with the first value of each setting that varies."""


def check_sweep(given: Values, folder: Path, source: str) -> SweepPlan:
    """Each value is checked in the config, beside the first values of the other settings."""
    checker, given = Checker(folder), dict(given)
    section = given.pop("sweep", None)
    if not isinstance(section, dict):
        raise OptionError(
            f"{source} has no sweep section. Add one, with trials and a search such as "
            "model.width: [8, 16], or use `livefit train`."
        )
    is_unpruned = section.get("pruner") is False or str(section.get("pruner")).strip() == "none"
    options = checker.section("sweep", _Sweep, section)
    options["pruner"] = "none" if is_unpruned else options["pruner"]
    if bool(options["search"]) == bool(options["grid"]):
        checker.add("sweep", "needs either a search or a grid, with the settings that vary.")
    elif options["grid"] and (options["trials"] or options["sampler"]):
        checker.add("sweep", "a grid runs every combination. Leave trials and sampler out.")
    elif options["search"] and not (options["trials"] or options["max_time"]):
        checker.add("sweep", "a search needs a budget: trials, max_time or both.")
    kind = "grid" if options["grid"] else "search"
    space = options[kind] = {
        place: _checked_values(checker, f"sweep.{kind}.{place}", place, values, kind)
        for place, values in _flattened(options[kind])
    }
    checker.raise_mistakes(source)
    firsts = {place: _examples(values)[0] for place, values in space.items()}
    first = check_config(with_values(given, firsts), folder, source)
    for place, values in space.items():
        for value in _examples(values)[1:]:
            where = f"{source}, with {place}={value!r}"
            check_config(with_values(given, firsts | {place: value}), folder, where)
        if isinstance(values, dict) and _is_whole(first.config, place, values):
            values["step"] = values["step"] or 1
            values |= {name: int(values[name]) for name in ("low", "high", "step")}
    return SweepPlan(options, given, folder, first)


def with_values(given: Values, values: Values) -> Values:
    config = deepcopy(given)
    for place, value in values.items():
        override(config, place, value, keeps_paths=True)
    return config


def _flattened(space: Values, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A dotted key and a nested table mean the same."""
    for name, values in space.items():
        if isinstance(values, dict) and not values.keys() & _Range.model_fields.keys():
            yield from _flattened(values, f"{prefix}{name}.")
        else:
            yield prefix + name, values


def _checked_values(checker: Checker, where: str, place: str, values: Any, kind: str) -> Any:
    if place.partition(".")[0] in _FIXED:
        checker.add(where, "belongs to the whole sweep, and cannot vary.")
    elif isinstance(values, dict) and kind == "search":
        span = checker.section(where, _Range, values)
        if not span.get("low", 0) < span.get("high", float("inf")):
            checker.add(where, "low must be below high.")
        elif span["log"] and (span.get("low", 1) <= 0 or span["step"]):
            checker.add(where, "log needs a low above 0, and no step.")
        return span
    elif not (isinstance(values, list) and 0 < len(values) <= _MOST_CHOICES):
        ranges = ", or a range such as {low: 0.001, high: 0.1, log: true}" * (kind == "search")
        checker.add(
            where, f"must be a list of 1 to {_MOST_CHOICES} values{ranges}, but is {values!r:.60}."
        )
    return values


def _examples(values: Any) -> list[Any]:
    if isinstance(values, list):
        return values
    return [int(end) if end.is_integer() else end for end in (values["low"], values["high"])]


def _is_whole(config: Values, place: str, span: Values) -> bool:
    """The setting's own type decides, so that a range from 0 to 1 is not just those two."""
    with suppress(LookupError, TypeError):
        is_int = type(reduce(dict.__getitem__, place.split("."), config)) is int
        return is_int and all(type(end) is int for end in _examples(span))
    return False
