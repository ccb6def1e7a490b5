"""Which settings were changed in mid-run, and from which step on."""

import json
from typing import Any, NamedTuple

from livefit.runs.commands import Command
from livefit.runs.directory import RunDirectory
from livefit.runs.manifest import Manifest, RateChange
from livefit.runs.recorded.digest import ControlEvent
from livefit.runs.settable import Setting
from livefit.runs.status import read_status
from livefit.runs.upgrade import rate_at_start

RATE, RATE_SCALE = "optimizer.lr", "optimizer.lr_scale"


class Change(NamedTuple):
    """The values that hold for the steps after `step`, by their paths."""

    step: int
    values: dict[str, Setting]


def value_changes(manifest: Manifest, events: list[ControlEvent]) -> list[tuple[int, Change]]:
    """Each change comes with the number of its event, or with -1 if it was made before a fork."""
    changes = [(-1, Change(*each)) for each in manifest.earlier_values]
    held: dict[str, Setting] = {RATE_SCALE: 1}
    for _, change in changes:
        held |= change.values
    for number, event in enumerate(events):
        if event.name == "set":
            values = json.loads(str(event.value))
        else:
            now = {RATE_SCALE: 1} if event.name == "set_lr" else event.held
            values = {path: each for path, each in now.items() if held.get(path, ...) != each}
        if values:
            changes.append((number, Change(event.step, values)))
            held |= values
    return changes


def all_changes(
    manifest: Manifest, events: list[ControlEvent], commands: list[Command]
) -> list[Change]:
    rates = rate_changes(manifest, events, commands)
    numbered = [(number, Change(step, {RATE: rate})) for number, (step, rate) in rates]
    numbered += value_changes(manifest, events)
    return [change for _, change in sorted(numbered, key=lambda each: (each[1].step, each[0]))]


def describe_values(values: dict[str, Setting]) -> str:
    def text(path: str, value: Any) -> str:
        if path == RATE_SCALE:
            return f"lr × {value:g}"
        return f"{path} {value:g}" if isinstance(value, float) else f"{path} {value}"

    return ", ".join(text(*each) for each in values.items())


def pending_values(directory: RunDirectory) -> dict[str, Setting]:
    """Return the values that were set while no rank was there to take them."""
    obeyed = read_status(directory).commands_obeyed
    values: dict[str, Setting] = {}
    for number, command in enumerate(directory.commands.since(0)):
        if command.name == "set" and directory.replies.read(number) is None:
            values |= command.content
        elif command.name == "set_lr" and number >= obeyed:
            values[RATE] = command.rate
    return values


def rate_changes(
    manifest: Manifest, events: list[ControlEvent], commands: list[Command]
) -> list[tuple[int, RateChange]]:
    """Each change comes with the number of its event, or with -1 if it was made before a fork."""
    changes = [(-1, change) for change in manifest.earlier_rates]
    given = [(each.time, each.rate) for each in commands if each.name == "set_lr"]
    for number, event in enumerate(events):
        if event.name == "set_lr":
            rate = None if event.value is None else float(event.value)
        elif event.kind == "started":
            rate = rate_at_start(event, given)
        else:
            continue
        if rate != (changes[-1][1][1] if changes else None):
            changes.append((number, (event.step, rate)))
    return changes
