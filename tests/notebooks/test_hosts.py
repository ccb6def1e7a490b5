"""A card under Jupyter's protocol, and in a host that passes on nothing from threads."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.cards import button, steps_shown
from support.lab import command, jupyter_lab, notebook_page, save, wait_for_kernel, write_notebook
from support.logged import Logged
from support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.colab]

# While the file "host" exists, what livefit's threads send is lost, or waits for the next request.
HOST = """
import pathlib, livefit as lf
from threading import current_thread
session, host, held = get_ipython().kernel.session, pathlib.Path("host"), []
send = session.send

def gate(stream, kind, content=None, parent=None, *arguments, **options):
    call = lambda: send(stream, kind, content, parent, *arguments, **options)
    is_reply = bool(parent) and parent.get("msg_type") == "comm_msg"
    if host.exists() and kind == "comm_msg" and current_thread().name.startswith("livefit"):
        return held.append(call) if host.read_text() == "delays" else None
    while is_reply and held:
        held.pop(0)()
    return call()

session.send = gate
run = lf.open_run("logged")
run
"""
LISTEN = """() => {
    window.context = jupyterapp.shell.currentWidget.sessionContext
    Object.assign(window, {asked: [], statuses: {}})
    context.session.kernel.anyMessage.connect((_, {msg, direction}) => {
        const {header, parent_header, content} = msg
        if (direction == "send" && content.data?.method == "custom") {
            asked.push(content.data.content.kind)
            statuses[header.msg_id] = []
        }
        if (content.execution_state) statuses[parent_header.msg_id]?.push(content.execution_state)
        if (direction == "recv" && content.data?.method == "custom") window.heard++
    })
}"""
STATES = """async () => {
    const {kernel} = context.session
    const url = `/api/kernels/${kernel.id}?token=${kernel.serverSettings.token}`
    return [kernel.status, (await (await fetch(url)).json()).execution_state]
}"""


def test_clicks_get_a_status_and_a_page_asks_for_news_only_if_none_comes(tmp_path):
    live = Logged().log(train_loss=[2, 1])
    write_notebook("a.ipynb", HOST, "open('waits', 'w').close()\nawait run")
    with jupyter_lab(tmp_path) as url, notebook_page(url("a.ipynb")) as page:
        card, state = page.locator(".livefit-card"), page.locator(".livefit-state")

        def hears(count):
            page.evaluate("() => { window.heard = 0 }")
            page.wait_for_function(f"() => heard >= {count}")

        def obeys(name, then):
            button(card, name).click()
            until(lambda: live.directory.commands.since(live.obeyed))
            live.obey(then)
            expect(state).to_have_text(then)

        def grows():
            live.log(train_loss=[1] * 50)
            until(lambda: steps_shown(card)[1] >= live.step)

        command(page, "notebook:run-all-cells")
        expect(state).to_have_text("running")
        until(Path("waits").exists)
        page.evaluate(LISTEN)
        obeys("Pause", then="paused")
        (slider := card.get_by_role("slider", name="Smoothing")).press("ArrowRight")
        expect(slider).to_have_value("7")  # JupyterLab would keep that key
        assert page.evaluate(STATES) == ["busy", "busy"]  # to the page, and to the culler
        expect(page.locator(".jp-InputPrompt").nth(1)).to_contain_text("*")
        command(page, "notebook:interrupt-kernel")
        wait_for_kernel(page)
        obeys("Resume", then="running")
        hears(4)  # beats, which outlast the page's patience
        assert page.evaluate(STATES) == ["idle", "idle"]
        assert "news" not in page.evaluate("asked")
        assert {tuple(each) for each in page.evaluate("statuses").values()} == {("busy", "idle")}

        for manner in ("delays", "drops"):
            Path("host").write_text(manner)
            grows()
            obeys("Pause", then="paused")
            obeys("Resume", then="running")
        page.evaluate("() => { asked.length = 0 }")
        grows()
        grows()
        assert set(page.evaluate("asked")) == {"news"}  # and not for everything again

        Path("host").unlink()

        def has_stopped_asking():
            page.evaluate("() => { asked.length = 0 }")
            hears(2)
            return not page.evaluate("asked")

        until(has_stopped_asking)
        live.end()
        expect(state).to_have_text("finished")

        Path("host").write_text("drops")
        save(page)
        page.reload()
        expect(state).to_have_text("finished")
        assert steps_shown(card)[1] >= live.step
