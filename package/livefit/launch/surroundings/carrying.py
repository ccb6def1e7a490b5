"""Describing the caller's process for a job, and making a rank's process like it."""

import re
import sys
import warnings
from itertools import filterfalse
from typing import Any, TypedDict

from livefit.errors import OptionError
from livefit.launch.job_pickling import definitions_of, is_unimportable
from livefit.launch.surroundings.logging_setup import LoggingSetup, adopt_logging, describe_logging
from livefit.launch.surroundings.module_values import (
    Value,
    adopt_objects,
    adopt_values,
    changed_values,
)
from livefit.pickling.picklers import Pickler
from livefit.runs.code import module_of

_NOISE = (".*smaller than the logging interval", ".*LeafSpec")  # the latter is Lightning's doing


class Surroundings(TypedDict):
    values: list[Value]
    objects: list[Value]
    logging: LoggingSetup
    warnings: list[tuple[Any, ...]]


def describe_surroundings(pickler: Pickler) -> Surroundings:
    """Call this once the job is pickled. The result names none of livefit's classes."""
    modules = dict.fromkeys(filter(None, map(module_of, [*pickler.met, *definitions_of(pickler)])))
    names = {name for code in pickler.codes for name in code.co_names}
    values, objects = changed_values(filterfalse(is_unimportable, modules), names)
    return Surroundings(
        values=values, objects=objects, logging=describe_logging(), warnings=_describe_filters()
    )


def adopt_surroundings(described: Surroundings | None, device: str = "cpu") -> str:
    """Return a remark on what is otherwise here, or "". An older job has no surroundings."""
    remark = ""
    if described:
        adopt_values(described["values"])
        remark = adopt_logging(described["logging"])
        others = adopt_objects(described["objects"], device)
        if names := ", ".join(name for name, each in others.items() if not each.is_resource):
            raise OptionError(
                f"{names} is too large to send to the cluster, or holds a secret, and there your "
                "source makes it otherwise than your process has it. To use yours, pass it to the "
                "model or the data as an argument. To let each process make its own, begin its "
                "name with an underscore."
            )
        if others:
            remark = f"A rank has its own {', '.join(others)}, which cannot be pickled. {remark}"
        _adopt_filters(described["warnings"])
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)
    return remark.strip()


def _describe_filters() -> list[tuple[Any, ...]]:
    """A category goes by its name, or a rank would import every library that has set a filter."""
    return [
        (action, _pattern(message), kind.__module__, kind.__qualname__, _pattern(module), line)
        for action, message, kinds, module, line in warnings.filters
        for kind in (kinds if isinstance(kinds, tuple) else [kinds])
    ]


def _pattern(given: Any) -> str:
    return rf"{re.escape(given)}\Z" if isinstance(given, str) else getattr(given, "pattern", "")


def _adopt_filters(filters: list[tuple[Any, ...]]) -> None:
    warnings.resetwarnings()
    for action, message, home, name, module, line in filters:
        if kind := getattr(sys.modules.get(home), name, None):
            warnings.filterwarnings(action, message, kind, module, line, append=True)
