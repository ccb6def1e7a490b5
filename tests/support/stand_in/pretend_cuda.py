"""A pretend CUDA device that computes on the CPU, so that real ranks can train on it.

It marks storages as the device's, refuses to mix them with the host's, and notes in `WAITS` each
place where the host would have to wait for a real one. Its graphs repeat the recorded operations on
the same memory, and run no Python. It has no asynchrony, no memory limit and no NCCL, so it proves
nothing about real graphs, memory or speed.
"""

import os
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch import Tensor
from torch._C import DisableTorchFunction
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

WAITS = Counter()
"""By the file and the line that caused them."""
REPLAYS = []

_DEVICE = torch.device("cuda", 0)
_READING = {
    *("item", "tolist", "__bool__", "__float__", "__int__", "__index__", "__contains__"),
    *("__format__", "__repr__", "equal", "allclose"),
    *("nonzero", "unique", "bincount", "masked_select"),  # the values decide the result's shape
}
_ANY_DEVICES = (
    *("_foreach", "_fused", "__reduce", "__deepcopy", "__set", "set_", "_has_compatible"),
    *("view_as", "expand_as", "reshape_as", "is_same_size", "result_type", "broadcast_tensors"),
    *("backward", "grad", "register_hook"),
)
_DRAWING = ("rand", "dropout", "normal", "uniform", "bernoulli")
_LIBRARIES = ("/torch/", "/lightning_utilities/", __file__)
_driver = SimpleNamespace(started_in=None, capture=None, generator=torch.Generator())


def _memory(tensor):
    with DisableTorchFunction():
        is_plain = tensor.layout == torch.strided and not torch.nn.parameter.is_lazy(tensor)
        return tensor.untyped_storage() if is_plain else SimpleNamespace()


def _is_there(tensor):
    return getattr(_memory(tensor), "is_on_device", False)


def _tensors(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, Tensor)]


def _put_there(results, unless=()):
    for memory in map(_memory, _tensors(results)):
        if not any(memory is each for each in unless):
            memory.is_on_device = True
    return results


def _wait():
    if threading.current_thread().name.startswith("livefit-"):  # it holds up no step
        return
    if _driver.capture:
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
    frame = sys._getframe(1)
    while frame.f_back and any(each in frame.f_code.co_filename for each in _LIBRARIES):
        frame = frame.f_back
    WAITS[frame.f_code.co_filename, frame.f_lineno] += 1


def _start():
    if _driver.started_in not in (None, os.getpid()):
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
    if not torch.cuda.device_count():
        raise RuntimeError("No CUDA GPUs are available")
    _driver.started_in = os.getpid()


def _names_cuda(device):
    return isinstance(device, int) or (device is not None and torch.device(device).type == "cuda")


@contextmanager
def _drawing():
    hosts = torch.default_generator.get_state()
    torch.default_generator.set_state(_driver.generator.get_state())
    try:
        yield
    finally:
        _driver.generator.set_state(torch.default_generator.get_state())
        torch.default_generator.set_state(hosts)


def _moved(tensor, there, dtype=None, non_blocking=False, memory_format=None, copy=False):
    crosses = there != _is_there(tensor)
    if there:
        _start()
    # Only pinned memory is copied in the background.
    if crosses and not (non_blocking and (not there or hasattr(_memory(tensor), "is_pinned_"))):
        _wait()
    layout = {"memory_format": memory_format} if memory_format else {}
    result = tensor.to(dtype or tensor.dtype, copy=copy or crosses, **layout)
    return _put_there(result) if there else result


def _to(tensor, *given, copy=False, **named):
    device, *how = torch._C._nn._parse_to(*given[:3], **named)
    if device is not None and device.type == "meta":
        return tensor.to(*given, **named)
    like = given[0] if given and isinstance(given[0], Tensor) else None if device else tensor
    there = _names_cuda(device) if like is None else _is_there(like)
    return _moved(tensor, there, *how, copy=copy or any(given[3:]))


def _pinned(tensor):
    if _is_there(tensor):
        raise RuntimeError("cannot pin 'torch.cuda.FloatTensor' only dense CPU tensors can be")
    _memory(result := tensor.clone()).is_pinned_ = True
    return result


_METHODS = {
    Tensor.to: _to,
    Tensor.cuda: lambda tensor, device=0, **named: _moved(tensor, True, **named),
    Tensor.cpu: lambda tensor: _moved(tensor, False),
    Tensor.type_as: lambda tensor, like: _moved(tensor, _is_there(like), like.dtype),
    Tensor.pin_memory: _pinned,
    Tensor.is_pinned: lambda tensor: hasattr(_memory(tensor), "is_pinned_"),
}


class _Device(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        named, name = kwargs or {}, getattr(func, "__name__", "")
        if func in _METHODS:
            return _METHODS[func](*args, **named)
        if name == "__get__":
            return _attribute(func, args[0])
        if name in ("_parse_to", "device"):
            return func(*args, **named)
        inputs = _tensors((args, named))
        hosts = [each for each in inputs if not _is_there(each)]
        is_made_there = _names_cuda(named.get("device"))
        if is_made_there:
            _start()
            named = named | {"device": "cpu"}
            if name in ("tensor", "as_tensor") and len(hosts) == len(inputs):
                return _moved(func(*args, **named), True)
        elif named.get("device") is not None or len(hosts) == len(inputs):
            return func(*args, **named)
        else:
            _check(name, args, named, hosts)
        with _drawing() if any(each in name for each in _DRAWING) else nullcontext():
            result = func(*args, **named)
        is_hosts = name == "__getitem__" and not _is_there(args[0])
        return result if is_hosts else _put_there(result, unless=list(map(_memory, hosts)))


def _attribute(getter, tensor):
    name, value = getattr(getter.__self__, "__name__", ""), getter(tensor)
    if name not in ("device", "is_cuda", "is_cpu", "grad") or not _is_there(tensor):
        return value
    return {"device": _DEVICE, "is_cuda": True, "is_cpu": False}.get(name, _put_there(value))


def _check(name, args, named, hosts):
    if name in ("numpy", "__array__") and not named.get("force"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu()")
    if name in ("__getitem__", "__setitem__"):
        indices = _tensors(args[1])
        if not _is_there(args[0]) and any(_is_there(each) and each.ndim for each in indices):
            raise RuntimeError("indices should be either on cpu or on the same device")
        if any(each.dtype == torch.bool or not _is_there(each) for each in indices):
            _wait()
    elif name in _READING or name == "numpy" or (name == "copy_" and hosts):
        _wait()
    elif not name.startswith(_ANY_DEVICES):
        is_changed = name.endswith("_") and not name.startswith("__")
        for each in hosts:
            if each.ndim or name in ("cat", "stack") or (is_changed and each is args[0]):
                raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")


class _Graph(TorchDispatchMode):
    """As on a real device, capturing changes no tensor that was there before."""

    def __init__(self):
        super().__init__()
        self._operations, self._before = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._local_scalar_dense.default and _is_there(args[0]):
            _wait()
        named = kwargs or {}
        given = (
            dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | named
        )
        for each in func._schema.arguments:
            # Batch norm changes its statistics without declaring it.
            if (each.alias_info and each.alias_info.is_write) or each.name.startswith("running"):
                self._before += [(e, e.clone()) for e in _tensors(given.get(each.name))]
        results = func(*args, **named)
        if not func.is_view and func.namespace == "aten":
            self._operations.append((func, args, named, results))
        return results

    @contextmanager
    def capturing(self):
        random, _driver.capture = _driver.generator.get_state(), self
        try:
            with self:
                yield
        finally:
            _driver.capture = None
            _driver.generator.set_state(random)
            with DisableTorchFunction():
                for tensor, before in reversed(self._before):
                    tensor.data.copy_(before)

    def replay(self):
        REPLAYS.append(len(self._operations))
        with DisableTorchFunction(), torch.no_grad(), _drawing():
            for func, args, named, results in self._operations:
                fresh = _tensors(func(*args, **named))
                for old, new in zip(_tensors(results), fresh, strict=True):
                    old.data.copy_(new)


class _Event:
    def __init__(self, **options):
        self._time = 0

    def record(self, stream=None):
        self._time = time.perf_counter()

    def query(self):
        return True

    def synchronize(self):
        _wait()

    def elapsed_time(self, later):
        return 1000 * (later._time - self._time)


def _after_start(function):
    return lambda *args, **named: (_start(), function(*args))[1]


def _storage_there(storage, *args, **named):
    _start()
    getattr(copy := storage.clone(), "_untyped_storage", copy).is_on_device = True
    return copy


def install(visible, properties):
    """`visible` lists this process's cards, and `properties` describes one."""

    def nothing(*args, **named):
        return None

    def seed(number):
        _driver.generator.manual_seed(number)

    stream = SimpleNamespace(wait_stream=nothing, record_event=_Event)
    replaced = {
        "is_available": lambda: bool(visible()),
        "device_count": lambda: len(visible()),
        "init": _start,
        "is_initialized": lambda: _driver.started_in == os.getpid(),
        "set_device": _after_start(nothing),
        "current_device": _after_start(lambda: 0),
        "get_device_properties": _after_start(lambda *_: properties(0)),
        "get_device_name": _after_start(lambda *_: properties(0).name),
        "get_device_capability": _after_start(lambda *_: (properties(0).major, 0)),
        "mem_get_info": _after_start(lambda *_: (2**36, 2**36)),
        "is_bf16_supported": lambda including_emulation=True: True,
        "synchronize": lambda *_: _wait(),
        "empty_cache": nothing,
        "manual_seed": seed,
        "manual_seed_all": seed,
        "get_rng_state": _after_start(lambda *_: _driver.generator.get_state()),
        "set_rng_state": lambda state, *_: _driver.generator.set_state(state),
        "get_rng_state_all": lambda: [_driver.generator.get_state() for _ in visible()],
        "set_rng_state_all": lambda states: list(map(_driver.generator.set_state, states)),
        "Event": _Event,
        "Stream": lambda: stream,
        "current_stream": lambda *_: stream,
        "set_stream": nothing,
        "get_sync_debug_mode": nothing,
        "set_sync_debug_mode": nothing,
        "CUDAGraph": _Graph,
        "graph": lambda graph, **options: graph.capturing(),
        "is_current_stream_capturing": lambda: _driver.capture is not None,
    }
    vars(torch.cuda).update(replaced)
    torch.cuda.amp.common.amp_definitely_not_available = lambda: False
    begin_autocast, begin_thread = torch.autocast.__init__, threading.Thread._bootstrap_inner

    def autocast(self, device_type, dtype=None, *args, **named):
        where = ("cpu", dtype or torch.float16) if device_type == "cuda" else (device_type, dtype)
        begin_autocast(self, *where, *args, **named)

    def in_thread(self):
        with _Device():
            begin_thread(self)

    def by_device(lists, *options, group=torch._C._group_tensors_by_device_and_dtype):
        groups = group(lists, *options).items()
        return {(each[0][0][0].device, dtype): each for (_, dtype), each in groups}

    torch._C._group_tensors_by_device_and_dtype = by_device
    torch.autocast.__init__, threading.Thread._bootstrap_inner = autocast, in_thread
    torch.UntypedStorage.cuda = _storage_there
    torch.serialization.register_package(
        1,
        lambda storage: "cuda:0" if getattr(storage, "is_on_device", False) else None,
        lambda storage, place: _storage_there(storage) if place.startswith("cuda") else None,
    )
    _Device().__enter__()
