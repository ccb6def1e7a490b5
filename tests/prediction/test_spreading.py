import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from torch import nn

import livefit as lf
from livefit.cluster.queues import queued_attempts
from support.segy import write_segy
from support.waiting import until

VALUES = lf.synthetic_survey((3, 40, 60))


pytestmark = pytest.mark.slow  # they launch a cluster of their own, and kill its processes


@pytest.fixture(scope="module")
def pair():
    cluster = lf.Cluster.local(n_workers=2)
    yield cluster
    cluster.shutdown()


def hooked(hook):
    model = lf.UNet(width=4, depth=1)
    model.register_forward_pre_hook(lambda module, inputs: hook())
    return model


@pytest.mark.parametrize("in_file", [True, False])
def test_all_workers_share_the_work_in_processes_that_then_end(pair, tmp_path, in_file):
    source = write_segy("in.sgy", VALUES.reshape(-1, 60)) if in_file else VALUES
    expected = lf.predict(model := hooked(lambda: None), source)
    model.register_forward_pre_hook(lambda *_: (tmp_path / f"{os.getpid()}.pid").touch())
    result = lf.predict(model, source, "out.sgy" if in_file else None, (16, 32), pair)
    np.testing.assert_allclose(result, expected, atol=1e-5)
    pids = {int(path.stem) for path in tmp_path.glob("*.pid")}
    assert len(pids - {os.getpid(), *pair.client.run(os.getpid).values()}) == 2
    assert not any(map(psutil.pid_exists, pids))
    until(lambda: not any(pair.client.has_what().values()))


def test_it_waits_its_turn_for_a_gpu_and_then_frees_it(pair, monkeypatch, tmp_path, capsys):
    class OnAStandIn(nn.Conv2d):
        def to(self, device):
            return self

        def forward(self, values):
            (tmp_path / f"{os.getpid()}.pid").touch()
            while not (tmp_path / "go").exists():
                time.sleep(0.01)
            return super().forward(values)

    gpu = pair.backend.placements()[0].changed(gpu="0")
    monkeypatch.setattr(pair.backend, "placements", lambda: [gpu])
    monkeypatch.setattr(pair.backend, "uses_gpu", lambda wish: True)
    predict = partial(lf.predict, OnAStandIn(1, 1, 1), VALUES, cluster=pair)
    with ThreadPoolExecutor() as threads:
        try:
            first = threads.submit(predict)
            until(lambda: list(tmp_path.glob("*.pid")))
            second = threads.submit(predict)
            until(lambda: "Waiting for a prediction" in capsys.readouterr().err)
            assert len(list(tmp_path.glob("*.pid"))) == 1
        finally:
            (tmp_path / "go").touch()
    np.testing.assert_array_equal(first.result(), second.result())
    assert not any(pair.client.run(queued_attempts).values())


def test_a_model_error_arrives_as_itself_with_its_place(pair):
    with pytest.raises(ZeroDivisionError) as caught:
        lf.predict(hooked(lambda: 1 / 0), VALUES, "out.npy", cluster=pair)
    assert "On the worker tls://" in caught.value.__notes__[0]
    assert not list(Path().iterdir())


def test_a_worker_that_cannot_read_the_input_is_named_with_the_path(pair):
    np.save("in.npy", VALUES)
    source = lf.open_array("in.npy")
    source.path.unlink()  # it stays mapped here alone
    with pytest.raises(lf.LivefitError, match=r"worker tls://\S+ cannot read /.*in.npy"):
        lf.predict(nn.ReLU(), source, cluster=pair)


def test_a_process_that_dies_is_reported(pair):
    with pytest.raises(lf.LivefitError, match="died.*smaller tile"):
        lf.predict(hooked(lambda: os.kill(os.getpid(), signal.SIGKILL)), VALUES, cluster=pair)


def test_a_lost_worker_ends_the_prediction_rather_than_hanging_it(pair):
    workers = set(pair.client.run(os.getpid).values())

    def kill_own_worker():
        (worker,) = workers & {parent.pid for parent in psutil.Process().parents()}
        os.kill(worker, signal.SIGKILL)

    with pytest.raises(lf.LivefitError, match="was lost"):
        lf.predict(hooked(kill_own_worker), VALUES, cluster=pair)
