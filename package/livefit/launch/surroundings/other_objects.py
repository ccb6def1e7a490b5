"""A module's objects that are no plain values, such as a tokenizer, a table or a console."""

import os
import re
import zlib
from contextlib import suppress
from io import BytesIO
from pickle import PicklingError
from typing import Any, NamedTuple

import numpy as np
import torch

from livefit.launch.surroundings.plain_values import is_secret
from livefit.pickling.picklers import CANNOT_PICKLE, Pickler

_MOST_BYTES = 2**24
_PASSWORD_IN_URL = re.compile(r"://[^/\s:]+:[^/\s@]+@")


class Described(NamedTuple):
    """Without `content`, a rank can only tell whether its own object is another."""

    fingerprint: int
    content: bytes | None = None
    is_resource: bool = False
    """Whether it cannot be pickled at all, like a file or a lock. Each process has its own."""


class _NotToStoreError(PicklingError):
    """It holds a secret, or is too large."""


class _Bounded(BytesIO):
    def write(self, content: Any) -> int:
        if self.tell() + memoryview(content).nbytes > _MOST_BYTES:
            raise _NotToStoreError
        return super().write(content)


def describe_object(value: Any) -> Described:
    secrets = {each for name, each in os.environ.items() if is_secret(name, each) and len(each) > 7}

    def refuse_secrets(item: Any) -> None:
        is_text = isinstance(item, str) and (item in secrets or _PASSWORD_IN_URL.search(item))
        if is_text or (isinstance(item, dict) and any(is_secret(*e) for e in dict.items(item))):
            raise _NotToStoreError
        if torch.is_tensor(item) and item.nbytes > _MOST_BYTES:  # torch would copy it first
            raise _NotToStoreError

    try:
        Pickler(file := _Bounded(), refer=refuse_secrets).dump(value)
    except CANNOT_PICKLE as error:
        return Described(fingerprint(value), None, not isinstance(error, _NotToStoreError))
    return Described(zlib.crc32(content := file.getvalue()), content)


def fingerprint(value: Any) -> int:
    """Digest how a value prints, or an array's numbers. That stores none of its content."""
    if type(value) in (np.ndarray, torch.Tensor, torch.nn.Parameter) and value.dtype != object:
        if torch.is_tensor(value):
            value = value.detach().cpu().flatten().view(torch.uint8)
        return zlib.crc32(np.ascontiguousarray(value).view(np.uint8).data)
    text = type(value).__qualname__
    with suppress(Exception):  # a user's __repr__ may raise anything
        text += re.sub(r"0x[0-9a-f]+|\d{9,}", "", repr(value))  # without addresses
    return zlib.crc32(text.encode(errors="replace"))
