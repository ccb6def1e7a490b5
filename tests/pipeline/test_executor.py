import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from distributed import Client
from nbclient import NotebookClient

import livefit as lf
from livefit.pipeline.executor import _full_address
from support.dasf import save_pair
from support.manual import example

CHECK = """
import torch
run = pipeline.get_result_from(trainer.fit)
torch.testing.assert_close(model.state_dict(), run.model("last").state_dict(), rtol=0, atol=0)

class Stamp:
    def transform(self, X):
        from distributed import get_worker
        return len(X), get_worker().address

second = Pipeline("second", executor).add(stamp := Stamp(), X=dataset)
second.run()
assert second.get_result_from(stamp)[0] == 4
assert second.get_result_from(stamp)[1] in executor.client.nthreads()
"""


@pytest.mark.parametrize(("place", "shape"), [("script", (4, 16, 32)), ("cell", (4, 1, 16, 32))])
@pytest.mark.slow
def test_the_documented_dasf_program_trains_on_a_stock_cluster(stock_cluster, place, shape):
    host, port = stock_cluster.removeprefix("tcp://").split(":")
    default = 'address="localhost", port=8786'
    program = example("guides/seismic/from-dasf.md")
    assert default in program
    program = program.replace(default, f"address={host!r}, port={port!r}") + CHECK
    save_pair(shape)
    if place == "script":
        Path("train.py").write_text(program)
        done = subprocess.run([sys.executable, "train.py"], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "envelope: LightningTrainer.fit finished" in done.stdout
    else:
        cells = [nbformat.v4.new_code_cell(program)]
        NotebookClient(nbformat.v4.new_notebook(cells=cells), timeout=120).execute()
    (run,) = lf.list_runs()
    assert (run.state, run.step) == ("finished", 4)
    (rank,) = run._directory.attempts()[-1].request.ranks
    with Client(stock_cluster, set_as_default=False) as client:
        assert rank.address in client.nthreads()


def test_closing_or_shutting_down_leaves_anothers_cluster_running(stock_cluster):
    for end in ("shutdown", "close"):
        executor = lf.DaskPipelineExecutor(stock_cluster, use_gpu=True, client_kwargs={"name": "x"})
        assert executor.is_connected
        assert executor.ngpus == 0
        assert "Client-x-" in executor.client.id
        assert f"connected to {stock_cluster}" in executor.info
        getattr(executor, end)()
        assert not executor.is_connected
        assert executor.client.status == "closed"
    with pytest.raises(lf.LivefitError, match="not connected"):
        lf.Pipeline("late", executor).add(list).run()


@pytest.mark.slow
def test_with_no_address_it_is_the_local_cluster_until_shut_down(monkeypatch):
    executor = lf.DaskPipelineExecutor(cluster_kwargs={"n_workers": 1, "threads_per_worker": 3})
    assert list(executor._room().values()) == [3]
    executor.shutdown()
    assert not executor.is_connected
    assert "not running" in repr(executor._cluster)


def test_what_is_not_honoured_is_refused_by_name():
    with pytest.raises(lf.LivefitError, match="(?s)'memory_limit'.*'ucx'.*profiler.*gpu_allocator"):
        lf.DaskPipelineExecutor(
            cluster_kwargs={"memory_limit": "1GB"},
            protocol="ucx",
            profiler="memusage",
            gpu_allocator="rmm",
        )


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (("node", 1234, None), "node:1234"),
        (("tcp://node", "1234", None), "tcp://node:1234"),
        (("tls://node:99", 1234, "tcp"), "tls://node:99"),
        (("node", 1234, "ucx"), "ucx://node:1234"),
        (("::1", 1234, None), "[::1]:1234"),
    ],
)
def test_an_address_may_bring_its_own_scheme_and_port(given, expected):
    assert _full_address(*given) == expected
