"""A U-Net for regression, which takes and gives raw amplitudes, or for segmentation."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor

from livefit.arrays.numbers import Unset, UnsetFloat, UnsetText, plain
from livefit.errors import DataError, OptionError
from livefit.hooks import Geometry
from livefit.models.class_inputs import ClassScaling, TimeAxis
from livefit.models.class_network import ClassNetwork
from livefit.models.class_setup import fit_inputs
from livefit.models.compat import has_hooks, is_compiled
from livefit.models.optimizers import OptimizerChoice, make_optimizer
from livefit.models.rebuilding import has_built_layers, recipe_from_arguments
from livefit.models.scaling import Scaling
from livefit.models.supervised import Supervised
from livefit.models.target_finding import TargetKind, find_kind, sample_pairs
from livefit.models.targets import Loss, is_classifier, is_distance, is_torchs
from livefit.models.unet_bands import BandedUNet
from livefit.models.unet_config import FOR_CLASSES, RATE_FOR_CLASSES, UNetConfig, per_axis
from livefit.models.unet_network import UNetNetwork
from livefit.tasks.class_options import Classes, ClassWeights, class_options

# Over a few hundred steps, these low betas halve the error of Adam's defaults.
_ADAM = {"kind": "adam", "betas": (0.8, 0.95), "fused": True}
_MUON = {"kind": "muon", "momentum": 0.9}
_RATE, _GROWTH = UnsetFloat(1e-3), UnsetFloat(1.4)
_WIDTH, _DEPTH, _SCALING = Unset(24), Unset(3), UnsetText("rms")


class UNet(Supervised):
    """A U-Net for inputs of any size, which trains as `Supervised` does.

    Inputs and targets are scaled inside the model, but labels never are. With no `bias` and no
    `norm`, the output scales with the input, so one model serves amplitudes of any size. The
    classic network of 31 M weights is `UNet(width=64, depth=4, growth=2, norm="batch", bias=True)`.

    With `classes` it segments, and gives logits. Its layers are then residual and batch-normed,
    and begin at half the resolution. The defaults become `width=16`, `depth=4`, `growth=1.7`,
    `scaling="standard"`, `learning_rate=1e-2` and Muon, and `bias` and `bilinear` have no effect.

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
            its own values.
        optimizer: A name in `torch.optim`, or a dict such as `{"kind": "sgd", "momentum": 0.9}`.
            The default is Adam.
        target_kind: Whether the targets are "labels" or "values". By default the data decides.
        classes: A count, or the names in the order of their numbers, the background included.
        ignore: The label of samples that have none, such as 255.
        class_weights: A weight in the cross-entropy for each class, or "balanced" for the inverse
            square root of its share.
        dice: The weight of the Dice loss, which is added to the cross-entropy and helps rare
            classes. By default it is 1 for segmentation.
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
        position: bool = False,
        warp: bool = True,
    ) -> None:
        task: dict[str, Any] = {
            "classes": classes,
            "ignore": ignore,
            "class_weights": class_weights,
            "dice": dice,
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
        if config.scaling == "sample" and not count:
            raise OptionError('scaling="sample" is for classes, since it forgets the amplitude.')
        network = (ClassNetwork if count else UNetNetwork)(
            config, config.n_channels + bool(position)
        )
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
        if dims == 2:  # a step is 1.5 times as fast on a CPU
            self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor arguments that rebuild this architecture."""
        training = {"learning_rate": self.learning_rate, "optimizer": self.optimizer}
        declared: dict[str, Any] = {"target_kind": self.target_kind} if self.target_kind else {}
        declared |= asdict(self.task.options) if self.classes else {}
        declared |= {"position": True, "warp": self._warps} if self._has_position else {}
        return plain({**asdict(self.config), **training, **declared})

    def forward(self, inputs: Tensor) -> Tensor:
        return self._in_raw_units(self.network, inputs)

    def freeze_encoder(self) -> Self:
        """Keep the downward half of the network as it is, to fine-tune the rest on few labels.

        Returns:
            This model.

        Example:
            >>> model = lf.UNet(classes=2).freeze_encoder()
        """
        self.network.get_submodule("encoders").requires_grad_(False).eval()
        return self

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Compute the loss in scaled units, where gradients have the same size for any survey.

        Args:
            prediction: The model's output for a batch, in the target's raw units.
            target: The batch's targets. Labels are not scaled, and NaN is left out.

        Returns:
            The loss.
        """
        if self.classes or prediction.shape != target.shape:
            return super().loss(prediction, target)
        if self._has_labels:
            return super().loss(prediction, target.to(prediction.dtype))
        return super().loss(self.target_scaling(prediction), self.target_scaling(target))

    def fit_scaling(self, dataset: Any) -> None:
        """Fit the input and target scaling to a dataset. Later runs keep that scaling.

        A run does this itself for a model that was never fitted or trained.

        Args:
            dataset: A dataset of (input, target) pairs. An evenly spread sample of it is read.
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
        # These take statistics of all that they see, so no halo is enough.
        halo = None if self.classes or config.norm in ("instance", "group") else config.halo
        return Geometry(config.dims, config.n_channels, halo, config.alignment, self._has_position)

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

    def _in_raw_units(self, network: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        self._check("inputs", inputs.shape, self.config.n_channels, "n_channels")
        scaled = self.input_scaling(inputs)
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
