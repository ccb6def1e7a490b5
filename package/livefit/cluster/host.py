"""The detached process that holds the local cluster. Run as a module, with its folder."""

import logging
import math
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

import dask
from distributed import Client, LocalCluster, Nanny, Security

from livefit.cluster.children import warm_up
from livefit.cluster.host_records import HostPlan, HostRecord
from livefit.cluster.job_end import HOST_FOLDER, end_unless_spared, is_spared
from livefit.cluster.queues import abandon_queues
from livefit.files import read_json
from livefit.records import validated
from livefit.runs.processes import identify

_CONFIG = {
    "distributed.worker.http.routes": [],
    # A rank's task is pinned to its worker. If that dies, the task would keep the host from idling.
    "distributed.scheduler.no-workers-timeout": "20s",
    # Workers only supervise ranks, and each Dask wake-up delays a rank's threads.
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.work-stealing-interval": "2s",
    "distributed.worker.memory.monitor-interval": "5s",
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "2s",
    "distributed.admin.tick.cycle": "10s",
    "distributed.client.scheduler-info-interval": "10s",
    "distributed.scheduler.active-memory-manager.interval": "10s",
}


def main(folder: Path) -> None:
    plan = validated(read_json(folder / "plan.json"), HostPlan)
    dask.config.set({**_CONFIG, "livefit.gpus": plan.names})  # workers inherit it
    # Only the dashboard shows these figures, and a faulty driver or mask makes Dask fail on them.
    dask.config.set({"distributed.diagnostics.nvml": plan.dashboard and plan.has_nvml})
    if not plan.dashboard:  # TLS does not cover the HTTP pages, so there are none
        dask.config.set({"distributed.scheduler.http.routes": []})
    os.environ[HOST_FOLDER] = str(folder)
    security = Security.temporary()
    options = _cluster_options(plan, security, folder)
    cluster, kind, remark = start_cluster(plan.uuids, plan.workers, options)
    terminated = threading.Event()
    end_unless_spared()
    signal.signal(signal.SIGTERM, lambda *_: None if is_spared() else terminated.set())
    with cluster, Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(plan.workers, timeout=60)
        client.run(warm_up)
        client.run(end_unless_spared)
        HostRecord(
            address=cluster.scheduler_address,
            process=identify(),
            kind=kind,
            workers=plan.workers,
            gpus=len(plan.uuids),
            remark=remark,
            dashboard=cluster.dashboard_link if plan.dashboard else None,
            certificate=security.tls_client_cert,
            key=security.tls_client_key,
        ).write(folder / "host.json")
        last_had_workers = time.monotonic()
        while not terminated.wait(0.5) and _idle_seconds(cluster, folder) < plan.idle_seconds:
            if cluster.scheduler.workers:
                last_had_workers = time.monotonic()
            elif time.monotonic() > last_had_workers + plan.no_workers_seconds:
                break
        (folder / "host.json").unlink(missing_ok=True)
        cause = f"The cluster's host process (pid {os.getpid()}) was shut down."
        client.run(abandon_queues, cause, on_error="ignore")


def _idle_seconds(cluster: Any, folder: Path) -> float:
    """Return the seconds since the last task ended or someone last asked for this host."""
    scheduler = cluster.scheduler
    if scheduler.status.name != "running":
        return math.inf
    asked = (folder / "plan.json").stat().st_mtime
    return time.time() - max(scheduler.idle_since or time.time(), asked)


def _cluster_options(plan: HostPlan, security: Security, folder: Path) -> dict[str, object]:
    return {
        "host": "127.0.0.1",
        "protocol": "tls",
        "security": security,
        "threads_per_worker": 1,
        "memory_limit": 0,  # ranks hold the memory, and a worker must never be restarted for it
        "local_directory": str(folder),
        "dashboard_address": None,
        "worker_dashboard_address": None,
        "silence_logs": logging.WARNING,
        "scheduler_sync_interval": 30,
        "scheduler_kwargs": {"dashboard": plan.dashboard, "dashboard_address": "127.0.0.1:0"},
    }


def start_cluster(
    gpus: list[str], workers: int, options: dict[str, object]
) -> tuple[Any, str, str]:
    """Return the cluster, its kind and a remark. `gpus` are entries for CUDA_VISIBLE_DEVICES."""
    options = {**options, "metrics": {}}  # where RMM is installed, Dask's metric of it calls CUDA
    plain = {**options, "worker_class": _LoopbackNanny}
    if not gpus:
        return LocalCluster(n_workers=workers, **plain), "LocalCluster", ""
    try:
        return _cuda_cluster(gpus, options), "LocalCUDACluster", ""
    except Exception as error:  # whatever is wrong with dask-cuda, plain workers can do without it
        remark = (
            f"dask-cuda did not start ({type(error).__name__}: {error}), so plain workers serve."
        )
        return _WorkerPerGpu(gpus, **plain), "LocalCluster", remark


def _cuda_cluster(gpus: list[str], options: dict[str, object]) -> Any:
    from dask_cuda import LocalCUDACluster

    class ContextFreeCluster(LocalCUDACluster):
        def new_worker_spec(self) -> dict[Any, Any]:
            """dask-cuda has no option to leave out its preload and its plugins.

            The preload opens a CUDA context. The plugins import cuDF, and replace the CPU mask,
            which ranks inherit, with the cores near the GPU, whether or not those are ours.
            """
            number = len(self.worker_spec)
            changes: dict[str, object] = {"preload": [], "preload_argv": []}
            if hasattr(self, "data"):  # spills what the user's own tasks leave on the GPU
                changes["data"] = self.data(gpus[number])
            return {number: _with_mask(self.new_spec, gpus[number:] + gpus[:number], **changes)}

    return ContextFreeCluster(CUDA_VISIBLE_DEVICES=gpus, **options)


class _LoopbackNanny(Nanny):
    """Without an address, the workers of an older Dask open their HTTP port to the network."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"dashboard_address": "127.0.0.1:0"})


class _WorkerPerGpu(LocalCluster):
    """A cluster with one plain worker per GPU, for when dask-cuda does not work."""

    def __init__(self, gpus: list[str], **options: Any) -> None:
        self._gpus = gpus
        super().__init__(n_workers=0, **options)
        self.scale(len(gpus))

    def new_worker_spec(self) -> dict[Any, Any]:
        ((number, spec),) = super().new_worker_spec().items()
        return {number: _with_mask(spec, [self._gpus[number]])}


def _with_mask(spec: dict[str, Any], gpus: list[str], **changes: Any) -> dict[str, object]:
    variables = {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
    return {**spec, "options": {**spec["options"], "env": variables, **changes}}


if __name__ == "__main__":
    main(Path(sys.argv[1]))
