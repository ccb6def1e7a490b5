"""One damaged run is named as such, and hides no other."""

import json
import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app
from livefit.files import write_json
from support.logged import Logged
from support.views import shown

FILES = [
    "run.json",
    "attempts/0001/request.json",
    "attempts/0001/rank-0.json",
    "attempts/0001/outcome.json",
    "attempts/0001/progress.json",
    "checkpoints/scores.json",
    "facts.json",
]
DAMAGE = {
    "cut": lambda whole: whole[: len(whole) // 2],
    "emptied": lambda whole: "",
    "zeroed": lambda whole: "\0" * len(whole),
    "a list": lambda whole: "[1]",
    "other keys": lambda whole: '{"mode": "min", "remarks": 1}',
    "null": lambda whole: "null",
    "other values": lambda whole: json.dumps({key: ["x"] for key in json.loads(whole)}),
}


def ended(name, **manifest):
    logged = Logged(name, root="kept", **manifest).log(train_loss=[2, 1], val_loss=[2, 1])
    write_json(logged.directory.checkpoints.path / "scores.json", {"2": 1.0, "name": "val_loss"})
    logged.directory.facts.remark("topic", "A remark.")
    return logged.end()


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", FILES)
def test_it_is_listed_as_unreadable_beside_the_others(name, damage):
    bad = ended("bad")
    good, file = ended("good", parent={"path": str(bad.path), "step": 1}), bad.path / name
    file.write_text(DAMAGE[damage](file.read_text()))
    reason = re.escape(str(file)) + " is damaged.* Restore it from a copy"
    with pytest.raises(lf.LivefitError, match=reason):
        lf.open_run(bad.path)
    with pytest.warns(UserWarning, match=reason):
        runs = lf.list_runs("kept")
    assert (runs, list(runs.unreadable)) == ([good], [bad.path])
    assert re.search(f"finished.*unreadable.*{reason}", runs._repr_html_())
    _, first, second = CliRunner().invoke(app, ["runs", "kept"]).output.splitlines()
    assert re.match("good +finished", first)
    assert re.match(f"bad +unreadable +{reason}", second)
    for given in ("kept", runs, [bad, good], [bad.path, good.path]):
        table = lf.compare(given).table()
        assert table[["run", "state"]].values.tolist() == [
            ["good", "finished"],
            ["bad", "unreadable"],
        ]
    assert ended("bad").path.name == "bad-2"


@pytest.mark.parametrize(
    ("name", "state"), [(FILES[1], "lost"), (FILES[3], "lost"), (FILES[4], "finished")]
)
def test_the_remedy_opens_the_run(name, state):
    run = ended("bad")
    (run.path / name).write_text("{")
    with pytest.raises(lf.LivefitError, match=", or delete") as caught:
        lf.open_run(run.path)
    folder = re.search(r"delete (\S+) to forget", str(caught.value))
    shutil.rmtree(folder[1]) if folder else (run.path / name).unlink()
    assert lf.open_run(run.path).state == state


@pytest.mark.parametrize("name", [FILES[1], FILES[3]])
def test_damage_after_opening_is_named_too(name):
    good, bad, deleted = ended("good"), ended("bad"), ended("deleted")
    runs, comparison = lf.list_runs("kept"), lf.compare("kept")
    (bad.path / name).write_text("{")
    shutil.rmtree(deleted.path)
    with pytest.raises(lf.LivefitError, match=f"{name} is damaged"):
        bad.wait()
    assert runs._repr_html_().count("unreadable") == 2
    assert shown(comparison).runs == [good]
    assert "Restore it from a copy" in str(comparison._part.state)


def test_what_a_power_cut_leaves_is_no_damage():
    run = ended("cut")
    (run.path / FILES[3]).unlink()
    for name in (FILES[2], *FILES[4:]):
        (run.path / name).write_text("")
    assert lf.open_run(run.path).status.step == 0


def test_events_that_are_torn_or_misshapen_are_skipped_and_an_unreadable_log_is_named():
    run = ended("run")
    events = run._directory.events
    lines = ["[1]", "7", '{"kind":"metrics","step":3,"values":[1]}', '{"kind":"metr']
    events.write_text(events.read_text() + "\n".join(lines))
    assert list(lf.open_run(run.path).history()["train_loss"]) == [2, 1]
    events.unlink()
    events.mkdir()
    with pytest.raises(lf.LivefitError, match="events.jsonl cannot be read"):
        lf.open_run(run.path)


def test_a_damaged_command_is_named_and_hides_no_later_one():
    run = ended("run")
    Path(run.path, "commands/000000.json").write_text('{"name": "pau')
    assert run._directory.commands.add("stop") == 2
    assert run._directory.commands.has_stop(0)
    with pytest.raises(lf.LivefitError, match="000000.json is damaged.*empty it"):
        lf.open_run(run.path)
    Path(run.path, "commands/000000.json").write_text("")
    assert lf.open_run(run.path).state == "finished"
