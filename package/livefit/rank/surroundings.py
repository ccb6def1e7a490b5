"""Carrying the state of the caller's process and trainer into a rank."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.backends import cudnn

from livefit.loading.seeding import RandomState, derive_seed, seed_all

_SEED_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")
_SETTINGS: dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]] = {
    "default_dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "matmul_precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    "deterministic": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    "anomalies": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    **{
        f"cudnn.{name}": (partial(getattr, cudnn, name), partial(setattr, cudnn, name))
        for name in ("enabled", "benchmark", "deterministic", "allow_tf32")
    },
}


def torch_settings() -> dict[str, Any]:
    settings = {}
    for name, (read, _) in _SETTINGS.items():
        with suppress(RuntimeError):  # torch has no answer once `fp32_precision` has been set
            settings[name] = read()
    return settings


def adopt_torch_settings(settings: dict[str, Any]) -> None:
    own = torch_settings()
    for name, value in settings.items():
        if own.get(name) != value:
            _SETTINGS[name][1](value)


class TrainerState(NamedTuple):
    """What a call of Lightning's trainer depends on, besides its arguments."""

    random: list[Any]
    variables: dict[str, str]
    progress: dict[str, Any]
    """The counters of the loops, after any earlier calls."""
    datamodule: Any
    """The data module of an earlier call, whose hooks Lightning goes on calling."""

    @staticmethod
    def describe(progress: dict[str, Any], datamodule: Any, *, gpu: bool) -> dict[str, Any]:
        """Return plain fields, so that a stored job does not name this class."""
        variables = {name: os.environ[name] for name in _SEED_VARIABLES if name in os.environ}
        try:
            random = RandomState.now(gpu=gpu and torch.cuda.is_available())
        except RuntimeError:  # CUDA may have failed in the caller alone
            random = RandomState.now()
        return TrainerState(random.plain(), variables, progress, datamodule)._asdict()

    def adopt_randomness(self, rank: int, *, gpu: bool) -> None:
        """Go on from the caller's random numbers. Under DDP, Lightning then applies any seed."""
        os.environ.update(self.variables)
        if gpu:
            torch.cuda.init()
        (state := RandomState(*self.random)).restore()
        seed = derive_seed(state.of_torch.numpy().tobytes().hex(), rank)
        if rank:  # as the processes of an unseeded program differ
            seed_all(seed)
        if gpu and state.of_cuda is None:  # the caller has no GPU
            torch.cuda.manual_seed(seed)
