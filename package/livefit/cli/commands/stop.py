"""`livefit stop`."""

import livefit as lf
from livefit.cli.arguments import RunPath


def stop(path: RunPath) -> None:
    """End a run with a checkpoint."""
    run = lf.open_run(path)
    run.stop()
    print(run)
