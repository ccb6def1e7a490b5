"""Run a pipeline's steps once, as many at a time as the workers can take."""

import io
import pickle
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from distributed import Client, KilledWorker

from livefit.caller import Caller
from livefit.cluster.cluster import Cluster
from livefit.cluster.placement import place_step
from livefit.errors import ClusterError, LivefitError
from livefit.imports import is_findable
from livefit.pickling.picklers import CANNOT_PICKLE, Pickler, loads, loads_error
from livefit.pipeline.executor import DaskPipelineExecutor
from livefit.pipeline.plugins import announce
from livefit.pipeline.steps import Step
from livefit.pipeline.worker import Reply, perform
from livefit.prediction.streaming import predict
from livefit.run.run import Run
from livefit.training.trainer import LightningTrainer

_STOP_SECONDS = 120


class StepError(LivefitError, RuntimeError):
    """A pipeline's step failed. What it raised is the `__cause__`."""


class MustRunLocally(pickle.PicklingError):
    """The step holds a trainer, a run or a client. Those work from the caller's process."""


class PackedStep:
    """A step with its inputs, as they are at this moment."""

    def __init__(self, step: Step, inputs: dict[str, object]) -> None:
        self._owner = step.owner
        self.printed = ""
        self._known: list[Any] = [] if step.owner is None else [step.owner]
        """The step's object and the classes that it uses, which come back as themselves."""
        file = io.BytesIO()
        pickler = Pickler(file, reduce=self._inspect, by_value=_is_users_own)
        pickler.dump((step.call, inputs, step.owner))
        pickler.dump(self._known[:])
        self._bytes = file.getvalue()

    def _inspect(self, item: Any) -> None:
        is_trainer = isinstance(item, LightningTrainer) or item is LightningTrainer
        makes_trainer = isinstance(item, CodeType) and "LightningTrainer" in item.co_names
        if is_trainer or makes_trainer or isinstance(item, Run | Cluster | Client):
            raise MustRunLocally
        if isinstance(item, type):
            self._known.append(item)

    def deliver(self, client: Client, worker: str) -> Any:
        """Run the step on `worker`, copy changes to its object back, and return its result."""
        where: dict[str, Any] = {"workers": [worker], "allow_other_workers": True, "pure": False}
        try:
            # Scattered data dies with its worker, so Dask cannot quietly run the step again.
            (packed,) = client.scatter([self._bytes], workers=[worker], hash=False)
            reply = client.submit(perform, packed, Caller.here(), **where).result()
        except (CancelledError, KilledWorker, OSError) as error:
            raise ClusterError(
                f"Its worker {worker} died, or the connection ended. If the step needs much "
                "memory, give the workers more."
            ) from error
        self.printed = reply.printed
        if reply.error is not None:
            raise self._error(reply, worker)
        result, changed, removed = loads(reply.content, resolve=self._known.__getitem__)
        for name in removed:
            vars(self._owner).pop(name, None)
        if changed:
            vars(self._owner).update(changed)
        return result

    def _error(self, reply: Reply, worker: str) -> BaseException:
        error = loads_error(reply.content, resolve=self._known.__getitem__)
        if error is None:
            error = RuntimeError(reply.error)
        # Formatted here, where the source lines of notebook cells are known.
        lines = traceback.format_list([traceback.FrameSummary(*each) for each in reply.frames])
        error.add_note(f"On the worker {worker}:\n{''.join(lines)}".rstrip())
        return error


class PipelineRun:
    def __init__(
        self,
        name: str,
        steps: list[Step],
        executor: DaskPipelineExecutor | None,
        plugins: list[Any],
    ) -> None:
        self.steps = steps
        self.results: dict[Step, Any] = {}
        self.errors: dict[Step, BaseException] = {}
        self._name, self._executor, self._plugins = name, executor, plugins
        self._waiting = list(steps)
        self._running: dict[Step, threading.Thread] = {}
        self._ended: queue.SimpleQueue[tuple[Step, Any, BaseException | None]] = queue.SimpleQueue()
        self._packed: dict[Step, PackedStep | None] = {}
        self._workers: dict[Step, str] = {}

    def run(self) -> None:
        announce(self._plugins, "on_pipeline_start", fn_keys=[step.name for step in self.steps])
        try:
            while self._running or (self._waiting and not self.errors):
                if self.errors or not self._start_one():
                    self._finish(*self._ended.get())
        except KeyboardInterrupt:
            self._stop_trainings()
            raise
        finally:
            announce(self._plugins, "on_pipeline_end")
        if self.errors:
            reports = [
                f"The step {step.name} of the pipeline {self._name!r} failed. "
                f"{type(error).__name__}: {error}".removesuffix(": ")
                for step, error in self.errors.items()
            ]
            raise StepError("\n".join(reports)) from next(iter(self.errors.values()))

    def _start_one(self) -> bool:
        ready = [step for step in self._waiting if step.waits_for <= self.results.keys()]
        if not ready or not self._ended.empty():
            return False
        for step in ready:
            if work := self._assign(step):
                self._waiting.remove(step)
                self._announce("on_task_start", step)
                thread = threading.Thread(target=self._execute, args=(step, work), daemon=True)
                is_alone = len(ready) == 1 and not self._running
                self._running[step] = thread
                if is_alone or self._executor is None or step.loads_a_dataset:
                    self._execute(step, work)  # in this thread, which is the one interrupts reach
                else:
                    _start_in_background(step, thread)
                return True
        return False

    def _assign(self, step: Step) -> Callable[[], Any] | None:
        """Return a callable that runs the step, or None while the workers are full."""
        inputs = {**step.inputs, **{name: self.results[s] for name, s in step.sources.items()}}
        if self._executor is None or step.loads_a_dataset:
            return partial(step.call, **inputs)
        if step.call is predict:  # it spreads its own tiles over the workers
            return partial(step.call, **{"cluster": self._executor._cluster, **inputs})
        if step not in self._packed:
            self._packed[step] = self._pack(step, inputs)
        if (packed := self._packed[step]) is None:
            return partial(step.call, **inputs)
        if (worker := place_step(self._executor._room(), self._workers.values())) is None:
            return None
        self._workers[step] = worker
        return partial(packed.deliver, self._executor.client, worker)

    def _pack(self, step: Step, inputs: dict[str, object]) -> PackedStep | None:
        try:
            return PackedStep(step, inputs)
        except MustRunLocally:
            return None
        except CANNOT_PICKLE as error:
            self._warn(f"{step.name} runs in this process, as it cannot be sent: {error}.")
            return None

    def _execute(self, step: Step, work: Callable[[], Any]) -> None:
        try:
            self._ended.put((step, work(), None))
        except BaseException as error:  # a step's thread hands it to the one that called `run`
            is_main = threading.current_thread() is threading.main_thread()
            if is_main and isinstance(error, KeyboardInterrupt):
                raise
            self._ended.put((step, None, error))

    def _finish(self, step: Step, result: Any, error: BaseException | None) -> None:
        del self._running[step]
        self._workers.pop(step, None)
        if packed := self._packed.pop(step, None):
            print(packed.printed, end="", flush=True)
        if error is None:
            self.results[step] = step.owner if result is None and step.loads_a_dataset else result
            self._announce("on_task_end", step, ret=self.results[step])
            return
        self.errors[step] = error
        self._announce("on_task_error", step, exception=error)
        if others := ", ".join(other.name for other in self._running):
            self._warn(f"{step.name} failed ({error}). Waiting for {others} to end.")

    def _stop_trainings(self) -> None:
        """Stop each training as an interrupted `fit` does: save a checkpoint and load it."""
        for step, thread in self._running.items():
            while isinstance(step.owner, LightningTrainer) and thread.is_alive():
                if step.owner.run is not None:
                    step.owner.run.stop(timeout=_STOP_SECONDS)
                thread.join(0.1)

    def _announce(self, hook: str, step: Step, **details: Any) -> None:
        announce(self._plugins, hook, func=step.call, params=step.inputs, name=step.name, **details)

    def _warn(self, message: str) -> None:
        print(f"{self._name}: {message}", file=sys.stderr, flush=True)


def _start_in_background(step: Step, thread: threading.Thread) -> None:
    """Start the thread, and wait until a training has its workers, so the next picks others."""
    trains = isinstance(step.owner, LightningTrainer) and step.call == step.owner.fit
    before = step.owner.run if trains else None
    thread.start()
    while trains and step.owner.run is before and thread.is_alive():
        thread.join(0.02)


def _is_users_own(module: ModuleType) -> bool:
    """Return whether to pickle a module by value, as for code beside the script or notebook.

    A worker either cannot import such code, or may hold an outdated import of it.
    """
    package = module.__name__.partition(".")[0]
    file = getattr(module, "__file__", None) or ""
    if package == "livefit" or not file.endswith(".py"):
        return False
    for folder in (Path.cwd(), Path(sys.path[0]).absolute()):
        if Path(file) == folder / f"{package}.py" or Path(file).is_relative_to(folder / package):
            return not folder.name.endswith("-packages") and package not in sys.stdlib_module_names
    return not is_findable(module.__name__)
