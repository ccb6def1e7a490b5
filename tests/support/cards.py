"""Reading and using livefit's cards in a real browser."""

import re

from playwright.sync_api import expect

from support.waiting import until

CUT_OFF = """card => [...card.querySelectorAll(
    ":is(button, input, select):not(.livefit-scores *, .livefit-chart-title), .livefit-facts b"
)].filter(part => part.offsetParent && (
    (part.matches("button:not(:empty)") && part.scrollWidth > part.clientWidth + 1)
    || part.getBoundingClientRect().right > card.getBoundingClientRect().right
)).map(part => part.outerHTML)"""
# The lightness of the paper, of the text, and of the labels along a chart's lower edge.
LIGHTNESS = """card => {
    const pen = document.createElement("canvas").getContext("2d")
    const of = colour => {
        pen.clearRect(0, 0, 1, 1)
        pen.fillStyle = colour
        pen.fillRect(0, 0, 1, 1)
        return pen.getImageData(0, 0, 1, 1).data[1]
    }
    const chart = [...card.querySelectorAll("canvas")].find(each => each.offsetParent)
    const edge = chart.getContext("2d").getImageData(0, chart.height - 11, chart.width, 8).data
    const ink = edge[edge.findIndex((alpha, n) => n % 4 == 3 && alpha > 100) - 2]
    const style = getComputedStyle(card)
    return [of(style.backgroundColor), of(style.color), ink ?? 128]
}"""


def button(card, name):
    return card.get_by_role("button", name=name, exact=True)


def press(card, name, then):
    button(card, name).click()
    expect(card.locator(".livefit-run .livefit-state")).to_have_text(then)


def plot(card):
    return card.locator(".livefit-large .livefit-plot:visible")


def steps_shown(card):
    """The ends of the large chart's axis, from the text that a screen reader gets."""
    pattern = r"from step (\S+) to step (\S+),"
    ends = until(lambda: re.search(pattern, plot(card).get_attribute("aria-label") or ""))
    return tuple(int(end.replace(",", "")) for end in ends.groups())


def grows(card):
    steps = steps_shown(card)
    until(lambda: steps_shown(card) > steps)


def point(area, across, down=0.5):
    """Move the pointer to a share of the area's width and height."""
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    area.page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])


def drag(area, start, end):
    point(area, *start)
    area.page.mouse.down()
    point(area, *end)
    area.page.mouse.up()


def tab_to(target):
    """Reach a control by the Tab key alone."""
    for _ in range(100):
        if target.evaluate("target => target.matches(':focus')"):
            return target.page.keyboard
        target.page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reached {target}")


def assert_readable(card, *, dark):
    """Its text and its charts' labels stand out from the theme's paper, and nothing is cut off."""
    expected = [not dark, dark, dark]
    until(lambda: [shade > 128 for shade in card.evaluate(LIGHTNESS)] == expected)
    assert (cut_off := card.evaluate(CUT_OFF)) == [], cut_off


def assert_fits_600_pixels(card, *, dark):
    size = card.page.viewport_size
    card.page.set_viewport_size(size | {"width": 600})
    until(lambda: (box := card.bounding_box())["x"] + box["width"] <= 600)
    assert_readable(card, dark=dark)
    card.page.set_viewport_size(size)
