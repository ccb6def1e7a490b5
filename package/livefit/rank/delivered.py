"""Which plain attributes a checkpoint gives its model, so that it is the model that was scored."""

from collections.abc import Container
from typing import Any

from torch import nn

from livefit.caller import is_users_class
from livefit.models.knobs import is_plain, module_knobs
from livefit.rank.gathered import changed, stamps


class ChangedAttributes:
    def __init__(self, module: nn.Module) -> None:
        self.given = _values(module)
        self._at_start = self.given
        self._layers: dict[str, Any] = {}

    def start(self, module: nn.Module) -> None:
        """What `setup` has set by now, it will set again."""
        self._at_start = _values(module)
        own = ((name, e) for name, e in module.named_modules() if is_users_class(type(e)))
        self._layers = {name: (stamps({"": each}), _parts(each)) for name, each in own}

    def of(self, module: nn.Module, by_hand: Container[str]) -> dict[str, Any]:
        return {
            path: value
            for path, value in _values(module).items()
            if self.given.get(path, ...) != value
            if path in by_hand or type(value) is float or self._stands_alone(module, path, value)
        }

    def _stands_alone(self, module: nn.Module, path: str, value: Any) -> bool:
        """A flag or a count may describe a cache in its layer, which no checkpoint holds."""
        name = "" if path.startswith("hparams.") else path.rpartition(".")[0]
        if self._at_start.get(path, ...) == value or name not in self._layers:
            return False
        layer, (before, parts) = module.get_submodule(name), self._layers[name]
        others = (vars(layer)[each] for _, each in changed(before, stamps({"": layer})))
        return _parts(layer) == parts and all(is_plain(e) or type(e) is list for e in others)


def _values(module: nn.Module) -> dict[str, Any]:
    return {path: knob.value for path, knob in module_knobs(module).items()}


def _parts(layer: nn.Module) -> list[Any]:
    buffers = layer.named_buffers(recurse=False)
    sizes = [(name, each.size()) for name, each in buffers if not nn.parameter.is_lazy(each)]
    return [*sizes, *map(id, layer.children())]
