"""A laptop, and two ranks on two other hosts that may or may not see its run directory."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback

import livefit as lf
from livefit.cluster.host_records import private_folder
from support.here import fit_here
from support.painted import agreement, tiny, two_layers
from support.toys import Paced, Regressor, assert_same_weights, points
from support.waiting import until

pytestmark = pytest.mark.slow

EPOCHS, STEPS = 100, 200


class Heavy(Callback):
    """Makes the last checkpoint one of several pieces."""

    def on_save_checkpoint(self, trainer, module, checkpoint):
        checkpoint["ballast"] = torch.zeros(600_000 * (trainer.global_step == STEPS))


def start(site, root, **options):
    callbacks = [Paced(), Heavy()]
    options |= {"batch_size": 2, "max_epochs": EPOCHS, "num_nodes": 2, "callbacks": callbacks}
    run = lf.LightningTrainer(Regressor(), cluster=site.cluster, root=root, **options).start(
        points(7), points(5)
    )
    until(lambda: run.step > 3)
    return run


def finish(run):
    """Stop it, and resume it without the slow steps."""
    run.stop(timeout=60)
    run.resume(callbacks=[Heavy()]).wait(120)
    assert list(run.history()["step"]) == list(range(1, STEPS + 1))
    alone = fit_here(Regressor(), points(7), points(5), batch_size=4, max_epochs=EPOCHS)
    assert_same_weights(run.model("last"), alone.model("last"), 1e-5)


@pytest.mark.parametrize("root", ["shared", "private"])
def test_a_cut_between_the_ranks_loses_the_run_and_it_resumes(site, root):
    run = start(site, getattr(site, root))
    assert [rank.host for rank in run.ranks] == ["a", "b"]
    assert run._directory.mirror.exists() == (root == "private")
    run.checkpoint("early", timeout=60)
    run.rewind("early")  # in a replica, rank 1 lacks that checkpoint
    assert run.call(lambda model: len(model.all_gather(torch.ones(1)))) == 2
    assert run.profile(1).trace.exists()
    with site.network.cut("b"), pytest.raises(lf.LivefitError, match="was cut|fell silent"):
        run.wait(60)
    assert run.state == "lost"
    finish(run)
    assert "Rank 1, attempt 2" in run._directory.log(1).read_text()

    def replicas():
        return list(private_folder("replicas").iterdir())

    until(lambda: not any(site.cluster.client.run(replicas).values()), seconds=20)


def test_the_run_trains_on_while_the_laptop_is_cut_off_and_catches_up(site, monkeypatch):
    monkeypatch.setattr("livefit.runs.status.SILENT_SECONDS", 2)
    monkeypatch.setattr("livefit.cluster.mirror.fetching._ANSWER_SECONDS", 2)
    run = start(site, site.private, max_restarts=1)
    with site.network.cut("laptop"):
        until(lambda: run.status.stalled and "trouble" in run._directory.mirror.read_text())
        assert (run.state, "Out of touch" in run.status.cause) == ("running", True)
        step = run.step
        run.pause(timeout=0)
    until(lambda: run.state == "paused")
    until(lambda: run._directory.checkpoints.last() == run.step > step)
    assert run.history()["step"].max() == run.step

    def kill(pid):
        import os

        os.kill(pid, 9)

    second = run._directory.attempt(1).request.ranks[1].address
    site.cluster.client.run(kill, run.ranks[1].pid, workers=[second])
    step = run.step
    until(lambda: len(run._directory.attempts()) == 2 and run.step > step)

    stop = [sys.executable, "-m", "livefit", "stop", run.path]
    assert "stopped" in subprocess.check_output(stop, text=True)
    assert not list(Path(run.path).rglob("*.part"))
    finish(run)


def test_strokes_reach_a_worker_that_sees_neither_the_survey_nor_the_labels(site):
    survey, truth = two_layers()
    stored = lf.save(survey, site.private / "survey.npy")
    options = {"cluster": site.cluster, "root": site.private}
    annotator = lf.annotate(stored, site.private / "labels.zarr", tiny(), **options)
    annotator.labels[0] = 1 - truth[0]
    run = annotator.start()
    until(lambda: agreement(annotator, survey, 1 - truth) > 0.9)
    annotator.labels[0], annotator.labels[3] = 255, truth[3]
    until(lambda: agreement(annotator, survey, truth) > 0.9)
    assert run._directory.mirror.exists()
    run.stop(timeout=60)
