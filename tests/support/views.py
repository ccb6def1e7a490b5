"""Looking at widgets, and using them, through the messages that a browser would exchange."""

import asyncio
import json
import secrets
from unittest import mock

from livefit.widgets.dashboard import Dashboard
from support.waiting import until

MARKUP = "<img src=x onerror=alert(1)>"
ELSEWHERE = frozenset({"show", "rewind", "set", "profile", "find_lr", "resume_new"})
"""The actions that are not among the card's main buttons."""


def shown(live):
    """Its widget built and up to date, and in no trouble."""
    assert live.widget
    live._refresh()
    assert not live._frame.state["trouble"], live._frame.state["trouble"]
    return live


def answers(live, *messages):
    """What is sent in reply to `messages`, as (content, buffers) by kind.

    Those that name no part are for the first.
    """
    with live._lock, mock.patch.object(shown(live).widget, "send") as send:
        live._refresh(*({"part": live._views[0]} | message for message in messages))
    assert not live._frame.state["trouble"], live._frame.state["trouble"]
    sent = [
        (json.loads(json.dumps(c.args[0], allow_nan=False)), c.args[1]) for c in send.mock_calls
    ]
    return {message["kind"]: (message["content"], buffers) for message, buffers in sent}


def card_of(dashboard):
    """The state of the card of a dashboard, or of a run."""
    if isinstance(dashboard, Dashboard):
        return shown(dashboard)._view.part.state
    state = card_of(dashboard := Dashboard(dashboard.name, run=dashboard))
    dashboard._close()
    return state


def facts_of(dashboard):
    return {label: " ".join(filter(None, rest)) for label, *rest in card_of(dashboard)["facts"]}


def notices_of(dashboard):
    return "\n".join(notice["text"] for notice in card_of(dashboard)["notices"])


def enabled(dashboard, *edited, hidden=ELSEWHERE):
    state = card_of(dashboard)
    valid = {*state["valid"], *(each for name in edited for each in state["validIfEdited"][name])}
    return set() if state["busy"] else valid - hidden


def press(dashboard, action, target=None, **typed):
    """Send a click at once, whether or not its button is enabled, and return its id."""
    state, name = card_of(dashboard), secrets.token_hex(4)
    fields = {field: state["fields"][field] for field in state["editable"]} | typed
    sent = {"id": name, "action": action, "fields": fields, "edited": list(typed), "target": target}
    dashboard._refresh({"part": "run", "kind": "click", "folder": state["folder"], "click": sent})
    return name


def click(dashboard, action, target=None, **typed):
    until(lambda: action in enabled(dashboard, *typed, hidden=set()))
    name = press(dashboard, action, target, **typed)
    until(lambda: name in card_of(dashboard)["answered"] and not dashboard._clicks.busy)


def awaited(awaitable):
    async def wait():
        return await awaitable

    return asyncio.run(wait())
