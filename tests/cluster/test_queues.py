import json
import threading
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import livefit as lf
from livefit.cluster import queues
from livefit.cluster.placement import place_everywhere, place_ranks
from livefit.runs.attempt import Attempt
from livefit.runs.attempt_records import Request
from support.here import HERE
from support.toys import Paced, Regressor, points
from support.waiting import until


def place(name):
    attempt = Attempt(Path(name, "attempts/0001").absolute())
    attempt.open(Request(ranks=[HERE], gpu=False, first_command=0, time=1))
    return queues.QueueEntry(attempt, "a line of its own")


def test_a_line_rests_longer_as_it_grows_and_the_next_is_woken_for_its_turn(monkeypatch):
    places, gaps = [place(f"run-{number}") for number in range(400)], []
    monkeypatch.setattr(threading.Event, "wait", lambda self, seconds: gaps.append(seconds))
    for each in places:
        each.join()
        each.sleep()
    monkeypatch.undo()
    assert all(length / gap <= 200 and gap <= 2 for length, gap in enumerate(gaps, 1))
    for first, second in pairwise(places):
        assert (first.behind(), second.behind()) == (None, first)
        assert not second._is_called.is_set()
        first.leave()
        assert second._is_called.is_set()
    places[-1].leave()
    assert "a line of its own" not in queues.queued_attempts()


@pytest.mark.slow
def test_a_long_queue_trains_in_the_order_of_its_starts(cluster):
    first = lf.LightningTrainer(Regressor(), max_epochs=-1, callbacks=[Paced()]).start(points(4))
    first.pause(timeout=60)
    trainer = lf.LightningTrainer(Regressor(), max_steps=1, name="queued")
    runs = [trainer.start(points(4)) for _ in range(30)]
    until(lambda: f"behind {first.path.name}," in runs[-1].status.cause)
    runs.pop(10).stop()
    first.stop()
    events = [run.wait(120)._directory.events.read_text().splitlines() for run in runs]
    times = [json.loads(line)["time"] for lines in events for line in (lines[0], lines[-1])]
    assert times == sorted(times)


@pytest.mark.slow
def test_numpy_integers_serve_as_counts():
    cluster = lf.Cluster.local(np.int64(1), np.False_)
    assert cluster is lf.Cluster.local(1, False)
    assert json.loads(json.dumps(cluster.backend.choice.as_json()))["n_workers"] == 1
    cluster.shutdown()
    with pytest.raises(lf.LivefitError, match="n_workers must be"):
        lf.Cluster.local(np.int32(0))
    assert len(place_ranks([HERE.changed(cores=4)], False, np.int64(3), np.int64(1))) == 3


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2])
def test_a_queued_run_goes_to_the_worker_that_comes_free(devices):
    def start(**options):
        return lf.LightningTrainer(Regressor(), cluster=cluster, **options).start(points(4))

    cluster = lf.Cluster.local(2)
    long, short = (start(max_epochs=-1, callbacks=[Paced()]) for _ in range(2))
    queued = [start(devices=devices, max_restarts=1) for _ in range(3)]
    until(lambda: f"behind {long.path.name}," in queued[0].status.cause)
    short.stop(timeout=60)
    assert [run.wait(120).state for run in queued] == ["finished"] * 3
    assert long.state == "running"
    assert [len(run._directory.attempts()) for run in queued] == [1] * 3
    long.stop(timeout=60)


def test_a_run_and_a_prediction_wait_for_each_other():
    run, prediction = place("run"), queues.QueueEntry(None, "a line of its own")
    run.join()
    prediction.join()
    assert (run.behind(), prediction.behind().name) == (None, "run")
    run.leave()
    run.join()
    assert (run.behind().name, prediction.behind()) == ("a prediction", None)
    for each in (run, prediction):
        each.leave()


def test_a_prediction_takes_the_idle_gpus_or_else_the_least_busy():
    def taken(*runs):
        offered = [HERE.changed(gpu=str(n), runs=count) for n, count in enumerate(runs)]
        return [each.gpu for each in place_everywhere(offered, True)]

    assert (taken(0, 1, 0), taken(2, 1, 3)) == (["0", "2"], ["1"])
