"""The shape of a U-Net, as it is stored in a model file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from livefit.arrays.numbers import Unset, UnsetFloat, UnsetText, is_whole, plain
from livefit.errors import OptionError

# The defaults that classes replace, and what replaces them.
WIDTH, DEPTH, GROWTH = Unset(24), Unset(3), UnsetFloat(1.4)
SCALING, RATE = UnsetText("rms"), UnsetFloat(1e-3)
FOR_CLASSES = {"width": 16, "depth": 4, "growth": 1.7, "scaling": "auto"}
RATE_FOR_CLASSES = 1e-2
_NORMS = (None, "batch", "instance", "group")
_SCALINGS = ("rms", "standard", "sample", "auto", None)


@dataclass(frozen=True)
class UNetConfig:
    n_channels: int
    out_channels: int
    bilinear: bool
    width: int
    depth: int
    growth: float
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    norm: str | None
    bias: bool
    dims: int
    scaling: str | None

    def __post_init__(self) -> None:
        values = vars(self)
        values.update(plain(values))
        count = min(self.dims, 9)  # `dims` is checked only below, and a model file may claim any
        for name in ("kernel", "stride"):
            sizes = values[name]
            values[name] = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,) * count
        is_kernel = len(self.kernel) == self.dims and all(
            is_whole(k) and k % 2 for k in self.kernel
        )
        is_stride = len(self.stride) == self.dims and all(map(is_whole, self.stride))
        axes = f"or one for each of the {self.dims} axes"
        rules = {
            "dims": (self.dims in (1, 2, 3), "1, 2 or 3"),
            "n_channels": (is_whole(self.n_channels), "a positive whole number"),
            "out_channels": (is_whole(self.out_channels), "a positive whole number"),
            "width": (is_whole(self.width), "a positive whole number"),
            "depth": (is_whole(self.depth, least=0), "a whole number, 0 or more"),
            "growth": (isinstance(self.growth, int | float) and self.growth >= 1, "1 or more"),
            "kernel": (is_kernel, f"an odd number, {axes}"),
            "stride": (is_stride, f"a positive whole number, {axes}"),
            "norm": (self.norm in _NORMS, f"one of {_NORMS}"),
            "scaling": (self.scaling in _SCALINGS, f"one of {_SCALINGS}"),
        }
        problems = [
            f"{name} must be {expected}, but is {values[name]!r}."
            for name, (holds, expected) in rules.items()
            if not holds
        ]
        if problems:
            raise OptionError("UNet: " + " ".join(problems))

    @property
    def widths(self) -> list[int]:
        """The channels at each level.

        If `width` is a multiple of 8 they all are, which is faster.
        """
        unit = 8 if self.width % 8 == 0 else 1
        return [round(self.width * self.growth**n / unit) * unit for n in range(self.depth + 1)]

    @property
    def alignment(self) -> tuple[int, ...]:
        """The size of the deepest level's cell, in samples."""
        return tuple(stride**self.depth for stride in self.stride)

    @property
    def class_cells(self) -> tuple[int, ...]:
        """The same with classes, where the first level is downsampled too."""
        return tuple(stride ** (self.depth + 1) for stride in self.stride)

    @property
    def halo(self) -> tuple[int, ...]:
        """How far an input sample can reach in the output, rounded up to whole cells."""
        halo = []
        for kernel, stride, cell in zip(self.kernel, self.stride, self.alignment, strict=True):
            upper_levels = sum(stride**level for level in range(self.depth))
            reach = (kernel - 1) * (2 * upper_levels + cell)
            if self.bilinear and stride > 1:
                reach += stride * upper_levels
            halo.append(math.ceil(reach / cell) * cell)
        return tuple(halo)
