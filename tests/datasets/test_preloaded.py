import multiprocessing
import os
import sys
import threading
import time
from pathlib import Path

import joblib
import numpy as np
import psutil
import pytest
import torch

import livefit as lf
from livefit.launch import job_pickling
from livefit.launch.job_file import load_job
from support.here import write_run
from support.toys import Regressor


@pytest.fixture
def folder():
    Path("data/.ipynb_checkpoints").mkdir(parents=True)
    for name in "cabd":
        Path(f"data/{name}.txt").write_text(name * 2)
    return "data"


def test_a_folder_is_sorted_a_list_is_not_and_extend_flattens(folder, capsys):
    def read(path, end=""):
        return Path(path).read_text() + end

    data = lf.AsyncDataset(folder, read, end="!")
    assert (list(data), len(data), data[-1]) == (["aa!", "bb!", "cc!", "dd!"], 4, "dd!")
    assert list(data.get_subset([2, 0])) == ["cc!", "aa!"]
    assert list(lf.AsyncDataset(Path(folder), lambda path: path.stem)) == list("abcd")
    assert capsys.readouterr().err == ""
    both = lf.AsyncDataset(["data/c.txt", "data/a.txt"], lambda p: [*read(p)], "extend", 0, True)
    assert list(both) == list("ccaa")
    assert "2/2" in capsys.readouterr().err


def test_workers_are_fresh_side_by_side_processes_that_keep_the_order_and_end():
    workers = min(2, joblib.cpu_count())

    def load(number):
        Path(f"began-{os.getpid()}").touch()
        while len(list(Path().glob("began-*"))) < workers:
            time.sleep(0.01)
        time.sleep(0.1 * (number == 0))  # so that the first ends last
        yield number, os.getpid(), "torch" in sys.modules

    numbers, pids, inherited = zip(*lf.AsyncDataset(range(6), load, "extend", None), strict=True)
    assert numbers == tuple(range(6))
    assert len(set(pids)) >= workers
    assert not any(inherited)
    assert not any(map(psutil.pid_exists, pids))


def test_inside_a_daemon_it_loads_in_turn(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert list(lf.AsyncDataset([0], lambda _: os.getpid(), num_workers=2)) == [os.getpid()]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_failure_names_the_file_and_keeps_its_cause(folder, workers):
    with pytest.raises(lf.LivefitError, match=r"data/c\.txt failed with ZeroDivision") as caught:
        lf.AsyncDataset(folder, lambda path: 1 / ("c." not in path), num_workers=workers)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_many_entries_keep_their_order_and_one_that_fails_is_still_named():
    assert list(lf.AsyncDataset(range(999), lambda n: -n, num_workers=2)) == [*range(0, -999, -1)]
    with pytest.raises(lf.LivefitError, match="Loading 500 failed with ZeroDivision"):
        lf.AsyncDataset(range(999), lambda n: 1 / (n - 500), num_workers=2)


def test_a_crash_names_the_file_that_caused_it(folder):
    def load(path):
        if "b." in path:
            Path("crashing").touch()
            os._exit(1)
        while not Path("crashing").exists():
            time.sleep(0.01)
        time.sleep(0.3)  # still at work when the crash is noticed

    with pytest.raises(lf.LivefitError, match=r"data/b\.txt failed"):
        lf.AsyncDataset(folder, load, num_workers=2)


def test_a_run_stores_the_samples_and_maps_only_some_of_many(monkeypatch):
    for name in ("LARGE_BYTES", "_SMALL_BYTES"):
        monkeypatch.setattr(job_pickling, name, 8)
    data = lf.AsyncDataset(range(300), lambda n: (np.full(3, n), torch.full((3,), n)))
    folder, before = write_run(Regressor(), data)._directory.job, psutil.Process().num_fds()
    stored = load_job(folder).train_data
    assert psutil.Process().num_fds() - before < 300
    torch.testing.assert_close(list(stored), list(data))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("nowhere", str), "no folder"),
        (("data/a.txt", str), "no folder"),
        (("data/.ipynb_checkpoints", str), "is empty"),
        (([], str), "empty list"),
        ((3, str), "a folder or a list"),
        (("data", "load"), "load_fn must"),
        (("data", str, "join"), "mode must"),
        (("data", str, "append", -1), "None for every core"),
        (("data", lambda path: {"x": 1}, "extend"), r"a\.txt.*not a dict"),
        (("data", lambda path, lock=threading.Lock(): 1, "append", 2), "num_workers=0"),  # noqa: B008
    ],
)
def test_refusals(folder, arguments, message):
    with pytest.raises(lf.LivefitError, match=message):
        lf.AsyncDataset(*arguments)
