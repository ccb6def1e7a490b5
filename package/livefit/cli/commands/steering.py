"""The commands that follow, steer and look into one run."""

import time
from typing import Annotated

import typer

import livefit as lf
from livefit.cli.arguments import Force, RunOrSweepPath, RunPath
from livefit.cli.following import follow, open_run_or_sweep
from livefit.errors import OptionError


def watch(path: RunOrSweepPath) -> None:
    """Follow a run or a sweep to its end, and fail if it does. Ctrl-C ends only the watching."""
    run = open_run_or_sweep(path)
    follow(run)
    print(run.wait())


NewLimit = Annotated[int | None, typer.Option(help="A new limit, for an ended run.")]


def pause(path: RunOrSweepPath) -> None:
    """Pause a run or a sweep at its next step."""
    run = open_run_or_sweep(path)
    run.pause()
    print(run)


def resume(
    path: RunOrSweepPath,
    max_epochs: NewLimit = None,
    max_steps: NewLimit = None,
    trials: Annotated[int | None, typer.Option(help="Trials to add, for a sweep.")] = None,
    max_time: Annotated[
        float | None,
        typer.Option(help="A run's new limit in seconds, or seconds to add to a sweep."),
    ] = None,
) -> None:
    """Continue a paused, stopped, failed or lost run or sweep, or give a finished one more."""
    work = open_run_or_sweep(path)
    limits = {"max_epochs": max_epochs, "max_steps": max_steps, "max_time": max_time}
    limits = {name: each for name, each in limits.items() if each is not None}
    is_sweep = hasattr(work, "extend")
    if limits.keys() - {"max_time"} if is_sweep else trials is not None:
        raise typer.BadParameter(
            "--max-epochs and --max-steps are for a run, --trials for a sweep."
        )
    extends = is_sweep and (trials is not None or limits)
    print(work.extend(trials or 0, max_time) if extends else work.resume(**limits))


def stop(path: RunOrSweepPath, force: Force = False) -> None:
    """End a run or a sweep, with a checkpoint."""
    run = open_run_or_sweep(path)
    run.stop(force)
    print(run)


def set(
    path: RunPath,
    values: Annotated[list[str] | None, typer.Argument(metavar="PATH=VALUE...")] = None,
) -> None:
    """Change settings of a run, as in dropout.p=0.2. With none, list them all."""
    from livefit.watching.actions import typed_setting

    run = lf.open_run(path)
    if bare := [each for each in values or () if "=" not in each]:
        raise OptionError(f"Write a setting as PATH=VALUE, as in dropout.p=0.2, not {bare[0]}.")
    if values:
        pairs = (each.split("=", 1) for each in values)
        run.set({name: typed_setting(text, run.settable.get(name)) for name, text in pairs})
        print(run)
    for name, value in () if values else run.settable.items():
        print(f"{name}={value!r}")


def rewind(
    path: RunPath,
    which: Annotated[str, typer.Argument(help="best, last, a step, or a checkpoint's name.")],
) -> None:
    """Take a run back to one of its checkpoints, in place."""
    run = lf.open_run(path)
    run.rewind(int(which) if which.isdecimal() else which)
    print(run)


def logs(
    path: RunPath,
    tail: Annotated[int, typer.Option(help="How many of the last lines to print.")] = 50,
    rank: Annotated[int, typer.Option(help="The rank whose output to print.")] = 0,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the end.")] = False,
) -> None:
    """Print what a run's training process has printed and warned."""
    from livefit.runs.directory import RunDirectory
    from livefit.runs.recorded.logs import LogReader

    run = lf.open_run(path)
    text, reader = run.logs(tail, rank), LogReader(RunDirectory(run.path).log(rank))
    reader.skip_to_end()
    print(text, end="\n" * bool(text), flush=True)
    while follow:
        time.sleep(0.25)
        follow = not run.state.has_ended
        print(reader.read(is_last=not follow), end="", flush=True)


def profile(
    path: RunPath, steps: Annotated[int, typer.Option(help="How many steps to profile.")] = 10
) -> None:
    """Say where the time of a live run's next steps goes, and write a trace of them."""
    print(lf.open_run(path).profile(steps))


def debug(path: RunPath) -> None:
    """Take the step in which a run failed again, and open Python's debugger where it raises."""
    import pdb
    import traceback

    from livefit.errors import NotFiniteError

    try:
        lf.open_run(path).debug()
    except Exception as error:  # whatever the user's step raises is what they want to see
        if isinstance(error, lf.LivefitError) and not isinstance(error, NotFiniteError):
            raise
        traceback.print_exception(error)
        pdb.post_mortem(error.__traceback__)
