import gc
import threading
from base64 import b64decode
from io import BytesIO

import numpy as np
from ipywidgets import VBox, Widget
from PIL import Image

from livefit.watching.actions import Editable
from livefit.widgets.dashboard import Dashboard
from support.logged import Logged
from support.views import MARKUP, answers, click, shown
from support.waiting import until


def open_widgets():
    widgets = (each for each in gc.get_objects() if issubclass(type(each), Widget))
    return sum(each.comm is not None for each in widgets)


def test_many_starts_add_no_widget_and_no_thread_and_closing_leaves_none():
    before, counts = open_widgets(), []
    dashboard = Dashboard("run", start=lambda **_: Logged().end(), planned=Editable(batch_size=1))
    for _ in range(3):
        click(dashboard, "start")
        until(lambda: "livefit-click" not in str(threading.enumerate()))
        counts.append(open_widgets())
    assert counts == [before + 2] * 3  # the card and its layout
    dashboard._close()
    assert open_widgets() == before
    until(lambda: "livefit-refresh" not in str(threading.enumerate()))


def test_an_ended_run_sends_nothing_until_a_new_page_asks():
    dashboard = Dashboard("run", run=Logged().log(train_loss=[2, 1], val_loss=[2, 1]).end())
    assert answers(dashboard) == {}
    assert answers(dashboard, {"kind": "hello"}).keys() == {"state", "bins"}


def test_the_widget_fits_in_a_layout():
    dashboard = Dashboard("run")
    assert (box := VBox([dashboard.widget])).children == (dashboard.widget,)
    box.layout.close()
    box.close()


def test_the_still_has_the_state_a_picture_and_a_line_that_brings_the_run_back():
    run = (
        Logged(MARKUP).log(train_loss=[2, 1], **{f"val_{MARKUP}$_$": [2, 1]}).end("failed", MARKUP)
    )
    still = shown(Dashboard("run", run=run))._still()
    output = still.as_output("key")
    assert "failed · epoch 1 of 3 · step 2" in output["text/plain"]
    assert output["text/html"].count("<img") == 1
    picture = Image.open(BytesIO(b64decode(output["text/html"].split("base64,")[1].split('"')[0])))
    assert (np.abs(np.asarray(picture, int) - (59, 130, 246)).max(-1) < 60).sum() > 300  # the curve
    imports, call = still.reopening.split("; ")
    exec(imports, names := {})
    assert eval(call, names) == run
