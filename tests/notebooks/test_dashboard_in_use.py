"""One run, steered in a real browser through a reload, a kernel restart and Notebook 7."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

import livefit as lf
from support.cards import (
    assert_fits_600_pixels,
    assert_readable,
    button,
    drag,
    grows,
    plot,
    point,
    press,
    steps_shown,
    tab_to,
)
from support.hanging import assert_gone, hung_processes
from support.lab import (
    command,
    find_chromium,
    jupyter_lab,
    notebook_page,
    save,
    select_cell,
    set_theme,
    wait_for_kernel,
    write_notebook,
)
from support.places import PROJECT
from support.views import MARKUP
from support.waiting import until

pytestmark = pytest.mark.slow

TRAINING = f"""
import sys; sys.path.insert(0, {str(PROJECT / "tests")!r})
import livefit as lf, torch
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils.data import TensorDataset
from support.hanging import hang
from support.toys import Paced

pictures = torch.randn(20, 1, 16, 16)
data = TensorDataset(pictures, pictures.roll(1, -1))
model = lf.Supervised(torch.nn.Conv2d(1, 1, 3, padding=1))
callbacks = [Paced(), LambdaCallback(on_train_batch_end=lambda *_: hang("."))]
trainer = lf.LightningTrainer(model, max_epochs=-1, callbacks=callbacks, name={MARKUP!r})
dashboard = trainer.dashboard(data, TensorDataset(*data[:2]))
dashboard
"""
LONG_OUTPUT = 'print("\\n" * 90)'


def run_cell(page, text):
    select_cell(page, text)
    command(page, "notebook:run-cell")


def test_it_holds_under_use(cluster, tmp_path):
    find_chromium()
    write_notebook("use.ipynb", TRAINING, LONG_OUTPUT, "ended = await dashboard")
    with jupyter_lab(tmp_path) as url, notebook_page(url("use.ipynb")) as page:
        card = page.locator(".livefit-card")
        state = card.locator(".livefit-state")
        command(page, "application:toggle-left-area")
        command(page, "notebook:run-all-cells")
        expect(card.locator(".livefit-awaited")).to_be_in_viewport()
        button(card, "Start").press("Enter")
        expect(state).to_have_text("running")
        (run,) = lf.list_runs()
        grows(card)
        expect(page.locator(".livefit-still")).to_be_hidden()

        subprocess.run([sys.executable, "-m", "livefit", "pause", run.path], check=True)
        expect(state).to_have_text("paused")
        look_around(page, card)
        save(page)
        page.reload()
        press(card, "Resume", then="running")  # while the last cell is still awaiting
        tab_to(rate := card.get_by_role("textbox", name="Learning rate"))
        rate.select_text()
        page.keyboard.type("0.007\n")  # JupyterLab has a shortcut for 0 0
        expect(card.locator(".livefit-rate")).to_have_text("held at 0.007")
        button(card, "Checkpoint").dblclick()
        expect(card).to_contain_text("Saved a checkpoint")
        given = [each.name for each in run._directory.commands.since(0)]
        assert given == ["pause", "resume", "set_lr", "checkpoint"]
        look_inside(card, run)

        page.evaluate("() => window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        wait_for_kernel(page)
        expect(card.locator(".livefit-lost")).to_be_visible()
        save(page)
        page.reload()
        wait_for_kernel(page)
        outputs = page.locator(".jp-CodeCell").first.locator(".jp-OutputArea-child:visible")
        expect(outputs).to_have_text([re.compile("step .*import livefit as lf; lf.open_run", re.S)])
        run_cell(page, "LambdaCallback")
        expect(state).to_have_text("running")
        expect(outputs).to_have_count(1)
        assert page.locator("img[src=x]").count() == 0
        save(page)

        page.goto(url("use.ipynb", app="notebooks"))
        grows(card)
        assert_readable(card, dark=True)
        assert_fits_600_pixels(card, dark=True)
        interrupt_an_await(page)
        force_a_stop(card, run, tmp_path)
        fork_from_a_checkpoint(card, run)
        set_theme(page, "JupyterLab Light")
        assert_readable(card, dark=False)


def look_around(page, card):
    """With the kernel busy: hover, zoom, the slider through training, and both themes."""
    point(plot(card), 0.3)
    expect(card.locator(".livefit-tooltip")).to_contain_text("train_loss")
    drag(plot(card), (0.3,), (0.6,))
    until(lambda: steps_shown(card)[0] > 0)
    picture = card.locator("img.livefit-prediction")
    expect(picture).to_be_visible()
    card.get_by_label("Step of the predictions").press("Home")
    expect(card.locator(".livefit-moment")).to_have_text("step 0")
    assert_readable(card, dark=False)
    assert card.bounding_box()["height"] < 720
    set_theme(page, "JupyterLab Dark")
    assert_fits_600_pixels(card, dark=True)


def look_inside(card, run):
    button(card, "Output").click()
    run.call(lambda model: print(MARKUP))
    expect(card.get_by_role("log")).to_contain_text(MARKUP)
    button(card, "Layers").click()
    expect(card.locator(".livefit-norms tbody tr")).to_have_text([re.compile(r"^network\d")])
    button(card, "Profile").click()
    button(card, "Profile 10 steps").click()
    expect(card.locator(".livefit-panes table:visible")).to_contain_text("Paced.on_train_batch_end")
    button(card, "Settings").click()
    field = card.get_by_label("optimizer.weight_decay").and_(card.locator("input"))
    field.fill("high")
    field.press("Enter")
    expect(card.locator(".livefit-failure:visible")).to_contain_text("and not 'high'")
    field.fill("1e-4")
    field.press("Enter")
    expect(card.locator(".livefit-held")).to_have_text("optimizer.weight_decay")
    assert run.changes[-1].values == {"optimizer.weight_decay": 1e-4}
    (step,) = run._directory.checkpoints.scores().names_by_step()
    card.get_by_title(f"Checkpoint at step {step:,}").first.click()
    card.get_by_role("button", name="Rewind").click()
    until(lambda: run.changes[-1].step == step)


def interrupt_an_await(page):
    wait_for_kernel(page)
    run_cell(page, "await dashboard")
    until(lambda: page.locator(".jp-Notebook-ExecutionIndicator[data-status=busy]").count())
    grows(page.locator(".livefit-card"))
    command(page, "notebook:interrupt-kernel")
    expect(page.locator(".jp-OutputArea").last).to_have_text(re.compile("^Stopped waiting"))


def force_a_stop(card, run, folder):
    Path("hang").touch()
    family = hung_processes(run, folder)
    expect(button(card, "Force stop")).to_be_hidden()
    button(card, "Stop").click()
    press(card, "Force stop", then="stopped")
    expect(card.locator(".livefit-notices")).to_contain_text("from the checkpoint of step")
    assert_gone(family)
    Path("hang").unlink()


def fork_from_a_checkpoint(card, run):
    (step,) = run._directory.checkpoints.scores().names_by_step()
    card.get_by_title(f"Checkpoint at step {step:,}").first.press("Enter")
    expect(button(card, f"Fork from step {step:,}")).to_be_focused()
    expect(button(card, f"Fork from step {step:,}")).to_be_enabled()  # the stop's click has ended
    card.page.keyboard.press("Enter")
    expect(card.locator(".livefit-state")).to_have_text("running")
    assert lf.list_runs()[-1].parent == {"path": str(run.path), "step": step}
    press(card, "Stop", then="stopped")
