import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import IPython
import psutil
import pytest
import torch
from hypothesis import settings

import livefit as lf
from livefit.cluster import choosing, local, remote
from support.gpus import with_a_pretend_gpu
from support.stock import StockCluster
from support.waiting import until

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# IPython 7 adds a folder to the path that has a package `tests`, which would pass for ours.
sys.path[:] = [each for each in sys.path if not each.startswith(IPython.__path__[0])]

_USERS_MASK = os.environ.get("CUDA_VISIBLE_DEVICES")


@pytest.fixture(scope="session")
def gpus(own_home, tmp_path_factory):
    """The real GPUs or else a pretend one, with the environment that shows them to a process."""
    variables = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
    variables |= {} if _USERS_MASK is None else {"CUDA_VISIBLE_DEVICES": _USERS_MASK}
    program = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
    may_have = shutil.which("nvidia-smi") and torch.version.cuda
    if count := may_have and int(subprocess.check_output(program, env=variables)):
        return SimpleNamespace(count=count, variables=variables, are_real=True)
    variables = with_a_pretend_gpu(tmp_path_factory.mktemp("driver"))
    return SimpleNamespace(count=1, variables=variables, are_real=False)


@pytest.fixture(scope="session")
def real_gpus(gpus):
    if not gpus.are_real:
        pytest.skip("needs an NVIDIA GPU, and a CUDA build of torch")


@pytest.fixture(scope="session", autouse=True)
def own_home(tmp_path_factory):
    """Keeps the tests' clusters apart from the user's, and checks that none is left behind."""
    home = str(tmp_path_factory.mktemp("home"))
    os.environ.update(LIVEFIT_HOME=home, LIVEFIT_IDLE_SECONDS="300", CUDA_VISIBLE_DEVICES="")
    # Kernels and scripts too: with both cores busy, a second thread only spins.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    torch.set_num_threads(1)
    # A script's background job ignores SIGINT, and so would every program that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    for cluster in [*local.BACKENDS.values(), *remote.BACKENDS.values()]:
        cluster.shutdown()

    def leftovers():
        processes = psutil.process_iter(["environ", "cmdline"])
        ours = (p for p in processes if (p.info["environ"] or {}).get("LIVEFIT_HOME") == home)
        return [p for p in ours if "resource_tracker" not in str(p.info["cmdline"])]

    until(lambda: not leftovers(), seconds=30)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Runs that a test leaves training are stopped, so that the next test finds a free worker."""
    monkeypatch.chdir(tmp_path)
    yield
    for folder in (runs := lf.list_runs(tmp_path / "runs")).sweeps:
        with suppress(lf.LivefitError):  # a test may have damaged it
            lf.open_sweep(folder).stop(force=True, timeout=60)
    for run in runs:
        run.stop(force=True, timeout=60)


@pytest.fixture(autouse=True)
def widgets_closed_afterwards():
    yield
    for each in list(getattr(sys.modules.get("livefit.widgets.live"), "_open", ())):
        each._close()


@pytest.fixture(autouse=True)
def no_seed_from_earlier_tests():
    torch.manual_seed(0)  # so that a model's first weights do not depend on the order of tests
    yield
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def plain_default_cluster():
    """Whatever cluster an earlier test has launched, `cluster=None` means the shared one."""
    choosing.set_default(choosing.PLAIN)


@pytest.fixture(scope="session")
def cluster():
    return lf.Cluster.local()


@pytest.fixture(scope="session")
def stock_cluster(own_home, tmp_path_factory):
    """The address of a stock `dask scheduler` with one stock `dask worker`, on loopback."""
    with StockCluster(tmp_path_factory.mktemp("stock")) as stock:
        stock.add_worker()
        yield stock.address


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("filling a disk needs the right to mount a small one")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)
