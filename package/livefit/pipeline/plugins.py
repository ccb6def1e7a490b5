"""Listeners to a pipeline's progress."""

import inspect
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

HOOKS = ("on_pipeline_start", "on_pipeline_end", "on_task_start", "on_task_end", "on_task_error")


class PipelinePlugin:
    """The base class for following a pipeline's progress. Override the hooks that you need.

    Any other object with some of these hooks works as well. They are called one at a time, in the
    thread that called `run`. A step's hooks get the function or method that it calls as `func`,
    its inputs as they were added as `params`, and its `name`.

    Example:
        >>> class Report(lf.PipelinePlugin):
        ...     def on_task_end(self, func, params, name, ret):
        ...         print(name, "finished")
        >>> lf.Pipeline("demo", callbacks=[Report()]).add(lf.envelope, array=original).run()
        envelope finished
    """

    def on_pipeline_start(self, fn_keys: list[str]) -> None:
        """Called before the first step starts, with the steps' names, each after its inputs."""

    def on_pipeline_end(self) -> None:
        """Called when the pipeline ends, also after a failure or an interrupt."""

    def on_task_start(self, func: Callable[..., Any], params: dict[str, Any], name: str) -> None:
        """Called when a step starts, once its inputs are ready and a worker is free."""

    def on_task_end(
        self, func: Callable[..., Any], params: dict[str, Any], name: str, ret: Any
    ) -> None:
        """Called when a step has finished, with its result as `ret`."""

    def on_task_error(
        self, func: Callable[..., Any], params: dict[str, Any], name: str, exception: BaseException
    ) -> None:
        """Called when a step has failed, with the `exception` that it raised."""


class VerbosePrinter:
    """What `verbose=True` prints."""

    def __init__(self, pipeline: str) -> None:
        self._pipeline = pipeline
        self._starts: dict[str, float] = {}

    def on_task_start(self, name: str, **_: Any) -> None:
        self._starts[name] = time.monotonic()
        print(f"{self._pipeline}: {name} started", flush=True)

    def on_task_end(self, name: str, **_: Any) -> None:
        self._report(name, "finished in")

    def on_task_error(self, name: str, **_: Any) -> None:
        self._report(name, "failed after")

    def _report(self, name: str, outcome: str) -> None:
        seconds = time.monotonic() - self._starts[name]
        print(f"{self._pipeline}: {name} {outcome} {seconds:.1f} s", flush=True)


def announce(plugins: Iterable[Any], hook: str, **details: Any) -> None:
    """Call a hook with keywords, as DASF does, or by position if its parameter names differ."""
    for plugin in plugins:
        if method := getattr(plugin, hook, None):
            try:
                inspect.signature(method).bind(**details)
            except TypeError:
                call = partial(method, *details.values())
            else:
                call = partial(method, **details)
            call()
