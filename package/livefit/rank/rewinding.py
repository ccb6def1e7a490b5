"""Going back to a checkpoint in a live attempt, when told to or after a loss that is not finite.

The ranks leave Lightning's loops and begin again as a resume does, so a rewind is just as exact.
"""

from typing import NamedTuple

from livefit.files import appearing_whole
from livefit.rank.group import Group
from livefit.runs.directory import RunDirectory
from livefit.runs.rewinds import Rewind, abandon_after, read_rewinds
from livefit.runs.saved import Saved

LOWERING = 0.3


class Stopped(BaseException):
    """Raised to leave Lightning's loops at once.

    Setting `should_stop` would run a validation, and a resume would skip the rest of the epoch.
    """


class Carried(NamedTuple):
    """What the ranks keep through a rewind."""

    commands_obeyed: int
    is_paused: bool = False
    is_rewound: bool = False


class Rewound(Stopped):
    def __init__(
        self, to: Saved, reached: int, carried: Carried, scale: float | None = None
    ) -> None:
        self.to, self.reached, self.carried, self.scale = to, reached, carried, scale

    def carry_out(self, directory: RunDirectory, group: Group) -> None:
        """Every rank calls this, once nothing writes to the run any more."""
        if group.rank == 0:
            fields = {"commands": self.carried.commands_obeyed, "rate_scale": self.scale}
            abandon_after(directory, self.to, (), reached=self.reached, **fields)
        group.gather(None)
        file = directory.checkpoints.file(self.to)
        stamps = group.gather(file.exists() and (file.stat().st_size, file.stat().st_mtime_ns))
        if self.to.step and len(set(stamps)) > 1:  # a rank on another machine works in a replica
            (content,), _ = group.from_leader([b"" if group.rank else file.read_bytes()])
            if stamps[group.rank] != stamps[0]:
                with appearing_whole(file, sync=False) as draft:
                    draft.write_bytes(content)
        last_kept = self.to if self.to.step else None
        for later in directory.checkpoints.after(last_kept) if group.rank else ():
            directory.checkpoints.file(later).unlink(missing_ok=True)
        group.gather(None)


def rescues(directory: RunDirectory) -> list[Rewind]:
    return [each for each in read_rewinds(directory) if each.rate_scale is not None]


def describe_rescues(earlier: list[Rewind], limit: int) -> str:
    last = earlier[-1]
    return (
        f"The loss was not finite at step {last.reached:,}, so the run went back to step "
        f"{last.to:,} with {last.rate_scale:g} times its learning rate. That was rewind "
        f"{len(earlier)} of max_rewinds={limit}."
    )
