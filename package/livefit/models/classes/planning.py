"""The rules by which a `UNet` with classes chooses what the user has left open."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from livefit.errors import DataError
from livefit.hooks import Cutting
from livefit.models.classes import setup
from livefit.models.task import sample_pairs
from livefit.runs.plan import Budget, Plan
from livefit.tasks.surveys import cuttings_of, joined

Choice = tuple[Any, str]
"""A value, and the reason for it."""

_THIN = 6  # samples
_SIDE = {2: 96, 3: 48}  # of a patch, for thin structures
_WIDE_VIEW = {2: 2, 3: 4 / 3}  # how much longer that side is for thick ones
_TRACES = 32  # in a patch of whole traces
_CPU_BATCH, _GPU_BATCH = 75_000, 2**20  # values
_FEW_PER_SAMPLE = 4  # a sample holds few thick structures, so a batch needs this many times more
_BYTES_PER_VALUE = 1000  # in a step of the widest network, with room to spare
_LEAST_BATCH, _MOST_BATCH, _LEAST_STEPS = 2, 32, 400
_CORE_SECONDS_FOR_WIDTH = {32: 1000, 24: 200, 16: 0}
_WEIGHT_DECAY = 0.1
_LEAST_FOR_BFLOAT16 = 50_000  # values in a batch; with fewer, converting costs more than it saves


def make_plan(model: Any, train: Any, budget: Budget) -> tuple[Plan, Any] | None:
    """Return the plan and the data cut to it, or None if the samples are no labelled arrays."""
    dims, classes = model.config.dims, len(model.classes)
    cuttings = cuttings_of(train, dims)
    is_ours = bool(cuttings)
    if not (is_ours or model._left_open or budget.batch_size is None):
        return None
    is_open = is_ours and dims > 1 and all(each.is_open for each in cuttings)

    def recut(**changes: Any) -> Any:
        return joined([each.recut(**changes) for each in cuttings])

    def measured(data: Any) -> list[setup.Labelled]:
        return setup.labelled_samples(model, sample_pairs(data))

    trial = _patch(cuttings, model._has_position, is_thin=False)[0] if is_open else None
    samples = measured(recut(patch=trial) if trial else train)
    if not samples:
        return None
    if is_ours and (channels := len(samples[0].inputs)) != model.config.n_channels:
        raise DataError(
            f"The inputs have {channels} channels. Give the UNet n_channels={channels}."
        )
    width = setup.thickness(samples, classes)
    is_thin = width < _THIN
    structures = f"the thinnest class is {width:.0f} pixels wide"
    structures = structures if is_thin else "no class is thin"
    chosen: dict[str, Choice] = {}
    if is_open:
        patch, why = _patch(cuttings, model._has_position, is_thin=is_thin)
        chosen["patch"] = patch, why or structures
        samples = samples if patch == trial else measured(recut(patch=patch))
    size = setup.usual_size(samples)
    if is_ours and all(each.rare is None for each in cuttings):
        share = setup.class_shares(samples, classes).min(initial=1)
        is_cut = any(np.greater(each.space, size).any() for each in cuttings)
        is_rare = bool(is_cut and share < 1 / 3)
        chosen["rare"] = is_rare, f"{share:.0%} of patches hold the rarest class"
    if is_ours and dims == 2 and not model._has_position and all(e.augments for e in cuttings):
        chosen["zoom"] = not is_thin, structures
    changes = {name: value for name, (value, _) in chosen.items()}
    train = recut(**changes) if changes else train

    if budget.batch_size is None:
        shapes = {tuple(each.inputs.shape[1:]) for each in samples}
        shapes |= {each.shape for each in cuttings if not is_open}
        is_varied = is_thin or model._has_position
        chosen["batch_size"] = _batch_size(shapes, len(train), budget, is_varied)
    if model.config.scaling == "auto" and not model.input_scaling.is_settled:
        chosen["scaling"] = setup.choose_scaling(train, samples)
    if "depth" in model._left_open:
        chosen["depth"] = _depth(size, is_thin)
    if "width" in model._left_open:
        chosen["width"] = _width(budget)
    if "lovasz" in model._left_open:
        is_suited = classes == 2 and not is_thin
        chosen["lovasz"] = float(is_suited), structures if classes == 2 else "it is for two classes"
    if "weight_decay" in model._left_open:
        chosen["weight_decay"] = (
            _WEIGHT_DECAY,
            "it keeps a long run from learning its data by heart",
        )
    batch = (budget.batch_size or chosen["batch_size"][0]) * math.prod(size)
    if budget.bfloat16 and batch >= _LEAST_FOR_BFLOAT16 and model.livefit_precision():
        depth = chosen["depth"][0] if "depth" in chosen else model.config.depth
        is_alike = {each.inputs.shape[1:] for each in samples} == {tuple(size)}
        if is_ours and is_alike and _is_safe_in_bfloat16(model.config, depth, size):
            chosen["precision"] = "bf16-mixed", "this processor is quicker in it"
    values = {name: value for name, (value, _) in chosen.items()}
    return Plan(**values, reasons={name: why for name, (_, why) in chosen.items()}), train


def _patch(cuttings: Sequence[Cutting], has_position: bool, *, is_thin: bool) -> Choice:
    """Small sections stay whole. Of others, a thin class needs to see less than a thick one."""
    spaces = np.array([each.space for each in cuttings])
    usual, dims, time = np.median(spaces, 0).astype(int), spaces.shape[1], cuttings[0].time_axis
    if has_position:
        patch = np.minimum(usual, _TRACES)
        patch[time] = spaces[:, time].max()
        return tuple(patch.tolist()), "position=True needs whole traces"
    side = round(_SIDE[dims] * (1 if is_thin else _WIDE_VIEW[dims]))
    if usual.prod() <= 2 * _SIDE[dims] ** dims and (spaces == usual).all():
        return tuple(usual.tolist()), "the data is small enough to see whole"
    fitting = np.where((spaces == usual).all(0), usual, np.maximum(usual // 8 * 8, 1))
    return tuple(np.minimum(fitting, side).tolist()), ""


def _batch_size(
    shapes: set[tuple[int, ...]], samples: int, budget: Budget, is_varied: bool
) -> Choice:
    if len(shapes) > 1:
        return 1, "the samples differ in size"
    values = math.prod(shapes.pop())
    on_cpu = _CPU_BATCH * (1 if is_varied else _FEW_PER_SAMPLE)
    usual = round((_GPU_BATCH if budget.gpu else on_cpu) / values)
    limits = [
        (min(max(usual, 2 * _LEAST_BATCH), _MOST_BATCH), "that keeps the device busy"),
        (max(1, budget.memory // (values * _BYTES_PER_VALUE)), "no more fits in memory"),
        (samples, "there are no more samples"),
    ]
    if budget.epochs and not (budget.seconds or budget.steps):
        few = max(_LEAST_BATCH, samples * budget.epochs // _LEAST_STEPS)
        limits.append((few, "larger batches would leave too few steps"))
    return min(limits, key=lambda limit: limit[0])


def _depth(size: Sequence[int], is_thin: bool) -> Choice:
    """The coarsest level keeps four cells along a side, or two where the wide view matters."""
    side = math.prod(size) ** (1 / len(size))
    depth = min(max(int(math.log2(side / (4 if is_thin else 2))) - 1, 2), 4)
    return depth, f"its coarsest cells then suit patches of {' × '.join(map(str, size))}"


def _is_safe_in_bfloat16(config: Any, depth: int, size: Sequence[int]) -> bool:
    """On a level with fewer cells than axes along a side, oneDNN's gradients in it are garbage."""
    is_tried = config.dims > 1 and set(config.kernel) == {3} and set(config.stride) == {2}
    return is_tried and math.ceil(min(size) / 2 ** (depth + 1)) >= config.dims


def _width(budget: Budget) -> Choice:
    if budget.gpu:
        return max(_CORE_SECONDS_FOR_WIDTH), "a GPU trains it as quickly as a narrower one"
    if budget.seconds is None:
        return min(_CORE_SECONDS_FOR_WIDTH), "that is quick on a CPU, and max_time is not given"
    work = budget.seconds * budget.threads
    width = next(each for each, least in _CORE_SECONDS_FOR_WIDTH.items() if work >= least)
    return width, f"{budget.seconds:g} s on {budget.threads} CPU threads can train it"
