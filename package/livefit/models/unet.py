"""A U-Net for regression, which takes and gives raw amplitudes, or for segmentation."""

import zlib
from collections.abc import Callable, Sequence, Set
from dataclasses import asdict, replace
from typing import Any, Self

import torch
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn

from livefit.arrays.numbers import Unset, UnsetFloat, UnsetText, plain
from livefit.errors import DataError, OptionError
from livefit.hooks import Geometry
from livefit.models.classes.inputs import ClassScaling, TimeAxis
from livefit.models.classes.planning import make_plan
from livefit.models.classes.setup import fit_inputs
from livefit.models.compat import has_hooks, is_compiled
from livefit.models.networks.bands import BandedUNet
from livefit.models.networks.classes import ClassNetwork
from livefit.models.networks.config import FOR_CLASSES, RATE_FOR_CLASSES, UNetConfig, per_axis
from livefit.models.networks.sight import extended
from livefit.models.networks.unet import UNetNetwork, cropped_to
from livefit.models.optimizers import OptimizerChoice, make_optimizer
from livefit.models.rebuilding import has_built_layers, is_untouched, recipe_from_arguments
from livefit.models.samples import sample_pairs
from livefit.models.scaling import Scaling
from livefit.models.supervised import Supervised
from livefit.models.values.setup import TargetKind, find_kind
from livefit.models.values.targets import Loss, is_classifier, is_distance, is_torchs
from livefit.runs.plan import Budget, Plan
from livefit.tasks.class_options import Classes, ClassWeights, class_options

# Over a few hundred steps, these low betas halve the error of Adam's defaults.
_ADAM = {"kind": "adam", "betas": (0.8, 0.95), "fused": True}
_MUON = {"kind": "muon", "momentum": 0.9}
_CONTEXT = {1: 1024, 2: 128, 3: 32}
_RATE, _GROWTH = UnsetFloat(1e-3), UnsetFloat(1.4)
_WIDTH, _DEPTH, _SCALING = Unset(24), Unset(3), UnsetText("rms")


class UNet(Supervised):
    """A U-Net for inputs of any size, which trains as `Supervised` does.

    Inputs and targets are scaled inside the model, but labels never are. With no `bias` and no
    `norm`, the output scales with the input, so one model serves amplitudes of any size. The
    classic network of 31 M weights is `UNet(width=64, depth=4, growth=2, norm="batch", bias=True)`.

    With `classes` it segments, and gives logits. Its layers are then residual and batch-normed,
    and begin at half the resolution. `LightningTrainer` plans what you leave open from the data.
    Without a plan, the defaults are `width=16` and `depth=4`. The others become `growth=1.7`,
    `scaling="auto"`, `learning_rate=1e-2` and Muon, and `bias` and `bilinear` have no effect.

    Args:
        n_channels: The number of input channels.
        bilinear: Whether to upsample by interpolation instead of transposed convolution.
        learning_rate: The peak rate. The rate warms up, holds, and falls to 0 over the second half
            of the run.
        loss_fn: A function of (prediction, target). The default is the mean squared error.
        out_channels: The number of output channels.
        width: The number of channels at the top level.
        depth: How many times the input is downsampled.
        growth: The factor by which the channels grow from one level to the next.
        kernel: The odd size of the convolutions, as one number or one per axis.
        stride: The downsampling factor of each level, as one number or one per axis.
        norm: None, "batch", "instance" or "group".
        bias: Whether the convolutions have biases. Use True for labels, and for other targets that
            do not scale with the input.
        dims: The number of spatial axes: 1, 2 or 3.
        scaling: "rms" divides each channel by its root mean square, "standard" centres it and
            divides by its standard deviation, and None leaves it as it is. "rms" also centres a
            channel that lies far from zero. With `classes`, "sample" standardises each sample by
            its own values, and "auto" does so unless the classes depend on the values' size.
        optimizer: A name in `torch.optim`, or a dict such as `{"kind": "sgd", "momentum": 0.9}`.
            The default is Adam.
        target_kind: Whether the targets are "labels" or "values". By default the data decides.
        classes: A count, or the names in the order of their numbers, the background included.
        ignore: The label of samples that have none, such as 255.
        class_weights: A weight in the cross-entropy for each class, or "balanced" for the inverse
            square root of its share.
        dice: The weight of the Dice loss, which is added to the cross-entropy and helps rare
            classes. By default it is 1 for segmentation, unless there is a Lovász loss.
        lovasz: The weight of the Lovász loss, which stands for each sample's IoU of two classes.
        position: Whether to give the network each sample's place along time, which layers need.
            Patches and tiles then span whole traces.
        warp: With `position` and `classes`, whether to shift, stretch and bend each training batch
            along time, so that the network follows the reflectors and not depth alone.

    Example:
        >>> model = lf.UNet(width=8, depth=2)
        >>> model.fit_scaling(train)
        >>> model(torch.zeros(4, 1, 16, 32)).shape
        torch.Size([4, 1, 16, 32])
    """

    _has_scaling = True
    _left_open: Set[str] = frozenset()
    """The choices that a plan may make."""
    _first_weights: int | None = None

    def __init__(
        self,
        n_channels: int = 1,
        bilinear: bool = False,
        learning_rate: float = _RATE,
        loss_fn: Loss | None = None,
        *,
        out_channels: int = 1,
        width: int = _WIDTH,
        depth: int = _DEPTH,
        growth: float = _GROWTH,
        kernel: int | Sequence[int] = 3,
        stride: int | Sequence[int] = 2,
        norm: str | None = None,
        bias: bool = False,
        dims: int = 2,
        scaling: str | None = _SCALING,
        optimizer: OptimizerChoice = None,
        target_kind: TargetKind | None = None,
        classes: Classes = None,
        ignore: int | None = None,
        class_weights: ClassWeights = None,
        dice: float | None = None,
        lovasz: float | None = None,
        position: bool = False,
        warp: bool = True,
    ) -> None:
        task: dict[str, Any] = {
            "classes": classes,
            "ignore": ignore,
            "class_weights": class_weights,
            "dice": dice,
            "lovasz": lovasz,
        }
        count = len(options.classes) if (options := class_options(*task.values())) else None
        if count and out_channels not in (1, count):
            raise OptionError(f"{count} classes give as many outputs. Leave out_channels out.")
        usual = {"width": width, "depth": depth, "growth": growth, "scaling": scaling}
        config = UNetConfig(
            n_channels=n_channels,
            out_channels=count or out_channels,
            bilinear=bilinear,
            kernel=per_axis(plain(kernel), dims),
            stride=per_axis(plain(stride), dims),
            norm=norm,
            bias=bias,
            dims=dims,
            **{name: _given_or(each, count and FOR_CLASSES[name]) for name, each in usual.items()},
        )
        if config.scaling in ("sample", "auto") and not count:
            raise OptionError(
                f'scaling="{scaling}" is for classes, since it forgets the amplitude.'
            )
        network = _network(config, bool(count), bool(position))
        rate = _given_or(learning_rate, count and RATE_FOR_CLASSES)
        super().__init__(
            network, loss_fn, rate, optimizer=optimizer, target_kind=target_kind, **task
        )
        self.config = config
        self.input_scaling = (ClassScaling if count else Scaling)(config.n_channels, config.dims)
        if not count:
            self.target_scaling = Scaling(config.out_channels, config.dims)
        if position:
            self._has_position, self.time = True, TimeAxis()
            self._warps = bool(count and warp)
        is_open = {
            "width": isinstance(width, Unset),
            "depth": isinstance(depth, Unset),
            "lovasz": all(each is None for each in (loss_fn, class_weights, dice, lovasz)),
            "weight_decay": optimizer is None,
        }
        self._left_open = {name for name, each in is_open.items() if each and count}
        self._first_weights = _checksum(network) if {"width", "depth"} & self._left_open else None
        self.register_load_state_dict_pre_hook(take_planned_shape)

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor arguments that rebuild this architecture."""
        training = {"learning_rate": self.learning_rate, "optimizer": self.optimizer}
        declared: dict[str, Any] = {"target_kind": self.target_kind} if self.target_kind else {}
        declared |= asdict(self.task.options) if self.classes else {}
        declared |= {"position": True, "warp": self._warps} if self._has_position else {}
        return plain({**asdict(self.config), **training, **declared})

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.classes or not (window := self.sight.window_for(inputs)):
            return self._in_raw_units(self.network, inputs)

        def network(scaled: Tensor) -> Tensor:
            whole = extended(scaled, window, self.config.class_cells)
            is_ours = isinstance(self.network, ClassNetwork)
            return cropped_to(
                self.network(whole, window) if is_ours else self.network(whole), scaled
            )

        return self._in_raw_units(network, inputs, window)

    def freeze_encoder(self) -> Self:
        """Keep the downward half of the network as it is, to fine-tune the rest on few labels.

        It returns this model.
        """
        self.network.get_submodule("encoders").requires_grad_(False).eval()
        return self

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Compute the loss in scaled units, where gradients have the same size for any survey.

        Both arguments are in the target's raw units. Labels are not scaled, and NaN is left out.
        """
        if self.classes or prediction.shape != target.shape:
            return super().loss(prediction, target)
        if self._has_labels:
            return super().loss(prediction, target.to(prediction.dtype))
        return super().loss(self.target_scaling(prediction), self.target_scaling(target))

    def fit_scaling(self, dataset: Any) -> None:
        """Fit the input and target scaling to a dataset. Later runs keep that scaling.

        A run does this itself for a model that was never fitted or trained. It reads an evenly
        spread sample of the (input, target) pairs.
        """
        if self.config.scaling is None:
            return
        pairs = sample_pairs(dataset)
        inputs, targets = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        centre = True if self.config.scaling == "standard" else None
        self._check("inputs", (1, *inputs[0].shape), self.config.n_channels, "n_channels")
        if self.classes:
            fit_inputs(self, dataset, pairs)
            return
        self._found = find_kind(self, pairs, refuses=False)
        if not self._has_labels:
            self._check("targets", (1, *targets[0].shape), self.config.out_channels, "out_channels")
        self.input_scaling.fit(list(map(_without_masked, inputs, targets)), centre=centre)
        if not self._is_distance:  # another loss may need the target's sign, as a logarithm does
            centre = bool(centre)
        self.target_scaling.fit([] if self._has_labels else targets, centre=centre)

    def on_train_start(self) -> None:
        self.input_scaling.settle()  # also under a plain Trainer, which fits no scaling

    def configure_optimizers(self) -> Any:
        chosen = self.optimizer or (_MUON if self.classes else _ADAM)
        return self._scheduled(make_optimizer(chosen, self.parameters(), self.learning_rate))

    def livefit_precision(self) -> str | None:
        """Choose bfloat16 only if the step runs no user code, since FFTs do not support it."""
        loss = self.loss_fn
        is_safe = is_distance(loss) or (is_classifier(loss) and is_torchs(loss))
        return "bf16-mixed" if is_safe and self._is_as_built and not has_hooks(self) else None

    def livefit_has_constant_buffers(self) -> bool:
        names = {name.partition(".")[0] for name, _ in self.named_buffers()}
        return names == {"input_scaling", "target_scaling"} and self._is_as_built

    def livefit_geometry(self) -> Geometry:
        config = self.config
        if self.classes and self.sight.window:
            return self._trained_geometry()
        # These take statistics of all that they see, so no halo is enough.
        halo = None if self.classes or config.norm in ("instance", "group") else config.halo
        return Geometry(config.dims, config.n_channels, halo, config.alignment, self._has_position)

    def livefit_plan(self, train: Any, budget: Budget) -> tuple[Plan, Any] | None:
        if not self.classes or is_overridden("training_step", self, UNet):
            return None
        self._keep_what_was_changed()
        if planned := make_plan(self, train, budget):
            self.livefit_follow(planned[0])
        return planned

    def livefit_follow(self, plan: Plan) -> None:
        self._keep_what_was_changed()
        chosen = {name: each for name, each in plan if name in self._left_open and each is not None}
        self._reshape(chosen.get("width"), chosen.get("depth"))
        if "lovasz" in chosen and len(self.classes or ()) == 2:
            self.task.options = replace(self.task.options, lovasz=chosen["lovasz"])
        if "weight_decay" in chosen:
            self.optimizer = _MUON | {"weight_decay": chosen["weight_decay"]}

    def livefit_for_cpu_tiles(self) -> BandedUNet | None:
        """Offer the banded network, which bypasses `forward`, only if that is unmodified."""
        is_replaced = any("forward" in vars(each) or is_compiled(each) for each in self.modules())
        is_plain = self._is_as_built and not has_hooks(self) and not is_replaced
        return BandedUNet(self) if is_plain and not self._has_position else None

    def livefit_recipe(self) -> tuple[Any, ...] | None:
        return recipe_from_arguments(self) if type(self) is UNet else None

    @property
    def _scaling(self) -> str | None:  # type: ignore[override]
        return self.config.scaling

    @property
    def _is_as_built(self) -> bool:
        return type(self) is UNet and has_built_layers(self)

    def _trained_geometry(self) -> Geometry:
        if not self.classes:
            return self.livefit_geometry()
        dims, cells = self.config.dims, self.config.class_cells
        context = [_CONTEXT[dims]] * dims
        return Geometry(dims, self.config.n_channels, None, cells, self._has_position, context)

    def _keep_what_was_changed(self) -> None:
        """Other layers would lose the weights that the user has trained, loaded or set."""
        is_new = self._is_as_built and is_untouched(self) and not self.input_scaling.is_settled
        if not (is_new and self._first_weights == _checksum(self.network)):
            self._left_open -= {"width", "depth"}
        if self.loss_fn is not None:
            self._left_open -= {"lovasz"}
        if {**(self.optimizer or _MUON), "weight_decay": 0} != _MUON | {"weight_decay": 0}:
            self._left_open -= {"weight_decay"}

    def _reshape(self, width: int | None, depth: int | None) -> None:
        old = self.config
        self.config = replace(
            old, width=width or old.width, depth=old.depth if depth is None else depth
        )
        if self.config != old:
            device = next(self.network.parameters()).device
            with torch.random.fork_rng(devices=[]):  # the seed that made the model still decides
                torch.default_generator.manual_seed(self._first_weights or 0)
                self.network = _network(self.config, True, self._has_position)
            self._first_weights = _checksum(self.network)
            self.network.to(device).train(self.training)

    def _in_raw_units(
        self, network: Callable[[Tensor], Tensor], inputs: Tensor, window: Sequence[int] = ()
    ) -> Tensor:
        self._check("inputs", inputs.shape, self.config.n_channels, "n_channels")
        scaled = self.input_scaling(inputs, window) if window else self.input_scaling(inputs)
        outputs = network(self.time.with_position(scaled) if self._has_position else scaled)
        return outputs if self.classes else self.target_scaling.undo(outputs)

    def _check(self, what: str, shape: Sequence[int], channels: int, option: str) -> None:
        dims = self.config.dims
        if len(shape) != dims + 2 or shape[1] != channels:
            raise DataError(
                f"This UNet needs {what} of shape (batch, {channels}, {', '.join('DHW'[-dims:])}), "
                f"but got {tuple(shape)}. Set {option} and dims to fit the data; for samples "
                "with no channel axis, pass unsqueeze_dim=0 to the trainer."
            )


def _network(config: UNetConfig, has_classes: bool, has_position: bool) -> nn.Module:
    kind = ClassNetwork if has_classes else UNetNetwork
    network = kind(config, config.n_channels + has_position)
    if config.dims == 2:  # a step is 1.5 times as fast on a CPU
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if config.dims == 3 and has_classes:
        network.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
    return network


def _checksum(network: nn.Module) -> int | None:
    weights = torch.cat([each.detach().flatten() for each in network.parameters()])
    return None if weights.is_meta else zlib.crc32(weights.float().cpu().numpy().tobytes())


def take_planned_shape(model: UNet, weights: dict[str, Tensor], prefix: str, *others: Any) -> None:
    """A model whose size was left open takes that of the planned weights which it is given."""
    first = weights.get(f"{prefix}network.encoders.0.0.0.weight")
    if first is not None and {"width", "depth"} & model._left_open and model._is_as_built:
        depth = sum(name.startswith(f"{prefix}network.ups.") for name in weights)
        model._reshape(
            len(first) if "width" in model._left_open else None,
            depth if "depth" in model._left_open else None,
        )


def _given_or(value: Any, for_classes: Any) -> Any:
    """Return what the user gave, or else the default of the task, as a plain value."""
    if not isinstance(value, Unset | UnsetFloat | UnsetText):
        return value
    return for_classes or type(value).__mro__[1](value)


def _without_masked(inputs: Tensor, target: Tensor) -> Tensor:
    """Set masked inputs to NaN, since the zeros of missing traces would lower the fitted scale."""
    if inputs.shape[1:] != target.shape[1:]:
        return inputs
    return inputs.double().masked_fill(target.isnan().all(dim=0), torch.nan)
