"""A rank's CPU threads: how many there are, and how they wait on a busy machine."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
import torch
from torch.utils.data import TensorDataset

import livefit as lf
from livefit.rank.setup.cores import usable_cores
from livefit.rank.setup.crowding import yielding_to_other_processes
from support.here import fit_here, train_here, write_run
from support.toys import Regressor, StopAt, assert_same_weights, points
from support.waiting import until


@pytest.fixture(autouse=True)
def one_thread_afterwards():
    yield
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"


V1 = "sys/fs/cgroup/cpu,cpuacct"


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"sys/fs/cgroup/cpu.max": "max 100000"}, 64),
        ("0::/", {"sys/fs/cgroup/cpu.max": "250000 100000"}, 2),
        ("0::/", {"sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        (
            "0::/job/step",
            {"sys/fs/cgroup/job/cpu.max": "40 10", "sys/fs/cgroup/job/step/cpu.max": "max 10"},
            4,
        ),
        (
            "5:cpuset:/other\n4:cpu,cpuacct:/docker/ab:c\n0::/",
            {f"{V1}/cpu.cfs_quota_us": "300000", f"{V1}/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("4:cpu,cpuacct:/", {f"{V1}/cpu.cfs_quota_us": "-1", f"{V1}/cpu.cfs_period_us": "1"}, 64),
    ],
)
def test_the_tightest_quota_above_a_process_counts(groups, files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr("livefit.rank.setup.cores.cpu_count", lambda: 64)
    for name, content in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert usable_cores(tmp_path) == cores


class Counting(Regressor):
    def on_train_batch_end(self, *args):
        self.log("threads", float(torch.get_num_threads()))


@pytest.fixture
def confined():
    """Call it to keep this thread to one core."""
    cores = os.sched_getaffinity(0)
    yield lambda: os.sched_setaffinity(0, [min(cores)])
    os.sched_setaffinity(0, cores)


def test_a_rank_keeps_within_its_affinity_mask(confined):
    torch.set_num_threads(8)
    confined()
    assert set(fit_here(Counting(), points(2)).history()["threads"]) == {1}


@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
def test_a_run_resumes_exactly_on_fewer_cores_and_says_what_it_keeps(confined):
    pairs = TensorDataset(*torch.rand(2, 32, 1, 32, 32, generator=torch.manual_seed(0)))
    model, options = lf.UNet(width=8, depth=1), {"batch_size": 8}
    torch.set_num_threads(2)
    unbroken = fit_here(model, pairs, **options)
    run = train_here(write_run(model, pairs, callbacks=[StopAt([("train", 1)])], **options))
    assert (run.step, [each for each in run.remarks if "thread" in each]) == (1, [])
    confined()
    assert_same_weights(train_here(run).model("last"), unbroken.model("last"))
    assert "keeps its 2 CPU threads" in (said := " ".join(run.remarks))
    assert "resume(threads=1)" in said


def test_threads_that_are_asked_for_overrule_those_that_were_kept(cluster):
    run = lf.LightningTrainer(Counting(), threads=3).start(points(2)).wait()
    run.resume(max_epochs=2, threads=1).wait()
    assert run.history()["threads"].tolist() == [3, 3, 1, 1]
    with pytest.raises(lf.LivefitError, match="threads must be 1 or more"):
        run.resume(max_epochs=3, threads=0)


def has_idle_team():
    return "livefit-team" in [thread.name for thread in threading.enumerate()]


@contextmanager
def crowded():
    loop = [sys.executable, "-c", "while True: pass"]
    others = [subprocess.Popen(loop) for _ in range(3 * len(os.sched_getaffinity(0)))]
    try:
        yield
    finally:
        for other in others:
            other.kill()
            other.wait()


def test_threads_stop_spinning_when_the_cores_are_crowded_and_round_as_before():
    def compute():
        return torch.ones(512, 512).div(3).sum().item()

    torch.set_num_threads(2)
    quiet, before = compute(), threading.active_count()
    with yielding_to_other_processes():
        with crowded():
            until(lambda: all(compute() == quiet for _ in range(200)) and has_idle_team())
            assert compute() == quiet
        until(lambda: not has_idle_team())
    assert threading.active_count() <= before


@pytest.mark.parametrize(("options", "fewest"), [({}, 1), ({"deterministic": "warn"}, 2)])
def test_a_timed_run_gives_up_threads_while_the_cores_are_crowded(options, fewest, monkeypatch):
    class Stopping(Counting):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-3)

        def on_train_batch_end(self, *args):
            super().on_train_batch_end()
            self.trainer.should_stop |= torch.get_num_threads() == 1

    monkeypatch.setattr("livefit.rank.setup.threads.usable_cores", lambda: 2)
    torch.set_num_threads(2)
    with crowded():
        run = fit_here(Stopping(), points(4), max_time=100 if fewest == 1 else 2, **options)
    torch.use_deterministic_algorithms(False)
    assert (run.history()["threads"].max(), run.history()["threads"].min()) == (2, fewest)
