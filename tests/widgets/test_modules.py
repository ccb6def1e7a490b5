import json
from pathlib import Path

import numpy as np
import pytest

import livefit as lf
from livefit.widgets import card
from livefit.widgets.dashboard import Dashboard
from support.lab import browser_page, find_chromium
from support.views import shown

FRONTEND = Path(card.__file__).with_name("frontend")
VIEWS = tuple(file.parent.name for file in FRONTEND.glob("*/view.js"))
# What anywidget does with a widget's module, with messages that arrive before it has rendered.
SHOW = """async ([script, sent]) => {
    const module = await import(URL.createObjectURL(new Blob([script], {type: "text/javascript"})))
    const [listeners, widget] = [{}, module.default()]
    widget.initialize({model: {on: (name, listener) => { listeners[name] = listener }, send() {}}})
    sent.forEach((message, number) => listeners["msg:custom"]({...message, number}))
    await widget.render({el: document.body})
}"""


def paths_in(script):
    modules, _ = json.loads(script.rpartition("widget(...")[2].removesuffix(");"))
    return [module["path"] for module in modules]


def test_a_view_brings_only_what_it_imports():
    def folders(live):
        return {path.partition("/")[0] for path in paths_in(live.widget._esm)}

    assert folders(Dashboard("run")) == {"card", "shared", "charts", "media", "run"}
    assert folders(lf.browse(np.ones((4, 5)))) == {"card", "shared", "survey"}
    assert folders(lf.annotate(np.ones((4, 5)), "a.zarr")) == {"card", "shared", "painting"}


def test_every_module_is_used_and_sent_once():
    files = [file.relative_to(FRONTEND).as_posix() for file in FRONTEND.glob("*/*.js")]
    assert sorted(paths_in(card.script(VIEWS))) == sorted(files)


@pytest.mark.slow
def test_messages_that_come_before_the_modules_have_loaded_are_shown_in_order():
    find_chromium()
    dashboard = shown(Dashboard("first"))
    sent = [
        {"part": "card", "kind": "state", "content": dashboard._frame.state, "isNew": True},
        {"part": "run", "kind": "state", "content": dashboard._view.part.state, "isNew": True},
        {"part": "run", "kind": "state", "content": {"name": "second"}, "isNew": False},
    ]
    with browser_page("about:blank") as page:
        page.evaluate(SHOW, [card.script(VIEWS), json.loads(json.dumps(sent))])
        assert page.locator(".livefit-name").inner_text() == "second"
