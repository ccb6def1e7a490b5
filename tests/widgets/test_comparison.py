import shutil

import pytest
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app
from livefit.cli.page import FolderPage
from support.logged import Logged
from support.views import MARKUP, answers, awaited, shown
from support.waiting import until


def rows_of(comparison):
    state = shown(comparison)._part.state
    return {state[f"row {key}"]["label"]: state[f"row {key}"] for key in state["rows"]}


def test_live_ended_and_forked_runs_are_overlaid_with_what_differs():
    shared = {"options": {"precision": "32", MARKUP: 1}}
    first = Logged("first", hyperparameters={"learning_rate": 0.1}, **shared)
    first.log(train_loss=[4, 3, 2], val_loss=[5, 1, 2], val_acc=[0.1, 0.2, 0.3]).end()
    parent = {"path": str(first.run.path), "step": 2}
    fork = Logged("fork", parent=parent, options={"precision": "32", MARKUP: MARKUP})
    fork.log(train_loss=[4, 3]).run.set_lr(0.01, timeout=0)
    fork.obey()

    comparison = shown(lf.compare([first.run, fork.run.path, first.run]))
    assert list(rows_of(comparison)) == ["first", "fork"]
    assert comparison._part.state["marks 1"] == [(2, "forked, lr 0.01")]
    fork.log(train_loss=[1], val_loss=[0.5]).end("failed", "It broke.")
    table = awaited(comparison).table()
    assert table.drop(columns="val_acc at best").fillna("").to_dict("list") == {
        "run": ["first", "fork"],
        "state": ["finished", "failed"],
        "step": [3, 3],
        "best val_loss": [1, 0.5],
        "learning_rate": [0.1, 0.01],
        "rate by hand": ["", "0.01 from 2"],
        MARKUP: [1, MARKUP],
        "forked from": ["", "first at 2"],
        "reason": ["", "It broke."],
    }
    assert table["val_acc at best"][0] == 0.2
    headings = [column["name"] for column in shown(comparison)._part.state["columns"]]
    assert headings[1:3] == ["best val_loss", "val_acc at best"]
    assert "<img src=x" not in comparison._still().as_output("")["text/html"]
    assert rows_of(comparison)["fork"]["reason"] == "It broke."
    assert ("0.5", 0.5, True) in rows_of(comparison)["fork"]["cells"]
    assert lf.compare("runs").runs == comparison.runs


@pytest.mark.parametrize(("runs", "why"), [([], "no runs"), (3, "got 3"), (["gone"], "is no run")])
def test_what_is_no_list_of_runs_is_refused(runs, why):
    with pytest.raises(lf.LivefitError, match=why):
        lf.compare(runs)


def test_the_list_of_runs_is_a_list_and_shows_as_a_table():
    runs = [Logged("good").log(train_loss=[1]).end(), Logged(MARKUP).end("failed", MARKUP)]
    found = lf.list_runs()
    assert isinstance(found, list)
    assert found == runs
    assert found._repr_html_().count("<tr>") == 3
    assert "&lt;img" in found[-1:]._repr_html_()
    assert "<img" not in found._repr_html_()
    heading, good, _ = CliRunner().invoke(app, ["runs"]).output.splitlines()
    assert good.index("finished") == heading.index("state")


def test_a_run_with_no_best_shows_its_last_scores_and_no_column_is_empty():
    runs = [Logged().log(val_loss=[1, 2]).end(), Logged().log(val_top1=[0.9, 0.5]).end()]
    scores = lf.compare(runs).table().filter(like="val_").fillna(0)
    assert scores.to_dict("list") == {"best val_loss": [1, 0], "last val_top1": [0, 0.5]}


def test_each_heading_is_true_of_every_cell_under_it():
    by_loss = Logged().log(val_loss=[2, 1, 3], val_acc=[0.1, 0.2, 0.9], val_rare=[7, None, 8]).end()
    by_accuracy = Logged().log(val_acc=[0.5, 0.7, 0.6]).end()
    comparison = shown(lf.compare([by_loss, by_accuracy]))
    scores = comparison.table().filter(like="val_")
    assert scores.astype(float).fillna(-1).to_dict("list") == {
        "best val_loss": [1, -1],
        "best val_acc": [-1, 0.7],
        "val_acc at best": [0.2, 0.7],
        "val_rare at best": [-1, -1],  # it was not measured on those weights
    }
    assert [column["name"] for column in comparison._part.state["columns"]][1:] == list(scores)
    assert comparison._still().table[0][3:] == list(scores)[:3]


def test_a_hundred_runs_have_their_own_colours_and_all_their_scores():
    scores = {f"val_{name}": [1] for name in ("loss", "a", "b", "c", "d")}
    comparison = lf.compare([Logged().log(**scores).end() for _ in range(100)])
    assert len({row["colour"] for row in rows_of(comparison).values()}) == 100
    assert comparison.table().filter(like="val_").shape == (100, 5)


def test_runs_of_one_name_are_told_apart():
    runs = [Logged("same", root=f"{folder}/runs").end() for folder in "ab"]
    assert list(rows_of(lf.compare([*runs, Logged().end()]))) == [
        "a/runs/same",
        "b/runs/same",
        "logged",
    ]


def test_a_deleted_folder_is_said_in_its_row_and_the_others_go_on():
    gone, live = Logged("gone").log(train_loss=[1]).end(), Logged("live")
    comparison = lf.compare([gone, live.run])
    colour = rows_of(comparison)["live"]["colour"]
    shown(comparison)._refresh({"part": "comparison", "kind": "open", "key": "0"})
    with comparison._lock:
        shutil.rmtree(gone.path)
    live.log(train_loss=[1, 2]).end()
    until(lambda: rows_of(comparison)["live"]["doing"] == "finished")
    assert rows_of(comparison)["live"]["colour"] == colour
    assert "deleted" in rows_of(comparison)["gone"]["reason"]


def test_a_row_opens_its_runs_card_which_steers_it():
    first, second = Logged("first").end(), Logged("second").log(train_loss=[1])
    comparison = lf.compare([first, second.run])
    answers(comparison, {"part": "comparison", "kind": "open", "key": "1"})
    folder = comparison._opened.part.state["folder"]
    answers(
        comparison, {"part": "run", "kind": "click", "folder": folder, "click": {"action": "stop"}}
    )
    assert [each.name for each in until(lambda: second.directory.commands.since(0))] == ["stop"]
    second.end()


def test_a_followed_folder_may_be_empty_and_shows_the_runs_that_come():
    comparison = FolderPage("runs")
    assert rows_of(comparison) == {}
    Logged("late").end()
    until(lambda: "late" in rows_of(comparison))
