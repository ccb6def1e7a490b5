"""`livefit stop`."""

from livefit.cli.arguments import Force, RunOrSweepPath
from livefit.cli.following import open_run_or_sweep


def stop(path: RunOrSweepPath, force: Force = False) -> None:
    """End a run or a sweep, with a checkpoint."""
    run = open_run_or_sweep(path)
    run.stop(force)
    print(run)
