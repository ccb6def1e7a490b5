"""What counts as a step, the order of steps, and the refusal of cycles and unfit inputs."""

import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from typing import Any

from torch import nn

from livefit.datasets.named import Dataset
from livefit.errors import OptionError
from livefit.lightning_packages import is_a
from livefit.training.trainer import LightningTrainer

Key = tuple[int, ...]
Added = dict[Key, tuple[Callable[..., Any], dict[str, object]]]


@dataclass(eq=False)
class Step:
    call: Callable[..., Any]
    name: str
    inputs: dict[str, object]
    """The inputs as the user gave them."""
    sources: dict[str, "Step"] = field(default_factory=dict)
    """The inputs that are steps."""
    waits_for: set["Step"] = field(default_factory=set)

    @property
    def owner(self) -> Any:
        return self.call.__self__ if inspect.ismethod(self.call) else None

    @property
    def loads_a_dataset(self) -> bool:
        return _is_dataset(self.owner) and self.call == self.owner.load


def callable_of(item: Any) -> Callable[..., Any] | None:
    """Return what is called if `item` is added as a step, or None if it cannot be one."""
    if _is_dataset(item):
        return item.load
    if not isinstance(item, type):
        for name in ("fit", "transform"):
            # Look it up statically first, since a mock or a proxy has every attribute.
            is_there = inspect.getattr_static(item, name, None) is not None
            if is_there and inspect.isroutine(method := getattr(item, name, None)):
                return method
    return item if callable(item) else None


def is_step_by_nature(item: Any) -> bool:
    """Return whether an input counts as a step even though it was not added.

    Data and models do not, although a DataFrame or a network may well have a `transform`.
    """
    if inspect.isfunction(item) or inspect.ismethod(item) or _is_dataset(item):
        return True
    is_indexed = hasattr(type(item), "__getitem__") and not hasattr(type(item), "fit")
    is_value = (
        is_indexed
        or _is_array(item)
        or isinstance(item, nn.Module)
        or is_a(item, "LightningDataModule")
    )
    method = None if is_value else callable_of(item)
    return method is not None and method is not item


def key_of(call: Callable[..., Any]) -> Key:
    """Return a stable identity for a callable. Each access to `model.fit` makes a new object."""
    if inspect.ismethod(call):
        return id(call.__self__), id(call.__func__)
    return (id(call.__self__), hash(call.__name__)) if inspect.isbuiltin(call) else (id(call),)


def name_of(call: Callable[..., Any]) -> str:
    if isinstance(call, partial):
        return name_of(call.func)
    name = getattr(call, "__name__", type(call).__name__)
    if inspect.ismethod(call):
        owner = call.__self__
        return f"{(owner if isinstance(owner, type) else type(owner)).__name__}.{name}"
    return name


def _is_dataset(item: Any) -> bool:
    """Return whether `item` is a `Dataset`, or is indexable with a `load()` of no arguments."""
    if isinstance(item, Dataset):
        return True
    kind = type(item)
    if not hasattr(kind, "load") or not hasattr(kind, "__getitem__") or _is_array(item):
        return False
    try:
        inspect.signature(item.load).bind()
    except (TypeError, ValueError):
        return False
    return True


def _is_array(item: Any) -> bool:
    return hasattr(type(item), "__array__") or hasattr(type(item), "__dask_graph__")


def ordered_steps(added: Added) -> dict[Key, Step]:
    """Order the steps so that each follows its inputs, and otherwise as they were added."""
    steps: dict[Key, Step] = {}
    visiting: dict[Key, str] = {}

    def visit(call: Callable[..., Any]) -> Step:
        key = key_of(call)
        if key in steps:
            return steps[key]
        if key in visiting:
            loop = [*list(visiting.values())[list(visiting).index(key) :], visiting[key]]
            raise OptionError(
                f"The steps form a cycle: {' → '.join(reversed(loop))}. "
                "Remove one of these inputs, so that some step can go first."
            )
        step = Step(call, name_of(call), added[key][1] if key in added else {})
        visiting[key] = step.name
        for name, value in step.inputs.items():
            source = callable_of(value)
            if source is not None and (key_of(source) in added or is_step_by_nature(value)):
                step.sources[name] = visit(source)
        del visiting[key]
        steps[key] = step
        return step

    for call, _ in added.values():
        visit(call)
    _number_duplicate_names(list(steps.values()))
    _order_shared_objects(list(steps.values()))
    return steps


def check_inputs(steps: list[Step]) -> None:
    """Report a misspelt input now, rather than after the training that precedes its step."""
    if problems := [problem for step in steps for problem in _input_problems(step, steps)]:
        raise OptionError("\n".join(problems))


def _input_problems(step: Step, steps: list[Step]) -> list[str]:
    try:
        signature = inspect.signature(step.call, follow_wrapped=False)
        signature.bind(**step.inputs)
    except ValueError:  # a built-in with no signature
        return []
    except TypeError as error:
        advice = "Pass its inputs by name: pipeline.add(step, name=value)."
        unknown = sorted(step.inputs.keys() - signature.parameters.keys())
        if unknown and (close := get_close_matches(unknown[0], signature.parameters, n=1)):
            advice = f"Did you mean {close[0]} for {unknown[0]}?"
        elif not step.inputs and any(step in other.sources.values() for other in steps):
            advice += " To hand it over as a plain value, wrap it: functools.partial(function)."
        return [f"The step {step.name} cannot be called: {error}. {advice}"]
    return []


def _number_duplicate_names(steps: list[Step]) -> None:
    seen: Counter[str] = Counter()
    for step in steps:
        seen[step.name] += 1
        step.name += f" ({seen[step.name]})" if seen[step.name] > 1 else ""


def _order_shared_objects(steps: list[Step]) -> None:
    """Keep steps that share an object in order: a method may change it, as a trainer its model."""
    for number, step in enumerate(steps):
        step.waits_for.update(step.sources.values())
        for earlier in steps[:number]:
            if _changed(earlier) & _used(step) or _changed(step) & _used(earlier):
                step.waits_for.add(earlier)


def _changed(step: Step) -> set[int]:
    if isinstance(step.owner, LightningTrainer):
        return {id(step.owner), id(step.owner.model)}
    return set() if step.owner is None else {id(step.owner)}


def _used(step: Step) -> set[int]:
    return _changed(step) | set(map(id, step.inputs.values()))
