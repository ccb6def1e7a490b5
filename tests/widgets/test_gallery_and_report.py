"""Logged media on a page that has a kernel, and the same views as a report, which has none."""

import base64
import gzip
import json
import re
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import livefit as lf
from livefit.errors import MissingFileError, OptionError
from livefit.rank.encoding import encode
from livefit.widgets.dashboard import Dashboard
from support.cards import assert_fits_600_pixels, button, drag, plot, point, steps_shown
from support.lab import browser_page, find_chromium, free_port, serving
from support.logged import Logged
from support.trials import scored
from support.views import MARKUP, answers, card_of

HOSTILE = f"</script>{MARKUP}"


def put(logged, name, value):
    for kind, content in encode(value):
        logged.directory.media.write(name, logged.step, 0, kind, content)


def telling(name, steps=3):
    logged = Logged(name, hyperparameters={"note": HOSTILE, "owner": name})
    for step in range(1, steps + 1):
        logged.log(train_loss=1 / np.arange(100 * step - 99, 100 * step + 1))
        put(logged, "picture", np.eye(8) / step)
        put(logged, "said", f"{name} at {logged.step} {HOSTILE}")
        put(logged, MARKUP, [{MARKUP: HOSTILE}])
        put(logged, "weights", np.arange(step * 10))
    return logged


def messages_in(report):
    packed = re.search(r'id="content">(.*?)<', report.read_text())[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))["messages"]


def test_a_chosen_step_stays_as_the_run_goes_on_and_only_what_changed_is_sent():
    logged = telling("first")
    dashboard = Dashboard("first", run=logged.run)
    assert card_of(dashboard)["media"] == {
        "0": {MARKUP: "table", "picture": "image", "said": "text", "weights": "histogram"}
    }

    def ask(place):
        request = {"kind": "media", "tiles": [["0", "said"], ["0", "picture"]], "place": place}
        sent, _ = answers(dashboard, request)["media"]
        return sent["step"], sent["places"], [each["name"] for each in sent["tiles"]]

    assert ask(None) == (300, 3, ["said", "picture"])
    assert ask(0) == (100, 3, ["said", "picture"])
    assert ask(2) == (300, 3, ["said", "picture"])
    put(logged.log(train_loss=[1]), "said", "later")
    assert ask(2) == (300, 4, [])
    assert ask(None) == (301, 4, ["said"])
    logged.end()


def test_a_report_stays_under_its_limit_and_holds_no_code_or_folder():
    logged, rng = (
        Logged("big", options={"default_root_dir": str(Path.cwd())}),
        np.random.default_rng(0),
    )
    for _ in range(300):
        logged.log(**{f"metric{n}": rng.random(20) for n in range(8)})
        put(logged, "noise", rng.integers(0, 255, (128, 128, 3), np.uint8))
    run = logged.end("failed", "It broke.", "def secret_code(): ...")
    assert run.size > 14e6
    for report in (run.report("run.html"), lf.compare([run]).report("all.html")):
        assert 2e6 < report.stat().st_size < 1e7
        held = json.dumps(messages_in(report))
        assert "It broke." in held
        assert not any(each in held for each in ("secret_code", str(Path.cwd())))
    (media,) = (each for each in messages_in(Path("run.html"))[""] if each["kind"] == "allMedia")
    steps = [each["step"] for each in media["content"]["tiles"]]
    assert (steps[0], steps[-1], steps) == (20, 6000, sorted(steps))


def test_a_report_replaces_only_html():
    run = Logged().end()
    with pytest.raises(OptionError, match=r"ends in \.html"):
        run.report(run.path / "run.json")
    with pytest.raises(MissingFileError, match="Make it"):
        run.report("absent/run.html")


def use_the_gallery(card):
    said = card.locator(".livefit-media-tile:visible pre")
    expect(said).to_have_text([f"{name} at 300 {HOSTILE}" for name in ("first", "second")])
    card.get_by_role("slider", name="Step of the media").press("Home")
    expect(said).to_have_text([f"{name} at 100 {HOSTILE}" for name in ("first", "second")])
    card.get_by_label("Show second").uncheck()
    expect(said).to_have_count(1)
    button(card, "first").click()
    expect(said).to_have_text([f"first at 300 {HOSTILE}"])
    expect(card.locator(".livefit-media-tile:visible td")).to_have_text(HOSTILE)
    expect(card.locator(".livefit-media-tile:visible figcaption")).to_have_text(
        "30 values · back to step 100"
    )
    expect(card.locator(".livefit-older:visible b")).to_have_text(["step 200", "step 100"])
    expect(card.locator(".livefit-ridges:visible path")).to_have_count(3)
    assert (
        card.locator(".livefit-media-tile:visible img").evaluate("each => each.naturalWidth") == 8
    )
    assert card.page.locator("img[src=x]").count() == 0
    assert_fits_600_pixels(card, dark=False)
    return said


@pytest.mark.slow
def test_media_in_a_browser_live_and_in_a_report(tmp_path):
    find_chromium()
    first = telling("first")
    report = lf.compare([first.run, telling("second").end()]).report("both.html")
    arguments = ("livefit", "ui", "runs", "--no-browser", "--port", free_port())
    with serving(tmp_path, *arguments) as url, browser_page(url) as page:
        expect(page.locator("tbody tr")).to_have_count(2)
        button(page, "run").click()
        said = use_the_gallery(page.locator(".livefit-card"))
        put(first.log(train_loss=[1]), "said", "later")
        expect(said).to_have_text("later")

        first.end()
        page, requests = page.context.browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        use_the_gallery(card := page.locator(".livefit-card"))
        expect(card.locator(".livefit-described")).to_contain_text(HOSTILE)
        point(plot(card), 0.5)
        expect(card.locator(".livefit-tooltip:visible")).to_contain_text("step 1")
        drag(plot(card), (0.4,), (0.6,))
        expect(button(card, "Show all")).to_be_visible()
        assert 50 < steps_shown(card)[0] < steps_shown(card)[1] < 250
        for name in ("Stop", "Pause", "Output", "CSV"):
            expect(button(card, name)).to_be_hidden()
        assert [url for url in requests if not url.startswith("blob:")] == [report.as_uri()]


@pytest.mark.slow
def test_a_sweeps_report_opens_its_trials():
    find_chromium()
    report = lf.grid(scored, level=[1, 2]).wait().report("sweep.html")
    with browser_page(report.as_uri()) as page:
        expect(rows := page.locator("tbody tr:has(button)")).to_have_count(2)
        expect(button(page, "Stop")).to_be_hidden()
        rows.locator("button").first.click()
        expect(page.locator(".livefit-run .livefit-name")).to_have_text("trial-0")
        button(page, "← All trials").click()
        expect(rows.first).to_be_visible()
