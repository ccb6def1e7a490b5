"""Two stand-in GPUs, for the processes that a test starts."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.waiting import unavailable

UUIDS = [f"GPU-00000000-0000-0000-0000-00000000000{number}" for number in range(2)]
_STAND_INS = Path(__file__).with_name("stand_in")


def add_stand_in_gpus(monkeypatch, folder, *faults, for_torch=True):
    """Returns a folder with a file for each fault, which a test may add or remove at any time.

    half-working and nvml-blocked: NVML answers some queries, or none. full: no memory is free.
    old-N: torch has no kernels for GPU N. only-N: a job sees GPU N alone. mig and mig-instance:
    the GPUs are in MIG mode, and the first has an instance. old-driver: it is too old for torch.
    suspended: CUDA fails and NVML does not, as after a laptop's sleep.
    trains: torch has the device of `pretend_cuda`, in every process that starts from then on.
    """
    if not shutil.which("gcc") or not Path("/proc").is_dir():
        unavailable("the stand-in driver needs Linux and gcc")
    if Path("/dev/nvidiactl").exists():
        pytest.skip("a real driver would answer beside the stand-in; `pytest -m gpu` tests that")
    for library, source in (("libnvidia-ml.so.1", "nvml.c"), ("libcuda.so.1", "cuda.c")):
        build = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{library}", "-o", folder / library]
        subprocess.run([*build, _STAND_INS / source], check=True)
    (folder / "faults").mkdir()
    for name in ("cuda-users", *(f"faults/{fault}" for fault in faults)):
        (folder / name).touch()
    monkeypatch.setenv("STAND_IN_FAULTS", str(folder / "faults"))
    monkeypatch.setenv("STAND_IN_CUDA_USERS", str(folder / "cuda-users"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for entry in [folder, *([_STAND_INS] if for_torch else [])]:
        monkeypatch.setenv("PYTHONPATH", str(entry), prepend=os.pathsep)
    return folder / "faults"


def cuda_users():
    """The ids of the processes that have started the stand-in CUDA driver."""
    return set(map(int, Path(os.environ["STAND_IN_CUDA_USERS"]).read_text().split()))


def with_a_pretend_gpu(folder):
    """Returns the environment for a kernel that has one GPU, on which ranks can train."""
    with pytest.MonkeyPatch.context() as patch:
        add_stand_in_gpus(patch, folder, "only-0", "trains")
        return dict(os.environ)
