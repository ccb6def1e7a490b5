"""`notify`, heard by a webhook on loopback."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import psutil
import pytest

import livefit as lf
from livefit.errors import OptionError
from livefit.launch.notifying import pickled_notify, save_notify
from support.logged import Logged
from support.toys import Paced, Regressor, points
from support.trials import scored
from support.views import card_of
from support.waiting import until

SECRET = "s3cret-token"


@pytest.fixture
def hook(tmp_path):
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    def take():
        """What has come by the time that no process is left which could send more."""
        until(lambda: not watchers(tmp_path))
        return [heard.pop(0) for _ in list(heard)]

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        url = f"http://127.0.0.1:{server.server_port}/{SECRET}"
        yield SimpleNamespace(url=url, take=take, tell=teller(url))
        server.shutdown()


def teller(url):
    return lambda work: urlopen(url, str(work.state).encode()).close()


def watchers(folder):
    lines = (str(each.info["cmdline"]) for each in psutil.process_iter(["cmdline"]))
    return [each for each in lines if "livefit.cli.news" in each and str(folder) in each]


def kill_rank(run, attempt):
    until(lambda: len(run._directory.attempts()) == attempt and run.state == "running")
    os.kill(run.ranks[-1].pid, signal.SIGKILL)


@pytest.mark.slow
def test_each_ending_of_two_ranks_is_told_once_and_no_restart(cluster, hook):
    options = {"devices": 2, "max_restarts": 1, "max_epochs": -1, "callbacks": [Paced()]}
    run = lf.LightningTrainer(Regressor(), notify=hook.tell, **options).start(points(4))
    kill_rank(run, 1)
    kill_rank(run, 2)
    assert (hook.take(), run.state) == (["lost"], "lost")
    run.resume(devices=1, max_restarts=0).stop(timeout=60)
    run.resume()  # before the news of the stop has gone out
    until(lambda: run.state == "running")
    os.kill(run._directory.attempts()[-1].rank(0).worker.pid, signal.SIGKILL)
    assert sorted(hook.take()) == ["lost", "stopped"]
    (fork := run.fork()).stop(timeout=60)
    assert hook.take() == ["stopped"]
    fork.resume(notify=None).stop(timeout=60)
    assert hook.take() == []
    files = (each for each in run.path.rglob("*") if each.is_file())
    assert [each.name for each in files if SECRET.encode() in each.read_bytes()] == ["notify.pkl"]


@pytest.mark.slow
def test_a_fit_in_the_caller_is_told_also_if_that_is_killed(hook):
    program = f"""
import os, signal, sys
from urllib.request import urlopen
from torch.utils.data import DataLoader
import livefit as lf
sys.path.append({str(Path(__file__).parents[1])!r})
from support.toys import Regressor, points

class Killed(Regressor):
    def on_train_epoch_end(self):
        os.kill(os.getpid(), signal.SIGKILL)

def tell(run):
    urlopen(os.environ["HOOK"], f"{{run.name}} {{run.state}}".encode())

for model in Regressor(), Killed():
    trainer = lf.Trainer(max_epochs=1, name=type(model).__name__, notify=tell, logger=False)
    trainer.fit(model, DataLoader(points(4)))
"""
    ended = subprocess.run([sys.executable, "-c", program], env=os.environ | {"HOOK": hook.url})
    assert ended.returncode == -signal.SIGKILL
    assert sorted(hook.take()) == ["Killed lost", "Regressor finished"]


@pytest.mark.slow
def test_a_grid_is_told_and_not_its_trials(cluster, hook):
    grid = lf.grid(scored, level=[0, 1], notify=hook.tell).wait()
    assert hook.take() == ["finished"]
    assert grid.report("grid.html").exists()


@pytest.mark.parametrize(
    ("fault", "trace"),
    [(lambda run: json.loads(SECRET), "JSONDecodeError"), (lambda run: time.sleep(600), "Timeout")],
)
def test_a_function_that_fails_or_hangs_harms_nothing_and_leaves_a_trace(fault, trace):
    Logged("run", Path("runs")).log(train_loss=[1]).end()
    run = lf.open_run("run")
    save_notify(run.path, pickled_notify(fault))
    program = f"from livefit.cli.news import Path, tell; tell(Path({str(run.path)!r}), 1, 1)"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    assert (run.state, trace in (run.path / "notify.log").read_text()) == ("finished", True)
    assert "See notify.log" in str(card_of(run)["notices"])
    assert SECRET not in str(card_of(run))


def test_what_cannot_be_called_there_is_refused_without_showing_it():
    lock = threading.Lock()
    for wrong in (f"https://{SECRET}", lambda: None, lambda run: lock):
        with pytest.raises(
            OptionError, match="notify (must be a function|cannot be sent)"
        ) as error:
            lf.LightningTrainer(Regressor(), notify=wrong)
        assert SECRET not in str(error.value)
