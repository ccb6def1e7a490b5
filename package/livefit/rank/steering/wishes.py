"""How an attempt finds again what is held by hand."""

from typing import Any, NamedTuple

from lightning.pytorch import Callback, LightningModule, Trainer

from livefit.errors import OptionError
from livefit.files import write_json
from livefit.rank.held import Held
from livefit.rank.knobs import FROZEN, find_knobs, is_freezer
from livefit.rank.recorder import Recorder
from livefit.rank.resume_state import ResumeState
from livefit.runs.changes import RATE_SCALE
from livefit.runs.commands import Reply
from livefit.runs.directory import RunDirectory
from livefit.runs.rewinds import read_rewinds
from livefit.runs.settable import Setting


class Wishes(NamedTuple):
    """What the checkpoint and the commands so far ask an attempt to hold."""

    rate: float | None
    scale: float
    values: list[tuple[int | None, dict[str, Setting]]]
    """In their order, each with the number of its command if that has had no reply."""


def read_wishes(directory: RunDirectory, stored: ResumeState, obeyed: int) -> Wishes:
    rate, scale, last_rate = stored.hand_rate, stored.rate_scale, -1
    values: list[Any] = [(None, {path: value}) for path, value in stored.values.items()]
    for number, command in enumerate(directory.commands.since(0)[:obeyed]):
        if command.name == "set_lr":
            rate, scale, last_rate = command.rate, 1, number
        elif command.name == "set" and (reply := directory.replies.read(number)) is None:
            values.append((number, command.content))
        elif command.name == "set" and reply and not reply.refusal:
            values += [(None, {path: value}) for path, value in command.content.items()]
    for rewind in read_rewinds(directory):
        if rewind.rate_scale is not None and rewind.commands > last_rate:
            scale = rewind.rate_scale
    return Wishes(rate, scale, values)


class HeldAtStart(Callback):
    """Take up the wishes once the model is set up, and tell the user of any that it refuses."""

    def __init__(
        self, directory: RunDirectory, recorder: Recorder, held: Held, wishes: Wishes
    ) -> None:
        self._directory, self._recorder = directory, recorder
        self._held, self._wishes = held, wishes
        held.rate.rate, held.rate.scale = wishes.rate, wishes.scale

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        held = self._held
        refusals: dict[str, None] = {}
        for number, values in self._wishes.values:
            try:
                reply = Reply(step=trainer.global_step, note=held.values.take(trainer, values))
            except OptionError as error:
                reply = Reply(step=trainer.global_step, refusal=str(error))
                refusals[f"{', '.join(values)} could not be set. {error}"] = None
            if number is not None and trainer.is_global_zero:
                self._directory.replies.write(number, reply)
        held.values.apply(trainer)
        self._recorder.remark("settings", " ".join(refusals))
        values = held.values.values | {RATE_SCALE: held.rate.scale}
        self._recorder.at_start |= {"rate": held.rate.rate, "held": values}
        if trainer.is_global_zero:
            list_settable(self._directory, trainer, held)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        """With another width, say, `load_from_checkpoint` would build a model that does not fit."""
        if type(stored := checkpoint.get("hyper_parameters")) is dict:
            stored |= {name: e for name, e in self._held.values.unread.items() if name in stored}


def list_settable(directory: RunDirectory, trainer: Trainer, held: Held) -> None:
    knobs, module = find_knobs(trainer), trainer.lightning_module
    values = {path: knob.value for path, knob in knobs.items()} | held.values.values
    idle = held.values.idle_weights(module)
    for path in [path for path, knob in knobs.items() if is_freezer(knob)]:
        weights = module.get_submodule(path.removesuffix(f".{FROZEN}")).parameters()
        values[path] = idle.issuperset(map(id, weights))
    write_json(directory.settable, values)
