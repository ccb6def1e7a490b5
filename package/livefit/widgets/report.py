"""One HTML file that holds a view: its scripts, and the messages that a kernel would send it."""

import gzip
import json
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from html import escape
from pathlib import Path

from livefit.errors import MissingFileError, OptionError
from livefit.files import PathLike, absolute, appearing_whole
from livefit.widgets.card import Part, front_end, script, style

LIMIT_BYTES = 10**7
_ROOM = 8 * 10**6  # before compression, which about pays for base64
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' blob:; style-src 'unsafe-inline'; "
    "img-src data: blob:"
)
# These could steer a run, or tell of its code and its machine.
_LEFT_OUT = {
    **dict.fromkeys(("folder", "reopening", "printed", "more"), ""),
    **dict.fromkeys(("valid", "editable", "family", "devices"), ()),
    "footer": {"kind": "remark", "text": ""},
    "ranks": 0,
}

Message = dict[str, object]


class Transcript:
    """It stands in for a card, and keeps what is sent to it."""

    def __init__(self, room: int) -> None:
        self.room = room
        self.parts: dict[str, Part] = {}
        self.messages: list[Message] = []

    def post(self, message: Message, buffers: Sequence[bytes] = ()) -> None:
        if message["kind"] == "state":
            message |= {"content": _harmless(message["content"])}
        self.messages.append(message | {"buffers": [b64encode(e).decode() for e in buffers]})


def write_report(
    path: PathLike,
    title: str,
    views: tuple[str, ...],
    record: Callable[[int], Iterator[tuple[str, Transcript]]],
) -> Path:
    """`record` takes a number of bytes. It yields the view under "", and the runs that it lists."""
    target = absolute(path)
    if target.suffix.lower() not in (".html", ".htm") or target.is_dir():
        raise OptionError(f"A report is one file whose name ends in .html, but {target} is not.")
    if not target.parent.is_dir():
        raise MissingFileError(f"There is no folder {target.parent}. Make it, or name another.")
    for room in (_ROOM >> halvings for halvings in range(6)):
        messages = {key: transcript.messages for key, transcript in record(room)}
        if len(page := _page(title, views, messages)) < LIMIT_BYTES:
            with appearing_whole(target) as draft:
                draft.write_bytes(page)
            return target
    raise OptionError(f"{title} does not fit into a report of 10 MB. Report on fewer runs.")


def _harmless(state: object) -> object:
    if not isinstance(state, dict):
        return state
    kept = state | {key: _LEFT_OUT[key] for key in state.keys() & _LEFT_OUT.keys()}
    if "notices" in state:
        kept["notices"] = [{"kind": e["kind"], "text": e["text"]} for e in state["notices"]]
    return kept | {key: _harmless(row) for key, row in state.items() if key.startswith("row ")}


def _page(title: str, views: tuple[str, ...], messages: dict[str, list[Message]]) -> bytes:
    """Users' texts are only within the base64, so that none can end its element."""
    content = json.dumps({"script": script(views), "messages": messages}, separators=(",", ":"))
    packed = b64encode(gzip.compress(content.encode(), 4, mtime=0)).decode()
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta name="color-scheme" content="light dark">\n'
        f"<title>{escape(title)}</title>\n<style>{style()}</style>\n"
        "<body><noscript>This report needs JavaScript.</noscript>\n"
        '<main class="livefit-report"></main>\n'
        f'<script type="text/plain" id="content">{packed}</script>\n'
        f'<script type="module">{front_end("report.js")}</script>\n'
    ).encode()
