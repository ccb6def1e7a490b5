from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from support.cards import (
    assert_fits_600_pixels,
    assert_readable,
    button,
    point,
    steps_shown,
    tab_to,
)
from support.lab import browser_page, find_chromium, free_port, serving
from support.logged import Logged
from support.segy import write_segy
from support.waiting import until

pytestmark = pytest.mark.slow

NOTEBOOK = """
# /// script
# [tool.marimo.display]
# theme = "system"
# ///
import marimo
app = marimo.App(width="full")

@app.cell
def _():
    import livefit as lf
    lf.open_run("runs/live")
    return (lf,)

@app.cell
def _(lf):
    lf.browse("survey.sgy")

@app.cell
def _(lf):
    lf.list_runs()
"""


def test_a_run_is_steered_and_a_survey_browsed_in_both_themes(tmp_path):
    find_chromium()
    live = Logged("live").log(train_loss=[3, 2, 1])
    lines = [(inline, crossline) for inline in (10, 11, 20) for crossline in (7, 9, 11, 13)]
    write_segy("survey.sgy", np.arange(12 * 40).reshape(12, 40), lines, interval=500)
    Path("notebook.py").write_text(NOTEBOOK)
    arguments = ("run", "notebook.py", "--headless", "--host", "127.0.0.1", "--port", free_port())
    with serving(tmp_path, "marimo", *arguments) as url, browser_page(url) as page:
        card, browser = (page.locator(".livefit-card").nth(number) for number in range(2))
        assert steps_shown(card) == (0, 3)
        live.log(train_loss=[1] * 7)
        until(lambda: steps_shown(card) == (0, 10))
        tab_to(button(card, "Pause")).press("Enter")
        expect(card.locator(".livefit-state")).to_have_text("pausing")
        browse(browser)
        expect(name := page.locator("table.livefit-table td").nth(1)).to_have_text("live")
        expect(name).not_to_have_css("padding-right", "0px")
        for theme in ("light", "dark"):
            page.emulate_media(color_scheme=theme)
            page.reload()
            assert_readable(card, dark=theme == "dark")
            assert_fits_600_pixels(card, dark=theme == "dark")
    live.end()


def browse(card):
    section, place = card.locator(".livefit-slice .livefit-plot"), card.locator(".livefit-place")
    keys = tab_to(card.get_by_label("Go to Inline"))
    keys.type("20\n")
    expect(place).to_contain_text("Inline 20")
    tab_to(section).press("ArrowDown")
    expect(place).to_have_text("Inline 20 · Crossline 11 · Time 10.5 ms")
    expect(card.locator(".livefit-slice .livefit-values")).to_have_text(str(10 * 40 + 21))
    keys.press("Enter")
    expect(card.locator(".livefit-trace")).to_contain_text("Inline 20, Crossline 11")
    point(section, 0.99, 0.002)
    expect(place).to_have_text("Inline 20 · Crossline 13 · Time 0 ms")

    def shade():
        return section.locator("canvas").evaluate(
            "c => [...c.getContext('2d').getImageData(c.width - 9, 2, 1, 1).data]"
        )

    card.get_by_label("Colour map of Original").select_option("gray")
    card.get_by_label("Lowest value").fill("0")
    card.get_by_label("Highest value").fill("880")
    keys.press("Enter")
    until(lambda: shade() == [128, 128, 128, 255])  # the sample is 440
