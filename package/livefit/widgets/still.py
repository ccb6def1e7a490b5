"""The text and the picture that a saved notebook keeps of a view."""

import warnings
from base64 import b64encode
from collections.abc import Sequence
from html import escape
from io import BytesIO
from typing import TYPE_CHECKING, NamedTuple

from livefit.widgets import tables

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURE_BYTES = 35_000  # twenty of them, in base64, stay under 1 MB
# In JupyterLab, a widget that has no kernel reads "Loading widget" or "model not found".
_HIDE_DEAD_WIDGET = (
    ".jp-OutputArea-child:has(+ .jp-OutputArea-child .livefit-still)"
    ":not(:has(.livefit, .livefit-still)) { display: none }"
)


class Still(NamedTuple):
    summary: str
    figure: "Figure | None" = None
    reopening: str = ""
    """A line of Python that shows the view again."""
    table: Sequence[Sequence[str]] = ()
    """Its first row has the headings."""

    def as_output(self, key: str) -> dict[str, str]:
        """A live card with this `key` hides the output, wherever both are on one page."""
        output, picture, line = {"text/plain": self.summary}, "", ""
        if self.figure:
            source = f"data:image/webp;base64,{_small_webp(self.figure)}"
            alt = escape(self.summary.partition("\n")[0])
            picture = f'<img src="{source}" width="640" alt="{alt}">'
        if self.table:
            output["text/plain"] += "".join(f"\n{' | '.join(row)}" for row in self.table)
            picture += tables.table(self.table[0], self.table[1:])
        if self.reopening:
            output["text/plain"] += f"\nTo show it live, run: {self.reopening}"
            line = f"<div>To show it live, run <code>{escape(self.reopening)}</code></div>"
        heading, *rest = map(escape, self.summary.splitlines())
        text = "<br>".join([f"<b>{heading}</b>", *rest])
        return output | {
            "text/html": f"<style>{_HIDE_DEAD_WIDGET}</style>"
            f'<div class="livefit-still livefit-still-{key} tex2jax_ignore mathjax_ignore">'
            f"<div>{text}</div>{picture}{line}</div>"
        }


def without_buttons(way_to_start: str) -> str:
    """For the still of a view that waits for Start, which shows where its widget cannot."""
    return (
        "No buttons? The Jupyter server needs anywidget too: pip install anywidget in the "
        f"server's environment, and reload the page.\nTo start without a button, {way_to_start}."
    )


def _small_webp(figure: "Figure") -> str:
    from PIL import Image

    # Such as missing glyphs in a name. `catch_warnings` would disturb the cell that is running.
    warnings.filterwarnings("ignore", module=__name__)
    full = BytesIO()
    figure.savefig(full, format="png", pil_kwargs={"compress_level": 1})
    picture = Image.open(full).convert("RGB")
    for quality in (80, 50, 30, 15):
        small = BytesIO()
        picture.save(small, "webp", quality=quality)
        if small.tell() <= _PICTURE_BYTES:
            break
    return b64encode(small.getvalue()).decode()
