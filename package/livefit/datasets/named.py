"""DASF's dataset classes, which have a name and a `load` step, and read files with `open_array`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from livefit.arrays.lazy import LazyArray
from livefit.arrays.opening import open_array
from livefit.datasets.base import IndexedDataset
from livefit.errors import DataError, OptionError
from livefit.files import PathLike

# Samples are read on the CPU, and moved to the GPU a batch at a time.
_LOADERS = ("_lazy_load_cpu", "_load_cpu", "_lazy_load_gpu", "_load_gpu")


class Dataset(IndexedDataset[Any]):
    """A base class for your own datasets. A subclass need not call `super().__init__`.

    Define `__len__` and `__getitem__`, or set `self._data`. Put work that should be deferred in
    `load`. A pipeline calls it as a step, and a trainer calls it if it has not been called yet.

    Args:
        name: A label for the dataset, kept as `self._name`.
        download: Whether to fetch the files. True needs a subclass that defines `download`.
        root: The path of the data, kept as `self._root`.

    Example:
        >>> class Squares(lf.Dataset):
        ...     def load(self):
        ...         self._data = [n * n for n in range(4)]
        >>> Squares()[3]
        9
    """

    _name: str | None = None
    _root: PathLike | None = None
    _download = False
    _data: Any = None
    _load_was_called = _is_loading = False

    def __init__(
        self, name: str | None = None, download: bool = False, root: PathLike | None = None
    ) -> None:
        self._name, self._download, self._root = name, download, root
        self.download()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "load" in vars(cls):
            cls.load = _recording_the_call(cls.load)  # type: ignore[method-assign]

    def download(self) -> None:
        """Fetch the files if `self._download` is set. Subclasses define it; `__init__` calls it."""
        if self._download:
            raise OptionError(
                f"download=True, but {type(self).__name__} has nowhere to download from. "
                "Pass root= with the path of a file, or define download() in a subclass."
            )

    def load(self) -> Any:
        """Load the data, by calling the first loader method that the class defines.

        The order is `_lazy_load_cpu`, `_load_cpu`, `_lazy_load_gpu` and `_load_gpu`, and a
        subclass's methods come before those of its bases.

        Returns:
            The loader's result, or the dataset itself if there is none.
        """
        defined = (name for each in type(self).__mro__ for name in _LOADERS if name in vars(each))
        loader = next(defined, None)
        if loader is None or self._is_loading:  # a loader may itself call `load`
            return self
        self._is_loading = True
        try:
            result = getattr(self, loader)()
        finally:
            self._is_loading = False
        self._load_was_called = True
        return self if result is None else result

    def __len__(self) -> int:
        if self._data is None:  # a dataset made of equally long datasets has their length
            self.livefit_load()
            lengths = {len(part) for part in vars(self).values() if isinstance(part, Dataset)}
            if len(lengths) > 1 and self._data is None:
                raise DataError(
                    f"{type(self).__name__} holds datasets of different lengths, "
                    f"{sorted(lengths)}. Check that they belong together, or define __len__."
                )
            if lengths and self._data is None:
                return lengths.pop()
        return len(self._content)

    def __getitem__(self, index: Any) -> Any:
        return self._content[index]

    @property
    def _content(self) -> Any:
        if self._data is None:
            self.livefit_load()
        if self._data is None:
            raise DataError(
                f"{type(self).__name__} has no data. Give it a file as root=, or define __len__ "
                "and __getitem__, or set self._data in load()."
            )
        return self._data

    def livefit_load(self) -> None:
        if not self._load_was_called and not self._is_loading:
            self.load()


def _recording_the_call(load: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `load` to record that it has run, since calling it twice may not be safe."""

    @wraps(load)
    def noted(self: Any, *args: Any, **options: Any) -> Any:
        is_loaded = self._load_was_called
        self._load_was_called = True  # `load` may call `len(self)`
        try:
            result = load(self, *args, **options)
            is_loaded = True
            return result
        finally:
            self._load_was_called = is_loaded

    return noted


class DatasetArray(NDArrayOperatorsMixin, Dataset):
    """An array in a file, as a dataset. Indexing reads only that part, as a NumPy array.

    Arithmetic and NumPy's functions and methods read the whole array.

    Args:
        name: A label for the dataset.
        download: Whether to fetch the file. True needs a subclass that defines `download`.
        root: The path of any file that `open_array` reads.
        chunks: Accepted for compatibility with DASF. It has no effect.

    Example:
        >>> np.save("amplitudes.npy", original)
        >>> lf.DatasetArray("survey", root="amplitudes.npy")[0].shape
        (16, 32)
    """

    _chunks: Any = "auto"
    _key: str | None = None
    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    def __init__(
        self,
        name: str,
        download: bool = False,
        root: PathLike | None = None,
        chunks: Any = "auto",
    ) -> None:
        self._chunks = chunks
        super().__init__(name, download, root)
        if root is not None:  # opening reads no samples, and a wrong path is reported at once
            self._data = open_array(root, self._key)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(self._content.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of the values."""
        return self._content.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return int(self._content.size)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._content, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, DatasetArray) for each in options.get("out", ())):
            del options["out"]  # `data += 1` gives a new array, and the file stays as it is
        arrays = [np.asarray(x) if isinstance(x, DatasetArray) else x for x in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if callable(getattr(np.ndarray, name)):  # not read until it is called
            return lambda *args, **options: getattr(np.asarray(self), name)(*args, **options)
        return getattr(np.asarray(self), name)

    def __repr__(self) -> str:
        content = "no data yet" if self._data is None else repr(self._data).strip("<>")
        return f"<{type(self).__name__} {self._name!r}: {content}>"

    @property
    def _array(self) -> LazyArray:
        return open_array(self._content)

    def _load_cpu(self) -> Self:
        if self._data is None and self._root is not None:
            self._data = open_array(self._root, self._key)
        return self

    _lazy_load_cpu = _load_gpu = _lazy_load_gpu = _load_cpu


class DatasetZarr(DatasetArray):
    """A Zarr array, as a `DatasetArray`.

    Args:
        name: A label for the dataset.
        download: Whether to fetch the store. True needs a subclass that defines `download`.
        root: The store's path. In a group of several arrays, name one's folder, as in "a.zarr/x".
        backend: Must be None, since samples are read on the CPU.
        chunks: Accepted for compatibility with DASF. It has no effect.

    Example:
        >>> import zarr
        >>> zarr.save_array("survey.zarr", original)
        >>> lf.DatasetZarr("survey", root="survey.zarr").shape
        (10, 16, 32)
    """

    def __init__(
        self,
        name: str,
        download: bool = False,
        root: PathLike | None = None,
        backend: str | None = None,
        chunks: Any = None,
    ) -> None:
        if backend is not None:
            raise OptionError(
                f"backend={backend!r} is not supported: samples are read on the CPU. Leave it out."
            )
        super().__init__(name, download, root, chunks)


class DatasetHDF5(DatasetArray):
    """An array in an HDF5 file, as a `DatasetArray`.

    Args:
        name: A label for the dataset.
        download: Whether to fetch the file. True needs a subclass that defines `download`.
        root: The file's path.
        chunks: Accepted for compatibility with DASF. It has no effect.
        dataset_path: The array's path within the file. A file with one array needs none.

    Example:
        >>> import h5py
        >>> with h5py.File("survey.h5", "w") as file:
        ...     file["amplitudes"] = original
        >>> lf.DatasetHDF5("survey", root="survey.h5", dataset_path="amplitudes").shape
        (10, 16, 32)
    """

    def __init__(
        self,
        name: str,
        download: bool = False,
        root: PathLike | None = None,
        chunks: Any = "auto",
        dataset_path: str | None = None,
    ) -> None:
        self._key = dataset_path
        super().__init__(name, download, root, chunks)
