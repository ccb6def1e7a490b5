"""The sweep's widget in JupyterLab."""

import re
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

import livefit as lf
from support.cards import assert_fits_600_pixels, button, drag, point
from support.lab import command, find_chromium, jupyter_lab, notebook_page, save, write_notebook
from support.places import PROJECT
from support.views import MARKUP
from support.waiting import until

pytestmark = pytest.mark.slow

START = f"""
import sys
sys.path.append({str(PROJECT / "tests")!r})
import livefit as lf
from support.trials import Held, scored

def make(trial):
    level = trial.suggest_float("level", 0, 1)
    trial.suggest_categorical({MARKUP!r}, ["a", {MARKUP!r}])
    assert trial.number != 3, {MARKUP!r}
    return scored(level, 100 if trial.number == 0 else 2, callbacks=[Held()] * (trial.number == 0))

search = lf.sweep(make, 2, name="mine", parallel=1, pruner=False)
search
"""


def test_it_is_steered_and_explored_and_leaves_a_still(cluster, tmp_path):
    find_chromium()
    write_notebook("a.ipynb", START, "await search")
    with jupyter_lab(tmp_path) as url, notebook_page(url("a.ipynb"), height=1500) as page:
        command(page, "notebook:run-all-cells")
        card = page.locator(".livefit-sweep").first
        pill, rows = card.locator(".livefit-top .livefit-state"), card.locator("tbody tr:has(td)")
        expect(card.locator(".livefit-facts")).to_contain_text("trial 0: level=0.549")
        for name, state in [("Pause", "paused"), ("Resume", "running"), ("Stop", "stopped")]:
            button(card, name).click()
            expect(pill).to_have_text(state)
        Path("go").touch()
        card.get_by_label("How many trials to add").fill("many")
        button(card, "More trials").click()
        expect(card.locator(".livefit-failure")).to_contain_text("Type how many trials")
        card.get_by_label("How many trials to add").fill("7")
        button(card, "More trials").click()
        expect(card.locator(".livefit-facts")).to_contain_text("9 of 9")
        expect(pill).to_have_text("finished")
        expect(card.locator(".livefit-share").first).to_contain_text("level")
        expect(rows.last).to_contain_text(f"AssertionError: {MARKUP}")
        assert card.locator("img").count() == 0

        table = lf.open_sweep("mine").table()
        expect(rows.first).to_contain_text(f"trial {table.cost.idxmin()}")
        card.get_by_title("Sort by level").click()
        card.get_by_title("Sort by level").click()
        expect(rows.first).to_contain_text(f"trial {table.level.idxmax()}")
        axes = card.locator(".livefit-parallel .livefit-plot")
        height = axes.bounding_box()["height"]
        middle = (24 + height - 8) / 2 / height
        drag(axes, (0.05, middle), (0.05, 0.999))
        expect(rows).to_have_count(int((table.level < 0.5).sum()))
        button(card, "Show all").click()
        expect(rows).to_have_count(9)
        box = axes.bounding_box()
        point(axes, 52 / box["width"], (height - 8 - table.level[0] * (height - 32)) / height)
        expect(card.locator(".livefit-tooltip")).to_contain_text(re.compile(r"Trial \d.*level0.5"))

        button(card, "trial 1").click()
        expect(page.locator(".livefit-run .livefit-name").first).to_have_text("trial-1")
        page.get_by_role("button", name="← All trials").click()
        expect(pill).to_be_visible()
        assert_fits_600_pixels(page.locator(".livefit").first, dark=False)

        def still():
            save(page)
            outputs = nbformat.read("a.ipynb", 4).cells[0].outputs
            html = "".join(each.get("data", {}).get("text/html", "") for each in outputs)
            return "9 of 9 trials" in html and html

        html = until(still)
        assert "data:image/webp" in html
        assert MARKUP not in html
