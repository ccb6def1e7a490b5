"""Real notebook servers on loopback, driven in Chromium."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

import nbformat
from playwright.sync_api import expect, sync_playwright

from support.waiting import unavailable, until

_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
_OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
KERNEL_IS_READY = """() => {
    const context = window.jupyterapp?.shell.currentWidget?.sessionContext
    return context?.isReady && context.session?.kernel?.status === "idle"
}"""


def find_chromium():
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None) or unavailable(
        "no Chromium: install it (apt install chromium), or set CHROMIUM to its path"
    )


@contextmanager
def jupyter_lab(folder, settings=None):
    """Yields a function from a notebook's name to its URL."""
    private, token = folder / ".jupyter", secrets.token_hex()
    for name, values in {**_SETTINGS, **(settings or {})}.items():
        file = private / f"lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    folders = dict.fromkeys(
        ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"), str(private)
    )
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        f"--port={free_port()}",  # older servers do not say what they made of 0
        "--expose-app-in-browser",
        "--JupyterNotebookApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        f"--IdentityProvider.token={token}",
    ]
    with (private / "server.log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options],
            cwd=folder,
            env={**os.environ, **folders},
            stdout=log,
            stderr=log,
        )
    try:
        record = private / f"jpserver-{server.pid}.json"
        until(lambda: record.exists() and record.read_text().endswith("}"))
        url = json.loads(record.read_text())["url"]
        yield lambda notebook, app="lab/tree": f"{url}{app}/{notebook}?token={token}"
    finally:
        server.terminate()
        server.wait(60)


@contextmanager
def browser_page(url, width=1400, height=1000, scale=1, on_frame=None, **options):
    """`on_frame` gets the time and the size of each message from a kernel."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=[_OFFLINE])
        try:
            size = {"width": width, "height": height}
            page = browser.new_page(viewport=size, device_scale_factor=scale, **options)
            page.set_default_timeout(90_000)
            expect.set_options(timeout=90_000)
            if on_frame:
                page.on("websocket", partial(_report_frames, on_frame))
            errors = []
            page.on("pageerror", lambda error: errors.append(error.stack))
            page.goto(url)
            yield page
            assert [stack for stack in errors if "blob:" in (stack or "")] == []  # ours
        finally:
            browser.close()


@contextmanager
def notebook_page(url, *sizes, **options):
    with browser_page(url, *sizes, **options) as page:
        wait_for_kernel(page)
        yield page


def write_notebook(name, *sources):
    cells = [nbformat.v4.new_code_cell(source.strip()) for source in sources]
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), name)


@contextmanager
def serving(folder, *arguments):
    """Run a module that prints an address on loopback, and yield that."""
    private = folder / ".jupyter"
    private.mkdir(exist_ok=True)
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR", "XDG_CONFIG_HOME")
    variables = os.environ | dict.fromkeys((*folders, "XDG_STATE_HOME"), str(private))
    with (log := private / f"{secrets.token_hex(4)}.log").open("w") as output:
        program = [sys.executable, "-u", "-m", *arguments]
        server = subprocess.Popen(program, cwd=folder, env=variables, stdout=output, stderr=output)
    try:
        found = until(lambda: re.search(r"http://\S+(?=\s)", log.read_text()) or server.poll())
        assert server.poll() is None, log.read_text()
        yield found[0].replace("localhost", "127.0.0.1")
    finally:
        server.terminate()
        server.wait(60)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def _report_frames(on_frame, socket):
    if "/channels" in socket.url:
        socket.on("framereceived", lambda frame: on_frame((time.time(), len(frame))))


def wait_for_kernel(page):
    page.wait_for_function(KERNEL_IS_READY)


def command(page, name):
    """Give a menu command, without waiting for the cells that it runs."""
    page.evaluate("name => { window.jupyterapp.commands.execute(name) }", name)


def save(page):
    page.evaluate("() => window.jupyterapp.commands.execute('docmanager:save')")


def set_theme(page, name):
    page.evaluate("theme => jupyterapp.commands.execute('apputils:change-theme', {theme})", name)


def select_cell(page, text):
    cell = page.locator(".jp-CodeCell", has_text=text).first
    cell.locator(".jp-InputPrompt").click()
    return cell
