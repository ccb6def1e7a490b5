"""`DaskPipelineExecutor`: DASF's way of naming a `Cluster`."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Self

from distributed import Client

from livefit.arrays.numbers import plain
from livefit.cluster.choosing import as_default
from livefit.cluster.cluster import Cluster
from livefit.cluster.worker_info import check_imports
from livefit.errors import ClusterError, OptionError

_STEPS_PER_WORKER = 2  # at least, so that a long step does not hold up all others
_LOCAL_SETTINGS = {
    "processes": (True,),
    "memory_limit": (0, None),
    "dashboard_address": (None,),
    "host": ("127.0.0.1", "localhost"),
}
"""Values of `cluster_kwargs` that are accepted because the local cluster already uses them."""


class DaskPipelineExecutor:
    """The cluster on which a `Pipeline` runs its steps, with the arguments of DASF's executor.

    Args:
        address: The scheduler's host or address, a `Cluster`, or anything that `Cluster.connect`
            takes. By default, this machine's cluster is used.
        port: The scheduler's port, unless `address` has one.
        local: Accepted for DASF and ignored. Giving no address selects the local cluster.
        use_gpu: Whether the local cluster has a worker per GPU. It affects no other cluster.
        cluster_kwargs: The size of the local cluster: `n_workers`, and `threads_per_worker` for the
            number of steps that a worker runs at once.
        client_kwargs: Options for Dask's `Client` on any other cluster, such as `scheduler_file`.
        protocol: The scheme, such as "tls", unless `address` has one.
        profiler: Must be None. Use the trainer's `profiler=` instead.
        gpu_allocator: Must be "cupy", which is DASF's default.

    Example:
        >>> executor = lf.DaskPipelineExecutor(lf.Cluster.local())
        >>> pipeline = lf.Pipeline("envelope", executor)
    """

    def __init__(
        self,
        address: Any = None,
        port: int | str | None = 8786,
        local: bool = False,
        use_gpu: bool = False,
        cluster_kwargs: Mapping[str, Any] | None = None,
        client_kwargs: Mapping[str, Any] | None = None,
        *,
        protocol: str | None = None,
        profiler: str | None = None,
        gpu_allocator: str = "cupy",
    ) -> None:
        self.address, self.port = address, plain(port)
        sizes = plain(dict(cluster_kwargs or {}))
        client_options = plain(dict(client_kwargs or {}))
        target = client_options.pop("scheduler_file", None)
        if isinstance(address, str) and address:
            target = _full_address(address, port, protocol)
        elif address is not None and not isinstance(address, str):
            target = address

        problems = _local_problems(sizes, client_options, protocol) if target is None else []
        if target is not None and sizes:
            problems.append(
                f"cluster_kwargs ({', '.join(sizes)}) cannot change a cluster that already runs. "
                "Set them where its workers are started."
            )
        if profiler is not None:
            problems.append(f"profiler={profiler!r} is not supported. Use the trainer's profiler=.")
        if gpu_allocator != "cupy":
            problems.append(f"gpu_allocator={gpu_allocator!r} is not supported. Leave it out.")
        if problems:
            raise OptionError("\n".join(problems))

        self._threads = sizes.get("threads_per_worker")
        self._is_closed = False
        self._is_borrowed = isinstance(target, Cluster)
        if target is None:
            self._cluster = Cluster.local(sizes.get("n_workers"), use_gpu=bool(use_gpu))
        elif self._is_borrowed:
            self._cluster = target
        else:
            self._cluster = Cluster.connect(target, **client_options)
        self._client = self._cluster.client

    @property
    def client(self) -> Client:
        """The Dask client of the executor's cluster."""
        if not self._is_closed:  # the local cluster may have idled out, and is launched again
            self._client = self._cluster.client
        return self._client

    @property
    def is_connected(self) -> bool:
        """Whether the executor is open and its cluster can be reached."""
        if self._is_closed or self._client.status == "running":
            return not self._is_closed
        try:  # asking must not launch a local cluster again
            return not self._cluster.backend.is_local and self.client.status == "running"
        except ClusterError:
            return False

    @property
    def ngpus(self) -> int:
        """The number of GPUs that training can use."""
        backend = self._cluster.backend
        if not (self.is_connected and self.client.nthreads() and backend.uses_gpu(None)):
            return 0
        return sum(bool(worker.gpu) for worker in backend.placements())

    @property
    def info(self) -> str:
        """A line of text with the scheduler's address and the workers, threads and GPUs."""
        if not self.is_connected:
            return "The executor is not connected."
        threads = self.client.nthreads()
        return (
            f"The executor is connected to {self.client.scheduler.address}. "
            f"Workers: {len(threads)}. Threads: {sum(threads.values())}. "
            f"GPUs: {self.ngpus}."
        )

    def register_plugin(self, plugin: Any) -> None:
        """Install a Dask worker, nanny or scheduler plugin on the cluster."""
        self.client.register_plugin(plugin)

    def close(self) -> None:
        """Disconnect. The cluster and its runs continue."""
        if not self._is_closed and not self._is_borrowed:
            self._cluster.close()
        self._is_closed = True

    def shutdown(self, gracefully: bool = True) -> None:
        """Disconnect, and end the cluster if it is the local one. Any other keeps running.

        Args:
            gracefully: Accepted for DASF and ignored.
        """
        self._cluster.shutdown()
        self._is_closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<DaskPipelineExecutor: {'closed' if self._is_closed else self._cluster}>"

    def _room(self) -> dict[str, int]:
        """Return how many steps each worker can run at once."""
        if not (threads := self.client.nthreads()):
            self._cluster.backend.placements()  # waits for one, or says why there is none
            threads = self.client.nthreads()
        elif not self._cluster.backend.is_local:
            check_imports(self.client, list(threads))
        return {
            address: self._threads or max(count, _STEPS_PER_WORKER)
            for address, count in threads.items()
        }

    def _as_default_cluster(self) -> AbstractContextManager[None]:
        """Make this the cluster of all trainers that have none, whenever they were created."""
        if self._is_closed:
            raise ClusterError("The executor is not connected: it was closed. Make a new one.")
        return as_default(self._cluster.backend.choice)


def _full_address(address: str, port: int | str | None, protocol: str | None) -> str:
    """Build a scheduler address. A scheme or port in `address` overrides the arguments."""
    scheme, _, host = address.strip().rstrip("/").rpartition("://")
    if host.count(":") > 1 and not host.startswith("["):
        host = f"[{host}]"  # IPv6
    if not re.search(r":\d+$", host):
        if not str(port).strip().isdecimal() or not 0 < int(str(port)) < 2**16:
            raise OptionError(f"port must be the scheduler's port number, but is {port!r}.")
        host = f"{host}:{int(str(port))}"
    if scheme := scheme or (protocol or "").removesuffix("://"):
        return f"{scheme}://{host}"
    return host  # Dask chooses tcp, or tls if it is given keys


def _local_problems(
    sizes: dict[str, Any], client_options: dict[str, Any], protocol: str | None
) -> list[str]:
    refused = [
        f"cluster_kwargs[{name!r}]"
        for name, value in sizes.items()
        if name not in ("n_workers", "threads_per_worker")
        and value not in _LOCAL_SETTINGS.get(name, ())
    ]
    refused += [f"client_kwargs[{name!r}]" for name in client_options]
    refused += [] if protocol in (None, "tcp", "tls") else [f"protocol={protocol!r}"]
    problems = []
    if refused:
        problems.append(
            f"The local cluster takes n_workers and threads_per_worker, but not "
            f"{', '.join(refused)}. Make a Dask cluster of your own, and pass it as the address: "
            "DaskPipelineExecutor(LocalCluster(...))."
        )
    threads = sizes.get("threads_per_worker")
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        problems.append(f"threads_per_worker must be 1 or more, but is {threads!r}.")
    return problems
