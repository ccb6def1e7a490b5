"""Holding the values that were set by hand, whatever a scheduler or a hook sets them to."""

import gc
from collections.abc import Iterable
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch import nn

from livefit.models.knobs import Knob
from livefit.rank.knobs import FROZEN, check_value, find_knobs, is_freezer, outside_optimizers
from livefit.runs.code import names_read

_RUN_ONCE = ("__init__", "setup", "configure_model", "configure_optimizers")


class HeldValues:
    """Every rank calls each method, at the same step.

    A frozen layer's gradients are computed and then dropped, since DDP waits for all of them.
    """

    def __init__(self, adopted: Iterable[str] = ()) -> None:
        self.values: dict[str, Any] = {}
        self.adopted = list(adopted)
        """The weights that were added to the optimizer when they were unfrozen."""
        self.frozen: dict[str, nn.Parameter] = {}
        self.unread: dict[str, Any] = {}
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

    def take(self, trainer: Trainer, values: dict[str, Any]) -> str:
        """Hold all of these, or raise an OptionError and hold none. Return a note, or ""."""
        knobs = find_knobs(trainer)
        for path, value in values.items():
            check_value(knobs, path, value)
        for path, value in values.items():
            self.values.pop(path, None)  # the later one overrules, where two overlap
            self._knobs[path] = knob = knobs[path]
            self.values[path] = value if isinstance(value, list) else knob.fitted(value)
            if is_freezer(knobs[path]):
                self._sort_weights(trainer, path.removesuffix(f".{FROZEN}"), is_frozen=value)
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
