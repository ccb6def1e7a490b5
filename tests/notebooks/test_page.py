"""`livefit ui`, which is Voilà, and in it all that happens under the pointer and the keys."""

import csv
import json
import math
import re
import shutil
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect

from livefit.runs.commands import Reply
from livefit.runs.recorded.layer_log import append_sample
from support.cards import (
    assert_fits_600_pixels,
    assert_readable,
    button,
    drag,
    plot,
    point,
    steps_shown,
    tab_to,
)
from support.lab import browser_page, find_chromium, free_port, serving
from support.logged import Logged
from support.views import MARKUP
from support.waiting import until

pytestmark = pytest.mark.slow

LOSSES = np.where(np.arange(1, 4001) > 3000, 1000, 1 + np.arange(4000) % 2)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("it's a $folder")


@pytest.fixture(scope="module")
def page(root):
    find_chromium()
    sparse = [1 / step if step % 1000 == 0 else None for step in range(1, 4001)]
    columns = {"val_loss": sparse, f"val_{MARKUP}": sparse, "epoch": np.arange(4000) // 1000}
    Logged("long", root).log(train_loss=LOSSES, **columns).end()
    for number in range(12):
        logged = Logged(f"trial-{number}", root, hyperparameters={"width": number % 3})
        logged.log(train_loss=[3, 2], val_loss=[None, 5 * number % 12 + 1])
        logged.end(*["failed", MARKUP] * (number == 7))
    arguments = ("livefit", "ui", str(root), "--no-browser", "--port", free_port())
    with serving(root, *arguments) as url, browser_page(url) as page:
        expect(page.locator("tbody tr")).to_have_count(13)
        yield page
        assert page.locator("img[src=x]").count() == 0


@pytest.fixture
def card(page):
    yield (card := page.locator(".livefit-card"))
    if button(card, "← All runs").is_visible():
        button(card, "← All runs").click()


def shown(card, label):
    return card.locator(f"input[aria-label='{label}']:visible")


def test_it_listens_on_loopback_and_needs_its_token(page):
    port = urlsplit(page.url).port
    bound = {c.laddr.ip for c in psutil.net_connections() if c.laddr and c.laddr.port == port}
    assert bound == {"127.0.0.1"}
    stranger = page.context.browser.new_context().request
    assert stranger.get(f"http://127.0.0.1:{port}/", max_redirects=0).status in (302, 403)


def test_the_table_sorts_filters_hides_and_highlights(card):
    names, count = card.locator(".livefit-open"), card.locator(".livefit-count")
    expect(card.locator("tr", has_text="failed")).to_contain_text(MARKUP)
    button(card, "best val_loss").click()
    assert names.all_inner_texts()[:4] == ["long", "trial-0", "trial-5", "trial-10"]
    shown(card, "Filter runs").fill("width=2")
    expect(names).to_have_text(["trial-5", "trial-8", "trial-11", "trial-2"])
    shown(card, "Filter runs").fill("val_loss=1 trial")  # and not 10 or 11
    expect(names).to_have_text(["trial-0"])
    for text in ("val_loss <= 2 trial", "best val_loss≤2 width != 7 step< 3"):
        shown(card, "Filter runs").fill("nothing")
        expect(names).to_have_count(0)
        shown(card, "Filter runs").fill(text)
        expect(names).to_have_text(["trial-0", "trial-5"])
    shown(card, "Filter runs").fill("val_los >= 2")
    expect(card).to_contain_text("No column is named val_los.")
    shown(card, "Filter runs").fill("")
    until(lambda: steps_shown(card) == (0, 4000))
    shown(card, "Show long").uncheck()
    expect(count).to_contain_text("12 of 13 runs")
    until(lambda: steps_shown(card) == (0, 2))
    shown(card, "Show long").check()
    until(lambda: steps_shown(card) == (0, 4000))
    expect(plot(card)).to_have_attribute("aria-label", re.compile(r"and \d\d?\.\d+ on a log"))
    button(card, "show blow-ups").click()
    expect(plot(card)).to_have_attribute("aria-label", re.compile(r"and \d{4} on a log"))
    point(plot(card), 0.9, 0.11)
    expect(card.locator("tr.livefit-lifted")).to_contain_text("long")
    button(card, "trial-5").hover()
    expect(card.locator(".livefit-large .livefit-values:visible")).to_contain_text("val_loss 2")
    assert_readable(card, dark=False)
    assert_fits_600_pixels(card, dark=False)


def test_the_charts_zoom_share_a_crosshair_and_download(card, page):
    button(card, "long").click()
    page.reload()  # the address names the run
    run = card.locator(".livefit-run")
    small, tooltip = run.locator(".livefit-small"), run.locator(".livefit-tooltip")
    expect(small).to_contain_text([f"{MARKUP[:7]}…{MARKUP[-16:]}"])
    point(plot(run), 0.5)
    expect(tooltip).to_contain_text("mean of 4, from 1 to 2")
    expect(small.locator(".livefit-crosshair")).to_be_visible()

    drag(plot(run), (0.7,), (0.75,))
    until(lambda: 2700 < steps_shown(run)[0] < steps_shown(run)[1] < 3000)
    point(plot(run), 0.5)
    expect(tooltip).not_to_contain_text("mean of")
    step, value = re.match(r"step (\S+)\s+train_loss\s+(\S+)", tooltip.inner_text()).groups()
    assert float(value) == LOSSES[int(step.replace(",", "")) - 1]
    shown(run, "Smoothing").fill("45")  # the blow-up comes later, so it is not in this range
    button(run, "log").click()
    expect(plot(run)).to_have_attribute("aria-label", re.compile(r"and 2.1\."))
    button(run, "Epochs").click()
    expect(plot(run)).to_have_attribute("aria-label", re.compile("from 0 epochs to 4 epochs"))
    button(run, "Wall time").click()
    expect(plot(run)).to_have_attribute("aria-label", re.compile("from after 0s to after"))
    button(run, "Steps").click()

    files = {}
    for name in ("PNG", "CSV"):
        with page.expect_download() as download:
            button(run, name).click()
        files[name] = download.value.path()
    with Image.open(files["PNG"]) as picture:
        assert (59, 130, 246) in dict(map(reversed, picture.convert("RGB").getcolors(2**24)))
    rows = csv.DictReader(files["CSV"].read_text("utf-8-sig").splitlines())
    assert [float(row["value"]) for row in rows if row["metric"] == "train_loss"] == list(LOSSES)
    shown(run, "Filter metrics").fill("ONERROR")
    expect(run.locator(".livefit-chart-title:visible")).to_have_text([MARKUP])
    shown(run, "Filter metrics").fill("")


def test_a_new_run_appears_and_is_steered_by_keys_alone_and_may_be_deleted(card, root):
    live = Logged("late", root).log(train_loss=range(100, 0, -1))
    tab_to(button(card, "late")).press("Enter")
    expect(button(card, "← All runs")).to_be_focused()
    tab_to(button(card, "Pause")).press("Enter")
    expect(card.locator(".livefit-run .livefit-state")).to_have_text("pausing")
    live.obey("paused")
    keys = tab_to(card.get_by_role("textbox", name="Learning rate"))
    for number in range(1, 12):
        keys.press("Control+a")
        keys.type(f"0.00{number}")
        keys.press("Enter")
    commands = until(lambda: (all := live.directory.commands.since(1))[10:] and all)
    assert [each.rate for each in commands] == [float(f"0.00{n}") for n in range(1, 12)]

    tab_to(plot(card)).press("Home")
    keys.press("ArrowRight")
    expect(card.locator(".livefit-run .livefit-tooltip")).to_contain_text("step 1train_loss100")
    keys.press("+")
    until(lambda: steps_shown(card)[1] < 60)
    keys.press("Escape")
    until(lambda: steps_shown(card)[1] == 100)
    shutil.rmtree(live.end().path)
    expect(card.locator(".livefit-count")).to_contain_text("13 runs")
    expect(card.locator(".livefit-count")).to_be_visible()


@pytest.fixture
def opened(card, root):
    """A live run, whose dashboard is open."""
    live = Logged("opened", root).log(train_loss=[2, 1], val_loss=[2, 1])
    live.directory.settable.write_text(json.dumps({"gain": 1, "shift": 2}))
    button(card, "opened").click()
    yield live
    live.events.close()
    shutil.rmtree(live.run.path)
    expect(card.locator(".livefit-count")).to_contain_text("13 runs")
    expect(card.locator(".livefit-count")).to_be_visible()


def test_the_legend_names_every_line_at_any_width(card, opened, page):
    opened.log(train_loss=[0.001234567], val_loss=[0.007654321])
    pictures = dict.fromkeys(("input", "target", "prediction"), np.ones((3, 16, 16), "f4"))
    opened.directory.previews.write(1, pictures)
    expect(card.locator("img.livefit-prediction")).to_be_visible()
    legend = card.locator(".livefit-run .livefit-large .livefit-values")
    expect(legend).to_contain_text("val_loss 0.00765")
    for width in range(500, 1401, 100):
        page.set_viewport_size({"width": width, "height": 1000})
        assert legend.evaluate("legend => legend.scrollHeight <= legend.clientHeight"), width


def test_a_second_setting_waits_its_turn_and_stop_does_not(card, opened):
    def given():
        return [each.value or each.name for each in opened.directory.commands.since(0)]

    button(card, "Settings").click()
    for name in ("gain", "shift"):
        card.locator(f".livefit-knobs [title={name}] input").fill("5")
        card.page.keyboard.press("Enter")
    until(given)
    button(card, "Stop").click()
    until(lambda: "stop" in given())
    assert given() == ['{"gain": 5}', "stop"]
    opened.directory.replies.path.mkdir(exist_ok=True)
    for number in (0, 2):
        opened.directory.replies.write(number, Reply(step=2))
        opened.obey()
        until(lambda: given()[2:] == ['{"shift": 5}'])


def test_output_catches_up_once_the_reader_is_back_at_its_end(card, opened):
    (log := opened.directory.log(0)).parent.mkdir(exist_ok=True)
    log.write_text("early\n" * 100)
    button(card, "Output").click()
    expect(output := card.get_by_role("log")).to_contain_text("early")
    output.evaluate("output => { output.scrollTop = 0 }")
    log.write_text("early\n" * 100 + "last words\n")
    opened.log(train_loss=[0.125])
    expect(card.locator(".livefit-run .livefit-facts")).to_contain_text("0.125")
    opened.end()  # so that no later message redraws the pane
    expect(card.locator(".livefit-run .livefit-state")).to_have_text("finished")
    expect(output).not_to_contain_text("last words")
    output.evaluate("output => { output.scrollTop = output.scrollHeight }")
    expect(output).to_contain_text("last words", timeout=5000)


def test_layers_shows_nan_and_the_steps_of_a_blow_up(card, opened):
    for step in range(1, 400):
        gradient = 1 if step < 200 else 1e9 if step == 200 else math.nan
        append_sample(opened.directory.layers, step, {"head": [gradient, math.inf, None]})
    button(card, "Layers").click()
    values = card.locator(".livefit-norm > span")
    expect(values).to_have_text(["NaN", "Infinity", "–"])
    curve, seen = card.locator(".livefit-norm svg").first, set()
    for place in range(100):
        point(curve, place / 100)
        seen.add(values.first.inner_text())
    assert seen == {"1", "1e9", "NaN"}
