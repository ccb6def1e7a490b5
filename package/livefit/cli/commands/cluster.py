"""`livefit cluster status` and `livefit cluster stop`."""

import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import livefit as lf
from livefit.cli.arguments import Force
from livefit.errors import ClusterError

if TYPE_CHECKING:
    from livefit.cluster.local_host import LiveHost

_PATIENCE_SECONDS = 60
_ANSWER_SECONDS = 10

_Everywhere = Annotated[
    bool, typer.Option("--all", help="Also those of your other jobs on this machine.")
]

cluster = typer.Typer(help="Look at, or end, your local clusters.", no_args_is_help=True)


@cluster.command()
def status() -> None:
    """List the local clusters, and the runs on them."""
    for host in _hosts():
        job = f", in {host.plan.job}" if host.plan.job else ""
        place = f"pid {host.record.process.pid} at {host.record.address}{job}"
        print(f"{place}: {host.describe()}")
        try:
            for run in _runs(host):
                print(f"  {run.path}: {run.state} at step {run.step:,}")
        except lf.LivefitError as error:
            print(f"  {error}")


@cluster.command()
def stop(force: Force = False, everywhere: _Everywhere = False) -> None:
    """Stop the runs and sweeps on the local clusters, with checkpoints, and end the clusters."""
    for host in _hosts():
        pid = host.record.process.pid
        if not everywhere and (place := host.other_location()):
            print(
                f"Left the cluster with pid {pid}, which is {place}. "
                "`livefit cluster stop --all` ends that too."
            )
            continue
        if not force and host.is_out_of_reach():
            print(
                f"Left the cluster with pid {pid}, which has another container's network. "
                "Stop it in there, or add --force to end it with no checkpoints."
            )
            continue
        with suppress(lf.LivefitError):  # one that does not answer is ended all the same
            sweeps, runs = _stop_sweeps(host), _runs(host)
            _interrupt_trials(runs)
            runs += sweeps
            if not force:
                _stop_all(runs, _PATIENCE_SECONDS, force=False)
            _stop_all(runs, _ANSWER_SECONDS, force=True)
            for run in runs:
                print(run)
        host.end()
        print(f"Ended the cluster with pid {pid}.")


def _stop_sweeps(host: "LiveHost") -> list[Any]:
    """They are told first, so that they start no more trials."""
    from livefit.sweeps.keeper import driven_sweeps

    with _connect(host) as client:
        folders = driven_sweeps(client)
    sweeps = []
    for folder in folders:
        with suppress(lf.LivefitError, OSError):
            sweeps.append(lf.open_sweep(folder))
            sweeps[-1].stop(timeout=0)
    return sweeps


def _interrupt_trials(runs: list[Any]) -> None:
    """A sweep would take a plain stop for the user's verdict on a trial, and never resume it."""
    from livefit.sweeps.trial_run import INTERRUPTED

    for run in runs:
        with suppress(lf.LivefitError, OSError):
            if run._directory.manifest.trial:
                run._directory.commands.stop(INTERRUPTED, sender="sweep")


def _stop_all(runs: list[Any], seconds: float, *, force: bool) -> None:
    for run in reversed(runs):  # newest first, so that no queued run starts meanwhile
        with suppress(lf.LivefitError, OSError):
            run.stop(force, timeout=0)
    deadline = time.monotonic() + seconds
    for run in runs:
        has_hinted = force
        with suppress(lf.LivefitError):
            while not (status := run.status).state.has_ended and time.monotonic() < deadline:
                if status.stop_unanswered and not has_hinted:
                    has_hinted = True
                    print(
                        f"{run.path.name} does not answer, and is ended by force in "
                        f"{deadline - time.monotonic():.0f} s. `livefit cluster stop --force` "
                        "does that at once.",
                        flush=True,
                    )
                time.sleep(0.05)


def _hosts() -> list["LiveHost"]:
    from livefit.cluster.local_host import live_hosts

    if not (hosts := live_hosts()):
        print("No local cluster is running.")
    return hosts


def _connect(host: "LiveHost") -> Any:
    if host.is_out_of_reach():
        raise ClusterError("It has another container's network. Run this command in there.")
    return host.connect()


def _runs(host: "LiveHost") -> list[Any]:
    from livefit.cluster.queues import queued_attempts

    with _connect(host) as client:
        try:
            workers = client.run(
                queued_attempts, on_error="ignore", callback_timeout=_ANSWER_SECONDS
            ).values()
        except TimeoutError as error:
            raise ClusterError(
                "A worker does not answer. `livefit cluster stop` ends it."
            ) from error
    attempts = [path for worker in workers for queue in worker.values() for path in queue]
    runs = []
    for folder in dict.fromkeys(Path(attempt).parents[1] for attempt in attempts if attempt):
        try:
            runs.append(lf.open_run(folder))
        except lf.LivefitError as error:
            print(f"  {error}")
    return runs
