import json
import os
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

import livefit as lf
from livefit.launch.attempts import open_attempt
from livefit.runs import checkpoints
from livefit.runs.attempt_records import Placement, RankClaim, Request
from livefit.runs.best import Criterion
from livefit.runs.directory import RunDirectory
from livefit.runs.recorded.events import EventWriter
from livefit.runs.recorded.history import History
from livefit.runs.saved import Saved
from support.here import HERE, write_run
from support.logged import MANIFEST, Logged
from support.toys import Regressor, points


@pytest.fixture
def directory(tmp_path):
    directory = RunDirectory.reserve(tmp_path / "kept", "run")
    directory.publish(**MANIFEST, name="run")
    return directory


@given(st.text())
def test_any_name_gives_a_new_folder_inside_the_root(name):
    with TemporaryDirectory() as root:
        first, second = (RunDirectory.reserve(Path(root), name).path for _ in range(2))
        assert sorted(Path(root).glob("[!.-]*")) == sorted([first, second])


def test_a_torn_line_is_skipped_and_redone_steps_replace_the_old(directory):
    history = History(directory.events)
    with closing(EventWriter(directory.events)) as events:
        for step in (1, 2, 3):
            events.write(
                "metrics", step, values={"loss": step, "gone": 0} if step > 1 else {"loss": 1}
            )
    with directory.events.open("a") as file:
        file.write('{"kind":"metrics","st')
    history.refresh()
    assert list(history.series["loss"].steps) == [1, 2, 3]
    with closing(EventWriter(directory.events)) as events:
        events.write("started", 1)
        events.write("metrics", 2, values={"loss": 20})
    history.refresh()
    assert history.frame().to_dict("list") == {"step": [1, 2], "loss": [1, 20]}


def test_commands_from_many_senders_all_arrive(directory):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda rate: directory.commands.add("set_lr", rate), range(40)))
    assert sorted(command.value for command in directory.commands.since(0)) == list(range(40))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=25), st.sets(st.integers(0, 24)))
def test_checkpoints_are_bounded_and_keep_the_best_the_asked_and_the_last_two(scores, asked):
    with TemporaryDirectory() as folder:
        kept = checkpoints.Checkpoints(Path(folder))
        with kept.changing_scores() as stored:
            stored.criterion = Criterion("val_loss", "min", "loss")
        for step, score in enumerate(scores):
            zipfile.ZipFile(kept.file(saved := Saved(step)), "w").close()
            kept.note_value(saved, score)
            kept.register(saved)
            if step in asked:
                kept.keep(saved, None)
        assert len(set(kept.steps()) - asked) <= checkpoints.LIMIT
        assert asked.intersection(range(len(scores))) <= set(kept.steps())
        assert kept.best().step == scores.index(min(scores))
        assert kept.steps()[-2:] == list(range(len(scores)))[-2:]


def test_a_rank_elsewhere_is_lost_when_its_heartbeat_stops(directory):
    elsewhere = {"machine": "another", "pid": 1, "started": 0}
    attempt = directory.attempt(1)
    rank = Placement(worker=elsewhere, cluster=elsewhere, host="node")
    assert attempt.open(request := Request(ranks=[rank], gpu=False, first_command=0, time=1))
    assert not attempt.open(request)
    run = lf.open_run(directory.path)
    assert run.state == "queued"
    assert attempt.claim(0, claim := RankClaim(worker=elsewhere, phase="training"))
    assert not attempt.claim(0, claim)
    assert run.state == "starting"
    os.utime(attempt.path / "rank-0.alive", (0, 0))
    assert run.state == "lost"
    assert "on node" in run.status.cause


def test_a_run_opens_by_its_name_unless_a_folder_has_that_name():
    run = Logged("own").end()
    assert lf.open_run("own").path == run.path
    nearer = Logged("own", root=".").end()
    assert lf.open_run("own").path == nearer.path != run.path


def test_newer_and_foreign_folders_are_refused(directory):
    (directory.path / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(lf.LivefitError, match="format 99.*Upgrade livefit"):
        lf.open_run(directory.path)
    with pytest.warns(UserWarning, match="format 99"):
        assert lf.list_runs("kept") == []
    with pytest.raises(lf.LivefitError, match="is no run"):
        lf.open_run("kept")


def test_a_slow_worker_is_waited_for_unless_it_was_never_asked():
    run = write_run(Regressor(), points(2))
    attempt = open_attempt(run._directory, 1, [HERE], gpu=False, restarts=0)
    os.utime(attempt.path / "request.json", (time.time() - 600,) * 2)
    assert run.state == "lost"
    attempt.note_submitted()
    assert run.state == "queued"
    run.stop(force=True)
    assert run.state == "stopped"
