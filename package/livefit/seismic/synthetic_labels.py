"""A synthetic cube whose layers and faults are known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from livefit.arrays.numbers import is_whole, plain
from livefit.errors import DataError

_PEAK = 0.11  # cycles per sample


class LabelledSurvey(NamedTuple):
    amplitudes: NDArray[np.float32]
    facies: NDArray[np.uint8]
    faults: NDArray[np.uint8]


def synthetic_labelled_survey(
    shape: Sequence[int], layers: int = 6, seed: int = 0
) -> LabelledSurvey:
    """Make a cube of folded and faulted layers, with its labels.

    Args:
        shape: The numbers of inlines, crosslines and samples.
        layers: The number of facies. Each has its own strength, bedding and disorder.
        seed: The random seed. The same seed gives the same survey.

    Returns:
        The `amplitudes`, the `facies`, numbered from the top, and the `faults`, which are 1 on a
        fault and 0 elsewhere.

    Example:
        >>> amplitudes, facies, faults = lf.synthetic_labelled_survey((8, 32, 64))
    """
    shape, layers = plain(shape), plain(layers)
    if np.shape(shape) != (3,) or not all(map(is_whole, shape)) or layers not in range(1, 256):
        raise DataError(
            "A labelled survey needs a shape of (inlines, crosslines, samples) and 1 to 255 "
            f"layers, but got {shape!r} and {layers!r}."
        )
    rng, (inlines, crosslines, samples) = np.random.default_rng(seed), shape
    inline, crossline, time = np.ogrid[:inlines, :crosslines, :samples]

    def folds(height: float) -> NDArray[np.float64]:
        waves = zip(rng.normal(0, 0.025, (4, 2)), rng.uniform(0, 7, 4), strict=True)
        return height * np.sum([np.sin(a * inline + b * crossline + at) for (a, b), at in waves], 0)

    age = time + folds(samples / 50) + folds(samples / 40) * time / samples
    faults = np.zeros(shape, np.uint8)
    for place in (np.arange(count := max(1, crosslines // 48)) + 0.5) * crosslines / count:
        slopes = rng.normal(0, 0.25), rng.choice([-1, 1]) * rng.uniform(0.05, 0.2)
        across = (
            crossline
            - place
            + slopes[0] * (inline - inlines / 2)
            + slopes[1] * (time - samples / 2)
        )
        age += rng.choice([-0.5, 0.5]) * rng.uniform(4, 4 + samples / 20) * np.sign(across)
        faults |= np.abs(across) < 1
    tops = (np.arange(1, layers) + rng.uniform(-0.25, 0.25, layers - 1)) * samples / layers
    facies = tops.searchsorted(age).astype(np.uint8)
    ages = np.arange(np.floor(age.min()), age.max() + 2)
    own = tops.searchsorted(ages)
    strength, bedding, disorder = (
        rng.permutation(np.linspace(low, high, layers))
        for low, high in ((0.3, 1.2), (0.15, 1), (0, 0.9))
    )
    beds = rng.standard_normal(len(ages)) * (rng.random(len(ages)) < bedding[own]) * strength[own]
    beds[1:] += 1.5 * np.diff(own)
    rough = ndimage.gaussian_filter(rng.standard_normal(shape), (1.5, 1.5, 0))
    field = (
        np.interp(age, ages, beds) + 2 * disorder[facies] * rough + 0.1 * rng.standard_normal(shape)
    )
    phase = (np.pi * _PEAK * np.arange(-16, 17)) ** 2
    amplitudes = ndimage.convolve1d(field, (1 - 2 * phase) * np.exp(-phase), mode="constant")
    return LabelledSurvey((amplitudes / (amplitudes.std() or 1)).astype(np.float32), facies, faults)
