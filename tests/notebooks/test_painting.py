"""Painting in JupyterLab, with the pointer and the keys."""

import os
import signal
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import livefit as lf
from support.cards import assert_fits_600_pixels, button, drag, point
from support.lab import (
    command,
    find_chromium,
    jupyter_lab,
    notebook_page,
    wait_for_kernel,
    write_notebook,
)
from support.places import PROJECT
from support.proxy import proxy_to
from support.toys import Paced, Regressor, points
from support.views import MARKUP
from support.waiting import is_gone, until

pytestmark = pytest.mark.slow

WIDTH, HEIGHT = 48, 64


def at(x, y):
    return (x + 0.5) / WIDTH, (y + 0.5) / HEIGHT


def test_strokes_land_train_and_come_back_after_a_kill(cluster, tmp_path):
    find_chromium()
    source = (PROJECT / "notebooks/10_painting.ipynb").read_text()
    changes = {
        "(64, 160, 192)": f"(34, {WIDTH}, {HEIGHT})",
        "is_synthetic and is_new:": "Path('pid').write_text(str(__import__('os').getpid())) < 0:",
    }
    for old, new in changes.items():
        assert source.count(old) == 1
        source = source.replace(old, new)
    Path("a.ipynb").write_text(source)
    with jupyter_lab(tmp_path) as url, notebook_page(url("a.ipynb"), height=1700) as page:
        command(page, "notebook:run-all-cells")
        card, keys, mouse = page.locator(".livefit-painting"), page.keyboard, page.mouse
        paper, readout = card.locator(".livefit-paper"), card.locator(".livefit-place")
        expect(card.locator(".livefit-saving")).to_have_text("Saved")
        labels = lf.Labels("to-paint-labels.zarr")

        def saved(number):
            expect(card.locator(".livefit-saving")).to_have_text("Saved")
            return np.argwhere(labels[...] == number).tolist()

        card.get_by_label("Brush size").fill("-2")
        for inline in ("3", "18"):
            card.get_by_label("Go to slice").fill(inline)
            keys.press("Enter")
            expect(paper).to_have_attribute("data-position", str(int(inline) - 1))
        drag(paper, at(3, 5), at(6, 5))
        assert saved(0) == [[17, x, 5] for x in range(3, 7)]

        # The sample under the pointer stays there through a zoom, and moves with a pan.
        keys.press("1")
        point(paper, *at(30, 40))
        for _ in range(2):
            mouse.wheel(0, -240)
        page.wait_for_function(
            "() => document.querySelector('.livefit-sheet').getBoundingClientRect().height > 1900"
        )
        box = paper.bounding_box()
        x, y = box["x"] + box["width"] * at(30, 40)[0], box["y"] + box["height"] * at(30, 40)[1]
        mouse.down(button="right")
        mouse.move(x - 100, y - 50)
        mouse.up(button="right")
        mouse.click(x - 100 + 4 * box["width"] / WIDTH, y - 50)
        assert saved(1) == [[17, 31, 40]]
        shown = card.locator(".livefit-sheet").bounding_box()
        assert (y - 50 - shown["y"]) / shown["height"] == pytest.approx(at(30, 40)[1], abs=0.004)

        for key in ("f", "p", "2"):
            keys.press(key)
        for corner in [(9.5, 49.5), (19.5, 49.5), (19.5, 59.5), (9.5, 59.5)]:
            point(paper, *at(*corner))
            mouse.down()
            mouse.up()
        keys.press("Enter")
        assert saved(2) == [[17, x, y] for x in range(10, 20) for y in range(50, 60)]
        keys.press("e")
        drag(paper, at(10, 50), at(10, 59))
        assert len(saved(2)) == 90
        keys.press("Control+z")
        until(lambda: len(saved(2)) == 100)
        button(card, "Redo").click()
        until(lambda: len(saved(2)) == 90)

        card.get_by_label("Name of class 0").fill(MARKUP)
        keys.press("Enter")
        until(lambda: labels.classes[0] == MARKUP)
        button(card, "Start").click()
        point(paper, *at(15, 55))
        expect(readout).to_contain_text("painted shale · predicted shale")
        assert card.locator("img").count() == 0

        card.get_by_label("New class").fill("salt")
        keys.press("Enter")
        expect(card.get_by_label("Paint salt")).to_have_attribute("aria-pressed", "true")
        button(card, "Time slice").click()
        expect(card.get_by_text("Hold out")).to_be_hidden()
        point(paper, 5.5 / 34, 40.5 / WIDTH)
        mouse.down()
        mouse.up()
        assert saved(4) == [[5, 40, 32]]
        expect(readout).to_contain_text("painted salt · predicted salt")

        button(card, "Suggest a place").click()
        expect(button(card, "Inline")).to_have_attribute("aria-pressed", "true")
        expect(readout).not_to_contain_text("Time slice")
        point(paper, *at(22, 22))
        expect(readout).to_contain_text("predicted")
        button(card, "Accept").click()
        point(paper, *at(19.5, 19.5))
        mouse.down()
        for corner in [(24.5, 19.5), (24.5, 24.5), (19.5, 24.5)]:
            point(paper, *at(*corner))
        mouse.up()
        until(lambda: (labels.accepted[:, 20:25, 20:25] != 255).sum() == 25)
        assert labels[:, 20:25, 20:25].min() == 255
        assert_fits_600_pixels(page.locator(".livefit"), dark=False)

        os.kill(pid := int(Path("pid").read_text()), signal.SIGKILL)
        until(lambda: is_gone(pid))
        # Jupyter starts another kernel, and says so in a dialog that covers the page.
        button(dialog := page.get_by_role("dialog"), "Ok").click()
        expect(dialog).to_have_count(0)
        wait_for_kernel(page)
        command(page, "notebook:run-all-cells")
        until(lambda: Path("pid").read_text() not in ("", str(pid)))
        expect(card.locator(".livefit-state")).to_have_text("running")
        point(paper, *at(15, 55))
        expect(readout).to_contain_text("painted shale · predicted shale")
        button(card, "Stop").click()
        expect(card.locator(".livefit-state")).to_have_text("stopped")
        button(card, "Predict to this file").click()
        expect(card.locator(".livefit-info")).to_contain_text("to-paint-labels-predicted.sgy")
        assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0
    assert lf.open_array("to-paint-labels-predicted.sgy")[17, 15, 55] == 2
    assert [run.state for run in lf.list_runs()] == ["stopped"] * 2


def test_strokes_and_a_change_of_slice_outlast_a_dropped_connection(tmp_path):
    find_chromium()
    survey = f"lf.synthetic_labelled_survey((4, {WIDTH}, {HEIGHT}))[0]"
    write_notebook("a.ipynb", f"import livefit as lf\nlf.annotate({survey}, 'a.zarr')")
    with jupyter_lab(tmp_path) as url, proxy_to(port := urlsplit(url("")).port) as proxy:
        address = url("a.ipynb").replace(f":{port}/", f":{proxy.server_address[1]}/")
        with notebook_page(address, height=1400) as page:
            command(page, "notebook:run-all-cells")
            card = page.locator(".livefit-painting")
            paper, saving = card.locator(".livefit-paper"), card.locator(".livefit-saving")
            expect(paper).to_have_attribute("data-position", "2")
            card.get_by_label("Brush size").fill("-2")

            proxy.state = "silent"
            drag(paper, at(3, 5), at(4, 5))
            expect(saving).to_have_text("1 stroke not saved")
            proxy.state = "down"
            kernel = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"
            page.wait_for_function(f"() => {kernel}.connectionStatus !== 'connected'")
            drag(paper, at(3, 9), at(4, 9))
            page.keyboard.press("ArrowRight")
            expect(saving).to_have_text("2 strokes not saved")

            proxy.state = "up"
            expect(paper).to_have_attribute("data-position", "3")
            drag(paper, at(7, 7), at(8, 7))
            expect(saving).to_have_text("Saved")
    painted = [[2, 3, 5], [2, 3, 9], [2, 4, 5], [2, 4, 9], [3, 7, 7], [3, 8, 7]]
    assert np.argwhere(lf.Labels("a.zarr")[...] == 0).tolist() == painted


def test_an_images_name_is_whole_and_the_run_ahead_can_be_stopped(cluster, tmp_path):
    find_chromium()
    name = "2024-05-17_north-field_camera-2_exposure-long_frame-000123"
    Path("images").mkdir()
    for suffix in "ab":
        noise = np.random.default_rng(0).integers(0, 255, (HEIGHT, WIDTH), "u1")
        Image.fromarray(noise).save(f"images/{name}{suffix}.png")
    trainer = lf.LightningTrainer(Regressor(), max_epochs=-1, callbacks=[Paced()], name="ahead")
    ahead = trainer.start(points(4))
    until(lambda: ahead.step)
    painted = "painter.labels[0, :9] = 0\npainter.labels[0, 9:] = 1"
    cell = f"import livefit as lf\npainter = lf.annotate('images', 'a.zarr')\n{painted}\npainter"
    write_notebook("a.ipynb", cell)
    with jupyter_lab(tmp_path) as url, notebook_page(url("a.ipynb"), height=1200) as page:
        command(page, "notebook:run-all-cells")
        card = page.locator(".livefit-painting")
        assert card.get_by_text(name).evaluate("name => name.scrollWidth <= name.clientWidth")
        button(card, "Start").click()
        button(card, "Stop ahead").click()
        expect(card.locator(".livefit-state")).to_have_text("running")
        assert ahead.state == "stopped"
