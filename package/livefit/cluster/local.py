"""The backend for this machine's cluster. If that has ended, the next use launches it again."""

from pathlib import Path
from typing import Any

from distributed import Client

from livefit.cluster.backend import Backend
from livefit.cluster.calls import if_reachable
from livefit.cluster.gpu_search import Search, may_change, no_gpu_error
from livefit.cluster.local_host import HostFinder, LiveHost
from livefit.cluster.worker_info import describe_workers
from livefit.runs.attempt_records import Placement
from livefit.runs.manifest import ClusterChoice

BACKENDS: dict[Path, "LocalBackend"] = {}
"""This process's local backends, by the folder of their host."""


def local_backend(choice: ClusterChoice) -> "LocalBackend":
    finder = HostFinder(choice)
    return BACKENDS.setdefault(finder.folder, LocalBackend(finder))


class LocalBackend(Backend):
    host: LiveHost
    """The host that this backend last attached to."""

    def __init__(self, finder: HostFinder) -> None:
        super().__init__(finder.choice)
        self._finder = finder
        self._client: Client | None = None
        self._launched = False

    @property
    def client(self) -> Client:
        self.attach()
        assert self._client
        return self._client

    def attach(self, search: Search = Search.NONE) -> bool:
        """Connect to a host, and return whether one had to be launched.

        A live host is replaced only by one that has a GPU.
        """
        with self._lock:
            host = before = self._live_host()
            launched = False
            if not host or may_change(host.plan, search):
                finder = HostFinder(self.choice)  # the mask or the job may have changed
                host, launched = finder.find_or_launch(search)
                self._move_to(finder)
            if not before or host.record.process != before.record.process:
                if before:
                    self._client = None  # it is left open, for the futures that it may hold
                self.close()
                self._launched = launched
            if not self._client or self._client.status != "running":
                self.close()
                self._client = host.connect()
            self.host = host
            return launched

    def uses_gpu(self, wish: bool | None) -> bool:
        if wish and self.choice.cpu_only:
            raise no_gpu_error("It was launched with use_gpu=False.")
        self.attach(Search.QUICK if wish is None else Search.REQUIRED if wish else Search.NONE)
        return wish is not False and bool(self.host.record.gpus)

    @property
    def has_gpus(self) -> bool:
        """Whether its cluster runs, and has GPUs. Asking launches none."""
        host = self._live_host()
        return bool(host and host.record.gpus)

    def placements(self) -> list[Placement]:
        with if_reachable():
            return describe_workers(self.client, self.host.record.workers)
        # `client` launches another cluster if that one had just ended.
        return describe_workers(self.client, self.host.record.workers)

    def close(self) -> None:
        with self._lock:
            if self._client:
                self._client.close()
            self._client = None

    def shutdown(self) -> None:
        with self._lock:
            self.close()
            if host := self._live_host() or self._finder.find():
                host.end()

    def shutdown_if_unshared(self) -> None:
        if self._launched and self._live_host():
            clients = self.client.run_on_scheduler(_count_clients)  # ours, and the host's own
            if clients == 2 and not any(each.runs for each in self.placements()):
                self.shutdown()

    def __str__(self) -> str:
        return self.host.describe() if self._live_host() else "not running"

    def _live_host(self) -> LiveHost | None:
        return self.host.renewed() if hasattr(self, "host") else None

    def _move_to(self, finder: HostFinder) -> None:
        if finder.folder != self._finder.folder:
            if BACKENDS.get(self._finder.folder) is self:
                del BACKENDS[self._finder.folder]
            BACKENDS.setdefault(finder.folder, self)
            self._finder = finder


def _count_clients(dask_scheduler: Any) -> int:
    """A worker has a client of its own once it has placed a run."""
    return sum(not name.startswith("Client-worker-") for name in dask_scheduler.client_comms)
