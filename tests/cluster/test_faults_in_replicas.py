"""Hangs, floods and vanishing folders, with two ranks on hosts that cannot see the run's folder."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import livefit as lf
from livefit.cluster.queues import queued_attempts
from livefit.runs.recorded import logs
from support.chatter import Chatter
from support.hanging import HangsIn
from support.toys import Paced, Regressor, points
from support.waiting import until

pytestmark = pytest.mark.slow


def start(site, callback, root="private", **options):
    options = {"max_epochs": -1, "root": getattr(site, root), **options}
    trainer = lf.LightningTrainer(
        Regressor(),
        batch_size=2,
        num_nodes=2,
        cluster=site.cluster,
        callbacks=[callback],
        **options,
    )
    return trainer.start(points(16))


def assert_idle(site):
    def strays():
        """A host has its own process ids, and at rest only Dask and the template have any."""
        import psutil

        children = psutil.Process().children()
        others = [p for p in psutil.process_iter(["cmdline"]) if "sleep(600)" in str(p.info)]
        return [each.pid for each in others + [rank for c in children for rank in c.children()]]

    for ask in (queued_attempts, strays):
        until(lambda ask=ask: not any(site.cluster.client.run(ask).values()), seconds=30)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_forced_stop_reaches_the_replicas(site, rank):
    (site.shared / "hang").touch()
    run = start(site, HangsIn("step", site.shared, rank), max_epochs=3)
    until((site.shared / f"hung-{rank}").exists)
    run.stop(force=True)
    assert run.state == "stopped"
    assert "by force. resume() goes on from the checkpoint of step 4" in run.status.cause
    assert_idle(site)
    (site.shared / "hang").unlink()
    assert list(run.resume().wait(120).history()["step"]) == list(range(1, 13))


def test_a_job_that_hangs_while_it_is_first_loaded_can_be_stopped(site):
    (folder := site.shared / "loading").mkdir()
    (folder / "hang").touch()
    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(start, site, HangsIn("unpickling", folder), name="loading")
        until((folder / "hung-0").exists)
        lf.open_run(site.private / "loading").stop(force=True)
        run = starting.result(60)
    assert (run.state, "being loaded" in run.status.cause) == ("stopped", True)
    assert_idle(site)


def test_the_last_lines_of_a_flooded_log_come_home_from_the_second_host(site):
    run = start(site, Chatter("exit", rank=1))
    with pytest.raises(lf.LivefitError, match="(?s)Rank 1 .* status 3.*last words of rank 1"):
        run.wait(120)
    log = run._directory.log(1)
    assert log.read_text().startswith("Rank 1, attempt 1")
    assert log.read_text().endswith("rank-1.newest.log.]\n")
    assert logs.read_end(log, 100).endswith("last words of rank 1\n")


def test_a_renamed_mirror_ends_the_run_and_fetches_the_rest(site):
    run = start(site, Paced(), max_restarts=1)
    until(lambda: run.step > 5)
    moved = run.path.rename(run.path.with_name("moved"))
    assert_idle(site)
    assert (run.state, run.path.exists()) == ("lost", False)
    run = lf.open_run(moved)
    with pytest.raises(lf.LivefitError, match="folder was moved"):
        run.wait(60)
    step = run._directory.checkpoints.last()
    assert run.resume(max_steps=step + 2).wait(120).step == step + 2


@pytest.mark.parametrize("root", ["shared", "private"])
def test_a_deleted_run_frees_both_hosts(site, root):
    run = start(site, Paced(), root)
    until(lambda: run.step > 5)
    until(lambda: shutil.rmtree(run.path, ignore_errors=True) or not run.path.exists())
    assert_idle(site)
    assert (run.state, run.path.exists()) == ("lost", False)


def test_notify_is_called_in_the_replica_and_its_failure_comes_home(site):
    heard = site.shared / "heard"

    def tell(run):
        with heard.open("a") as file:
            print(run.state, len(run.history()), file=file)
        raise ValueError("no such channel")

    run = start(site, Paced(), max_epochs=1, notify=tell).wait(120)
    assert heard.read_text() == "finished 4\n"
    assert "no such channel" in (run.path / "notify.log").read_text()
    assert "See notify.log" in run.remarks[-1]
