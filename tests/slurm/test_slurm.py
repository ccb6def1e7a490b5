"""`resume=True` under a real Slurm with one node, in namespaces that have only loopback."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

import livefit as lf
from support.batch_job import STEPS, train
from support.dasf import save_pair
from support.toys import assert_same_weights
from support.waiting import until

pytestmark = [
    pytest.mark.skipif(os.environ.get("LIVEFIT_SLURM") != "1", reason="see `make test-slurm`"),
    pytest.mark.timeout(600),
]

CONFIG = """
ClusterName=livefit
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={0}/munge.socket
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/linear
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=30
ReturnToService=2
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=1
PartitionName=low Nodes=localhost Default=YES PriorityTier=1
PartitionName=high Nodes=localhost PriorityTier=2
"""
# Slurm's look-ups find no address unless there is one beside 127.0.0.1.
DAEMONS = """
ip link set lo up && ip addr add 127.0.0.2/8 dev lo && mungekey --create --keyfile=key || exit
munged --force --key-file="$PWD/key" --socket="$PWD/munge.socket" --pid-file="$PWD/munge.pid" \\
    --log-file="$PWD/munge.log" --seed-file="$PWD/munge.seed" || exit
slurmctld -D & slurmd -D -N localhost & touch ready; wait
"""
PYTHON = shlex.quote(sys.executable)


@pytest.fixture(scope="module")
def slurm(own_home):
    """Runs a command of Slurm's. Every process ends with the first one of its namespace."""
    folder = Path(tempfile.mkdtemp(prefix="slurm"))  # a socket's path must be short
    (folder / "slurm.conf").write_text(CONFIG.format(folder))
    own = {"SLURM_CONF": str(folder / "slurm.conf"), "PYTHONPATH": str(Path(__file__).parents[1])}
    apart = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", DAEMONS]
    with subprocess.Popen(apart, cwd=folder, env=os.environ | own) as daemons:

        def call(*words):
            inside = ["nsenter", f"--net=/proc/{daemons.pid}/ns/net", *words]
            return subprocess.check_output(inside, env=os.environ | own, text=True).strip()

        try:
            until((folder / "ready").exists, seconds=30)
            until(lambda: call("sinfo", "--noheader", "--format=%T") == "idle")
            yield call
        finally:
            daemons.kill()
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def no_job_left(slurm, in_scratch_folder):
    yield
    slurm("scancel", "--me")
    for file in sorted(Path().glob("slurm-*.out")):
        print(file.read_text())


def submit(slurm, script, *options):
    Path("job.sh").write_text(f"#!/bin/bash\n{script}\n")
    return slurm("sbatch", "--parsable", "--open-mode=append", "--requeue", *options, "job.sh")


def state(slurm, job):
    return slurm("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")


def held_run():
    until(Path("held").exists, seconds=180)
    until(lambda: lf.open_run("job").step > 12)
    return lf.open_run("job")


def slow_after_an_epoch():
    Path("hold").write_text("12")
    Path("crawl").touch()


def go_on(slurm, job, run):
    """Check the stop, and let the pending job finish the run."""
    until(lambda: state(slurm, job) == "PENDING", seconds=120)
    assert (run.state, run._directory.checkpoints.last()) == ("stopped", run.step)
    assert "Its job was told to end" in run.status.cause
    assert not Path("after-fit.pt").exists()
    Path("hold").unlink(missing_ok=True)
    slurm("scontrol", "update", f"job={job}", "StartTime=now")  # a requeue waits two minutes
    slurm("scontrol", "release", job)
    until(lambda: state(slurm, job) in ("COMPLETED", "FAILED"), seconds=240)
    assert (state(slurm, job), len(run._directory.attempts())) == ("COMPLETED", 2)


def assert_as_unbroken(kind, run):
    assert (run.step, Path("runs/news").read_text().split()) == (STEPS, ["stopped", "finished"])
    unbroken = train(kind, "unbroken")[1].state_dict()
    torch.testing.assert_close(torch.load("after-fit.pt"), unbroken, rtol=0, atol=0)


def test_two_ranks_and_their_cluster_are_preempted_and_requeued(slurm):
    slow_after_an_epoch()
    job = submit(slurm, f"exec {PYTHON} -m support.batch_job ranks job")
    run = held_run()
    slurm("sbatch", "--partition=high", "--wrap=true")
    go_on(slurm, job, run)
    assert_as_unbroken("ranks", run)


def test_a_fit_in_the_caller_meets_its_time_limit(slurm):
    slow_after_an_epoch()
    script = f"srun {PYTHON} -m support.batch_job here job"
    first, second = submit(slurm, script, "--time=10"), submit(slurm, script, "--hold")
    run = held_run()
    slurm("scontrol", "update", f"job={first}", "TimeLimit=1")
    until(lambda: state(slurm, first) == "TIMEOUT", seconds=150)
    go_on(slurm, second, run)
    assert_as_unbroken("here", run)


def test_a_warning_to_the_batch_shell_alone_requeues_as_in_lightning(slurm):
    slow_after_an_epoch()
    job = submit(slurm, f"exec {PYTHON} -m support.batch_job here job", "--ntasks=1")
    run = held_run()
    slurm("scancel", "--batch", "--signal=USR1", job)  # what --signal=B:USR1 does
    go_on(slurm, job, run)
    assert_as_unbroken("here", run)


def test_the_command_is_warned_in_a_step_and_its_script_requeues(slurm):
    save_pair()
    words = "--input original.npy --target envelope.npy --set model.width=4 --epochs 60"
    command = f"{PYTHON} -m livefit train {words} --set trainer.threads=1 --name"
    requeue = '[ $status = 138 ] && scontrol requeue "$SLURM_JOB_ID"; exit $status'
    job = submit(slurm, f"srun {command} job --resume; status=$?; {requeue}")
    until(lambda: Path("runs/job/run.json").exists() and lf.open_run("job").step, seconds=180)
    (run := lf.open_run("job")).pause(timeout=60)
    slurm("scancel", "--signal=USR1", job)  # what --signal=USR1 does
    go_on(slurm, job, run)
    subprocess.run([*shlex.split(command), "unbroken"], check=True)
    assert_same_weights(run.model("last"), lf.open_run("unbroken").model("last"))
