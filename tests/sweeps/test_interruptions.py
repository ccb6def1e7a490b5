import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import livefit as lf
from livefit.runs.recorded.history import History
from support.stock import StockCluster
from support.toys import Paced, Regressor, assert_same_weights, points
from support.trials import by_level, held, scored, states
from support.views import awaited
from support.waiting import is_gone, until


def three(level):
    return held(level) if level else scored()


def under_way(**options):
    """A grid with one trial finished, one held in its second epoch, and one still to come."""
    grid = lf.grid(three, level=[0, 1, 2], parallel=1, **options)
    until(lambda: len(grid.runs) == 2 and grid.runs[1].step > 100)
    return grid


def assert_goes_on_exactly(grid):
    finished = grid.runs[0]._directory.events.read_bytes()
    Path("go").touch()
    table = grid.resume().wait(120).table()
    assert (list(table.level), set(table.state)) == ([0, 1, 2], {"finished"})
    assert [len(each.intermediate_values) for each in grid.study.trials] == [2, 3, 3]
    first, interrupted, whole = grid.runs
    assert first._directory.events.read_bytes() == finished
    assert_same_weights(interrupted.model("last"), whole.model("last"))
    return interrupted


def starts(run):
    (history := History(run._directory.events)).refresh()
    return [event.step for event in history.control_events if event.kind == "started"]


def test_pause_and_stop_hold_the_trials_and_resume_continues_them(cluster):
    grid = under_way()
    grid.pause(timeout=60)
    assert (grid.state, states(grid)) == ("paused", ["finished", "paused"])
    with pytest.raises(lf.LivefitError, match="is paused. Stop it first"):
        grid.delete()
    step = grid.resume().runs[1].step
    until(lambda: grid.runs[1].step > step)
    grid.stop(timeout=60)
    assert (grid.state, states(grid)) == ("stopped", ["finished", "stopped"])
    step = grid.runs[1].step
    assert starts(assert_goes_on_exactly(grid)) == [0, step]


def test_a_budget_of_time_interrupts_and_more_time_goes_on(cluster):
    search = lf.sweep(lambda trial: held(0), max_time=1, parallel=1).wait(60)
    assert (search.state, states(search)) == ("finished", ["stopped"])
    with pytest.raises(lf.LivefitError, match="no limit on its trials"):
        search.extend(3)
    Path("go").touch()
    search.extend(max_time=600)
    until(lambda: states(search)[0] == "finished")
    search.stop(timeout=60)


def test_a_trial_that_is_stopped_by_hand_is_left_and_an_ordinary_run_gets_its_turn(cluster):
    grid = under_way()
    other = lf.LightningTrainer(Regressor(), max_epochs=-1, callbacks=[Paced()]).start(points(4))
    grid.runs[1].stop(timeout=60)
    until(lambda: other.state == "running" and grid.state == "queued")
    assert "Other runs hold" in grid.status.cause
    Path("go").touch()
    other.stop(timeout=60)
    assert states(grid.wait(60)) == ["finished", "stopped", "finished"]


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["driver", "worker", "cluster", "trial"])
def test_a_kill_loses_no_trial_and_repeats_none(victim):
    grid = under_way(cluster=lf.Cluster.local(1))
    claim = grid._directory.attempts()[-1].rank(0)
    host = psutil.Process(grid._directory.attempts()[-1].request.ranks[0].cluster.pid)
    pids = {
        "driver": [claim.pid],
        "worker": [claim.worker.pid],
        "cluster": [each.pid for each in (host, *host.children(recursive=True))],
        "trial": [grid.runs[1].ranks[0].pid],
    }[victim]
    for pid in pids:
        if not is_gone(pid):
            os.kill(pid, signal.SIGKILL)
    until(lambda: all(map(is_gone, pids)))
    if victim == "trial":
        until(lambda: len(starts(grid.runs[1])) == 2)
    else:
        until(lambda: grid.state == "lost")
        with pytest.raises(lf.LivefitError, match=r"was lost.*resume\(\)"):
            grid.wait()
        with (grid.path / "study.log").open("a") as journal:
            journal.write('{"op_code":5,"worker_id":"cut sho')
    interrupted = assert_goes_on_exactly(lf.open_sweep(grid.path))
    assert starts(interrupted) == ([0] if victim == "driver" else [0, 100])


@pytest.mark.slow
@pytest.mark.parametrize("way", ["stop", "stop --force", "shutdown"])
def test_the_end_of_its_cluster_only_interrupts_it(way, monkeypatch, tmp_path):
    monkeypatch.setenv("LIVEFIT_HOME", str(tmp_path / "home"))  # the command ends all that it finds
    cluster = lf.Cluster.local(1, False)
    try:
        grid = under_way(cluster=cluster)
        waiting = lf.grid(scored, level=[5], cluster=cluster)
        until(lambda: waiting.state == "queued")
        if way == "shutdown":
            cluster.shutdown()
            until(lambda: grid.state == waiting.state == "lost")
        else:
            subprocess.run([sys.executable, "-m", "livefit", "cluster", *way.split()], check=True)
            assert (grid.state, waiting.state) == ("stopped", "stopped")
            assert states(grid) == ["finished", "stopped"]
        assert "1 of 3 trials" in repr(grid)
        assert_goes_on_exactly(grid)
        assert states(waiting.resume().wait(60)) == ["finished"]
    finally:
        cluster.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("error", [OSError, RuntimeError])
def test_it_is_lost_and_not_failed_if_its_scheduler_no_longer_answers(error, monkeypatch, tmp_path):
    def hang_up(dask_scheduler):
        async def closed(**message):
            raise error("Stream is closed")

        dask_scheduler.handlers["broadcast"] = closed

    monkeypatch.setenv("LIVEFIT_HOME", str(tmp_path / "home"))
    cluster = lf.Cluster.local(1, False)
    try:
        grid = under_way(cluster=cluster)
        waiting = lf.grid(scored, level=[5], cluster=cluster)
        until(lambda: waiting.state == "queued")  # it keeps asking for a free worker
        cluster.client.run_on_scheduler(hang_up)
        until(lambda: waiting.state != "queued")
        assert waiting.state == "lost"
        assert "Stream is closed" in waiting.status.cause
        cluster.shutdown()
        until(lambda: grid.state == "lost")
        assert states(waiting.resume().wait(60)) == ["finished"]
    finally:
        cluster.shutdown()


def test_a_trial_that_a_closing_cluster_did_not_take_is_not_given_up(cluster):
    grid = under_way()
    grid.stop(timeout=60)
    run = grid.runs[1]._directory
    request = run.attempts()[-1].request.changed(first_command=len(run.commands.since(0)))
    (attempt := run.attempt(2)).open(request)
    with pytest.raises(OSError, match="closed"), attempt.failing_visibly():
        raise OSError("The stream is closed.")
    assert_goes_on_exactly(grid)


def test_awaiting_its_comparison_waits_for_the_trials_that_are_yet_to_come(cluster):
    grid = lf.grid(scored, level=[0, 1], parallel=1)
    comparison = awaited(lf.compare(grid))
    assert (grid.state, len(comparison.runs)) == ("finished", 2)
    assert list(comparison.table()["best cost"]) == [0.5, 1.5]


def test_a_journal_that_is_cut_anywhere_is_refused(cluster):
    grid = lf.grid(scored, level=[2, 1, 0], parallel=1).wait(60)
    whole = (journal := grid.path / "study.log").read_bytes()
    for size in [*range(0, len(whole), 40), len(whole) - 1]:
        journal.write_bytes(whole[:size])
        for look in ("best", "study"):
            with pytest.raises(lf.LivefitError, match=r"study\.log.*Restore it"):
                getattr(lf.open_sweep(grid.path), look)
    journal.write_bytes(whole)
    assert lf.open_sweep(grid.path).study.best_params == {"level": 0}
    journal.unlink()
    with pytest.raises(lf.LivefitError, match="Restore it"):
        lf.open_sweep(grid.path).table()
    lf.open_sweep(grid.path).delete()
    assert not grid.path.exists()


def test_more_trials_never_replace_those_that_a_cut_journal_has_lost(cluster):
    search = lf.sweep(by_level, 3, parallel=1, pruner=False).wait(60)
    created = [run._directory.manifest.created for run in search.runs]
    os.truncate(journal := search.path / "study.log", journal.stat().st_size // 2)
    with pytest.raises(lf.LivefitError, match="Restore it"):
        lf.open_sweep(search.path).extend(1).wait(60)
    assert [run._directory.manifest.created for run in lf.list_runs(search)] == created


@pytest.mark.slow
def test_it_outlives_its_script_and_a_kill_inside_make_keeps_the_values(cluster):
    script = """
import time, pathlib, livefit as lf
from support.trials import scored
def make(trial):
    level = trial.suggest_float("level", 0, 1)
    while trial.number == 1 and not pathlib.Path("go").exists():
        time.sleep(0.05)
    return scored(level)
lf.sweep(make, 3, name="left", parallel=1, pruner=False)
"""
    folders = [Path(lf.__file__).parents[1], Path(__file__).parents[1]]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    subprocess.run([sys.executable, "-c", script], env=variables, check=True)
    search = lf.open_sweep("left")
    levels = until(
        lambda: (
            len(each := search.table().get("level", ())) == 2 and each.notna().all() and list(each)
        )
    )
    driver = psutil.Process(search._directory.attempts()[-1].rank(0).pid)
    makers = driver.children()
    driver.kill()
    until(lambda: search.state == "lost" and all(is_gone(each.pid) for each in makers))
    Path("go").touch()
    table = search.resume().wait(60).table()
    assert (list(table.level[:2]), table.level.nunique()) == (levels, 3)


@pytest.mark.slow
def test_workers_that_join_take_trials_and_queued_runs(tmp_path):
    def endless():
        options = {"max_epochs": -1, "callbacks": [Paced()], "cluster": cluster}
        return lf.LightningTrainer(Regressor(), **options).start(points(4))

    with StockCluster(tmp_path) as stock:
        stock.add_worker()
        cluster = lf.Cluster.connect(stock.address)
        first, second = endless(), endless()
        until(lambda: (first.state, second.state) == ("running", "queued"))
        stock.add_worker()
        until(lambda: second.state == "running")
        assert len(second._directory.attempts()) == 1
        grid = lf.grid(held, level=[1, 2], cluster=cluster)
        until(lambda: grid.state == "queued")
        first.stop(timeout=60)
        stock.add_worker()
        until(lambda: states(grid) == ["running", "running"])
        Path("go").touch()
        assert set(states(grid.wait(120))) == {"finished"}
        second.stop(timeout=60)
        cluster.close()
