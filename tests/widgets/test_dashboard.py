import asyncio
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import livefit as lf
from livefit.errors import OldCodeWarning, warn
from livefit.runs.rewinds import abandon_after
from livefit.runs.saved import Saved
from livefit.watching import wording
from livefit.watching.actions import Editable
from livefit.widgets import dashboard as dashboard_module
from livefit.widgets.dashboard import Dashboard
from support.here import fit_here
from support.logged import Logged
from support.toys import Paced, Regressor, points
from support.views import (
    MARKUP,
    awaited,
    card_of,
    click,
    enabled,
    facts_of,
    notices_of,
    press,
    shown,
)
from support.waiting import until

LIVE = {"pause", "stop", "checkpoint", "fork", "set_lr"}


def test_a_users_exception_comes_back_with_its_traceback_and_its_log(cluster):
    class Broken(Regressor):
        def training_step(self, batch, number):
            print("last words", MARKUP, flush=True)
            raise ValueError(MARKUP)

    dashboard = lf.LightningTrainer(Broken(), name=MARKUP).dashboard(points(2))
    assert (dashboard.run, enabled(dashboard)) == (None, {"start"})
    assert card_of(dashboard)["devices"] == [{"name": "1 × CPU rank"}]
    for _ in range(2):
        press(dashboard, "start")
    assert card_of(dashboard)["doing"] == "starting"
    with pytest.raises(lf.LivefitError, match=r"(?s)in training_step\s+raise ValueError\(MARKUP\)"):
        awaited(dashboard)
    assert lf.list_runs() == [dashboard.run]
    assert enabled(dashboard) == {"start"}  # the same job would only fail again
    failure, advice = card_of(dashboard)["notices"]
    assert advice["code"] == f"lf.open_run({str(dashboard.run.path)!r}).debug()"
    assert f"last words {MARKUP}" in dict(failure["folds"])["Log of rank 0"]
    assert enabled(dashboard, "batch_size") == {"start", "resume"}


def test_the_fields_and_every_button_steer_a_real_run(cluster):
    trainer = lf.LightningTrainer(Regressor(), callbacks=[Paced()], name="first")
    dashboard = trainer.dashboard(points(8), points(2))
    click(dashboard, "start", learning_rate="0.02", batch_size="2", max_epochs="")
    first = dashboard.run
    until(lambda: first.step > 5)
    assert enabled(dashboard) == {*LIVE, "release_lr"}
    assert list(first.history().query("epoch == 0")["lr"]) == [0.02] * 4

    click(dashboard, "checkpoint")
    assert "Saved a checkpoint at step" in card_of(dashboard)["footer"]["text"]
    click(dashboard, "release_lr")
    click(dashboard, "pause")
    until(lambda: enabled(dashboard) == {"resume", "stop", "checkpoint", "fork", "set_lr"})
    paused_at = first.step
    click(dashboard, "resume", learning_rate="3e-3")
    until(lambda: first.step > paused_at + 1)
    assert first.history()["lr"].dropna().iloc[-1] == 0.003
    assert dict(card_of(dashboard)["marks 0"])[paused_at].endswith("paused, lr 0.003, resumed")

    click(dashboard, "fork", learning_rate="1e-4")
    fork = dashboard.run
    assert (fork.parent["path"], first.state) == (str(first.path), "running")
    click(dashboard, "show", str(first.path))
    click(dashboard, "stop")
    assert awaited(dashboard) == first
    assert card_of(dashboard)["rate"] == "held at 0.003"
    click(dashboard, "show", str(fork.path))
    until(lambda: fork.step > fork.parent["step"] + 1)
    click(dashboard, "stop")
    assert awaited(dashboard).history()["lr"].dropna().iloc[-1] == 1e-4

    click(dashboard, "start", max_epochs="1")
    third = awaited(dashboard)
    assert (third.state, third.step, len(lf.list_runs())) == ("finished", 4, 3)
    assert enabled(dashboard) == {"start", "fork"}
    click(dashboard, "resume", max_epochs="2")
    assert awaited(dashboard).step == 8
    step, _ = card_of(dashboard)["checkpoints"][0]
    click(dashboard, "fork", step, max_epochs="3")
    assert (awaited(dashboard).parent["step"], dashboard.run.step) == (step, 12)


def test_a_typed_rate_goes_to_the_runs_model_and_not_to_the_callers(cluster):
    model = lf.UNet(width=4, learning_rate=1e-3)
    data = lf.PairedDataset(*[lf.synthetic_survey((2, 8, 32))] * 2)
    dashboard = lf.LightningTrainer(model).dashboard(data)
    assert card_of(dashboard)["fields"]["learning_rate"] == "0.001"
    click(dashboard, "start", learning_rate="5e-4")
    run = awaited(dashboard)
    assert (run.model().learning_rate, model.learning_rate) == (5e-4, 1e-3)
    assert not run._directory.commands.since(0)  # so its schedule still works


@pytest.mark.parametrize(
    "typed", [{"learning_rate": "nan"}, {"batch_size": ""}, {"max_epochs": MARKUP}]
)
def test_a_mistyped_field_is_named_and_starts_nothing(typed):
    dashboard = Dashboard("run", start=pytest.fail, planned=Editable(batch_size=1))
    click(dashboard, "start", **typed)
    assert " must be a " in notices_of(dashboard)
    assert enabled(dashboard) == {"start"}


def test_a_start_that_fails_is_shown_and_raised():
    def start(**fields):
        raise lf.LivefitError("no room")

    dashboard = Dashboard("run", start=start, planned=Editable(batch_size=1))
    click(dashboard, "start")
    with pytest.raises(lf.LivefitError, match="no room"):
        awaited(dashboard)
    assert "no room" in notices_of(dashboard)


def test_an_ended_run_shows_its_best_score_and_no_picture_where_there_is_none():
    run = fit_here(Regressor(), points(4), points(2), max_epochs=2)
    assert facts_of(run)["best val loss"].startswith(f"{run.history()['val_loss'].min():.3g} step")
    assert card_of(run)["previews"] == []
    assert card_of(run)["epochs 0"] == [(0, 0), (4, 1)]


def test_a_double_click_does_nothing_twice_and_two_views_agree():
    logged = Logged().log(train_loss=[1])
    clicked, other = (Dashboard("run", run=logged.run) for _ in range(2))
    assert enabled(clicked) == LIVE
    for _ in range(2):
        press(clicked, "pause")
        assert card_of(clicked)["doing"] == "pausing"
        until(lambda: not clicked._clicks.busy)
    assert len(logged.directory.commands.since(0)) == 1
    assert card_of(other)["doing"] == "pausing"
    logged.run.set_lr(0.5, timeout=0)
    logged.obey("paused")
    assert enabled(clicked) == enabled(other) >= {"resume", "release_lr"}
    assert card_of(other)["fields"]["learning_rate"] == "0.5"
    logged.end("lost", "The worker died.")
    assert enabled(other) == {"resume", "release_lr"}


def test_waiting_for_data_is_pointed_out_while_it_lasts():
    logged = Logged().log(time_data=[0.06] * 50, time_forward=[0.04] * 50)
    assert "waits for data 60% of the time" in card_of(logged.run)["footer"]["text"]
    logged.log(time_data=[0.001] * 50, time_forward=[0.04] * 50)
    assert "waits" not in card_of(logged.run)["footer"]["text"]
    logged.log(time_data=[0.06] * 50, time_forward=[0.04] * 50, time_other=[0.9] * 50)
    assert "waits" not in card_of(logged.run)["footer"]["text"]
    logged.end()


@pytest.mark.parametrize(
    ("precision", "shown"), [(32, "float32"), ("bf16-mixed", "bfloat16, mixed")]
)
def test_the_card_shows_the_precision(precision, shown):
    run = fit_here(Regressor(), points(2), precision=precision)
    assert card_of(run)["devices"][-1]["detail"] == shown


def test_a_kernel_that_hears_no_clicks_says_so_at_once(monkeypatch):
    monkeypatch.setattr(dashboard_module, "_hears_clicks", lambda: False)
    with pytest.raises(lf.LivefitError, match="Click Start first"):
        awaited(Dashboard("run", start=pytest.fail))
    logged = Logged()
    dashboard = Dashboard("run", run=logged.run)

    with dashboard._shown_during_a_call():
        assert not enabled(dashboard)
        assert "hears no clicks while a cell runs. Interrupt" in notices_of(dashboard)
        logged.log(train_loss=[0.125])
        until(lambda: "0.125" in str(dashboard._view.part.state["facts"]))
    assert (enabled(dashboard), notices_of(dashboard)) == (LIVE, "")
    logged.end()


def test_a_click_that_was_meant_for_another_run_is_dropped():
    logged = Logged()
    dashboard = Dashboard("run", run=logged.run)
    stop = {"part": "run", "kind": "click", "click": {"action": "stop", "id": "late"}}
    card_of(dashboard)
    dashboard._refresh(stop | {"folder": "runs/another"})
    assert card_of(dashboard)["answered"] == {"late": False}
    assert logged.directory.commands.since(0) == []
    logged.end()


async def first_poll(dashboard):
    next(waiting := dashboard.__await__())
    waiting.close()


def test_running_the_cell_again_shows_the_live_run_and_a_queued_one_can_stop_it(cluster):
    trainer = lf.LightningTrainer(Regressor(), max_epochs=-1, callbacks=[Paced()], name="first")
    first = trainer.dashboard(points(4), autostart=True).run
    until(lambda: first.step)
    again = trainer.dashboard(points(4))
    assert (again.run, enabled(again)) == (first, {*LIVE, "new"})
    assert notices_of(again).startswith("This run is from before this cell last ran.")
    edited = lf.LightningTrainer(
        Regressor(dropout=0.5), max_epochs=-1, callbacks=[Paced()], name="first"
    )
    edited.run = first
    with pytest.warns(
        UserWarning, match=r"earlier, with dropout 0.0 \(now 0.5\)\. This cell waits"
    ):
        awaited(first_poll(outdated := edited.dashboard(points(4))))
    assert "with dropout 0.0" in outdated._still().summary
    click(again, "new")
    assert (again.run, notices_of(again)[:16]) == (None, "first is running")
    click(again, "start", max_epochs="1")
    (notice,) = until(lambda: [each for each in card_of(again)["notices"] if each.get("buttons")])
    assert "first" in notice["text"]
    assert notice["buttons"][0]["label"] == "Stop first"
    click(again, notice["buttons"][0]["action"], notice["buttons"][0]["target"])
    assert (awaited(again).state, first.state) == ("finished", "stopped")


@pytest.mark.parametrize("advice", wording._BUTTONS)
def test_the_advice_that_is_reworded_for_buttons_is_still_given_in_those_words(advice):
    files = [file for file in Path(lf.__file__).parent.rglob("*.py") if file.stem != "wording"]
    sources = (re.sub(r'"\s+f?"', "", file.read_text()) for file in files)
    assert any(advice in source for source in sources)


def test_a_failure_names_buttons_on_the_card_and_methods_in_python():
    run = Logged().end("failed", "The disk is full. Free some space, then resume().")
    assert notices_of(run) == "The disk is full. Free some space, then click Resume."
    assert "resume()" in run.status.cause


def test_a_fork_shows_the_rate_that_its_parent_held():
    parent = Logged().end()
    parent.set_lr(0.25)
    fork = Logged(parent={"path": str(parent.path), "step": 0}).end()
    parent.set_lr(0.5)
    assert card_of(fork)["rate"] == "held at 0.25"
    assert card_of(fork)["fields"]["learning_rate"] == "0.25"  # with which Resume goes on


def test_a_deleted_run_is_named_and_raises_nothing():
    run = Logged().end()
    dashboard = Dashboard("run", run=run)
    card_of(dashboard)
    shutil.rmtree(run.path)
    until(lambda: "is no run" in dashboard._frame.state["trouble"])


def test_a_deleted_run_is_not_left_running_and_start_is_offered_again():
    logged = Logged()
    looking = Dashboard("run", run=logged.run)
    starting = Dashboard("run", start=lambda: logged.run, autostart=True)
    assert card_of(looking)["doing"] == card_of(starting)["doing"] == "running"
    logged.directory.path.rename("elsewhere")
    until(lambda: looking._view.part.state["doing"] == "deleted")
    assert looking._view.part.state["valid"] == []
    assert (card_of(starting)["doing"], enabled(starting)) == ("ready", {"start"})
    assert "logged was deleted or moved" in notices_of(starting)
    logged.events.close()


@pytest.mark.parametrize("is_started", [True, False])
def test_looking_at_an_earlier_run_does_not_end_the_await(is_started):
    earlier, own = Logged("earlier").end(), Logged("own")
    dashboard = Dashboard("run", start=lambda **_: own.run, earlier=[earlier], autostart=is_started)

    async def look_and_end():
        waiting = asyncio.ensure_future(dashboard)
        while not dashboard._view.is_awaited:
            await asyncio.sleep(0)
        click(dashboard, "show", str(earlier.path))
        assert dashboard.run == earlier
        assert "A cell is waiting for" in notices_of(dashboard)
        assert not (await asyncio.wait([waiting], timeout=1))[0]  # which is five of its polls
        if not is_started:
            click(dashboard, "show", str(own.run.path))
        own.end()
        return await waiting

    assert asyncio.run(look_and_end()) == own.run


def given(logged):
    return [each.name for each in logged.directory.commands.since(0)]


def test_clicks_wait_their_turn_and_stop_waits_for_none():
    logged = Logged().log(train_loss=[1], val_loss=[1]).report("paused")
    dashboard = Dashboard("run", run=logged.run)
    press(dashboard, "checkpoint")  # nobody answers it
    until(lambda: given(logged))
    rates = [press(dashboard, "set_lr", learning_rate=text) for text in ("high", "0.5")]
    resume = press(dashboard, "resume")
    press(dashboard, "stop")
    until(lambda: "stop" in given(logged))
    assert (given(logged), dashboard._clicks.answered[resume]) == (["checkpoint", "stop"], False)
    logged.obey().end("stopped")
    until(lambda: not card_of(dashboard)["busy"])
    assert given(logged) == ["checkpoint", "stop", "set_lr"]
    assert [card_of(dashboard)["answered"][each] for each in rates] == [False, True]
    assert "Learning rate must be" in notices_of(dashboard)


def test_the_rates_label_follows_a_change_in_a_pause():
    logged = Logged().log(lr=[0.1, 0.1])
    assert card_of(logged.run)["rate"] == "now 0.1"
    logged.run.set_lr(0.5, timeout=0)
    assert card_of(logged.obey("paused").run)["rate"] == "held at 0.5"
    logged.log(lr=[0.5]).run.set_lr(None, timeout=0)
    assert card_of(logged.obey("paused").run)["rate"] == ""
    assert card_of(logged.log(lr=[0.1]).run)["rate"] == "now 0.1"
    logged.end()


def test_a_still_shows_what_a_rewind_left_behind():
    logged = Logged().log(train_loss=[4, 3], val_loss=[None, 3]).log(train_loss=[5, 6, 7])
    logged.end("stopped")
    abandon_after(logged.directory, Saved(2), reached=5, commands=0)
    logged.step = 2
    logged.start()
    still = shown(Dashboard("run", run=logged.log(train_loss=[2]).end()))._still()
    assert "Rewound from step 5 to step 2." in still.summary
    axis = still.figure.axes[0]
    assert any(np.array_equal(line.get_ydata(), [3, 5, 6, 7]) for line in axis.lines)
    assert axis.get_xlim()[1] >= 5


def test_a_warning_of_old_code_is_known_by_its_class_and_not_by_its_words():
    def start(**fields):
        warn("Alter Code.", 1, OldCodeWarning)
        warn("Your file is named the old code.", 1)
        return Logged().end()

    dashboard = Dashboard("run", start=start, planned=Editable(batch_size=1))
    click(dashboard, "start")
    assert notices_of(dashboard) == "Your file is named the old code."
