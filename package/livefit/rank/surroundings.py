"""Carrying the state of the caller's process and trainer into a rank."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from operator import attrgetter
from typing import Any, TypedDict

import torch
from torch import backends

from livefit.loading.seeding import RandomState, derive_seed, seed_all
from livefit.rank.compat.lightning_internals import Progress, progress_of

_SEED_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")
_Setting = tuple[Callable[[], Any], Callable[[Any], Any]]
# Later ones overrule earlier ones, as the precision of one operation does that of all.
_ATTRIBUTES = (
    *(f"cudnn.{name}" for name in ("enabled", "benchmark", "deterministic", "allow_tf32")),
    *("cudnn.benchmark_limit", "mkldnn.enabled", "mkldnn.deterministic"),
    *(f"cuda.matmul.allow_{kind}_reduced_precision_reduction" for kind in ("fp16", "bf16")),
    "cuda.matmul.allow_fp16_accumulation",
    *("fp32_precision", "cudnn.fp32_precision", "cuda.matmul.fp32_precision"),
    *(f"cudnn.{kind}.fp32_precision" for kind in ("conv", "rnn")),
    *(f"mkldnn.{kind}.fp32_precision" for kind in ("matmul", "conv", "rnn")),
)


def _attribute(path: str) -> _Setting:
    *owners, name = path.split(".")

    def put(value: Any) -> None:
        setattr(reduce(getattr, owners, backends), name, value)

    return partial(attrgetter(path), backends), put


_SETTINGS: dict[str, _Setting] = {
    "default_dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "matmul_precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    "deterministic": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    "anomalies": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "attention.fast_path": (backends.mha.get_fastpath_enabled, backends.mha.set_fastpath_enabled),
    "attention.low_precision": (
        backends.cuda.fp16_bf16_reduction_math_sdp_allowed,
        backends.cuda.allow_fp16_bf16_reduction_math_sdp,
    ),
    **{
        f"attention.{kind}": (
            getattr(backends.cuda, f"{kind}_sdp_enabled"),
            getattr(backends.cuda, f"enable_{kind}_sdp"),
        )
        for kind in ("flash", "mem_efficient", "math", "cudnn")
    },
    **{path: _attribute(path) for path in _ATTRIBUTES},
}


def torch_settings() -> dict[str, object]:
    return {name: value for name in _SETTINGS if (value := _read(name)) is not None}


def adopt_torch_settings(settings: dict[str, object]) -> None:
    for name, value in settings.items():
        if _read(name) != value:
            with suppress(AttributeError):  # this torch is older than the caller's
                _SETTINGS[name][1](value)


def _read(name: str) -> Any:
    # The older switches have no answer once `fp32_precision` has been set.
    with suppress(RuntimeError, AttributeError):
        return _SETTINGS[name][0]()
    return None


class TrainerState(TypedDict):
    """What a call of Lightning's trainer depends on, besides its arguments."""

    random: list[Any]
    variables: dict[str, str]
    progress: Progress
    datamodule: Any
    """The data module of an earlier call, whose hooks Lightning goes on calling."""


def trainer_state(trainer: Any, *, gpu: bool) -> TrainerState:
    try:
        random = RandomState.now(gpu=gpu and torch.cuda.is_available())
    except RuntimeError:  # CUDA may have failed in the caller alone
        random = RandomState.now()
    return TrainerState(
        random=random.plain(),
        variables={name: os.environ[name] for name in _SEED_VARIABLES if name in os.environ},
        progress=progress_of(trainer),
        datamodule=trainer.datamodule,
    )


def adopt_randomness(start: TrainerState, rank: int, *, gpu: bool) -> None:
    """Go on from the caller's random numbers. Under DDP, Lightning then applies any seed."""
    os.environ.update(start["variables"])
    if gpu:
        torch.cuda.init()
    state = RandomState(*start["random"])
    state.restore()
    seed = derive_seed(state.of_torch.numpy().tobytes().hex(), rank)
    if rank:  # as the processes of an unseeded program differ
        seed_all(seed)
    if gpu and state.of_cuda is None:  # the caller has no GPU
        torch.cuda.manual_seed(seed)
