"""The server of `livefit ui`: its kernels, its address on a hub, and its sweeps."""

from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

import livefit as lf
from support.cards import button
from support.lab import browser_page, find_chromium, free_port, serving
from support.logged import Logged
from support.proxy import proxy_to
from support.trials import held
from support.waiting import until

pytestmark = pytest.mark.slow


def page_server(folder):
    find_chromium()
    return serving(folder, "livefit", "ui", "--no-browser", "--port", free_port())


def kernels():
    children = psutil.Process().children(recursive=True)
    alive = (each for each in psutil.process_iter(["cmdline"]) if each in children)
    return {each.pid for each in alive if "ipykernel_launcher" in (each.info["cmdline"] or ())}


def test_it_works_behind_a_hubs_proxy_and_only_an_open_page_has_a_kernel(tmp_path, monkeypatch):
    live, before = Logged().log(train_loss=[2, 1]), kernels()
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/ada/")
    with page_server(tmp_path) as url, proxy_to(port := urlsplit(url).port) as proxy:
        prefix = f"/user/ada/proxy/absolute/{port}/"
        assert urlsplit(url).path == prefix
        with browser_page(url.replace(f":{port}", f":{proxy.server_address[1]}")) as page:
            button(page, "logged").click()
            (first,) = kernels() - before
            asked = []
            page.on("request", lambda request: asked.append(urlsplit(request.url)))
            name = f"username-127-0-0-1-{proxy.server_address[1]}"  # of the Jupyter server in front
            page.context.clear_cookies(name=name)
            page.context.add_cookies([{"name": name, "value": "theirs", "url": page.url}])
            page.reload()
            expect(button(page, "Pause")).to_be_visible()
            assert {e.path[: len(prefix)] for e in asked if e.hostname == "127.0.0.1"} == {prefix}
            until(lambda: first not in kernels())
            button(page, "Pause").click()
            expect(page.locator(".livefit-run .livefit-state")).to_have_text("pausing")
        until(lambda: kernels() == before)
    live.end()


def test_a_sweep_is_listed_opened_and_stopped_and_offers_an_earlier_one(cluster, tmp_path):
    Logged().log(train_loss=[2, 1]).end()
    with page_server(tmp_path) as url, browser_page(url) as page:
        expect(button(page, "logged")).to_be_visible()
        first, second = (lf.grid(held, level=[0], name=name) for name in ("first", "second"))
        button(page, "second").click()
        card = page.locator(".livefit-sweep")
        expect(card.locator(".livefit-name")).to_have_text("second")
        page.reload()  # the address names the sweep
        button(card, "Show it").click()
        expect(card.locator(".livefit-name")).to_have_text("first")
        button(card, "Stop second").click()
        until(lambda: second.state == "stopped")
        assert not first.state.has_ended
        button(card, "trial 0").click()
        expect(page.locator(".livefit-run .livefit-name")).to_have_text("trial-0")
        button(page, "← All trials").click()
        button(card, "Stop").click()
        expect(card.locator(".livefit-top .livefit-state")).to_have_text("stopped")
        button(card, "← All runs").click()
        button(page, "logged").click()
        expect(page.locator(".livefit-run .livefit-name")).to_have_text("logged")
