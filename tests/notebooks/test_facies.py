"""The facies notebook, shortened, in JupyterLab."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

import livefit as lf
from support.cards import button, point
from support.lab import command, find_chromium, jupyter_lab, notebook_page
from support.places import PROJECT
from support.waiting import until

pytestmark = pytest.mark.slow


def test_it_goes_from_labelled_lines_to_segy_and_shows_the_classes(cluster, tmp_path):
    find_chromium()
    source = (PROJECT / "notebooks/09_facies.ipynb").read_text()
    shortenings = {"(64, 128, 192)": "(32, 32, 48)", "max_time=45": "max_epochs=20"}
    for old, new in (shortenings | {"max_time=30": "max_epochs=10"}).items():
        assert source.count(old) == 1
        source = source.replace(old, new)
    Path("a.ipynb").write_text(source)
    with jupyter_lab(tmp_path) as url, notebook_page(url("a.ipynb")) as page:
        command(page, "notebook:run-all-cells")
        labels, card = (page.locator(f".livefit-{kind}").first for kind in ("survey", "run"))
        expect(labels.locator(".livefit-legend")).to_contain_text("mudsandshale")
        point(labels.locator(".livefit-slice .livefit-plot"), 0.5, 0.9)
        expect(labels.locator(".livefit-values").first).to_contain_text("basement")
        button(card, "Start").click()
        expect(card.locator(".livefit-previews .livefit-legend")).to_contain_text("basement")
        expect(card.locator(".livefit-confusion tr")).to_have_count(7)
        expect(page.locator(".livefit-survey").nth(2)).to_contain_text("From dark at")
        until(lambda: [run.state for run in lf.list_runs()] == ["finished"] * 2)
        assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0
        expect(card).not_to_contain_text("What you log to")
    (written,) = (file for run in lf.list_runs() for file in Path().glob(f"{run.path.name}.sgy"))
    assert lf.open_array(written).shape == (32, 32, 48)
