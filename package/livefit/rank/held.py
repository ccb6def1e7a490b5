"""Holding the rate and the values that were set by hand, whatever a scheduler does."""

import gc
from collections.abc import Iterable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch import nn

from livefit.models.knobs import Knob
from livefit.rank.knobs import FROZEN, check_value, find_knobs, is_freezer, outside_optimizers
from livefit.rank.resume_state import ResumeState
from livefit.runs.changes import RATE, RATE_SCALE
from livefit.runs.code import names_read
from livefit.runs.settable import Setting

_RUN_ONCE = ("__init__", "setup", "configure_model", "configure_optimizers")


class HeldRate:
    """Hold a learning rate, and remember the rates that it overrules, to restore them later."""

    def __init__(self, stored: ResumeState) -> None:
        self.rate, self._overruled = stored.hand_rate, dict(stored.overruled_rates)
        self.scale = stored.rate_scale
        """A factor on any rate, held or not, with which a rewind has lowered it."""
        self._unscaled: list[Any] = []
        self._hooks: list[Any] = []
        self._applied = stored.applied_rate

    def state(self) -> dict[str, object]:
        overruled = dict(self._overruled)
        rates = {"hand_rate": self.rate, "applied_rate": self._applied, "rate_scale": self.scale}
        return rates | {"overruled_rates": overruled}

    def hold(self, rate: float | None) -> None:
        self.rate, self.scale = rate, 1

    def factor_within_step(self) -> float:
        """Return the factor that the optimizer's rate has yet to get.

        A scheduler's rate is scaled only within the step, as it builds on the last one.
        """
        return self.scale if self.rate is None and not self._unscaled else 1

    def note_first_rates(self, trainer: Trainer) -> None:
        """Note the rates before a checkpoint replaces them, in case that does not hold them."""
        if self._applied is not None and not self._overruled and not trainer.lr_scheduler_configs:
            self._overruled = {key: float(group["lr"]) for key, group in _groups(trainer).items()}

    def apply(self, trainer: Trainer) -> None:
        if self.scale != 1 and not self._hooks:
            for optimizer in trainer.optimizers:
                self._hooks.append(optimizer.register_step_pre_hook(self._scale_down))
                self._hooks.append(optimizer.register_step_post_hook(self.scale_back))
        if self.rate is None and self._applied is None:
            return
        held = None if self.rate is None else self.rate * self.scale
        for key, group in _groups(trainer).items():
            if group["lr"] != self._applied:  # a scheduler or a hook has set it since
                self._overruled[key] = float(group["lr"])
            group["lr"] = self._overruled.get(key, group["lr"]) if held is None else held
        self._applied = held
        if held is None:
            self._overruled = {}

    def release_optimizers(self) -> None:
        self.scale_back()
        while self._hooks:
            self._hooks.pop().remove()

    def _scale_down(self, optimizer: Any, *call: Any) -> None:
        if (factor := self.factor_within_step()) != 1:
            groups = [each for each in optimizer.param_groups if each.get("lr") is not None]
            self._unscaled = [(group, group["lr"]) for group in groups]
            for group in groups:
                group["lr"] = group["lr"] * factor

    def scale_back(self, *call: Any) -> None:
        for group, rate in self._unscaled:
            group["lr"] = rate
        self._unscaled = []


def _groups(trainer: Trainer) -> dict[str, dict[str, Any]]:
    return {
        f"{number}.{place}": group
        for number, optimizer in enumerate(trainer.optimizers)
        for place, group in enumerate(optimizer.param_groups)
        if group.get("lr") is not None
    }


class HeldValues:
    """Every rank calls each method, at the same step.

    A frozen layer's gradients are computed and then dropped, since DDP waits for all of them.
    """

    def __init__(self, adopted: Iterable[str] = ()) -> None:
        self.values: dict[str, Setting] = {}
        self.adopted = list(adopted)
        """The weights that were added to the optimizer when they were unfrozen."""
        self.frozen: dict[str, nn.Parameter] = {}
        self.unread: dict[str, Setting] = {}
        """The earlier values of hyperparameters that may only have built the model."""
        self._thawed: dict[str, nn.Parameter] = {}
        self._knobs: dict[str, Knob] = {}
        self._synced: set[str] = set()

    def prepare(self, trainer: Trainer) -> None:
        """Call this before a checkpoint's optimizer state is loaded, which counts the weights."""
        weights = dict(trainer.lightning_module.named_parameters())
        self._synced = {name for name, weight in weights.items() if weight.requires_grad}
        adopted, self.adopted = self.adopted, []
        self._adopt(trainer, {name: weights[name] for name in adopted if name in weights})

    def take(self, trainer: Trainer, values: dict[str, Setting]) -> str:
        """Hold all of these, or raise an OptionError and hold none. Return a note, or ""."""
        knobs = find_knobs(trainer)
        for path, value in values.items():
            check_value(knobs, path, value)
        for path, value in values.items():
            self.values.pop(path, None)  # the later one overrules, where two overlap
            self._knobs[path] = knob = knobs[path]
            self.values[path] = value if isinstance(value, list) else knob.fitted(value)
            if is_freezer(knobs[path]):
                self._sort_weights(trainer, path.removesuffix(f".{FROZEN}"), is_frozen=bool(value))
        return " ".join(filter(None, (self._doubt(trainer, path, knobs) for path in values)))

    def _doubt(self, trainer: Trainer, path: str, knobs: dict[str, Knob]) -> str:
        """Say why a hyperparameter may have no effect."""
        module, name = trainer.lightning_module, path.removeprefix("hparams.")
        if name == path:
            return ""
        users = [*module.modules(), *trainer.callbacks]  # type: ignore[attr-defined]
        read = names_read({kind for each in users for kind in type(each).__mro__}, _RUN_ONCE)
        has_alias = sum(each is module.hparams for each in vars(module).values()) > 1
        twin = (
            f" The attribute {name} is still {knobs[name].value!r}."
            if name in knobs and name not in self.values
            else ""
        )
        if name.rpartition(".")[2] in read and ("hparams" in read or has_alias):
            return twin and f"{path} is set.{twin} If the code reads that one, set {name!r}."
        self.unread.setdefault(name, knobs[path].value)
        return (
            f"No method that runs in training seems to read {path}, so it may have no effect.{twin}"
        )

    def apply(self, trainer: Trainer) -> None:
        for path, value in self.values.items():
            self._knobs[path].put(self._knobs[path].fitted(value))
        thawed = self._thawed
        if not (thawed.keys() <= self._synced and all(e.requires_grad for e in thawed.values())):
            self._thaw(trainer)

    def idle_weights(self, module: nn.Module) -> set[int]:
        """Return the ids of the weights that are not trained, for whichever reason."""
        own = {id(each) for each in module.parameters() if not each.requires_grad}
        return own - set(map(id, self._thawed.values())) | set(map(id, self.frozen.values()))

    def before_optimizer_step(self) -> None:
        for path, value in self.values.items():
            if path.startswith("optimizer."):
                self._knobs[path].put(self._knobs[path].fitted(value))
        for weight in self.frozen.values():
            weight.grad = None

    def _sort_weights(self, trainer: Trainer, layer: str, *, is_frozen: bool) -> None:
        module = trainer.lightning_module
        own = set(map(id, module.get_submodule(layer).parameters()))
        into, out_of = (self.frozen, self._thawed) if is_frozen else (self._thawed, self.frozen)
        for name, weight in module.named_parameters():
            if id(weight) in own and (weight.is_floating_point() or weight.is_complex()):
                into[name] = weight
                out_of.pop(name, None)
        if not is_frozen:
            self._adopt(trainer, self._thawed)

    def _adopt(self, trainer: Trainer, weights: dict[str, nn.Parameter]) -> None:
        """They join the first group, since a scheduler would not know a new one."""
        for name, weight in weights.items():
            if outside_optimizers(trainer, [weight]):
                group = trainer.optimizers[0].param_groups[0]
                group["params"].append(weight)
                group.get("param_names", []).append(name)
                self.adopted.append(name)

    def _thaw(self, trainer: Trainer) -> None:
        for weight in self._thawed.values():
            weight.requires_grad_()
        strategy, module = trainer.strategy, trainer.lightning_module
        if isinstance(strategy, DDPStrategy) and not self._thawed.keys() <= self._synced:
            strategy.model = module  # DDP averages only the gradients that it knew at its start
            gc.collect()  # which takes the old one's hooks off the weights
            strategy.configure_ddp()
        self._synced = {name for name, each in module.named_parameters() if each.requires_grad}


class Held(Callback):
    """It puts the rate and the values back wherever a scheduler or a hook may have set them."""

    def __init__(self, stored: ResumeState) -> None:
        self.rate, self.values = HeldRate(stored), HeldValues(stored.adopted)

    def state(self) -> dict[str, object]:
        values = {"values": dict(self.values.values), "adopted": list(self.values.adopted)}
        return self.rate.state() | values

    def take_due(self, trainer: Trainer, changes: list[Any]) -> None:
        """Take those of `run.changes` whose step has come, and remove them from the list."""
        while changes and changes[0][0] <= trainer.global_step:
            values = dict(changes.pop(0)[1])
            self.rate.rate = values.pop(RATE, self.rate.rate)
            self.rate.scale = values.pop(RATE_SCALE, self.rate.scale)
            self.values.take(trainer, values)
        self.on_train_batch_start(trainer)

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.rate.note_first_rates(trainer)
        self.values.prepare(trainer)

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:
        self.rate.apply(trainer)
        if self.values.values:
            self.values.apply(trainer)

    def on_before_optimizer_step(self, trainer: Trainer, *args: Any) -> None:
        self.rate.apply(trainer)  # a module may set the rate within its step
        if self.values.values:
            self.values.before_optimizer_step()

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        self.rate.apply(trainer)  # schedulers have just stepped, and others may look
