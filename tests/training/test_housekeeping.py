import shutil

import pytest
from torch.utils.data import DataLoader
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app
from support.toys import Paced, Regressor, assert_same_weights, points
from support.trials import scored


def fit(**options):
    trainer, *data = scored(**options)
    return trainer.start(*data).wait(60)


def command(*words):
    result = CliRunner().invoke(app, list(words), catch_exceptions=False)
    return result.output


def test_tags_and_notes_can_be_changed_and_find_runs(cluster):
    first, second = fit(tags="baseline", notes="From Anna's F3"), fit(name="b")
    assert (first.tags, second.tags, second.notes) == (("baseline",), (), "")
    lf.open_run("b").tags += ("baseline", "<b>")
    fork = second.fork(max_epochs=3, notes="longer").wait(60)
    assert lf.list_runs(tags=["baseline"]) == [first, second, fork]
    assert lf.list_runs(tags=["baseline", "<b>"], notes="LONG") == [fork]
    assert "&lt;b&gt;" in lf.list_runs()._repr_html_()
    assert (
        command("tag", "b", "new", "--remove", "<b>", "--notes", "x")
        == "tags: baseline, new\nnotes: x\n"
    )
    assert [line.split()[0] for line in command("runs", "--tag", "new").splitlines()] == [
        "run",
        "b",
    ]
    with pytest.raises(lf.LivefitError, match="tags are texts"):
        first.tags = [1]
    assert first.tags == ("baseline",)


@pytest.mark.parametrize(("keep", "steps"), [(2, [4, 24]), (3, [4, 20, 24])])
def test_the_best_and_the_last_are_among_those_kept(cluster, keep, steps):
    assert (
        fit(max_epochs=6, mode="max", keep_checkpoints=keep)._directory.checkpoints.steps() == steps
    )


def test_a_pruned_run_says_what_it_lacks_and_resumes_to_the_same_weights(cluster):
    run = fit(max_epochs=4, mode="max", name="a")
    best, last, before = run.model("best"), run.model("last"), run.size
    with pytest.raises(lf.LivefitError, match="no checkpoint called 'bets'"):
        run.prune(["last", "bets"])
    assert command("prune", "a", "--keep", "4", "--keep", "last").startswith("Freed")
    assert run._directory.checkpoints.steps() == [4, 16]
    assert 0 < run.prune() < before - run.size
    assert_same_weights(run.model(), best)
    with pytest.warns(UserWarning, match="the last one is that of step 4"):
        run.model("last")
    assert run.history().step.max() == 16
    run.resume(max_epochs=5).wait(60)
    assert_same_weights(run.model(16), last)
    assert run.remarks == []


def test_delete_refuses_what_is_live_or_no_run_and_a_fork_outlives_its_parent(cluster, tmp_path):
    options = {"max_epochs": -1, "callbacks": [Paced()], "name": "a"}
    run = lf.LightningTrainer(Regressor(), **options).start(points(400_000))
    run.checkpoint("mine", timeout=60)
    for refused in (run.delete, run.prune):
        with pytest.raises(lf.LivefitError, match="is running. Stop it first"):
            refused()
    run.stop(timeout=60)
    run.prune("last")
    assert run.model("mine")
    fork = run.fork(max_steps=run.step + 1).wait(60)
    assert run.size < 1e6
    assert "shared" in command("runs")
    shutil.copytree(fork.path, run.path / "inner")
    with pytest.raises(lf.LivefitError, match="holds .*inner"):
        run.delete()
    shutil.rmtree(run.path / "inner")
    command("delete", "a")
    assert [each.name for each in (tmp_path / "runs").iterdir()] == ["a-fork"]
    assert fork.size > 6e6
    assert fork.resume(max_steps=fork.step + 1).wait(60).state == "finished"

    run.path.mkdir()
    (theirs := run.path / "thesis.tex").touch()
    with pytest.raises(lf.LivefitError, match="is no run"):
        run.delete()
    assert theirs.exists()


def test_a_notebook_shows_the_newest_runs_by_their_places_in_the_list(cluster, monkeypatch):
    monkeypatch.setattr("livefit.run.finding._MOST_SHOWN", 1)
    fit(name="older"), fit(name="newer")
    html = lf.list_runs()._repr_html_()
    assert ("older" in html, "newer" in html, "1 earlier runs" in html) == (False, True, True)


def test_a_comparison_shows_the_limit_of_a_resume_and_no_loader_that_it_does_not_know(cluster):
    runs = []
    for _ in range(2):
        trainer = lf.Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
        trainer.fit(Regressor(), DataLoader(points(4), shuffle=True))
        runs.append(trainer.run)
    runs[1].resume(max_epochs=2).wait(60)
    assert list(lf.compare(runs).table()["max_epochs"]) == [1, 2]
    table = lf.compare([runs[0], fit()]).table()
    assert "shuffle" not in table or False not in list(table["shuffle"])
