"""Sending a step to a worker, and taking in what comes back."""

import io
import marshal
import pickle
import sys
import traceback
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker

from livefit.cluster.cluster import Cluster
from livefit.errors import ClusterError
from livefit.imports import is_findable, own_import_path
from livefit.pipeline.steps import Step
from livefit.pipeline.worker import Reply, perform
from livefit.training.run import Run
from livefit.training.trainer import LightningTrainer


class SteersTheCluster(Exception):
    """The step holds a trainer, a run or a client. Those work from the caller's process."""


class Parcel:
    """A step with its inputs, as they are at this moment."""

    def __init__(self, step: Step, inputs: dict[str, Any]) -> None:
        self._owner = step.owner
        self.printed = ""
        pickler = _Packer(file := io.BytesIO())
        try:
            pickler.dump((step.call, inputs, step.owner))
            self._known = [*pickler.definitions, *([] if step.owner is None else [step.owner])]
            pickler.dump(self._known)
        finally:
            for module in pickler.own_modules:
                cloudpickle.unregister_pickle_by_value(module)
        self._bytes = file.getvalue()

    def deliver(self, client: Client, worker: str) -> Any:
        """The step's result. Its object, if it has one, is changed as it was on the worker."""
        paths = own_import_path()
        where: dict[str, Any] = {"workers": [worker], "allow_other_workers": True, "pure": False}
        try:
            # Scattered data dies with its worker, so Dask cannot quietly run the step again.
            (parcel,) = client.scatter([self._bytes], workers=[worker], hash=False)
            reply = client.submit(perform, parcel, str(Path.cwd()), paths, **where).result()
        except (CancelledError, KilledWorker, OSError) as error:
            raise ClusterError(
                f"Its worker {worker} died, or the connection ended. If the step needs much "
                "memory, give the workers more."
            ) from error
        self.printed = reply.printed
        if reply.error is not None:
            raise self._error(reply, worker)
        result, changed, removed = self._load(reply.content)
        for name in removed:
            vars(self._owner).pop(name, None)
        if changed:
            vars(self._owner).update(changed)
        return result

    def _error(self, reply: Reply, worker: str) -> BaseException:
        error: BaseException = RuntimeError(reply.error)
        with suppress(Exception):  # not every exception survives pickling
            error = self._load(reply.content).with_traceback(None)
        # Formatted here, where the source lines of notebook cells are known.
        lines = traceback.format_list([traceback.FrameSummary(*each) for each in reply.frames])
        error.add_note(f"On the worker {worker}:\n{''.join(lines)}".rstrip())
        return error

    def _load(self, content: bytes) -> Any:
        known = self._known

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> Any:
                return known[number]

        return Unpickler(io.BytesIO(content)).load()


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.definitions: list[Any] = []
        self.own_modules: list[ModuleType] = []

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, LightningTrainer | Run | Cluster | Client) or item is LightningTrainer:
            raise SteersTheCluster
        if isinstance(item, CodeType):
            if "LightningTrainer" in item.co_names:
                raise SteersTheCluster
            return marshal.loads, (marshal.dumps(item),)  # keeps the file's name for tracebacks
        if isinstance(item, type):
            self.definitions.append(item)
        if isinstance(item, type | FunctionType | ModuleType):
            name = item.__name__ if isinstance(item, ModuleType) else str(item.__module__)
            if name not in cloudpickle.list_registry_pickle_by_value() and _is_users_own(name):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                self.own_modules.append(sys.modules[name])
        return super().reducer_override(item)


def _is_users_own(module: str) -> bool:
    """Code beside the script or notebook travels whole: a worker has none, or an old import."""
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    if package in ("__main__", "livefit") or not file.endswith(".py"):
        return False
    for folder in (Path.cwd(), Path(sys.path[0]).absolute()):
        if Path(file) == folder / f"{package}.py" or Path(file).is_relative_to(folder / package):
            return not folder.name.endswith("-packages") and package not in sys.stdlib_module_names
    return not is_findable(module)
