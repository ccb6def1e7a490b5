"""`predict`: an array in, an array of the same layout out."""

import math
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
from torch import nn

from livefit.arrays.channels import Channels, open_input
from livefit.arrays.indexing import slabs
from livefit.arrays.lazy import Box, LazyArray
from livefit.arrays.numbers import check_choice
from livefit.arrays.opening import open_array
from livefit.arrays.sections import Sections
from livefit.arrays.summary import size_text
from livefit.arrays.writing.destination import Destination, destination_for
from livefit.arrays.writing.result import Result
from livefit.errors import DataError, OptionError
from livefit.files import PathLike, absolute
from livefit.hooks import call_hook
from livefit.models.compat import has_hooks
from livefit.models.model_file import load_model
from livefit.models.modes import evaluating
from livefit.prediction.planning import Wishes, plan
from livefit.prediction.predictor import Cores, Predictor, Values, read_window
from livefit.progress_bar import progress_bar
from livefit.rank.setup.crowding import yielding_to_other_processes

_WORTH_A_PROCESS = 2**18  # values; a CPU is done with fewer before a GPU has started
_SLAB_VALUES = 2**20


def predict(
    model: Any,
    array: Any,
    out: PathLike | None = None,
    tile: Sequence[int] | int | None = None,
    cluster: Any = None,
    *,
    overwrite: bool = False,
    progress: bool = True,
    output: str | None = None,
    mirror: bool = False,
    fill_gaps: bool | str = False,
) -> Any:
    """Run a model over an array of any size, a tile at a time.

    Args:
        model: A torch module, the path of a model file, or a run, whose best weights are used.
        array: The input, as an array or a path, or a list of paths for its channels.
        out: A file to stream the result to: `.npy`, `.zarr`, `.h5` or `.sgy`, which gets the
            input's headers. For images, a name without a suffix is a folder, with a PNG of classes
            or a TIFF of other values for each. For one image, it may be that file.
        tile: The tile size, as one number or one per axis. A `UNet`'s tiles join without seams. Any
            other model sees whole sections by default, or else overlapping tiles of exactly this
            size, which are blended.
        cluster: A cluster whose workers and GPUs share the work. By default, a built-in model
            takes the idle GPUs of the local cluster for a large array. Otherwise the work is done
            in this process, on the model's device.
        overwrite: Whether to replace an existing `out`.
        progress: Whether to show a progress bar.
        output: "raw", "classes", "probabilities" or "confidence", which is the highest
            probability. By default it is "classes" for a model that was given classes.
        mirror: Whether to average over mirror images. Time is never mirrored.
        fill_gaps: True gives the model's output at missing traces and NaN, and keeps the recorded
            samples as they are. "everywhere" gives its output at those too. A SEG-Y file gets the
            traces that it lacked.

    Returns:
        A NumPy array, or with `out` a lazy array of that file. It has the input's layout and the
        target's units. It is 0 at missing traces, and NaN where the input is not finite. In both
        those places, classes are 255, and a confidence or a probability is NaN. Probabilities
        have a channel for each class; as SEG-Y they are a list of arrays, one for each class.

    Example:
        >>> lf.predict(lf.UNet(width=2, depth=1), original).shape
        (10, 16, 32)
    """
    network, source = _network(model), open_input(array)
    if source.size == 0:
        raise DataError(f"There is nothing to predict: the array has shape {source.shape}.")
    if not isinstance(out, str | os.PathLike | None):
        raise OptionError(f"out must be a path, or None for an array, not a {type(out).__name__}.")
    destination = None
    if out is not None:
        destination = destination_for(out, source, overwrite, _files(model, array, source))
    for doubt in call_hook(network, "doubts", source, default=()):
        warnings.warn(doubt, stacklevel=2)
    check_choice("fill_gaps", fill_gaps, True, False, "everywhere")
    wishes, watch = Wishes(output, mirror, fill_gaps), _with_bar if progress else None
    with (
        _spreading(network, source, cluster) as spreader,
        _predicting(network, source, wishes, spreader, tile, watch) as result,
    ):
        if destination and destination.is_segy and output == "probabilities":
            return _write_each_class(result, destination.path, overwrite)
        return destination.write(result) if destination else _gathered(result)


def probabilities_of(network: nn.Module, values: Any, spreader: Any) -> Values:
    """Predict an array in memory, with no bar and no warning. Without a `spreader`, do it here."""
    with _predicting(network, open_array(values), Wishes("probabilities"), spreader) as result:
        return _gathered(result)


def write_classes(
    network: nn.Module,
    source: LazyArray,
    destination: Destination,
    names: list[str],
    report: Callable[[float], None],
    spreader: Any,
) -> LazyArray:
    """`report` gets the share that is done, and may raise to end it."""

    def reported(cores: Cores, count: int) -> Cores:
        for number, core in enumerate(cores, 1):
            report(number / count)
            yield core

    with (
        closing(spreader) if spreader else _spreading(network, source, None) as chosen,
        _predicting(network, source, Wishes("classes"), chosen, None, reported) as result,
    ):
        return destination.write(replace(result, classes=names))


@contextmanager
def _spreading(network: nn.Module, source: LazyArray, cluster: Any) -> Iterator[Any]:
    """Yield None if the work is to be done here. Another model may count on this process."""
    is_ours = type(network).__module__.startswith("livefit.") and not has_hooks(network)
    may_move = is_ours and not _is_on_gpu(network) and source.size >= _WORTH_A_PROCESS
    if cluster is None and not (may_move and "livefit.cluster.local" in sys.modules):
        yield None
        return
    from livefit.prediction.spreading import idle_gpus, spreader_on

    spreader = idle_gpus(network) if cluster is None else spreader_on(cluster)
    with closing(spreader) if spreader else nullcontext():
        yield spreader


@contextmanager
def _predicting(
    network: nn.Module,
    source: LazyArray,
    wishes: Wishes,
    spreader: Any,
    tile: Any = None,
    watch: Callable[[Cores, int], Cores] | None = None,
) -> Iterator[Result]:
    """`watch` gets the pieces with their count, and passes them on."""
    gpu = bool(spreader.places[0].gpu) if spreader else _is_on_gpu(network)
    predictor, sections = plan(network, source, tile, wishes, gpu=gpu)
    output, cores = predictor.decoding.output, spreader.cores if spreader else _predict_locally
    with (
        closing(cores(predictor, sections)) as made,
        closing(watch(made, len(predictor.tiling)) if watch else made) as shown,
    ):
        keeps = wishes.fill_gaps not in (False, "everywhere") and output == "raw"
        names = call_hook(network, "classes") if output in ("classes", "probabilities") else None
        given = _with_recorded(shown, sections) if keeps else shown
        yield replace(_in_layout(given, sections, predictor), classes=names)


def _is_on_gpu(network: nn.Module) -> bool:
    return any(not weight.is_cpu for weight in network.parameters())


def _network(model: Any) -> nn.Module:
    if isinstance(model, nn.Module):
        return model
    if isinstance(model, str | os.PathLike):
        if absolute(model).is_dir():
            raise OptionError(f"{model} is a folder. For a run, pass open_run({str(model)!r}).")
        return load_model(model)
    if hasattr(model, "model") and hasattr(model, "path"):
        return model.model("best")
    raise OptionError(
        f"predict needs a model, a model file or a run, but got a {type(model).__name__}. "
        'Pass a torch.nn.Module, such as run.model("best").'
    )


def _files(model: Any, array: Any, source: LazyArray) -> list[Path]:
    """Return input files that the array does not name: a model's, a memmap's, an xarray's."""
    names = [model, getattr(array, "filename", None)]
    names += [each.path for each in source.given] if isinstance(source, Channels) else []
    if isinstance(encoding := getattr(array, "encoding", None), dict):
        names.append(encoding.get("source"))
    return [absolute(name) for name in names if isinstance(name, str | os.PathLike)]


def _predict_locally(predictor: Predictor, sections: Sections) -> Cores:
    with yielding_to_other_processes():
        for piece in predictor.tiling:
            with evaluating(predictor.network):
                core = predictor(piece, read_window(sections, piece))
            yield piece, core


def _with_bar(cores: Cores, count: int) -> Cores:
    # A bar shown from another thread would appear under whichever cell is running.
    if count == 1 or threading.current_thread() is not threading.main_thread():
        yield from cores
        return
    with progress_bar(total=count, desc="Predicting", unit="tile", miniters=1) as bar:
        for core in cores:
            bar.update()
            yield core


def _with_recorded(cores: Cores, sections: Sections) -> Cores:
    for piece, core in cores:
        recorded = sections.read_once(piece.sections, piece.core)
        if recorded.shape != core.shape:
            raise OptionError(
                "fill_gaps=True keeps the recorded samples, but the model gives other channels "
                'than it takes. Pass fill_gaps="everywhere".'
            )
        is_missing = sections.gaps(piece.sections, piece.core) | ~np.isfinite(recorded)
        yield piece, np.where(is_missing, core, recorded)


def _in_layout(cores: Cores, sections: Sections, predictor: Predictor) -> Result:
    """Arrange results like the input, dropping the channel and section axes that it lacks.

    A result of several channels keeps both.
    """
    first, block_shape, decoding = next(cores), predictor.tiling.block_shape, predictor.decoding
    channels = first[1].shape[1]
    leading = 2 if channels > 1 else sections.leading

    def kept(sides: tuple[Any, ...]) -> tuple[Any, ...]:
        return sides[:leading] + sides[2:]

    def blocks() -> Iterable[tuple[Box, Values]]:
        for piece, core in chain([first], cores):
            core = decoding.in_gaps(core, sections.gaps(piece.sections, piece.core))
            box = (piece.sections, slice(0, channels), *piece.core)
            yield kept(box), core.reshape(kept(core.shape))

    shape = kept((sections.count, channels, *sections.space))
    block = kept((block_shape[0], channels, *block_shape[1:]))
    gaps = None if decoding.fills_gaps else sections.array.gaps
    if gaps is not None:
        gaps = sections.with_all_axes(gaps) if channels > 1 else gaps  # channels add axes
        gaps = np.broadcast_to(gaps.all(-1), shape[:-1])
    source, fills_gaps = sections.array, decoding.fills_gaps
    return Result(shape, block, blocks(), source, decoding.dtype, fills_gaps=fills_gaps, gaps=gaps)


def _gathered(result: Result) -> Values:
    needed = result.dtype.itemsize * math.prod(result.shape)
    available = psutil.virtual_memory().available
    if needed > available:
        raise DataError(
            f"The prediction takes {size_text(needed)}, but {size_text(available)} of memory are "
            'free. Stream it to a file, with out="prediction.npy".'
        )
    return result.fill(np.empty(result.shape, result.dtype))


def _write_each_class(result: Result, path: Path, overwrite: bool) -> list[LazyArray]:
    """SEG-Y takes a file for each class, such as `p-0-shale.sgy`. The model runs only once."""
    source, count = result.source, result.shape[1]
    names = [
        re.sub(r"[^\w-]+", "_", name)[:40] for name in result.classes or map(str, range(count))
    ]
    stems = [f"{path.stem}-{n}" + f"-{name}" * (name != str(n)) for n, name in enumerate(names)]
    files = [Destination(path.with_stem(stem), source, overwrite) for stem in stems]
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        whole = Destination(Path(folder, "all.npy"), source, False).write(result)
        shape = result.shape[:1] + result.shape[2:]
        lead = len(shape) - min(len(shape), source.ndim)  # the axis of sections that it lacks
        gaps = None if result.gaps is None else result.gaps[:, 0][(0,) * lead]

        def of_class(number: int) -> Result:
            boxes = slabs(shape, _SLAB_VALUES)
            parts = (
                (box, whole.read_once((box[0], slice(number, number + 1), *box[1:]))[:, 0])
                for box in boxes
            )
            blocks = ((box[lead:], part[(0,) * lead]) for box, part in parts)
            return replace(result, shape=shape[lead:], blocks=blocks, classes=None, gaps=gaps)

        return [file.write(of_class(number)) for number, file in enumerate(files)]
