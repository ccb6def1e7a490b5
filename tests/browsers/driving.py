"""Debian's Firefox and WebKitGTK through Selenium, as Playwright drives only its own builds."""

import shutil
from contextlib import contextmanager
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

from support.places import PROJECT
from support.waiting import until

_FIND = """
const [selector, text] = arguments
return [...document.querySelectorAll(selector)].filter(each =>
    each.getClientRects().length && (text === null || each.textContent.trim() === text))
"""
_WATCH = """
window.errors = []
const note = error => error?.stack?.includes("blob:") && errors.push(`${error} ${error.stack}`)
addEventListener("error", event => note(event.error))
addEventListener("unhandledrejection", event => note(event.reason))
"""


def _program(name):
    """Selenium would download one that it is not given."""
    assert (path := shutil.which(name)), f"no {name}: CONTRIBUTING.md says how to install it"
    return path


def _firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = _program("firefox-esr")
    options.set_preference("network.dns.disabled", True)
    return webdriver.Firefox(options, webdriver.FirefoxService(_program("geckodriver")))


def _webkit():
    service = webdriver.WebKitGTKService(_program("WebKitWebDriver"))
    options = webdriver.WebKitGTKOptions()
    options.binary_location = str(next(Path("/usr/lib").glob("*/webkit2gtk-*/MiniBrowser")))
    options.add_argument("--automation")
    return webdriver.WebKitGTK(options, service)


BROWSERS = {"firefox": _firefox, "webkit": _webkit}


@contextmanager
def window_of(browser):
    with BROWSERS[browser]() as driver:
        driver.set_window_rect(0, 0, 1400, 1300)
        window = Window(browser, driver)
        until(lambda: window.run("return innerWidth") > 1300)
        try:
            yield window
        finally:
            window.photograph("last")
        assert window.run("return window.errors") == []  # ours


class Window:
    def __init__(self, browser, driver):
        self.browser, self.driver, self.run = browser, driver, driver.execute_script

    def open(self, url):
        self.driver.get(url)
        self.run(_WATCH)

    def all(self, selector, text=None):
        return self.run(_FIND, selector, text)

    def find(self, selector, text=None):
        """Wait for a visible element, whose whole text is `text` if that is given."""
        return until(lambda: self.all(selector, text))[0]

    def texts(self, selector):
        script = f"return (() => {{{_FIND}}})().map(each => each.textContent)"
        return self.run(script, selector, None)

    def shows(self, selector, text):
        until(lambda: text in " ".join(self.texts(selector)))

    def labelled(self, label):
        return self.find(f".livefit [aria-label={label!r}]")

    def click(self, text):
        self.pointer(self.find(".livefit button:not([aria-disabled=true])", text)).click().perform()

    def pointer(self, area, *places):
        """Return actions that point at the first place, and drag through the others.

        Each is a share of the area's width and height.
        """
        self.run("arguments[0].scrollIntoView({block: 'nearest'})", area)
        box = self.run("return arguments[0].getBoundingClientRect().toJSON()", area)
        actions = webdriver.ActionChains(self.driver, duration=0)
        for number, (across, down) in enumerate(places or [(0.5, 0.5)]):
            if number == 1:
                actions.click_and_hold()
            place = box["x"] + across * box["width"], box["y"] + down * box["height"]
            actions.w3c_actions.pointer_action.move_to_location(*map(round, place))
            actions.w3c_actions.key_action.pause()
        return actions.release() if places[1:] else actions

    def turn_wheel(self, area, offset, pixels):
        """`offset` is from the area's centre."""
        origin = ScrollOrigin.from_element(area, *offset)
        webdriver.ActionChains(self.driver).scroll_from_origin(origin, 0, pixels).perform()

    def press(self, keys):
        self.driver.switch_to.active_element.send_keys(keys)

    def photograph(self, name):
        (folder := PROJECT / "build/browsers").mkdir(parents=True, exist_ok=True)
        self.driver.save_screenshot(folder / f"{name}-{self.browser}.png")
