"""`Pipeline`: steps that take each other's results."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, Self

from distributed import NannyPlugin, SchedulerPlugin, WorkerPlugin

from livefit.arrays.numbers import require
from livefit.cluster.cluster import Cluster
from livefit.errors import OptionError, RunError
from livefit.files import PathLike, absolute
from livefit.pipeline.executor import DaskPipelineExecutor
from livefit.pipeline.plugins import HOOKS, VerbosePrinter
from livefit.pipeline.running import PipelineRun
from livefit.pipeline.steps import Added, callable_of, check_inputs, key_of, name_of, ordered_steps
from livefit.widgets.kernel import in_notebook


class Pipeline:
    """A set of steps that take each other's results as inputs.

    Args:
        name: The name that messages and the drawing show.
        executor: A `DaskPipelineExecutor` or `Cluster`, on whose workers independent steps run in
            parallel. By default, steps run in this process, one after another.
        verbose: Whether to print a line when each step starts and ends.
        callbacks: Plugins to notify of progress. See `PipelinePlugin`.

    Example:
        >>> pipeline = lf.Pipeline("envelope").add(lf.envelope, array=original)
        >>> pipeline.run()
        >>> pipeline.get_result_from(lf.envelope).shape
        (10, 16, 32)
    """

    def __init__(
        self,
        name: str,
        executor: DaskPipelineExecutor | Cluster | None = None,
        verbose: bool = False,
        callbacks: Iterable[Any] | None = None,
    ) -> None:
        is_ours = isinstance(executor, DaskPipelineExecutor | Cluster | None)
        advice = "For a Dask client, cluster or address, pass Cluster.connect(it)."
        require(is_ours, "executor", executor, "a DaskPipelineExecutor or a Cluster", advice)
        self.name = name
        self._executor = (
            DaskPipelineExecutor(executor) if isinstance(executor, Cluster) else executor
        )
        self._added: Added = {}
        self._last: PipelineRun | None = None
        self._plugins: list[Any] = [VerbosePrinter(name)] if verbose else []
        for plugin in callbacks or ():
            self.register_plugin(plugin)

    def add(self, step: Any, /, **inputs: Any) -> Self:
        """Add a step, or update the inputs of one that was added before.

        Args:
            step: A function, a method, a dataset, or an object with `fit` or `transform`.
            **inputs: The step's arguments. One that is itself a step is added too, and passes its
                result.

        Returns:
            The pipeline, so that calls can be chained.
        """
        call = callable_of(step)
        if call is None:
            raise OptionError(
                f"{step!r:.60} is no step. Add a function, a method, a dataset with load(), or an "
                "object with fit() or transform(). Anything else can be passed as an input."
            )
        self._added.setdefault(key_of(call), (call, {}))[1].update(inputs)
        return self

    def run(self) -> None:
        """Run each step once. After a failure no other starts, and the error names the step."""
        steps = list(ordered_steps(self._added).values())
        check_inputs(steps)
        with self._executor._as_default_cluster() if self._executor else nullcontext():
            self._last = PipelineRun(self.name, steps, self._executor, self._plugins)
            self._last.run()

    def get_result_from(self, step: Any) -> Any:
        """Get a step's result from the last `run()`, even if a later step failed.

        Args:
            step: The same object that was passed to `add`, as a step or as an input.

        Returns:
            What the step returned. For `trainer.fit`, that is its `Run`.
        """
        call = callable_of(step)
        if call is None or key_of(call) not in ordered_steps(self._added):
            name = f"{step!r:.60}" if call is None else name_of(call)
            raise OptionError(
                f"{name} is no step of the pipeline {self.name!r}. Pass the very object that "
                "you added: running a notebook cell again defines a new function."
            )
        for done, result in (self._last.results if self._last else {}).items():
            if key_of(done.call) == key_of(call):
                return result
        reason = "failed before it had one" if self._last and self._last.errors else "has not run"
        raise RunError(f"{name_of(call)} has no result: the pipeline {reason}. Call run().")

    def register_plugin(self, plugin: Any) -> None:
        """Add an object with some of `PipelinePlugin`'s hooks, or a Dask plugin."""
        if any(hasattr(plugin, hook) for hook in HOOKS) and not isinstance(plugin, type):
            self._plugins.append(plugin)
        elif self._executor and isinstance(plugin, WorkerPlugin | NannyPlugin | SchedulerPlugin):
            self._executor.register_plugin(plugin)
        else:
            raise OptionError(
                f"{plugin!r:.60} is no plugin. Pass an instance with some of {', '.join(HOOKS)}."
            )

    def visualize(self, filename: PathLike | None = None) -> Any:
        """Draw the steps, and mark those that finished or failed in the last run.

        Args:
            filename: Where to save the drawing, such as a .png, .svg or .pdf file. Without one, a
                script prints the steps as text.

        Returns:
            A matplotlib figure, which a notebook displays.
        """
        from livefit.pipeline.drawing import draw

        steps, last = ordered_steps(self._added), self._last
        ended = {} if last is None else {"finished": last.results, "failed": last.errors}
        by_key = {key_of(step.call): word for word, group in ended.items() for step in group}
        figure = draw(self.name, {step: by_key.get(key, "waiting") for key, step in steps.items()})
        if filename is not None:
            path = absolute(filename)
            path.parent.mkdir(parents=True, exist_ok=True)
            is_known = path.suffix[1:].lower() in figure.canvas.get_supported_filetypes()
            figure.savefig(path if is_known else f"{path}.png")
        elif not in_notebook():
            print(self)
        return figure

    def info(self) -> None:
        """Print where the steps run."""
        print(self._executor.info if self._executor else "Steps run in this process.")

    def __repr__(self) -> str:
        try:
            lines = [
                f"  {step.name}({', '.join(f'{k}={v.name}' for k, v in step.sources.items())})"
                for step in ordered_steps(self._added).values()
            ]
        except OptionError as error:
            lines = [f"  {error}"]
        return "\n".join([f"Pipeline {self.name!r}", *lines])
