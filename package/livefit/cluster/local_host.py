"""Finding the local cluster's host process, or launching it."""

import hashlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import distributed
from distributed import Client, Security
from filelock import FileLock

from livefit.cluster.allocation import container, cpu_mask, current_job, visible_gpus
from livefit.cluster.compat import QuietClient
from livefit.cluster.gpu_search import Search, is_due, no_gpu_error, plan_workers
from livefit.cluster.host_records import HostPlan, HostRecord, private_folder
from livefit.cluster.job_end import SPARING
from livefit.errors import ClusterError, FormatError, on_failure
from livefit.gpus.machine import installed_versions
from livefit.imports import environment
from livefit.records import read_record
from livefit.runs.manifest import ClusterChoice
from livefit.runs.processes import is_alive

_START_SECONDS = 180


class LiveHost(NamedTuple):
    """A host process that was running when its folder was read."""

    folder: Path
    plan: HostPlan
    record: HostRecord

    def renewed(self) -> "LiveHost | None":
        """Reread the host's records if it still runs, and restart its idle timer."""
        if (now := _host_in(self.folder)) is None or now.record.process != self.record.process:
            return None
        (self.folder / "plan.json").touch()
        return now

    def describe(self) -> str:
        record, count = self.record, self.record.workers
        workers = f"{count} {'GPU' if record.gpus else 'CPU'} worker{'s' * (count > 1)}"
        pages = f" Dask's dashboard: {record.dashboard}" if record.dashboard else ""
        return f"a {record.kind} with {workers}. {self.plan.reason} {record.remark}".strip() + pages

    def other_location(self) -> str:
        """Say where the host is, or return "" if it is in this process's job and container."""
        if (job := self.plan.job) != current_job():
            return f"in {job}" if job else f"outside {current_job()}"
        return "" if self.plan.container in (None, container()) else "in another container"

    def is_out_of_reach(self) -> bool:
        """Whether the host is on another container's network, so its address is wrong here."""
        return bool((theirs := self.plan.container) and theirs["net"] != container()["net"])

    def connect(self) -> Client:
        record = self.record
        security = Security(
            require_encryption=True,
            tls_ca_file=record.certificate,
            tls_client_cert=record.certificate,
            tls_client_key=record.key,
        )
        try:
            return QuietClient(record.address, security=security, set_as_default=False, timeout=10)
        except OSError as error:
            raise ClusterError(
                f"The local cluster (pid {record.process.pid}) does not answer at "
                f"{record.address}. End it with `livefit cluster stop`, and try again."
            ) from error

    def end(self) -> None:
        """End the host with its workers. Their children leave when their input closes."""
        process = self.record.process
        for file in self.folder.glob(SPARING):
            file.unlink(missing_ok=True)
        for number, timeout in ((signal.SIGTERM, 15), (signal.SIGKILL, 5)):
            deadline = time.monotonic() + timeout
            if is_alive(process):
                with suppress(ProcessLookupError):
                    os.kill(process.pid, number)
            while is_alive(process) and time.monotonic() < deadline:
                time.sleep(0.05)


class HostFinder:
    """Finds the host for one interpreter, livefit version, allocation and choice of workers.

    A host that found no GPU uses a second folder, so that it can finish its runs while a later
    host, which has found a GPU, takes the new ones.
    """

    def __init__(self, choice: ClusterChoice) -> None:
        self.choice = choice
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES") if choice.cpu_only else visible_gpus()
        key = repr((_environment_key(), gpus, choice))
        self.folder = private_folder() / "clusters" / hashlib.sha256(key.encode()).hexdigest()[:16]
        self._fallback = self.folder.with_name(f"{self.folder.name}-cpu")

    def find_or_launch(self, search: Search) -> tuple[LiveHost, bool]:
        """Return the live host, and whether this call launched it."""
        with FileLock(private_folder("clusters", self.folder.name) / "lock"):
            host = self.find()
            if host and not is_due(host.plan, search) and (host := host.renewed()):
                return host, False
            plan = self._plan()
            folder = self.folder if plan.uuids or self.choice.cpu_only else self._fallback
            if is_running := bool(_host_in(folder)):
                plan.write(folder / "plan.json")  # the reason may have changed
            if search is Search.REQUIRED and not plan.uuids:
                raise no_gpu_error(plan.reason)
            if is_running and (host := _host_in(folder)):
                return host, False
            return self._launch(private_folder("clusters", folder.name), plan), True

    def find(self) -> LiveHost | None:
        return _host_in(self.folder) or _host_in(self._fallback)

    def _plan(self) -> HostPlan:
        plan = plan_workers(self.choice.n_workers, self.choice.cpu_only)
        return plan.changed(
            idle_seconds=float(os.environ.get("LIVEFIT_IDLE_SECONDS", plan.idle_seconds)),
            dashboard=self.choice.dashboard,
            job=current_job(),
            container=container(),
        )

    def _launch(self, folder: Path, plan: HostPlan) -> LiveHost:
        plan.write(folder / "plan.json")
        log = folder / "host.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "livefit.cluster.host", folder],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=folder,
                env=environment(),
                start_new_session=True,  # out of reach of the kernel's interrupt and restart
            )
        threading.Thread(target=process.wait, name="livefit-host", daemon=True).start()
        deadline = time.monotonic() + _START_SECONDS
        with on_failure(lambda _: process.kill()):  # without a record it could never be found
            while process.returncode is None and time.monotonic() < deadline:
                if host := _host_in(folder):
                    return host
                time.sleep(0.05)
            tail = "\n".join(log.read_text(errors="replace").splitlines()[-15:])
            raise ClusterError(f"The local cluster did not start. The end of {log}:\n{tail}")


def live_hosts() -> list[LiveHost]:
    return list(filter(None, map(_host_in, sorted(private_folder().glob("clusters/*")))))


def _host_in(folder: Path) -> LiveHost | None:
    with suppress(FormatError):  # treat a damaged record as a stale one
        record = read_record(folder / "host.json", HostRecord)
        if record and is_alive(record.process):
            plan = read_record(folder / "plan.json", HostPlan)
            return LiveHost(folder, plan, record) if plan else None
    return None


def _environment_key() -> tuple[Any, ...]:
    package = Path(__file__).parents[1]
    return (
        socket.gethostname(),
        sys.prefix,
        str(package),
        max(file.stat().st_mtime for file in package.rglob("*.py")),  # a checkout can change
        installed_versions(),
        distributed.__version__,
        current_job(),
        container(),
        cpu_mask(),
    )
