"""Averaging gradients through shared memory, for CPU ranks on one Linux machine.

Gloo hands each message from thread to thread, and when every core trains, each must wait for one.
"""

import mmap
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, final

import torch
from torch import Tensor
from torch.distributed import GradBucket
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.futures import Future

_BYTES_OF_ALL_RANKS = 2**25  # each rank reads them all, so the work grows with their number


@final
class SharedMean:
    """Each rank has a memory file that all read, and a pipe to each rank to say it is written.

    Neither has a name in a file system, so a killed rank leaves nothing behind.
    """

    def __init__(self, rank: int, size: int) -> None:
        self._rank, self._size = rank, size
        self._slot_bytes = _BYTES_OF_ALL_RANKS // size // mmap.PAGESIZE * mmap.PAGESIZE
        self._slots: list[Tensor] = []
        self._to_ranks: list[int] = []
        self._from_ranks: list[int] = []
        self._turn = 0

    def connect(self, gather: Callable[[Any], list[Any]]) -> bool:
        """Every rank calls it, and learns whether all could reach all."""
        offer = None
        with suppress(OSError, AttributeError):  # the latter where there are no memory files
            offer = self._offer()
        if not all(offers := gather(offer)):
            return False
        with suppress(OSError):
            for each in offers:
                self._accept(**each)
        return all(gather(len(self._from_ranks) == self._size))

    def fits(self, values: Tensor) -> bool:
        return not values.is_sparse and values.nbytes <= self._slot_bytes

    def average(self, values: Tensor) -> None:
        """In place. All ranks add in the same order, so they get the same bits."""
        self._turn = 1 - self._turn  # a slow rank may still be reading the other slot
        shares = [each[self._turn, : values.nbytes].view(values.dtype) for each in self._slots]
        torch.div(values, self._size, out=shares[self._rank])
        for pipe in self._to_ranks:
            os.write(pipe, b".")
        if not all(os.read(pipe, 1) for pipe in self._from_ranks):
            raise RuntimeError("Connection closed by another rank.")
        torch.add(shares[0], shares[1], out=values)
        for share in shares[2:]:
            values += share

    def _offer(self) -> dict[str, Any]:
        memory = os.memfd_create(name := f"livefit-{secrets.token_hex(8)}")
        os.ftruncate(memory, 2 * self._slot_bytes)
        # The reading ends stay open too, so that only a read finds that a rank has died.
        self._to_ranks = [os.pipe()[1] for _ in range(self._size)]
        return {"pid": os.getpid(), "name": name, "memory": memory, "pipes": self._to_ranks}

    def _accept(self, pid: int, name: str, memory: int, pipes: list[int]) -> None:
        files = Path(f"/proc/{pid}/fd")
        if name not in str((files / str(memory)).readlink()):
            return  # in another container, this number is another process
        with (files / str(memory)).open("r+b") as file:
            mapped = mmap.mmap(file.fileno(), 0)
        self._slots.append(torch.frombuffer(mapped, dtype=torch.uint8).view(2, -1))
        self._from_ranks.append(os.open(files / str(pipes[self._rank]), os.O_RDONLY))


@final
class DefaultHook:
    """DDP takes one hook for good. This one gives way to the user's, whenever that comes."""

    def __init__(self, shared: SharedMean) -> None:
        self._state: Any = shared
        self._hook: Callable[..., Future[Tensor]] = _average_bucket

    def attach(self, wrapped: Any) -> None:
        if not wrapped._comm_hooks:
            with suppress(RuntimeError):  # it has one of torch's built-in hooks
                wrapped.register_comm_hook(self, DefaultHook._call)
                wrapped.register_comm_hook = self._give_way

    def _give_way(self, state: Any, hook: Callable[..., Future[Tensor]]) -> None:
        self._state, self._hook = state, hook

    def _call(self, bucket: GradBucket) -> Future[Tensor]:
        return self._hook(self._state, bucket)


def _average_bucket(shared: SharedMean, bucket: GradBucket) -> Future[Tensor]:
    """Earlier buckets go through gloo, while the backward pass goes on."""
    gradients = bucket.buffer()
    if not bucket.is_last() or not shared.fits(gradients):
        return allreduce_hook(torch.distributed.group.WORLD, bucket)  # type: ignore[arg-type]
    shared.average(gradients)
    done: Future[Tensor] = Future()
    done.set_result(gradients)
    return done
