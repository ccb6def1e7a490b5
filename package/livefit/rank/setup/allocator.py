"""Keeping the memory that a step frees, so that the next step need not fault it in again."""

import ctypes
from contextlib import suppress

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for these options
_KEPT_BYTES, _LARGEST_KEPT_BLOCK = 2**28, 2**25


def keep_freed_memory() -> None:
    with suppress(AttributeError):  # not glibc
        set_option = ctypes.CDLL(None).mallopt
        set_option(_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)
        set_option(_TRIM_THRESHOLD, _KEPT_BYTES)
