"""`Cluster`: the user's handle on the Dask cluster that runs the ranks."""

from functools import cache
from numbers import Integral
from typing import Any

from distributed import Client

from livefit.cluster.backend import Backend
from livefit.cluster.choosing import set_default
from livefit.cluster.gpu_search import Search
from livefit.cluster.local import local_backend
from livefit.cluster.remote import connect_backend
from livefit.errors import OptionError
from livefit.imports import refuse_in_make
from livefit.runs.manifest import ClusterChoice


class Cluster:
    """The Dask cluster on whose workers training and prediction run.

    Get one with `Cluster.local()` or `Cluster.connect(target)`, and pass it as `cluster=`.

    Example:
        >>> cluster = lf.Cluster.local()
        >>> trainer = lf.LightningTrainer(lf.UNet(), cluster=cluster)
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        """The implementation, which is not part of the public API."""

    def __deepcopy__(self, memo: object) -> "Cluster":
        """A copy of a trainer trains on the same cluster."""
        return self

    @staticmethod
    def local(
        n_workers: int | None = None, use_gpu: bool | None = None, *, dashboard: bool = False
    ) -> "Cluster":
        """Launch this machine's cluster, or reuse it, and print which kind it is and why.

        The cluster is dask-cuda's `LocalCUDACluster`, with one worker per GPU, if a GPU works, and
        a CPU `LocalCluster` otherwise. It runs in a detached process, so it outlives the kernel. It
        also becomes the default for trainers that are given no cluster.

        Args:
            n_workers: The number of workers. The default is one per GPU, or one on the CPU.
            use_gpu: True requires a GPU, False uses the CPU, and None uses a GPU if one works.
            dashboard: Whether to serve Dask's dashboard, which every user of this machine can open.

        Returns:
            The cluster. Asking again for the same one gives the same object.

        Example:
            >>> cluster = lf.Cluster.local()
        """
        refuse_in_make("launch a cluster")
        if n_workers is not None and (not isinstance(n_workers, Integral) or n_workers < 1):
            raise OptionError(f"n_workers must be 1 or more, or None, but is {n_workers!r}.")
        count = None if n_workers is None else int(n_workers)
        cpu_only = use_gpu is not None and not use_gpu
        choice = ClusterChoice(n_workers=count, cpu_only=cpu_only, dashboard=bool(dashboard))
        backend = local_backend(choice)
        launched = backend.attach(Search.REQUIRED if use_gpu else Search.THOROUGH)
        set_default(choice)
        print(f"{'Launched' if launched else 'Reusing'} {backend.host.describe()}")
        return _handle_of(backend)

    @staticmethod
    def connect(target: Any, *, wait: float = 3600, **client_options: Any) -> "Cluster":
        """Connect to a Dask cluster that was started elsewhere. livefit never shuts it down.

        Args:
            target: A scheduler's address, a scheduler file, a `Client` or any Dask cluster object.
            wait: How many seconds a run waits for workers that are still in a batch queue.
            **client_options: Options for `distributed.Client`, such as `security`.

        Returns:
            The cluster, to pass as `cluster=`.

        Example:
            >>> cluster = lf.Cluster.connect("tcp://node1:8786")  # doctest: +SKIP
        """
        refuse_in_make("connect to a cluster")
        if isinstance(target, Cluster):
            raise OptionError("That is a livefit Cluster already. Pass it as cluster= directly.")
        backend = connect_backend(target, wait, client_options)
        count = len(backend.client.nthreads())
        workers = f"{count or 'no'} worker{'s' * (count != 1)}"
        print(f"Connected to {backend}, which has {workers} so far.")
        return Cluster(backend)

    @property
    def client(self) -> Client:
        """The Dask client. It is not Dask's default one, so your own graphs stay where they are."""
        return self.backend.client

    def close(self) -> None:
        """Drop the connection. Runs continue, and the next use connects again."""
        self.backend.close()

    def shutdown(self) -> None:
        """End a local cluster, or only disconnect from any other.

        The runs on a local cluster become `lost`, and can be resumed.
        """
        self.backend.shutdown()

    def __repr__(self) -> str:
        return f"<Cluster: {self.backend}>"


_handle_of = cache(Cluster)  # asking twice for one local cluster gives the same object
