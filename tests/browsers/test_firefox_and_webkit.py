"""The main views in Firefox and WebKit. `make test-browsers` runs these, and nothing else does."""

import re

import numpy as np
import pytest

import livefit as lf
from livefit.rank.encoding import encode
from support.cards import CUT_OFF, LIGHTNESS
from support.lab import KERNEL_IS_READY, free_port, jupyter_lab, serving, write_notebook
from support.logged import Logged
from support.places import PROJECT
from support.views import MARKUP
from support.waiting import until

driving = pytest.importorskip("browsers.driving", reason="needs make test-browsers")
Keys = pytest.importorskip("selenium.webdriver").Keys

pytestmark = [
    pytest.mark.timeout(600),
    pytest.mark.filterwarnings("ignore:setting remote_server_addr"),  # Selenium's own doing
]

PLOT, STATE = ".livefit-large .livefit-plot", ".livefit-run .livefit-state"
WIDTH, HEIGHT = 48, 64
TRAINING = f"""
import sys; sys.path.insert(0, {str(PROJECT / "tests")!r})
import livefit as lf, torch
from torch.utils.data import DataLoader, TensorDataset
from support.toys import Paced

pictures = torch.randn(20, 1, 16, 16)
data = TensorDataset(pictures, pictures.roll(1, -1))
model = lf.Supervised(torch.nn.Conv2d(1, 1, 3, padding=1))
trainer = lf.Trainer(max_epochs=-1, callbacks=[Paced()], name="steered")
trainer.fit(model, DataLoader(data), DataLoader(TensorDataset(*data[:2]), 2))
"""


@pytest.fixture(params=driving.BROWSERS)
def window(request):
    with driving.window_of(request.param) as window:
        yield window


def run_notebook(window, url):
    window.open(url)
    until(lambda: window.run(f"return ({KERNEL_IS_READY})()"))
    until(lambda: not window.texts("#jupyterlab-splash"))
    for name in ("application:toggle-left-area", "notebook:run-all-cells"):
        window.run("jupyterapp.commands.execute(arguments[0])", name)


def steps_shown(window):
    pattern = r"from step (\S+) to step (\S+),"
    ends = until(lambda: re.search(pattern, window.find(PLOT).get_attribute("aria-label") or ""))
    return tuple(int(end.replace(",", "")) for end in ends.groups())


def assert_readable(window, name, *, dark=False):
    """At its full width and at 600 pixels."""
    card = window.find(".livefit-card")
    for width in ("600px", ""):
        window.run("arguments[0].style.width = arguments[1]", card, width)
        window.driver.execute_async_script(
            "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
        )
        shades = f"return ({LIGHTNESS})(arguments[0]).map(shade => shade > 128)"
        until(lambda: window.run(shades, card) == [not dark, dark, dark])  # noqa: B023
        window.photograph(name + width)
        assert window.run(f"return ({CUT_OFF})(arguments[0])", card) == []


def hover_and_zoom(window):
    _, last = steps_shown(window)
    window.pointer(window.find(PLOT), (0.5, 0.5)).perform()
    window.shows(".livefit-tooltip", "train_loss")
    window.pointer(window.find(PLOT), (0.4, 0.5), (0.6, 0.5)).perform()
    until(lambda: 0.2 * last < steps_shown(window)[0] < steps_shown(window)[1] < 0.8 * last)
    window.click("Show all")
    until(lambda: steps_shown(window)[1] == last)


def test_the_dashboard_steers_a_run_while_its_cell_waits(tmp_path, window):
    write_notebook("a.ipynb", TRAINING)
    with jupyter_lab(tmp_path) as url:
        run_notebook(window, url("a.ipynb"))
        window.find(STATE, "running")
        until(lambda: steps_shown(window)[1] > 50)
        assert window.all(".livefit-still") == []
        (run,) = lf.list_runs()
        rate = window.find("input.livefit-learning_rate")
        rate.send_keys(Keys.CONTROL + "a")
        rate.send_keys("0.007", Keys.ENTER)  # JupyterLab has a shortcut for 0 0
        window.find(".livefit-rate", "held at 0.007")
        window.click("Pause")
        window.find(STATE, "paused")
        hover_and_zoom(window)
        until(lambda: window.find("img.livefit-prediction").get_property("naturalWidth"))
        picture, ramp = (window.find(each).rect for each in ("img.livefit-input", ".livefit-ramp"))
        assert 0 <= ramp["y"] - picture["y"] - picture["height"] < 4
        window.labelled("Step of the predictions").send_keys(Keys.HOME)
        window.find(".livefit-moment", "step 0")
        assert_readable(window, "dashboard")
        window.run(
            "jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})"
        )
        until(lambda: window.all("body[data-jp-theme-light=false]"))
        until(lambda: not window.texts("#jupyterlab-splash"))
        window.click("Settings")
        assert_readable(window, "dashboard-dark", dark=True)

        assert window.run("return errors") == []
        window.run("return jupyterapp.commands.execute('docmanager:save').then(() => true)")
        window.open(url("a.ipynb"))
        until(lambda: window.all(STATE) and not window.texts("#jupyterlab-splash"))
        window.click("Resume")
        window.find(STATE, "running")
        window.click("Stop")
        window.find(STATE, "stopped")
    given = [each.name for each in run._directory.commands.since(0)]
    assert given == ["set_lr", "pause", "resume", "stop"]


def two_runs():
    for rate, name in enumerate(("first", "second"), 1):
        logged = Logged(name, hyperparameters={"note": MARKUP, "rate": rate})
        for step in range(1, 4):
            losses = np.arange(100 * step - 99, 100 * step + 1) ** (-rate / 4)
            logged.log(train_loss=losses, val_loss=[None] * 99 + [losses[0]])
            media = {"picture": np.eye(8) / step, "said": f"{name} at {logged.step}"}
            for key, value in (media | {"table": [{"a": MARKUP}], "weights": losses}).items():
                for kind, content in encode(value):
                    logged.directory.media.write(key, logged.step, 0, kind, content)
        yield logged.end()


def use_the_comparison(window, name):
    names, said = ".livefit-runs .livefit-open", ".livefit-media-tile pre"
    until(lambda: len(window.all(names)) == 2)
    hover_and_zoom(window)
    until(lambda: sorted(window.texts(said)) == ["first at 300", "second at 300"])
    window.labelled("Step of the media").send_keys(Keys.HOME)
    until(lambda: sorted(window.texts(said)) == ["first at 100", "second at 100"])
    window.click("rate")
    order = window.texts(names)
    window.click("rate")
    until(lambda: window.texts(names) == order[::-1])
    assert_readable(window, name)
    window.labelled("Show second").click()
    until(lambda: window.texts(said) == ["first at 100"])
    window.labelled("Filter runs").send_keys("rate<2")
    until(lambda: window.texts(names) == ["first"])
    window.click("first")
    window.find(STATE, "finished")
    until(lambda: window.find(".livefit-media-tile img").get_property("naturalWidth") == 8)
    window.find(".livefit-media-tile td", MARKUP)
    assert_readable(window, f"{name}-run")


def test_the_comparison_sorts_filters_and_opens_runs(tmp_path, window):
    list(two_runs())
    with serving(tmp_path, "livefit", "ui", "runs", "--no-browser", "--port", free_port()) as url:
        window.open(url)
        use_the_comparison(window, "comparison")
        window.driver.back()
        window.find(".livefit-runs")


def test_reports_work_from_a_file(window):
    runs = list(two_runs())
    window.open(runs[0].report("run.html").as_uri())
    hover_and_zoom(window)
    assert window.all("button", "Stop") == []
    window.open(lf.compare(runs).report("both.html").as_uri())
    use_the_comparison(window, "report")


def at(x, y):
    return (x + 0.5) / WIDTH, (y + 0.5) / HEIGHT


def test_the_painter_puts_strokes_under_the_pointer_and_trains(cluster, tmp_path, window):
    survey = f"lf.synthetic_labelled_survey((4, {WIDTH}, {HEIGHT}))[0]"
    cell = f"import livefit as lf\nlf.annotate({survey}, 'a.zarr')"
    write_notebook("a.ipynb", cell)
    with jupyter_lab(tmp_path) as url:
        run_notebook(window, url("a.ipynb"))
        paper, labels = window.find(".livefit-paper[data-position='2']"), lf.Labels("a.zarr")

        def saved(number):
            window.find(".livefit-saving", "Saved")
            return np.argwhere(labels[...] == number).tolist()

        window.labelled("Brush size").send_keys(Keys.HOME)
        window.pointer(paper, at(3, 5), at(6, 5)).perform()
        until(lambda: saved(0) == [[2, x, 5] for x in range(3, 7)])
        window.press("p1")
        for corner in [(9.5, 49.5), (19.5, 49.5), (19.5, 59.5), (9.5, 59.5)]:
            window.pointer(paper, at(*corner)).click().perform()
        window.press(Keys.ENTER)
        until(lambda: saved(1) == [[2, x, y] for x in range(10, 20) for y in range(50, 60)])
        window.press("e")
        window.pointer(paper, at(10, 50), at(10, 59)).perform()
        until(lambda: len(saved(1)) == 90)
        window.press(Keys.CONTROL + "z")
        until(lambda: len(saved(1)) == 100)

        name = window.labelled("Name of class 1")
        name.send_keys(Keys.CONTROL + "a")
        name.send_keys("salt", Keys.ENTER)
        until(lambda: labels.classes[1] == "salt")
        window.click("Start")
        window.pointer(paper, at(15, 55)).perform()
        window.shows(".livefit-place", "painted salt · predicted salt")
        window.click("Stop")
        window.find(".livefit-state", "stopped")
        assert_readable(window, "painter")

        # The sample under the pointer stays there through a zoom.
        paper.send_keys("b0")
        sheet = window.find(".livefit-sheet")
        height = "return arguments[0].getBoundingClientRect().height"
        before = window.run(height, sheet)
        window.turn_wheel(paper, (9, 4), -240)
        until(lambda: window.run(height, sheet) > 1.2 * before)
        window.pointer(paper).move_by_offset(9, 4).click().perform()
        until(lambda: saved(0)[4:] == [[2, WIDTH // 2, HEIGHT // 2]])
        window.photograph("painter-zoomed")
        window.press(Keys.RIGHT)
        window.find(".livefit-paper[data-position='3']")
