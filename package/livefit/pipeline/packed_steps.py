"""Sending a step to a worker, and taking in what comes back."""

import io
import pickle
import sys
import traceback
from concurrent.futures import CancelledError
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from distributed import Client, KilledWorker

from livefit.caller import Caller
from livefit.cluster.cluster import Cluster
from livefit.errors import ClusterError
from livefit.imports import is_findable
from livefit.pickling.picklers import Pickler, loads, loads_error
from livefit.pipeline.steps import Step
from livefit.pipeline.worker import Reply, perform
from livefit.run.run import Run
from livefit.training.trainer import LightningTrainer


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
