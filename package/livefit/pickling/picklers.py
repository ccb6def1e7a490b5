"""One pickler and one unpickler, for jobs, predictions, callbacks and a pipeline's steps."""

import marshal
import operator
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from io import BytesIO
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from livefit.pickling import compat

CANNOT_PICKLE = (pickle.PicklingError, OSError)
Definitions = dict[tuple[str, str], Any]
"""Classes and functions that travelled by value, by their module and name."""


def _nothing(_item: Any) -> None:
    return None


class Pickler(cloudpickle.Pickler):
    """Each of its functions may return None, to leave an item to cloudpickle.

    `refer` gives a key to store in place of an item, `reduce` acts as the item's `__reduce__`,
    and `by_value` says whether a module's code travels too, since the reader cannot import it.
    """

    def __init__(
        self,
        file: IO[bytes],
        *,
        refer: Callable[[Any], Any] = _nothing,
        reduce: Callable[[Any], Any] = _nothing,
        by_value: Callable[[ModuleType], bool | None] = _nothing,
    ) -> None:
        self._refer, self._reduce, self._by_value = refer, reduce, by_value
        self._registered: list[ModuleType] = []
        self._storages: dict[Any, Any] = {}
        self.codes: list[CodeType] = []
        """The code of every function that travels by value."""
        self.met: dict[Any, None] = {}
        """The classes, functions and modules that were met, in their order."""
        super().__init__(file)

    def dump(self, content: Any) -> None:
        """Raise a `PicklingError`, or the `OSError` of the file."""
        try:
            super().dump(content)
        except (OSError, pickle.PicklingError):
            raise
        except Exception as error:  # an object's own code may raise anything
            raise pickle.PicklingError(str(error)) from error
        finally:
            while self._registered:
                cloudpickle.unregister_pickle_by_value(self._registered.pop())

    def persistent_id(self, item: Any) -> Any:
        return self._refer(item)

    def reducer_override(self, item: Any) -> Any:
        if reduced := self._reduce(item) or compat.reduce_foreign(item):
            return reduced
        if (memory := compat.memory_of(item)) is not None:
            first = self._storages.setdefault(memory, item)
            return NotImplemented if first is item else (operator.getitem, ((first,), 0))
        if isinstance(item, CodeType):  # cloudpickle would drop the file's name from tracebacks
            self.codes.append(item)
            return marshal.loads, (marshal.dumps(item),)
        if isinstance(item, type | FunctionType | ModuleType):
            self.met[item] = None
            name = item.__name__ if isinstance(item, ModuleType) else str(item.__module__)
            is_new = name != "__main__" and name not in cloudpickle.list_registry_pickle_by_value()
            if is_new and (module := sys.modules.get(name)) and self._by_value(module):
                cloudpickle.register_pickle_by_value(module)
                self._registered.append(module)
            if type(item) is not ModuleType and sys.modules.get(name) is item:
                return import_module, (name,)  # such as torch.backends.cudnn, of a class of its own
        return super().reducer_override(item)


class Unpickler(pickle.Unpickler):
    """`resolve` undoes a pickler's `refer`, and `fallback` gives what no import finds.

    `rename` gives the module to import in place of the one that the pickle names.

    With a `device`, tensors that were on any GPU come onto that device, and the classes that this
    process has defined itself stay as they are. Those are `live`, or else all that it has now.
    """

    def __init__(
        self,
        file: IO[bytes],
        *,
        resolve: Callable[[Any], Any] | None = None,
        fallback: Callable[[], Definitions] = dict,
        rename: Callable[[str], str] = str,
        device: str | None = None,
        live: set[type] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(file, **options)
        if resolve:
            self.persistent_load = resolve  # type: ignore[method-assign]
        self._fallback, self._rename, self._device = fallback, rename, device
        self._live = live if live is not None else compat.live_classes() if device else set()
        self.definitions: Definitions = {}
        self.functions: list[FunctionType] = []
        """All that travelled by value, also methods and lambdas."""

    def find_class(self, module: str, name: str) -> Any:
        if self._device and (module, name) == compat.STORAGE_LOADER:
            return self._load_storage
        try:
            found = super().find_class(self._rename(module), name)
        except (ImportError, AttributeError):
            if (module, name) not in self._fallback():
                raise
            return self._fallback()[module, name]
        return partial(self._fill_in, found) if compat.fills_in_definition(module, name) else found

    def _fill_in(self, fill: Any, definition: Any, state: Any) -> None:
        # A notebook's class comes back as itself, and copies of its methods would lose its globals.
        if definition not in self._live:
            fill(definition, state)
        self.definitions[definition.__module__, definition.__qualname__] = definition
        if isinstance(definition, FunctionType):
            self.functions.append(definition)

    def _load_storage(self, content: bytes) -> Any:
        import torch

        device = torch.device(str(self._device))

        def place(storage: Any, origin: str) -> Any:
            stays = origin == "cpu" or device.type != "cuda"
            return storage if stays else storage.cuda(device.index or 0)

        return torch.load(BytesIO(content), place, weights_only=False)


def dumps(content: Any, **options: Any) -> bytes:
    Pickler(file := BytesIO(), **options).dump(content)
    return file.getvalue()


def dumps_or_none(content: Any, **options: Any) -> bytes | None:
    try:
        return dumps(content, **options)
    except CANNOT_PICKLE:
        return None


def dumps_error(error: BaseException, **options: Any) -> bytes | None:
    """Return None unless it can be rebuilt too, as one with a constructor of its own may not."""
    content = dumps_or_none(error, **options)
    if content is None or loads_error(content, device="cpu", resolve=str) is None:
        return None
    return content


def loads_error(content: bytes, **options: Any) -> BaseException | None:
    """Return None if this process cannot rebuild it."""
    with suppress(Exception):  # its constructor may raise anything
        return loads(content, **options).with_traceback(None)
    return None


def loads(content: Any, **options: Any) -> Any:
    return Unpickler(BytesIO(content), **options).load()
