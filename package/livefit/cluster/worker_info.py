"""Asking the workers who they are, what they can import and which GPUs work for them."""

import asyncio
import os
import socket
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import dask

from livefit.cluster.children import call_in_child, warm_up
from livefit.cluster.placement import Worker, share_out_gpus
from livefit.cluster.queues import queued_attempts
from livefit.errors import ClusterError
from livefit.gpus.causes import explain
from livefit.gpus.diagnosis import compare_environments
from livefit.gpus.driver import read_driver
from livefit.gpus.facts import Facts
from livefit.gpus.machine import installed_versions
from livefit.gpus.probe import TIMEOUT_SECONDS
from livefit.runs.attempt import Attempt
from livefit.runs.attempt_records import Environment, Placement
from livefit.runs.processes import identify

LOOK_SECONDS = {True: 0.5, False: 2.0}
"""Between looks for idle workers, by whether they are local. Others log every question."""
_WAIT_SECONDS = 60
# These are source text, since unpickling a function would need the very imports under test.
_IMPORT_TEST = "bool(__import__('livefit.launch.attempts'))"
_INTERPRETER = "__import__('sys').executable"

_working_gpus: dict[str, str] = {}  # cached on a worker: a later probe could clash with a run


def describe_workers(
    client: Any, expected: int, *, probing: bool = False, besides: str | None = None
) -> list[Placement]:
    """Return the placements, after waiting for `expected` workers. A killed one restarts quickly.

    Without `probing`, a worker's GPU is the first of its mask, if the local host found it working.
    The trials of the sweep `besides` do not count among a placement's runs.
    """
    deadline = time.monotonic() + _WAIT_SECONDS
    while len(answers := client.run(_describe, probing, besides, on_error="ignore")) < expected:
        if time.monotonic() > deadline:
            raise ClusterError(
                f"Only {len(answers)} of the cluster's {expected} workers answer. Look at the "
                "workers' logs; for a local cluster, call shutdown() and launch it again."
            )
        time.sleep(0.1)
    workers = [
        Worker(placement.changed(address=address), *rest)
        for address, (placement, *rest) in answers.items()
    ]
    return share_out_gpus(sorted(workers, key=lambda e: (e.placement.host, e.placement.name)))


def check_imports(client: Any, addresses: list[str]) -> None:
    """Check that livefit imports on the workers, and on the scheduler, which unpickles tasks."""
    answers = client.run(eval, _IMPORT_TEST, {}, workers=addresses, on_error="return")
    for address, answer in answers.items():
        if isinstance(answer, ImportError):
            python = client.run(eval, _INTERPRETER, {}, workers=[address])[address]
            raise _not_importable(f"Worker {address}", python, answer)
    try:
        client.run_on_scheduler(eval, _IMPORT_TEST, {})
    except ImportError as error:
        python = client.run_on_scheduler(eval, _INTERPRETER, {})
        raise _not_importable("The scheduler", python, error) from None


def check_versions(workers: Iterable[Placement]) -> None:
    """Raise if a worker has another version of livefit or another minor version of Python.

    Other versions of torch or Lightning usually work, and are left to `check_gpus`.
    """
    ours = Facts(versions=installed_versions())
    for worker in workers:
        theirs = Facts(**dict(worker.environment or {}))
        if finding := compare_environments(ours, theirs):
            is_other = theirs.versions["livefit"] != ours.versions["livefit"]
            if is_other or finding.kind == "other-python":
                raise ClusterError(f"Worker {worker.address} on {worker.host}: {finding}")


def _not_importable(who: str, python: str, error: ImportError) -> ClusterError:
    return ClusterError(
        f"{who} cannot import livefit ({error}). Install this version of livefit for its "
        f"interpreter, {python}, and start it again."
    )


async def _describe(probing: bool, besides: str | None, dask_worker: Any) -> Worker:
    warm_up()
    if probing:
        gpus, fault = await asyncio.to_thread(_find_gpus, dask_worker)
    else:
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0]
        name = dask.config.get("livefit.gpus", {}).get(first)
        gpus, fault = {first: name} if name else {}, ""
    versions = await asyncio.to_thread(installed_versions)
    placement = Placement(
        name=str(dask_worker.name),
        host=socket.gethostname(),
        ip=dask_worker.ip,
        worker=identify(),
        cluster=None if probing else identify(os.getppid()),
        environment=Environment(python=sys.executable, prefix=sys.prefix, versions=versions),
        cores=dask_worker.state.nthreads if probing else None,
        fault=fault,
    )
    queues = {
        gpu: len(each) - bool(each[0] and Attempt(Path(each[0])).outcome)  # it is about to leave
        for gpu, each in queued_attempts(besides).items()
        if each
    }
    return Worker(placement, gpus, queues)


def _find_gpus(dask_worker: Any) -> tuple[dict[str, str], str]:
    has_device = any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))  # NVML may be down
    if _working_gpus or not (has_device or read_driver().get("driver")):
        return _working_gpus, ""
    facts = _probe(dask_worker)
    _working_gpus.update({gpu["mask"]: gpu["name"] for gpu in facts.gpus})
    finding = explain(facts)
    return _working_gpus, str(finding) if finding and finding.is_fault else ""


async def probe_in_thread(dask_worker: Any) -> Facts:
    return await asyncio.to_thread(_probe, dask_worker)


def _probe(dask_worker: Any) -> Facts:
    """Probe in a child process, as for a rank. A dask-cuda worker owns only its first GPU."""
    plugins = (type(plugin).__module__ for plugin in dask_worker.plugins.values())
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0]
    is_local = first in dask.config.get("livefit.gpus", {})
    owns_one = is_local or any(module.startswith("dask_cuda") for module in plugins)
    variables = {"CUDA_VISIBLE_DEVICES": first} if owns_one else {}
    function = "livefit.gpus.probe:probe_as_json"
    try:
        return Facts(**call_in_child(function, variables, 2 * TIMEOUT_SECONDS, every_gpu=True))
    except ChildProcessError as error:
        return Facts(host=socket.gethostname(), error=f"The probe gave no answer. {error}")
