"""Steps on a real cluster of one worker with one thread."""

import importlib
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import segyio

import livefit as lf
from support.manual import example
from support.segy import write_segy
from support.toys import Paced, Regressor, assert_same_weights, points
from support.waiting import until


@pytest.fixture
def pipeline(cluster):
    return lf.Pipeline("test", executor=cluster)


def meet(mine, theirs):
    Path(mine).touch()
    until(Path(theirs).exists, seconds=30)
    print(f"{mine} met {theirs}")
    return os.getpid()


def test_independent_steps_run_side_by_side_in_the_callers_folder(pipeline, cluster, capsys):
    left, right = (lambda: meet("left", "right")), (lambda: meet("right", "left"))
    pipeline.add(left).add(right).run()
    pids = {pipeline.get_result_from(left), pipeline.get_result_from(right)}
    assert pids == set(cluster.client.run(os.getpid).values())
    assert {"left", "right"} <= {path.name for path in Path().iterdir()}
    assert str(Path.cwd()) not in cluster.client.run(os.getcwd).values()
    assert {"left met right", "right met left"} <= set(capsys.readouterr().out.splitlines())


def test_an_object_is_fitted_in_the_caller_too(pipeline):
    class Centre:
        def __init__(self):
            self.untouched = []

        def fit(self, X):
            self.mean, self.pid = X.mean(), os.getpid()
            return self

        def transform(self, X):
            return X - self.mean

    centre, method = Centre(), Centre.fit
    untouched = centre.untouched
    pipeline.add(centre, X=np.array([1, 3])).add(centre.transform, X=np.array([5])).run()
    assert pipeline.get_result_from(centre) is centre
    assert centre.pid != os.getpid()
    assert pipeline.get_result_from(centre.transform) == [3]
    assert centre.untouched is untouched
    assert Centre.fit is method


def test_an_edited_module_beside_the_script_is_not_stale(cluster, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    for answer in (1, 22):
        Path("my_steps.py").write_text(f"def answer():\n    return {answer}\n")
        importlib.invalidate_caches()
        step = importlib.import_module("my_steps").answer
        pipeline = lf.Pipeline("edited", cluster).add(step)
        pipeline.run()
        del sys.modules["my_steps"]
        assert pipeline.get_result_from(step) == answer


def test_a_failure_brings_the_workers_traceback(pipeline):
    def look_up():
        return {}["absent"]

    with pytest.raises(lf.LivefitError, match="step look_up .* KeyError: 'absent'") as caught:
        pipeline.add(look_up).run()
    assert isinstance(caught.value.__cause__, KeyError)
    assert 'return {}["absent"]' in caught.value.__cause__.__notes__[0]


def test_an_error_of_the_callers_class_comes_back_as_that_class(pipeline):
    class OwnError(Exception):
        pass

    def fail():
        raise OwnError("no data")

    with pytest.raises(lf.LivefitError, match="OwnError: no data") as caught:
        pipeline.add(fail).run()
    assert type(caught.value.__cause__) is OwnError


def test_an_error_that_cannot_be_rebuilt_comes_back_as_its_text(pipeline):
    class OwnError(Exception):
        def __init__(self, line, column):
            super().__init__(f"at {line}:{column}")

    def fail():
        raise OwnError(3, 4)

    with pytest.raises(lf.LivefitError, match="RuntimeError: OwnError: at 3:4"):
        pipeline.add(fail).run()


def test_an_error_that_only_the_worker_can_rebuild_keeps_its_text(pipeline):
    caller = os.getpid()

    class OwnError(Exception):
        def __init__(self, text):
            if os.getpid() == caller:
                raise TypeError("another version of its library")
            super().__init__(text)

    def fail():
        raise OwnError("no data")

    with pytest.raises(lf.LivefitError, match="RuntimeError: OwnError: no data"):
        pipeline.add(fail).run()


def test_what_cannot_be_pickled(pipeline, capsys):
    def pid(lock):
        return os.getpid()

    with pytest.raises(lf.LivefitError, match="cannot be sent back"):
        pipeline.add(pid, lock=threading.Lock()).add(lambda _: threading.Lock(), _=pid).run()
    assert pipeline.get_result_from(pid) == os.getpid()
    assert "pid runs in this process" in capsys.readouterr().err


@pytest.mark.slow
def test_a_step_that_kills_its_worker_is_not_run_again(pipeline, cluster):
    def crash():
        with Path("crashes").open("a") as file:
            file.write("x")
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(lf.LivefitError, match="step crash .* died"):
        pipeline.add(crash).run()
    assert cluster.backend.placements()
    assert Path("crashes").read_text() == "x"


@pytest.mark.slow
def test_training_goes_on_beside_a_step_that_waits_for_it(pipeline):
    def train():
        return lf.LightningTrainer(Regressor()).fit(points(4))

    def wait():
        return until(lambda: list(Path().glob("runs/*/checkpoints/*.ckpt")), seconds=60)

    pipeline.add(wait).add(train).run()
    assert pipeline.get_result_from(train).state == "finished"


def test_an_interrupt_stops_the_trainings_with_their_weights(pipeline):
    first, second = (
        lf.LightningTrainer(Regressor(), max_epochs=-1, callbacks=[Paced()]) for _ in "12"
    )

    def interrupt():
        until(lambda: first.run and second.run and first.run.step + second.run.step)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    for trainer in first, second:
        pipeline.add(trainer.fit, train_data=points(4))
    with pytest.raises(KeyboardInterrupt):
        pipeline.add(interrupt).run()
    assert first.run.state == second.run.state == "stopped"
    trained = max(first, second, key=lambda trainer: trainer.run.step)
    assert_same_weights(trained.model, trained.run.model("last"))


@pytest.mark.slow
def test_envelope_train_predict_segy(pipeline):
    lines = [(inline, crossline) for inline in range(1, 7) for crossline in range(1, 17)]
    write_segy("survey.sgy", np.asarray(lf.synthetic_survey((6, 16, 64))).reshape(-1, 64), lines)
    local = "lf.DaskPipelineExecutor(local=True)"
    program = example("guides/seismic/from-dasf.md", number=1)
    assert local in program
    names = {"executor": pipeline._executor}
    exec(program.replace(local, "executor"), names)
    with segyio.open("envelope.sgy") as file:
        written = segyio.tools.cube(file)
    target = np.asarray(lf.envelope("survey.sgy"))
    assert written.shape == target.shape
    assert np.square(written - target).mean() < 0.5 * target.var()
    best = names["pipeline"].get_result_from(names["trainer"].fit).model("best")
    np.testing.assert_allclose(written, lf.predict(best, "survey.sgy"), atol=1e-4 * target.max())
