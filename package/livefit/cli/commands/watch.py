"""`livefit watch`."""

from livefit.cli.arguments import RunOrSweepPath
from livefit.cli.following import follow, open_run_or_sweep


def watch(path: RunOrSweepPath) -> None:
    """Follow a run or a sweep to its end, and fail if it does. Ctrl-C ends only the watching."""
    run = open_run_or_sweep(path)
    follow(run)
    print(run.wait())
