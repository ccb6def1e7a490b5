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
from typing import Any

import distributed
from filelock import FileLock

from livefit.cluster.home import private_folder
from livefit.errors import ClusterError, GpuError
from livefit.files import read_json, write_json
from livefit.gpus.causes import explain
from livefit.gpus.machine import installed_versions
from livefit.gpus.probe import probe_fresh
from livefit.imports import environment
from livefit.runs.processes import is_alive

Record = dict[str, Any]

_START_SECONDS = 180
_IDLE_SECONDS = 900


class LocalHost:
    """The host for one interpreter, version, device mask and choice of workers."""

    def __init__(self, n_workers: int | None, cpu_only: bool, dashboard: bool) -> None:
        self.n_workers, self.cpu_only, self.dashboard = n_workers, cpu_only, dashboard
        key = repr((_setting(), n_workers, cpu_only, dashboard))
        self.folder = private_folder() / "clusters" / hashlib.sha256(key.encode()).hexdigest()[:16]

    def find_or_launch(self, *, needs_gpu: bool) -> tuple[Record, bool]:
        """The live host's record, and whether this call launched it."""
        private_folder("clusters", self.folder.name)
        with FileLock(self.folder / "lock"):
            if record := self.find():
                if needs_gpu and not record["gpus"]:
                    raise no_gpu_error(record["reason"])
                (self.folder / "plan.json").touch()  # puts off the end of an idle host
                return record, False
            return self._launch(self._plan(needs_gpu)), True

    def find(self) -> Record | None:
        return _live_record(self.folder)

    def _plan(self, needs_gpu: bool) -> dict[str, Any]:
        idle = float(os.environ.get("LIVEFIT_IDLE_SECONDS", _IDLE_SECONDS))
        plan: dict[str, Any] = {"workers": self.n_workers or 1, "uuids": [], "idle_seconds": idle}
        plan["dashboard"] = self.dashboard
        if self.cpu_only:
            return {**plan, "reason": "use_gpu=False was asked for."}
        facts = probe_fresh(every_gpu=True)
        finding = explain(facts)
        if finding and not facts.gpus:
            reason = str(finding) if finding.is_fault else finding.cause
            if needs_gpu:
                raise no_gpu_error(reason)
            return {**plan, "reason": reason}

        gpus = facts.gpus[: self.n_workers]
        if len(gpus) < (self.n_workers or 0):
            raise ClusterError(
                f"n_workers={self.n_workers} needs as many GPUs, but there are {len(gpus)}. "
                "Lower it, or pass use_gpu=False for CPU workers."
            )
        plan["names"] = {gpu["mask"]: gpu["name"] for gpu in gpus}
        reason = f"A test convolution ran on {', '.join(plan['names'].values())}."
        if finding:
            reason += f" Another GPU is left out. {finding}"
        return {**plan, "workers": len(gpus), "uuids": [g["mask"] for g in gpus], "reason": reason}

    def _launch(self, plan: dict[str, Any]) -> Record:
        write_json(self.folder / "plan.json", plan)
        log = self.folder / "host.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "livefit.cluster.host", self.folder],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                env=environment(),
                start_new_session=True,  # out of reach of the kernel's interrupt and restart
            )
        threading.Thread(target=process.wait, name="livefit-host", daemon=True).start()
        deadline = time.monotonic() + _START_SECONDS
        try:
            while process.returncode is None and time.monotonic() < deadline:
                if record := self.find():
                    return record
                time.sleep(0.05)
            tail = "\n".join(log.read_text(errors="replace").splitlines()[-15:])
            raise ClusterError(f"The local cluster did not start. The end of {log}:\n{tail}")
        except BaseException:  # unrecorded, it could never be found again
            process.kill()
            raise


def live_hosts() -> list[Record]:
    return list(filter(None, map(_live_record, sorted(private_folder().glob("clusters/*")))))


def end_host(record: Record) -> None:
    """End the host with its workers; their children leave when their input closes."""
    for number, patience in ((signal.SIGTERM, 15), (signal.SIGKILL, 5)):
        deadline = time.monotonic() + patience
        if is_alive(record["process"]):
            with suppress(ProcessLookupError):
                os.kill(record["process"]["pid"], number)
        while is_alive(record["process"]) and time.monotonic() < deadline:
            time.sleep(0.05)


def _live_record(folder: Path) -> Record | None:
    with suppress(KeyError, TypeError):  # a damaged record is as good as a stale one
        record = read_json(folder / "host.json")
        return record if is_alive(record["process"]) else None
    return None


def no_gpu_error(reason: str) -> GpuError:
    return GpuError(
        f"use_gpu=True, but the cluster has no working GPU. {reason} "
        "check_gpus() shows the details. To train on the CPU, leave use_gpu out."
    )


def _setting() -> tuple[Any, ...]:
    package = Path(__file__).parents[1]
    return (
        socket.gethostname(),
        sys.prefix,
        str(package),
        max(file.stat().st_mtime for file in package.rglob("*.py")),  # a checkout can change
        installed_versions(),
        distributed.__version__,
        os.environ.get("CUDA_VISIBLE_DEVICES"),
    )
