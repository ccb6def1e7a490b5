"""Which of a module's values can stand in for the original in another process."""

import datetime
import decimal
import fractions
import random
import re
import sys
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from enum import Enum
from functools import partial, reduce
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
import torch

_SIMPLE = (
    *(type(None), bool, int, float, complex, str, bytes, range, slice, re.Pattern),
    *(decimal.Decimal, fractions.Fraction, torch.dtype, torch.device, uuid.UUID),
    *(datetime.timedelta, datetime.datetime, datetime.date, datetime.time, datetime.timezone),
)
_STATEFUL = (bytearray, random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_ARRAYS = (np.ndarray, torch.Tensor, torch.nn.Parameter)
_SECRET = re.compile(
    "(^|_)(key|token|auth|url)$|secret|passw|authoriz|credential|webhook", re.IGNORECASE
)
_MOST_BYTES, _DEEPEST = 2**28, 8


def is_plain(value: Any, depth: int = 0) -> bool:
    """These are data, code that has a name, and callables made of both, such as a loss."""
    kind = type(value)
    if kind in (*_SIMPLE, *_STATEFUL) or issubclass(kind, PurePath | np.generic | np.dtype):
        return True
    if kind in _ARRAYS:
        return value.nbytes <= _MOST_BYTES and value.dtype != object
    if issubclass(kind, Enum):
        return _has_a_name(kind)
    if _is_code(value):
        return _has_a_name(value)
    parts = _parts(value) if depth < _DEEPEST else None
    return parts is not None and all(is_plain(each, depth + 1) for each in parts)


def is_simple(value: Any) -> bool:
    return type(value) in _SIMPLE


def _is_code(value: Any) -> bool:
    return issubclass(type(value), type | FunctionType | BuiltinFunctionType)


def is_secret(name: object, value: Any) -> bool:
    """A text that is named like a secret stays out of the run's folder."""
    return isinstance(value, str | bytes) and bool(_SECRET.search(str(name)))


def _parts(value: Any) -> list[Any] | None:
    kind = type(value)
    if kind in (list, set, frozenset, deque) or issubclass(kind, tuple):
        return list(value)
    if kind in (dict, OrderedDict, Counter, defaultdict):
        return [*value, *value.values(), getattr(value, "default_factory", None)]
    if kind is partial:
        return _unless_secret(value.keywords, value.func, *value.args)
    is_pythons = kind.__dictoffset__ and kind.__new__ is object.__new__
    return _unless_secret(vars(value), kind) if is_pythons and callable(value) else None


def has_plain_state(kind: type, state: dict[str, object]) -> bool:
    """Whether an object of this class, with these attributes, can be stored and made again."""
    return (parts := _unless_secret(state, kind)) is not None and is_plain(parts)


def _unless_secret(named: dict[str, object], *others: Any) -> list[Any] | None:
    return None if any(is_secret(*each) for each in named.items()) else [*named.values(), *others]


def _has_a_name(code: Any) -> bool:
    """Whether a rank finds it by its name, or it travels with the script's own definitions."""
    if isinstance(code, BuiltinFunctionType):
        return code.__self__ is None or isinstance(code.__self__, type(sys))
    home = sys.modules.get(code.__module__)
    found = reduce(
        lambda owner, name: getattr(owner, name, None), code.__qualname__.split("."), home
    )
    return found is code or code.__module__ == "__main__"
