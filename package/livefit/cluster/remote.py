"""The backend for a cluster that livefit did not start, and never ends."""

import sys
import threading
import time
from contextlib import suppress
from typing import Any

from distributed import Client

from livefit.cluster import targets
from livefit.cluster.backend import Backend
from livefit.cluster.compat import QuietClient
from livefit.cluster.gpu_search import no_gpu_error
from livefit.cluster.worker_info import check_imports, describe_workers
from livefit.errors import ClusterError
from livefit.runs.attempt_records import Placement
from livefit.runs.manifest import ClusterChoice

_CONNECT_SECONDS = 5
_GRACE_SECONDS = 20  # how long to wait for starting workers when none is known to be pending
_NOTICE_SECONDS = 30

BACKENDS: dict[str, "RemoteBackend"] = {}
"""This process's remote backends, by the scheduler's address or file."""


def connect_backend(target: Any, wait: float, options: dict[str, object]) -> "RemoteBackend":
    backend = RemoteBackend(name := targets.name_of(target), target, wait, options)
    targets.remember(name, backend.client.security)
    if earlier := BACKENDS.get(name):
        earlier.close()
    BACKENDS[name] = backend
    return backend


def known_backend(name: str) -> "RemoteBackend":
    """Raise ClusterError unless this user has connected to that cluster before."""
    if name not in BACKENDS:
        security = targets.recall(name)
        BACKENDS[name] = RemoteBackend(name, None, _GRACE_SECONDS, {"security": security})
    return BACKENDS[name]


class RemoteBackend(Backend):
    def __init__(self, name: str, source: Any, wait: float, options: dict[str, object]) -> None:
        super().__init__(ClusterChoice(target=name))
        self._name, self._wait = name, wait
        self._options = {"timeout": _CONNECT_SECONDS, **options, "set_as_default": False}
        self._users_client: Client | None = source if isinstance(source, Client) else None
        self._manager: Any = getattr(source, "cluster", None) if self._users_client else source
        if security := getattr(source, "security", None):
            self._options.setdefault("security", security)
        self._client: Client | None = None
        self._last_notice = 0.0
        self._explained_cpu = False

    @property
    def client(self) -> Client:
        with self._lock:
            if self._users_client and self._users_client.status == "running":
                return self._users_client
            if not self._client or self._client.status != "running":
                self._client = self.new_client()
            return self._client

    def close(self) -> None:
        with self._lock, suppress(OSError):  # its link may be down
            client, self._client = self._client, None
            if client:
                client.close(timeout=2)

    def __str__(self) -> str:
        return self._name

    def new_client(self) -> Client:
        address = targets.address_of(self._name)
        try:
            return QuietClient(address, **self._options)
        except (OSError, RuntimeError, ValueError, TypeError) as error:
            reason = str(error.__cause__ or error).rpartition(">: ")[2]
            raise ClusterError(
                f"No Dask scheduler answers at {address} ({reason}). Check that it runs, that "
                "this is its own port and not its dashboard's, and that security= fits its TLS."
            ) from error

    def uses_gpu(self, wish: bool | None) -> bool:
        if wish is False:
            return False
        since = time.monotonic()
        while (workers := self.placements()) and not any(worker.gpu for worker in workers):
            faults = [f"Worker {each.name}: {each.fault}" for each in workers if each.fault]
            if not wish:
                if faults and not self._explained_cpu:
                    _print_notice(f"Training uses the CPU. {faults[0]}")
                self._explained_cpu = True
                return False
            if not (self._pending() and self.await_more_workers(since)):
                raise no_gpu_error(faults[0] if faults else "No worker sees an NVIDIA GPU.")
        return True

    def placements(self) -> list[Placement]:
        since = time.monotonic()
        while not (addresses := list(self.client.nthreads())):
            if not self.await_more_workers(since):
                raise ClusterError(
                    f"No worker has joined {self._name} in {self._wait:g} s. Start one with "
                    "`dask worker`, look at the batch queue, or connect with a longer wait=."
                )
        check_imports(self.client, addresses)
        return describe_workers(self.client, 1, probing=True)

    def _pending(self) -> int:
        """Count the workers that the cluster object has requested and that have not joined yet."""
        return max(0, len(getattr(self._manager, "plan", ())) - len(self.client.nthreads()))

    def await_more_workers(self, since: float) -> bool:
        present, pending, now = len(self.client.nthreads()), self._pending(), time.monotonic()
        if now - since > min(self._wait, _GRACE_SECONDS if present and not pending else self._wait):
            return False
        if self._last_notice < max(since, now - _NOTICE_SECONDS):
            self._last_notice = now
            self._demand = self.client.submit(int, pure=False)  # makes an adaptive cluster grow
            _print_notice(
                f"Waiting for workers of {self._name}: {present} here"
                + (f", {pending} requested" if pending else "")
                + f", after {now - since:.0f} s. Interrupt to give up."
            )
        time.sleep(0.25)
        return True


def _print_notice(text: str) -> None:
    if not threading.current_thread().name.startswith("livefit-"):  # would print under another cell
        print(text, file=sys.stderr, flush=True)
