import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import livefit as lf
from livefit.arrays.lazy import LazyArray
from livefit.cli.app import app
from support.places import PROJECT

PINNED = Path(__file__).with_name("public_api.txt")


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def python_api():
    for name in lf.__all__:
        item = getattr(lf, name)
        if not inspect.isclass(item):
            yield signature(name, item)
            continue
        is_made_by_users = name not in ("Cluster", "Run", "Sweep", "LivefitError")
        yield signature(name, item) if is_made_by_users else name
        ours = [each for each in item.__mro__ if each.__module__.startswith("livefit")]
        ours = [each for each in ours if each not in LazyArray.__mro__]
        for member in sorted(
            {member for each in ours for member in vars(each) if member[0] != "_"}
        ):
            value, full = getattr(item, member), f"{name}.{member}"
            yield signature(full, value) if callable(value) else full


def command_line(command, words):
    for name, child in getattr(command, "commands", {}).items():
        yield from command_line(child, f"{words} {name}")
    for parameter in command.params:
        yield from (f"{words} {flag}" for flag in parameter.opts + parameter.secondary_opts)
    yield words


def public_api():
    return [*python_api(), *sorted(command_line(typer.main.get_command(app), "livefit"))]


def test_the_public_api_is_as_pinned():
    """Lines may be added, and arguments with defaults appended. Nothing else may change."""
    assert public_api() == PINNED.read_text().splitlines()


def test_the_reference_has_every_public_name_and_command():
    api = (PROJECT / "docs/reference/api.md").read_text()
    assert set(lf.__all__) <= set(re.findall(r"^::: livefit\.(\w+)$", api, re.M))
    commands = (PROJECT / "docs/reference/commands.md").read_text()
    assert set(typer.main.get_command(app).commands) <= set(re.findall(r"`livefit (\w+)", commands))


def test_an_unknown_name_is_refused():
    with pytest.raises(AttributeError, match="Trainr"):
        _ = lf.Trainr


def test_importing_and_looking_at_runs_needs_no_torch():
    program = "import sys, livefit.cli.app, livefit; livefit.list_runs(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "livefit.run.run" in loaded
    assert not {"torch", "distributed", "ipywidgets", "segyio"} & set(loaded)
