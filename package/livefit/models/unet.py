"""A U-Net for regression, which takes and gives raw amplitudes, or for segmentation."""

from collections.abc import Sequence, Set
from dataclasses import asdict
from typing import Any, Self

import torch

from livefit.arrays.numbers import Unset, UnsetFloat, UnsetText, plain, unmarked
from livefit.hooks import Geometry
from livefit.models.classes.inputs import TimeAxis
from livefit.models.compat import has_hooks
from livefit.models.networks.bands import BandedUNet
from livefit.models.networks.config import DEPTH, GROWTH, RATE, SCALING, WIDTH, UNetConfig
from livefit.models.optimizers import OptimizerChoice
from livefit.models.rebuilding import has_built_layers, recipe_from_arguments
from livefit.models.supervised import Supervised
from livefit.models.task import Outputs, sample_pairs
from livefit.models.unet_tasks import UNetRegression, UNetSegmentation, check_shape
from livefit.models.values.targets import Loss, is_classifier, is_distance, is_torchs
from livefit.runs.plan import Budget, Plan
from livefit.tasks.class_options import Classes, ClassWeights, TargetKind, class_options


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

    _left_open: Set[str] = frozenset()
    """The choices that a plan may make."""
    _first_weights: int | None = None

    def __init__(
        self,
        n_channels: int = 1,
        bilinear: bool = False,
        learning_rate: float = RATE,
        loss_fn: Loss | None = None,
        *,
        out_channels: int = 1,
        width: int = WIDTH,
        depth: int = DEPTH,
        growth: float = GROWTH,
        kernel: int | Sequence[int] = 3,
        stride: int | Sequence[int] = 2,
        norm: str | None = None,
        bias: bool = False,
        dims: int = 2,
        scaling: str | None = SCALING,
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
        options = class_options(classes, ignore, class_weights, dice, lovasz)
        task = UNetSegmentation if options else UNetRegression
        usual = {"width": width, "depth": depth, "growth": growth, "scaling": scaling}
        chosen = {name: _given_or(each, task.defaults.get(name)) for name, each in usual.items()}
        chosen |= {"kernel": kernel, "stride": stride, "norm": norm, "bias": bias, "dims": dims}
        config = task.checked(UNetConfig(n_channels, out_channels, bilinear, **chosen), options)
        super().__init__(
            task.network(config, bool(position)),
            loss_fn,
            _given_or(learning_rate, task.defaults.get("learning_rate")),
            optimizer=optimizer,
            target_kind=target_kind,
            **(asdict(options) if options else {}),
        )
        self.config = config
        self._task.add_layers({name for name, each in usual.items() if isinstance(each, Unset)})
        if position:
            self._has_position, self.time = True, TimeAxis()
            self._warps = bool(options and warp)

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor arguments that rebuild this architecture."""
        training = {"learning_rate": self.learning_rate, "optimizer": self.optimizer}
        kind = {"target_kind": self.target_kind} if self.target_kind else {}
        position = {"position": True, "warp": self._warps} if self._has_position else {}
        return plain({**asdict(self.config), **training, **kind, **self._task.options, **position})

    def freeze_encoder(self) -> Self:
        """Keep the downward half of the network as it is, to fine-tune the rest on few labels.

        It returns this model.
        """
        self.network.get_submodule("encoders").requires_grad_(False).eval()
        return self

    def fit_scaling(self, dataset: Any) -> None:
        """Fit the input and target scaling to a dataset. Later runs keep that scaling.

        A run does this itself for a model that was never fitted or trained. It reads an evenly
        spread sample of the (input, target) pairs.
        """
        if self.config.scaling is not None:
            pairs = sample_pairs(dataset)
            check_shape(self.config, "inputs", (1, *pairs[0][0].shape), "n_channels")
            self._task.fit_scaling(dataset, pairs)

    def livefit_precision(self) -> str | None:
        """Choose bfloat16 only if the step runs no user code, since FFTs do not support it."""
        loss = self.loss_fn
        is_safe = is_distance(loss) or (is_classifier(loss) and is_torchs(loss))
        return "bf16-mixed" if is_safe and self._is_as_built and not has_hooks(self) else None

    def livefit_has_constant_buffers(self) -> bool:
        names = {name.partition(".")[0] for name, _ in self.named_buffers()}
        return names == {"input_scaling", "target_scaling"} and self._is_as_built

    def livefit_geometry(self) -> Geometry:
        return self._task.geometry()

    def livefit_plan(self, train: Any, budget: Budget) -> tuple[Plan, Any] | None:
        return None if self._overrides("training_step") else self._task.plan(train, budget)

    def livefit_follow(self, plan: Plan) -> None:
        self._task.follow(plan)

    def livefit_for_cpu_tiles(self) -> BandedUNet | None:
        return self._task.for_cpu_tiles()

    def livefit_recipe(self) -> tuple[Any, ...] | None:
        return recipe_from_arguments(self) if type(self) is UNet else None

    def _score(self, batch: Any, stage: str) -> Outputs:
        """Score in full precision, as `predict` will run it."""
        with torch.autocast(self.device.type, enabled=False):
            return super()._score(batch, stage)

    @property
    def _task(self) -> UNetRegression | UNetSegmentation:
        task = UNetSegmentation if hasattr(self, "task") else UNetRegression
        return task(self, self.config.scaling)

    @property
    def _is_as_built(self) -> bool:
        return type(self) is UNet and has_built_layers(self)


def _given_or(value: Any, default: Any) -> Any:
    """Return what the user gave, or else the task's default, or else the signature's."""
    is_given = not isinstance(value, Unset | UnsetFloat | UnsetText)
    return value if is_given else default or unmarked(value)
