import nbformat
import pytest
from playwright.sync_api import expect

import livefit as lf
from support.cards import grows
from support.lab import command, find_chromium, jupyter_lab, notebook_page, select_cell
from support.places import QUICK_START
from support.waiting import until

pytestmark = pytest.mark.slow


def test_click_start_watch_work_meanwhile_stop_and_see_the_prediction(cluster, tmp_path):
    find_chromium()
    notebook = nbformat.read(QUICK_START, 4)
    for number, cell in enumerate(notebook.cells):
        cell.source = cell.source.replace("max_epochs=20", "max_epochs=2000")
        if "await dashboard" in cell.source:
            waiting = number
    notebook.cells.insert(waiting, nbformat.v4.new_code_cell("print('free', 6 * 7)"))
    nbformat.write(notebook, "quick.ipynb")

    with jupyter_lab(tmp_path) as url, notebook_page(url("quick.ipynb")) as page:
        meanwhile = select_cell(page, "6 * 7")
        command(page, "notebook:run-all-above")
        expect(page.get_by_text("✓ on the CPU")).to_have_count(3)
        dashboard = page.locator(".livefit").first
        state, stop = (
            dashboard.locator(".livefit-state"),
            dashboard.get_by_role("button", name="Stop"),
        )
        expect(state).to_have_text("ready")
        expect(stop).to_be_disabled()
        dashboard.get_by_role("button", name="Start").click()
        expect(state).to_have_text("running")
        expect(dashboard).to_contain_text(" left")

        picture = dashboard.locator("img.livefit-prediction")
        first_picture = picture.screenshot()
        grows(dashboard)
        until(lambda: picture.screenshot() != first_picture)

        select_cell(page, "6 * 7")
        command(page, "notebook:run-all-below")
        expect(meanwhile).to_contain_text("free 42")
        awaiting = page.locator(".jp-CodeCell", has_text="await dashboard")
        expect(awaiting.locator(".jp-InputPrompt")).to_contain_text("*")
        expect(state).to_have_text("running")
        stop.click()
        expect(state).to_have_text("stopped")
        plotted = page.locator(".jp-CodeCell", has_text="plot_prediction").locator("img")
        expect(plotted).to_have_count(1)
        expect(page.locator(".jp-CodeCell", has_text="run.plot()").locator("img")).to_have_count(1)
        expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)

    (run,) = lf.list_runs()
    assert run._directory.checkpoints.last() == run.step > 0
    assert isinstance(lf.load_model("envelope.safetensors"), lf.UNet)
