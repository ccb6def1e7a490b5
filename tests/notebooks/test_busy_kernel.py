"""The card in JupyterLab while a cell waits, and where the server cannot show it."""

import json
from pathlib import Path

import ipykernel
import nbformat
import pytest
from playwright.sync_api import expect

import livefit as lf
from support.cards import button
from support.lab import (
    command,
    find_chromium,
    jupyter_lab,
    notebook_page,
    save,
    select_cell,
    write_notebook,
)
from support.logged import Logged
from support.places import PROJECT
from support.waiting import until

pytestmark = pytest.mark.slow

CARD = f"""
import sys, time; sys.path.insert(0, {str(PROJECT / "tests")!r})
import livefit as lf
from support.toys import Regressor, points
print("printed", 6 * 7)
dashboard = lf.LightningTrainer(Regressor()).dashboard(points(4))
dashboard
"""
LIVE = "import livefit as lf, time\nprint('printed', 6 * 7)\nrun = lf.open_run('logged')\nrun"


@pytest.fixture(scope="module", autouse=True)
def needs_chromium():
    find_chromium()


@pytest.mark.parametrize(
    ("waiting", "saved"),
    [("await run", "never"), ("await run", "untrusted"), ("time.sleep(600)", "now")],
)
def test_a_reloaded_page_has_the_live_card_while_a_cell_waits(tmp_path, waiting, saved):
    if "sleep" in waiting and ipykernel.version_info < (7,):
        pytest.skip("ipykernel 6 reads no messages while a cell blocks")
    live = Logged().log(train_loss=[2, 1])
    write_notebook("a.ipynb", LIVE, f"open('waits', 'w').close()\n{waiting}")
    with jupyter_lab(tmp_path) as url, notebook_page(url("a.ipynb")) as page:
        card = page.locator(".livefit-card")
        command(page, "notebook:run-all-cells")
        expect(card).to_be_visible()
        until(Path("waits").exists)
        if saved != "never":
            save(page)
        if saved == "untrusted":
            notebook = nbformat.read("a.ipynb", 4)
            notebook.metadata["title"] = "Changed behind Jupyter's back"
            nbformat.write(notebook, "a.ipynb")
        page.reload()
        button(card, "Stop").click()
        expect(card.locator(".livefit-state")).to_have_text("stopping")
        assert [each.name for each in live.directory.commands.since(0)] == ["stop"]
        expect(page.locator(".livefit-still")).to_be_hidden()
        expect(page.get_by_text("printed 42")).to_have_count(int(saved != "never"))
        live.end("stopped")


def test_the_keys_that_run_cells_press_no_button(tmp_path):
    write_notebook("a.ipynb", CARD, "await dashboard", "'third'")
    with jupyter_lab(tmp_path) as url, notebook_page(url("a.ipynb")) as page:
        card = page.locator(".livefit-card")
        select_cell(page, "6 * 7")
        page.keyboard.press("Shift+Enter")
        expect(card).to_be_visible()
        page.keyboard.press("Shift+Enter")
        expect(card.locator(".livefit-awaited")).to_be_visible()
        page.keyboard.press("Shift+Enter")
        third = page.locator(".jp-CodeCell", has_text="third")
        expect(third.locator(".jp-InputPrompt")).to_contain_text("*")
        epochs = card.get_by_role("textbox", name="Epochs")
        button(card, "Start").press("Shift+Enter")
        epochs.fill("none")
        button(card, "Start").press("Enter")
        expect(card).to_contain_text("Epochs must be")
        assert lf.list_runs() == []


def test_a_server_without_anywidget_is_told_what_to_install(tmp_path):
    (folder := Path(".jupyter/labconfig")).mkdir(parents=True)
    (folder / "page_config.json").write_text(
        json.dumps({"disabledExtensions": {"anywidget": True}})
    )
    write_notebook("a.ipynb", CARD)
    with jupyter_lab(tmp_path) as url, notebook_page(url("a.ipynb")) as page:
        command(page, "notebook:run-all-cells")
        still = page.locator(".livefit-still:visible")
        expect(still).to_contain_text("pip install anywidget")
        expect(still).to_contain_text("autostart=True")
        assert page.locator(".livefit-card").count() == 0
