"""What a `UNet` adds to each task: its layers and scaling, and for classes the plan."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from livefit.errors import DataError, OptionError
from livefit.hooks import Geometry, Source
from livefit.models.classes.classification import Classification
from livefit.models.classes.inputs import ClassScaling
from livefit.models.classes.planning import make_plan
from livefit.models.classes.setup import fit_inputs, set_up_time
from livefit.models.compat import has_hooks, is_compiled
from livefit.models.networks.bands import BandedUNet
from livefit.models.networks.classes import ClassNetwork
from livefit.models.networks.config import FOR_CLASSES, RATE_FOR_CLASSES, UNetConfig
from livefit.models.networks.sight import extended
from livefit.models.networks.unet import UNetNetwork, cropped_to
from livefit.models.rebuilding import is_untouched
from livefit.models.scaling import Scaling
from livefit.models.task import Notes, Pairs, readable
from livefit.models.values.regression import Regression, find_kind
from livefit.runs.plan import Budget, Plan

_CONTEXT = {1: 1024, 2: 128, 3: 32}
_LOGIT_SCALES = 1e-2, 1e2
_SCALING_KEPT = (
    "The model keeps the scaling that it came with. To fit it to this data, call "
    "model.fit_scaling(data) before the run."
)


class UNetRegression(Regression):
    # Over a few hundred steps, these low betas halve the error of Adam's defaults.
    optimizer: ClassVar = {"kind": "adam", "betas": (0.8, 0.95), "fused": True}
    defaults: ClassVar[dict[str, object]] = {}
    options: ClassVar[dict[str, object]] = {}
    scales_inputs = is_scheduled = True

    @staticmethod
    def checked(config: UNetConfig, options: Any) -> UNetConfig:
        if config.scaling in ("sample", "auto"):
            raise OptionError(
                f'scaling="{config.scaling}" is for classes, since it forgets the amplitude.'
            )
        return config

    @staticmethod
    def network(config: UNetConfig, has_position: bool) -> nn.Module:
        return _channels_last(UNetNetwork(config, config.n_channels + has_position), (2,))

    def add_layers(self, left_open: set[str]) -> None:
        model, config = self.model, self.model.config
        model.input_scaling = Scaling(config.n_channels, config.dims)
        model.target_scaling = Scaling(config.out_channels, config.dims)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.run(self.model.network, inputs)

    def run(self, network: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Take and give raw units."""
        return self.model.target_scaling.undo(network(_scaled(self.model, inputs)))

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        if prediction.shape != target.shape:
            return super().loss(prediction, target)
        if self.has_labels:
            return super().loss(prediction, target.to(prediction.dtype))
        scaled = self.model.target_scaling
        return super().loss(scaled(prediction), scaled(target))

    def fit_scaling(self, dataset: Any, pairs: Pairs) -> None:
        model, targets = self.model, [target for _, target in pairs]
        model._found = find_kind(model, pairs, refuses=False)
        if not self.has_labels:
            check_shape(model.config, "targets", (1, *targets[0].shape), "out_channels")
        centre = True if self.scaling == "standard" else None
        model.input_scaling.fit([_without_masked(*pair) for pair in pairs], centre=centre)
        if not model._is_distance:  # another loss may need the target's sign, as a logarithm does
            centre = bool(centre)
        model.target_scaling.fit([] if self.has_labels else targets, centre=centre)

    def set_up(self, train: Source | None, validation: list[Source]) -> Notes:
        model = self.model
        is_kept = model.input_scaling.is_settled or model.target_scaling.is_settled
        if train and model._has_position:
            set_up_time(model, train.samples)
        if train and self.scaling:
            train = train._replace(samples=readable(train.samples))
            if not is_kept and train.samples is not None:
                model.fit_scaling(train.samples)
            if model.trainer.world_size > 1:  # ranks with their own files fit different scalings
                for each in (*model.input_scaling.buffers(), *model.target_scaling.buffers()):
                    torch.distributed.broadcast(each, 0)
        notes = super().set_up(train, validation)
        if train and self.scaling and is_kept:
            notes["remarks"]["scaling"] = _SCALING_KEPT
        scale, gives_logits = model.target_scaling.scale, self.has_labels and not model._is_distance
        if gives_logits and not scale.equal(scale.clamp(*_LOGIT_SCALES)):
            raise DataError(
                f"This UNet was trained for values of about {float(scale.mean()):.3g}, and these "
                "targets are labels. Call model.fit_scaling(data) first, or set "
                "model.target_kind = 'values' if they are not."
            )
        return notes

    def geometry(self) -> Geometry:
        config, spans_traces = self.model.config, self.model._has_position
        # These take statistics of all that they see, so no halo is enough.
        halo = None if config.norm in ("instance", "group") else config.halo
        return Geometry(config.dims, config.n_channels, halo, config.alignment, spans_traces)

    def for_cpu_tiles(self) -> BandedUNet | None:
        """Offer the banded network, which bypasses `forward`, only if that is unmodified."""
        model = self.model
        is_replaced = any("forward" in vars(each) or is_compiled(each) for each in model.modules())
        is_plain = model._is_as_built and not has_hooks(model) and not is_replaced
        return BandedUNet(model) if is_plain and not model._has_position else None

    def plan(self, train: Any, budget: Budget) -> None:
        """Only classes are planned."""

    def follow(self, plan: Plan) -> None:
        """It leaves nothing open."""


class UNetSegmentation(Classification):
    optimizer: ClassVar = {"kind": "muon", "momentum": 0.9}
    defaults: ClassVar = FOR_CLASSES | {"learning_rate": RATE_FOR_CLASSES}

    @staticmethod
    def checked(config: UNetConfig, options: Any) -> UNetConfig:
        count = len(options.classes)
        if config.out_channels not in (1, count):
            raise OptionError(f"{count} classes give as many outputs. Leave out_channels out.")
        return replace(config, out_channels=count)

    @staticmethod
    def network(config: UNetConfig, has_position: bool) -> nn.Module:
        return _channels_last(ClassNetwork(config, config.n_channels + has_position), (2, 3))

    def add_layers(self, left_open: set[str]) -> None:
        """`left_open` has those of width and depth that the user has not given."""
        model, options = self.model, self._task.options
        model.input_scaling = ClassScaling(model.config.n_channels, model.config.dims)
        model._first_weights = _checksum(model.network) if left_open else None
        if (model.loss_fn, options.class_weights, options.dice, options.lovasz) == (None,) * 4:
            left_open.add("lovasz")
        if model.optimizer is None:
            left_open.add("weight_decay")
        model._left_open = left_open
        model.register_load_state_dict_pre_hook(take_planned_shape)

    @property
    def options(self) -> dict[str, object]:
        return asdict(self._task.options)

    def forward(self, inputs: Tensor) -> Tensor:
        network, window = self.model.network, self.model.sight.window_for(inputs)
        if not window:
            return network(_scaled(self.model, inputs))
        whole = extended(_scaled(self.model, inputs, window), window, self.model.config.class_cells)
        logits = network(whole, window) if isinstance(network, ClassNetwork) else network(whole)
        return cropped_to(logits, inputs)

    def fit_scaling(self, dataset: Any, pairs: Pairs) -> None:
        fit_inputs(self.model, dataset, pairs, self.model.config.scaling)

    def geometry(self) -> Geometry:
        geometry = self._trained_geometry()
        if self.model.sight.window:
            return geometry
        return geometry._replace(alignment=self.model.config.alignment, context=None)

    def for_cpu_tiles(self) -> None:
        """Its deepest level sees the whole sample, so it cannot run in bands."""

    def plan(self, train: Any, budget: Budget) -> tuple[Plan, Any] | None:
        self._keep_what_was_changed()
        planned = make_plan(self.model, train, budget)
        if planned:
            self.model.livefit_follow(planned[0])
        return planned

    def follow(self, plan: Plan) -> None:
        self._keep_what_was_changed()
        model = self.model
        self.reshape(plan.width, plan.depth)
        if "lovasz" in model._left_open and plan.lovasz is not None and len(self.classes) == 2:
            self._task.options = replace(self._task.options, lovasz=plan.lovasz)
        if "weight_decay" in model._left_open and plan.weight_decay is not None:
            model.optimizer = self.optimizer | {"weight_decay": plan.weight_decay}

    def reshape(self, width: int | None, depth: int | None) -> None:
        """Take those of the sizes that are known and left open."""
        model, old = self.model, self.model.config
        sizes = {"width": width, "depth": depth}
        model.config = replace(
            old, **{n: e for n, e in sizes.items() if n in model._left_open and e is not None}
        )
        if model.config != old:
            device = next(model.network.parameters()).device
            with torch.random.fork_rng(devices=[]):  # the seed that made the model still decides
                torch.default_generator.manual_seed(model._first_weights or 0)
                model.network = self.network(model.config, model._has_position)
            model._first_weights = _checksum(model.network)
            model.network.to(device).train(model.training)

    def _trained_geometry(self) -> Geometry:
        config, spans_traces = self.model.config, self.model._has_position
        cells, context = config.class_cells, [_CONTEXT[config.dims]] * config.dims
        return Geometry(config.dims, config.n_channels, None, cells, spans_traces, context)

    def _keep_what_was_changed(self) -> None:
        """Other layers would lose the weights that the user has trained, loaded or set."""
        model, no_decay = self.model, {"weight_decay": 0}
        is_new = model._is_as_built and is_untouched(model) and not model.input_scaling.is_settled
        if not (is_new and model._first_weights == _checksum(model.network)):
            model._left_open -= {"width", "depth"}
        if model.loss_fn is not None:
            model._left_open -= {"lovasz"}
        if {**(model.optimizer or self.optimizer), **no_decay} != self.optimizer | no_decay:
            model._left_open -= {"weight_decay"}


def take_planned_shape(model: Any, weights: dict[str, Tensor], prefix: str, *others: Any) -> None:
    """A model whose size was left open takes that of the planned weights which it is given."""
    first = weights.get(f"{prefix}network.encoders.0.0.0.weight")
    if first is not None and {"width", "depth"} & model._left_open and model._is_as_built:
        depth = sum(name.startswith(f"{prefix}network.ups.") for name in weights)
        UNetSegmentation(model).reshape(len(first), depth)


def check_shape(config: UNetConfig, what: str, shape: Sequence[int], option: str) -> None:
    dims, channels = config.dims, getattr(config, option)
    if len(shape) != dims + 2 or shape[1] != channels:
        raise DataError(
            f"This UNet needs {what} of shape (batch, {channels}, {', '.join('DHW'[-dims:])}), "
            f"but got {tuple(shape)}. Set {option} and dims to fit the data; for samples "
            "with no channel axis, pass unsqueeze_dim=0 to the trainer."
        )


def _scaled(model: Any, inputs: Tensor, window: Sequence[int] = ()) -> Tensor:
    check_shape(model.config, "inputs", inputs.shape, "n_channels")
    scaled = model.input_scaling(inputs, window) if window else model.input_scaling(inputs)
    return model.time.with_position(scaled) if model._has_position else scaled


def _channels_last(network: Any, in_dims: tuple[int, ...]) -> nn.Module:
    """In 2-D, it makes a step 1.5 times as fast on a CPU."""
    if network.config.dims not in in_dims:
        return network
    is_flat = network.config.dims == 2
    return network.to(memory_format=torch.channels_last if is_flat else torch.channels_last_3d)


def _checksum(network: nn.Module) -> int | None:
    weights = torch.cat([each.detach().flatten() for each in network.parameters()])
    return None if weights.is_meta else zlib.crc32(weights.float().cpu().numpy().tobytes())


def _without_masked(inputs: Tensor, target: Tensor) -> Tensor:
    """Set masked inputs to NaN, since the zeros of missing traces would lower the fitted scale."""
    if inputs.shape[1:] != target.shape[1:]:
        return inputs
    return inputs.double().masked_fill(target.isnan().all(dim=0), torch.nan)
