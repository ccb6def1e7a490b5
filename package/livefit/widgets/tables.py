"""Runs as HTML tables, which need no widget and no style sheet."""

from collections.abc import Iterable, Sequence
from html import escape

_GREEN, _BLUE, _AMBER, _RED, _GREY = "#15803d", "#2563eb", "#b45309", "#dc2626", "#6b7280"
_COLOURS = {"running": _BLUE, "finished": _GREEN, "paused": _AMBER, "failed": _RED, "lost": _RED}


class Markup(str):
    """A cell that is HTML already. Any other is escaped."""


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        texts = (cell if isinstance(cell, Markup) else escape(cell) for cell in cells)
        html = "".join(f"<{tag} style=text-align:left>{text}</{tag}>" for text in texts)
        return f"<tr>{html}</tr>"

    body = "".join(row("td", cells) for cells in rows)
    return (
        "<style>.livefit-table :is(th, td) { padding-right: 1em }</style>"  # marimo gives none
        f"<table class='livefit-table tex2jax_ignore'><thead>{row('th', headings)}</thead>"
        f"<tbody>{body}</tbody></table>"
    )


def state_cell(state: str) -> Markup:
    return Markup(f"<span style='color:{_COLOURS.get(state, _GREY)}'>●</span>&nbsp;{escape(state)}")
