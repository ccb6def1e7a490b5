import os
import re
import socket
import subprocess
import sys
from http.client import HTTPConnection

import psutil
import pytest
from distributed import Client, Security

import livefit as lf
from livefit.cluster import local_host
from livefit.cluster.choosing import backend_for
from livefit.files import write_json
from livefit.runs.manifest import ClusterChoice
from livefit.runs.processes import identify
from support.toys import Paced, Regressor, points
from support.waiting import is_gone, until


def host(cluster):
    assert cluster.client.status == "running"
    return psutil.Process(cluster.backend.host.record.process.pid)


def test_it_is_reused_here_and_from_another_process(cluster, capsys):
    address = cluster.client.scheduler.address
    assert lf.Cluster.local().client is cluster.client
    said = capsys.readouterr().out
    assert said.startswith("Reusing a LocalCluster with 1 CPU worker. ")
    assert "NVIDIA" in said or "CUDA_VISIBLE_DEVICES" in said
    program = "import livefit; print(livefit.Cluster.local().client.scheduler.address)"
    assert address in subprocess.check_output([sys.executable, "-c", program], text=True)
    assert os.getsid(host(cluster).pid) != os.getsid(0)


def test_it_listens_on_loopback_alone_and_serves_no_pages(cluster):
    trainer = lf.LightningTrainer(Regressor(), max_epochs=-1, devices=2, callbacks=[Paced()])
    run = trainer.start(points(4))
    until(lambda: run.step and all(rank.memory for rank in run.ranks))
    assert all(0 <= rank.load <= 1 and rank.memory < rank.memory_total for rank in run.ranks)
    processes = [host(cluster), *host(cluster).children(recursive=True)]
    assert {rank.pid for rank in run.ranks} < {process.pid for process in processes}
    sockets = [s.laddr for p in processes for s in p.net_connections() if s.status == "LISTEN"]
    assert {address.ip for address in sockets} == {"127.0.0.1"}
    pages = cluster.client.scheduler_info()["services"]["dashboard"]
    connection = HTTPConnection("127.0.0.1", pages)
    connection.request("GET", "/json/identity.json")
    assert connection.getresponse().status == 404
    connection.close()
    assert cluster.backend.host.folder.stat().st_mode & 0o077 == 0


def test_a_client_without_the_keys_is_refused(cluster):
    address = cluster.client.scheduler.address
    assert address.startswith("tls://")
    keys = Security.temporary()
    keys.tls_ca_file = (
        cluster.backend.host.record.certificate
    )  # it trusts the host, but not the reverse
    with pytest.raises((OSError, socket.timeout)):
        Client(address, security=keys, timeout=1, set_as_default=False)


@pytest.mark.slow
def test_an_idle_host_ends_itself_and_the_handle_launches_another(monkeypatch):
    monkeypatch.setenv("LIVEFIT_IDLE_SECONDS", "4")
    cluster = lf.Cluster.local(use_gpu=False)
    family = [host(cluster), *host(cluster).children(recursive=True)]
    until(lambda: all(is_gone(process.pid) for process in family))
    assert "not running" in repr(cluster)
    assert cluster.client.submit(abs, -2).result() == 2
    pid = host(cluster).pid
    cluster.shutdown()
    assert is_gone(pid)


@pytest.mark.slow
def test_a_host_whose_worker_never_comes_back_is_replaced_at_the_next_start(monkeypatch):
    plan = local_host.plan_workers
    monkeypatch.setattr(
        local_host, "plan_workers", lambda *args: plan(*args).changed(no_workers_seconds=2)
    )
    cluster = lf.Cluster.local(use_gpu=False)
    first = host(cluster).pid
    cluster.client.retire_workers(list(cluster.client.nthreads()), close_workers=True)
    until(lambda: not cluster.client.nthreads())
    run = lf.LightningTrainer(Regressor(), max_steps=2, cluster=cluster).start(points(4)).wait()
    assert (run.state, run.step) == ("finished", 2)
    assert host(cluster).pid != first
    until(lambda: is_gone(first))
    cluster.shutdown()


def test_asking_for_a_gpu_where_none_works_names_cause_and_remedy(cluster):
    with pytest.raises(lf.LivefitError, match="no working GPU. .+leave use_gpu out"):
        lf.Cluster.local(use_gpu=True)
    with pytest.raises(lf.LivefitError, match="n_workers must be"):
        lf.Cluster.local(0)


@pytest.mark.slow
def test_two_kernels_get_one_cluster_over_a_stale_record_and_the_command_line_ends_it(
    monkeypatch, tmp_path
):
    monkeypatch.setenv("LIVEFIT_HOME", str(tmp_path / "home"))
    handle = lf.Cluster(backend_for(ClusterChoice(cpu_only=True, dashboard=True)))
    (folder := handle.backend._finder.folder).mkdir(parents=True)
    stale = {"process": identify().changed(started=-9).as_json(), "address": "tls://127.0.0.1:1"}
    stale |= {"kind": "LocalCluster", "workers": 1, "gpus": 0, "certificate": "", "key": ""}
    write_json(folder / "plan.json", {"workers": 1, "reason": ""})
    write_json(folder / "host.json", stale)

    def livefit(*words):
        return subprocess.check_output([sys.executable, "-m", "livefit", *words], text=True)

    assert "No local cluster" in livefit("cluster", "status")
    program = [
        sys.executable,
        "-c",
        "import livefit as l; l.Cluster.local(None, False, dashboard=True)",
    ]
    kernels = [subprocess.Popen(program, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    said = sorted(kernel.communicate()[0] for kernel in kernels)
    assert [words.split()[0] for words in said] == ["Launched", "Reusing"]
    connection = HTTPConnection(re.search(r"http://(127.0.0.1:\d+)/status", said[0])[1])
    connection.request("GET", "/json/identity.json")
    assert connection.getresponse().status == 200
    connection.close()

    trainer = lf.LightningTrainer(
        Regressor(), batch_size=4, max_epochs=-1, cluster=handle, callbacks=[Paced()]
    )
    run, pid = trainer.start(points(1600)), host(handle).pid
    until(lambda: run.step)
    assert f"{run.path}: running" in livefit("cluster", "status")
    assert f"Ended the cluster with pid {pid}" in livefit("cluster", "stop")
    assert (run.state, run._directory.checkpoints.last()) == ("stopped", run.step)
    assert is_gone(pid)
