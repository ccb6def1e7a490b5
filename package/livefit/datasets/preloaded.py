"""A dataset that is loaded into memory once, in parallel if asked."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing import current_process
from numbers import Integral
from pathlib import Path
from pickle import PicklingError
from types import GeneratorType
from typing import Any

import cloudpickle

from livefit.arrays.numbers import check_choice, plain, require
from livefit.datasets.base import IndexedDataset
from livefit.errors import DataError, MissingFileError, OptionError
from livefit.files import PathLike

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_BATCHES_PER_WORKER = 64  # sending a task costs as much as loading a small file


class AsyncDataset(IndexedDataset[Any]):
    """A dataset that is loaded into memory once, optionally in parallel.

    The list `data` holds the samples, in the order of the entries.

    Args:
        data_path: A folder, whose entries are sorted and taken without hidden ones, or a list.
        load_fn: The function that loads an entry, called as `load_fn(entry, **load_kwargs)`.
        mode: "append" makes each result one sample. "extend" makes each of its items one.
        num_workers: The number of new processes that load. 0 loads in this process, and None uses
            every core.
        verbose: Whether to show a progress bar.
        **load_kwargs: Further arguments for `load_fn`.

    Example:
        >>> np.save("sections.npy", original)
        >>> len(lf.AsyncDataset(["sections.npy"], np.load, mode="extend"))
        10
    """

    def __init__(
        self,
        data_path: PathLike | Iterable[Any],
        load_fn: Callable[..., Any],
        mode: str = "append",
        num_workers: int | None = 0,
        verbose: bool = False,
        **load_kwargs: Any,
    ) -> None:
        require(callable(load_fn), "load_fn", load_fn, "a function, such as np.load")
        check_choice("mode", mode, "append", "extend")
        is_count = isinstance(num_workers, Integral) and num_workers >= 0
        expected = "0 or more, or None for every core"
        require(is_count or num_workers is None, "num_workers", num_workers, expected)
        entries, load = _entries(data_path), partial(load_fn, **load_kwargs)
        self.data: list[Any] = []
        with ExitStack() as stack:
            fetches: Iterable[Callable[[], Any]] = (partial(load, entry) for entry in entries)
            # A Dask worker, where a pipeline's step runs, is a daemon and may have no children.
            if num_workers != 0 and not current_process().daemon:
                fetches = stack.enter_context(in_parallel(load, entries, plain(num_workers)))
            if verbose:
                from tqdm.auto import tqdm

                fetches = stack.enter_context(tqdm(fetches, "Loading", len(entries), unit="file"))
            for fetch, entry in zip(fetches, entries, strict=True):
                try:
                    self.data += _as_samples(fetch()) if mode == "extend" else [fetch()]
                except Exception as error:  # the user's function may raise anything
                    raise DataError(
                        f"Loading {entry!s:.500} failed with {type(error).__name__}: {error}\n"
                        "Fix it or load_fn, or pass a list without it."
                    ) from error

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> Any:
        return self.data[index]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} samples in memory>"


def _entries(data_path: Any) -> list[Any]:
    if not isinstance(data_path, str | os.PathLike):
        require(isinstance(data_path, Iterable), "data_path", data_path, "a folder or a list")
        entries = list(data_path)
        if not entries:
            raise DataError("data_path is an empty list. Check the search that it comes from.")
        return entries
    folder = Path(data_path).expanduser()
    if not folder.is_dir():
        raise MissingFileError(
            f"There is no folder {folder.absolute()}. Name a folder, or pass a list of files."
        )
    # Hidden entries are skipped, since Jupyter itself leaves .ipynb_checkpoints.
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    if not paths:
        raise DataError(f"The folder {folder.absolute()} is empty. Name the one with the data.")
    return list(map(str, paths)) if isinstance(data_path, str) else list(paths)


def _as_samples(result: Any) -> list[Any]:
    if isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable):
        raise TypeError(
            f"with mode='extend', load_fn returns a list of samples, not a {type(result).__name__}."
        )
    return list(result)


@contextmanager
def in_parallel(
    load: Callable[[Any], Any], entries: Sequence[Any], workers: int | None
) -> Iterator[list[Callable[[], Any]]]:
    """Yield, for each entry, a function that waits for its result.

    `joblib.Parallel` is avoided because its workers outlive the call, and would keep stale modules
    and a stale working directory.
    """
    from joblib import cpu_count
    from joblib.externals.loky import ProcessPoolExecutor

    try:
        cloudpickle.dumps(load)
    except (PicklingError, RuntimeError, TypeError, ValueError) as error:
        raise OptionError(
            f"load_fn cannot be sent to another process: {error}. Open files, locks and "
            "connections cannot be pickled: open them inside it, or pass num_workers=0."
        ) from error

    def start(count: int) -> Any:
        threads = str(max(1, cpu_count() // count))
        pools.append(ProcessPoolExecutor(count, env=dict.fromkeys(_THREAD_LIMITS, threads)))
        return pools[-1]

    def result(number: int) -> Any:
        future = futures[number // size]
        error = future.exception()
        if error is None or (size == 1 and not isinstance(error, BrokenExecutor)):
            return future.result()[number % size]
        # An error fails its whole batch, and a crash fails every batch. Retry one entry at a time
        # to find the one that caused it.
        pool = pools[1] if len(pools) > 1 else start(1)
        return pool.submit(task, [entries[number]]).result()[0]

    def task(batch: Sequence[Any]) -> list[Any]:
        """Load a batch. This is pickled by value, so a worker imports neither livefit nor torch."""
        lazy = (GeneratorType, map, zip)
        return [list(each) if isinstance(each, lazy) else each for each in map(load, batch)]

    count = min(int(workers or cpu_count()), len(entries))
    size = max(1, len(entries) // (count * _BATCHES_PER_WORKER))
    pools: list[Any] = []
    try:
        first = start(count)
        futures = [first.submit(task, entries[n : n + size]) for n in range(0, len(entries), size)]
        yield [partial(result, number) for number in range(len(entries))]
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=True)
