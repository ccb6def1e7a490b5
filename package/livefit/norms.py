"""Norms for `FieldDataset`. Each returns a new tensor, and is undone by `undo=True`.

Their dotted names, such as "livefit.norms.log1p", are stored in runs and config files.
"""

import math

import torch
from scipy.integrate import quad
from torch import Tensor

from livefit.errors import DataError

__all__ = ["asinh", "displacement", "exp", "expm1", "identity", "log", "log1p", "velocity"]

_DISPLACEMENT_TODAY = 6.0  # Mpc/h, the typical size of one component


def identity(field: Tensor, undo: bool = False) -> Tensor:
    """Leave a field's values as they are."""
    return field.clone()


def log(field: Tensor, undo: bool = False) -> Tensor:
    """Take the natural logarithm, or to `undo` it the exponential."""
    return torch.exp(field) if undo else torch.log(_checked_above(0, field, "log"))


def log1p(field: Tensor, undo: bool = False) -> Tensor:
    """Take `log(1 + field)`, which suits density contrasts, or to `undo` it `expm1`."""
    return torch.expm1(field) if undo else torch.log1p(_checked_above(-1, field, "log1p"))


def exp(field: Tensor, undo: bool = False) -> Tensor:
    """Take the exponential, or to `undo` it the logarithm."""
    return log(field, not undo)


def expm1(field: Tensor, undo: bool = False) -> Tensor:
    """Take `exp(field) - 1`, or to `undo` it `log1p`."""
    return log1p(field, not undo)


def asinh(field: Tensor, undo: bool = False) -> Tensor:
    """Take the inverse hyperbolic sine, which compresses large values of either sign."""
    return torch.sinh(field) if undo else torch.asinh(field)


def displacement(
    field: Tensor, undo: bool = False, *, z: float = 0, matter: float = 0.31
) -> Tensor:
    """Divide displacements by their typical size, 6 D(z), where D is the linear growth factor.

    Args:
        field: Displacements in Mpc/h.
        undo: Whether to multiply instead.
        z: The redshift.
        matter: The matter density Ωm today, in a flat ΛCDM cosmology.

    Returns:
        A new tensor of the same shape.

    Example:
        >>> lf.norms.displacement(torch.tensor([12.0]))
        tensor([2.])
    """
    size = _DISPLACEMENT_TODAY * _growth(1 / (1 + z), matter) / _growth(1, matter)
    return field * size if undo else field / size


def velocity(field: Tensor, undo: bool = False, *, z: float = 0, matter: float = 0.31) -> Tensor:
    """Divide velocities by the speed that linear theory gives for a typical displacement.

    Args:
        field: Peculiar velocities in km/s.
        undo: Whether to multiply instead.
        z: The redshift.
        matter: The matter density Ωm today, in a flat ΛCDM cosmology.

    Returns:
        A new tensor of the same shape.

    Example:
        >>> normalised = lf.norms.velocity(torch.tensor([300.0]), z=0.5)
    """
    a = 1 / (1 + z)
    expansion = _expansion(a, matter)
    rate = (1 / _growth(a, matter) - 1.5 * matter / a) / (a * expansion) ** 2  # d ln D / d ln a
    speed = a * 100 * expansion * rate
    return displacement(field * speed if undo else field / speed, undo, z=z, matter=matter)


def _expansion(a: float, matter: float) -> float:
    """Return the Hubble rate H / H0 at the scale factor `a`."""
    return math.sqrt(matter / a**3 + 1 - matter)


def _growth(a: float, matter: float) -> float:
    """Return the linear growth factor, not normalised."""
    return _expansion(a, matter) * quad(lambda b: (b * _expansion(b, matter)) ** -3, 0, a)[0]


def _checked_above(bound: float, field: Tensor, name: str) -> Tensor:
    outside = field[field <= bound]
    if outside.numel():
        raise DataError(
            f"{name} needs values above {bound}, but the field has {float(outside.min()):g}. "
            "Use livefit.norms.asinh, which takes any value, or shift the field first."
        )
    return field
