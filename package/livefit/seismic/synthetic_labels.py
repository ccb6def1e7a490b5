"""A synthetic cube whose layers and faults are known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from livefit.arrays.numbers import is_whole, plain
from livefit.errors import DataError

Field = NDArray[np.float64]

_PEAKS = 0.08, 0.22  # cycles per sample, at the top of a trace
_DEEP_PEAK = 0.65  # the share of that which is left at its bottom
_TRACES_PER_FAULT = 36
_LEAST_THROW = 0.6  # samples; where a fault has died out to less, it has no label


class LabelledSurvey(NamedTuple):
    amplitudes: NDArray[np.float32]
    facies: NDArray[np.uint8]
    faults: NDArray[np.uint8]


def synthetic_labelled_survey(
    shape: Sequence[int], layers: int = 6, seed: int = 0
) -> LabelledSurvey:
    """Make a cube of folded and faulted layers, with its labels.

    The faults have any strike, are curved, and die out. Each seed has its own wavelet, sharpness
    and noise, so join the cubes of many seeds to train a model for real data.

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
    rng = np.random.default_rng(seed)
    age, faults, shadow = _faulted(_folded(shape, rng), rng)
    tops = (np.arange(1, layers) + rng.uniform(-0.25, 0.25, layers - 1)) * shape[2] / layers
    amplitudes = _recorded(_reflectivity(age, tops, rng) * shadow, rng)
    return LabelledSurvey(amplitudes, tops.searchsorted(age).astype(np.uint8), faults)


def _folded(shape: Sequence[int], rng: np.random.Generator) -> Field:
    """Return each sample's age, which is the time that its bed would have if it lay flat."""
    inline, crossline, time = np.ogrid[: shape[0], : shape[1], : shape[2]]

    def folds(height: float, wavenumber: float) -> Field:
        waves = zip(rng.normal(0, wavenumber, (4, 2)), rng.uniform(0, 7, 4), strict=True)
        return height * np.sum([np.sin(a * inline + b * crossline + at) for (a, b), at in waves], 0)

    deeper = folds(shape[2] / 40, 0.025) + folds(rng.uniform(0, 0.5), 0.12)
    return time + folds(shape[2] / 50, 0.025) + deeper * time / shape[2]


def _faulted(age: Field, rng: np.random.Generator) -> tuple[Field, NDArray[np.uint8], Field]:
    """Return the ages, the labels, and how much of the reflections is left beside the faults."""
    inlines, crosslines, samples = age.shape
    labels, shadow = np.zeros(age.shape, np.uint8), np.ones(age.shape)
    for number in range(max(1, round((inlines + crosslines) / _TRACES_PER_FAULT))):
        centre = rng.uniform(0.1, 0.9, 3) * age.shape
        inline, crossline, time = map(
            np.subtract, np.ogrid[:inlines, :crosslines, :samples], centre
        )
        strike = rng.uniform(0, 2 * np.pi)
        along = inline * np.cos(strike) + crossline * np.sin(strike)
        lean = rng.normal(0, rng.choice([0.1, 0.4]))  # in traces for each sample
        across = crossline * np.cos(strike) - inline * np.sin(strike)
        across = across + lean * time * (1 + rng.normal(0, 0.3) * time / samples)
        across = across + rng.normal(0, 0.002) * along**2
        # Small faults are the most common, but the first is always plain to see.
        most = np.exp(rng.uniform(np.log(1.2 if number else 4), np.log(5 + samples / 8)))
        length, height = rng.uniform(0.4, 1.5, 2) * (max(inlines, crosslines), samples)
        reach = (2 * along / length) ** 2 + (2 * time / height) ** 2
        throw = most * np.clip(1 - reach**2, 0, 1) ** 2
        # The beds bend into a fault, and a large one dims the reflections around it.
        age = age + rng.choice([-0.5, 0.5]) * throw * np.tanh(across / rng.uniform(0.2, 1.5))
        shadow *= 1 - rng.uniform(0, 0.9) * np.tanh(throw / 6) / (1 + (across * 3 / most) ** 4)
        labels |= (np.abs(across) < 1) & (throw > _LEAST_THROW)
    return age, labels, shadow


def _reflectivity(age: Field, tops: Field, rng: np.random.Generator) -> Field:
    ages = np.arange(np.floor(age.min()), age.max() + 2)
    layer = tops.searchsorted(ages)
    strength, bedding, disorder = (
        rng.permutation(np.linspace(low, high, len(tops) + 1))
        for low, high in ((0.3, 1.2), (0.15, 1), (0, 0.9))
    )
    is_bed = rng.random(len(ages)) < bedding[layer]
    beds = rng.standard_normal(len(ages)) * is_bed * strength[layer]
    beds[1:] += 1.5 * np.diff(layer)
    roughness = rng.uniform(0.1, 1) ** 2 * disorder[tops.searchsorted(age)]
    rough = roughness * _noise(age.shape, (1.5, 1.5, 0), rng)
    return np.interp(age, ages, beds) * (1 + 0.25 * _noise(age.shape, (6, 6, 3), rng)) + rough / 2


def _recorded(reflectivity: Field, rng: np.random.Generator) -> NDArray[np.float32]:
    """Add noise, blur sideways as migration does, and convolve with a wavelet that ages."""
    field = reflectivity + rng.uniform(0.02, 0.15) * rng.standard_normal(reflectivity.shape)
    blur, peak, phase = rng.uniform(0.2, 1.2), rng.uniform(*_PEAKS), rng.uniform(0, 2 * np.pi)
    field = ndimage.gaussian_filter(field, (blur, blur, 0))
    padded = np.pad(field, ((0, 0), (0, 0), (0, 32)))  # or the FFT would wrap around
    spectrum, frequencies = np.fft.rfft(padded), np.fft.rfftfreq(padded.shape[2])
    order = rng.uniform(0.8, 2)  # 2 is Ricker's wavelet, and less has a broader band

    def convolved(peak: float) -> Field:
        ratio = frequencies / peak
        wavelet = ratio**order * np.exp(order / 2 * (1 - ratio**2) + 1j * phase)
        return np.fft.irfft(spectrum * wavelet, padded.shape[2])[..., : field.shape[2]]

    depth = np.linspace(0, 1, field.shape[2])
    amplitudes = convolved(peak) * (1 - depth) + convolved(peak * _DEEP_PEAK) * depth
    return (amplitudes / (amplitudes.std() or 1)).astype(np.float32)


def _noise(shape: Sequence[int], smoothing: Sequence[float], rng: np.random.Generator) -> Field:
    noise = ndimage.gaussian_filter(rng.standard_normal(shape), smoothing)
    return noise / (noise.std() or 1)
