import csv
from datetime import UTC, datetime, timedelta
from io import StringIO

import numpy as np

from livefit.watching import charts as export
from livefit.widgets.dashboard import Dashboard
from support.logged import Logged
from support.views import MARKUP, answers, card_of, facts_of


def downloaded(run, *metrics):
    asked = {"kind": "csv", "id": "a", "lines": [["0", name] for name in metrics]}
    return answers(Dashboard("run", run=run), asked)["csv"]


def test_every_metric_has_a_chart_which_its_validation_shares():
    columns = {"train_loss": [4, 2], "train/acc": [0, 0.5], "val/acc": [None, 0.75], MARKUP: [1, 2]}
    run = Logged().log(lr=[1, 1], **columns).end()
    card = card_of(run)
    assert [chart["title"] for chart in card["charts"]] == ["loss", "acc", MARKUP, "learning rate"]
    lines = [line for line in card["lines 0"]["lines"] if line["chart"] == "acc"]
    assert [line["metric"] for line in lines] == ["train/acc", "val/acc"]
    assert lines[0]["colour"] != lines[1]["colour"]
    assert facts_of(run)["best val acc"].startswith("0.75")


def test_a_zoom_is_answered_with_every_step():
    losses = np.random.default_rng(0).random(5000)
    dashboard = Dashboard("run", run=Logged().log(train_loss=losses).end())
    asked = {"kind": "detail", "id": "a", "charts": ["loss"], "windows": {"0": [100, 200]}}
    content, (whole, real) = answers(dashboard, asked)["bins"]
    assert content["lines"][0][:4] == ["0", "train_loss", 0, 101]
    assert list(np.frombuffer(whole, "<u4")[: 3 * 101 : 3]) == list(range(100, 201))
    np.testing.assert_allclose(np.frombuffer(real, "<f4")[: 3 * 101 : 3], losses[99:200], 1e-6)


def test_the_csv_has_every_value_and_names_stay_text():
    name, values = '=cmd|"a,b"\né', [0.1 + 0.2, np.nan, -1e-300]
    run = Logged("@run").log(epoch=[0, 0, 1], **{name: values}).end()
    _, (content,) = downloaded(run, name)
    rows = list(csv.DictReader(StringIO(content.decode("utf-8-sig"))))
    assert {row["metric"] for row in rows} == {f"'{name}"}
    assert not rows[0]["run"].startswith("@")
    assert [(row["step"], row["epoch"]) for row in rows] == [("1", "0"), ("2", "0"), ("3", "1")]
    np.testing.assert_array_equal([float(row["value"]) for row in rows], values)
    assert abs(datetime.now(UTC) - datetime.fromisoformat(rows[0]["time"])) < timedelta(minutes=10)


def test_a_csv_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(export, "MOST_ROWS", 2)
    content, buffers = downloaded(Logged().log(train_loss=[1, 2, 3]).end(), "train_loss")
    assert ("run.history()" in content["refusal"], buffers) == (True, [])


def test_a_stop_and_a_rate_set_before_the_resume_are_marked_at_their_step():
    logged = Logged().log(train_loss=[1] * 5)
    logged.run.stop(timeout=0)
    logged.obey().end("stopped")
    logged.run.set_lr(0.01)
    assert card_of(logged.run)["marks 0"] == [(5, "stopped")]
    logged.start()
    run = logged.log(train_loss=[1] * 5).end()
    assert card_of(run)["marks 0"] == [(5, "stopped, lr 0.01, resumed")]


def test_a_loss_that_the_module_logs_itself_is_drawn_once():
    run = (
        Logged()
        .log(**{"train_loss": [3, 2], "train/loss": [3, 2], "loss_epoch": [None, 2.5]})
        .end()
    )
    assert [line["metric"] for line in card_of(run)["lines 0"]["lines"]] == [
        "train/loss",
        "loss_epoch",
    ]


def test_the_last_batch_of_each_validation_is_not_drawn_beside_their_means():
    run = Logged().log(val_loss_step=[9], val_loss_epoch=[2], acc_step=[1], acc_epoch=[1]).end()
    drawn = {line["metric"] for line in card_of(run)["lines 0"]["lines"]}
    assert drawn == {"val_loss_epoch", "acc_step", "acc_epoch"}
