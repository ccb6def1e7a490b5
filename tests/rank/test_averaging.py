import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
import torch
from lightning.pytorch import Callback
from torch import nn
from torch.distributed import BuiltinCommHookType
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

import livefit as lf
from livefit.rank.averaging import SharedMean
from support.here import fit_here
from support.toys import assert_same_weights, points

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs Linux")


def together(size, work):
    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(work, range(size)))


def connected(size, last_offer=lambda offer: offer):
    ranks = [SharedMean(rank, size) for rank in range(size)]
    items, barrier = [None] * size, Barrier(size, timeout=60)

    def connect(rank):
        def gather(item):
            items[rank] = last_offer(item) if rank == size - 1 and isinstance(item, dict) else item
            barrier.wait()
            gathered = list(items)
            barrier.wait()
            return gathered

        return ranks[rank].connect(gather)

    return ranks, together(size, connect)


@pytest.mark.parametrize("size", [2, 3, 5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_rank_gets_the_same_mean_round_after_round(size, dtype):
    ranks, answers = connected(size)
    assert answers == [True] * size
    draws = torch.Generator().manual_seed(size)
    lengths = torch.randint(1, 50_000, (100,), generator=draws).tolist()
    rounds = [torch.randn(size, length, dtype=dtype, generator=draws) for length in lengths]
    means = [values.mean(0) for values in rounds]
    together(size, lambda rank: [ranks[rank].average(values[rank]) for values in rounds])
    for values, mean in zip(rounds, means, strict=True):
        assert (values == values[0]).all()
        torch.testing.assert_close(values[0], mean)


@pytest.mark.parametrize(
    "offer",
    [lambda own: None, lambda own: own | {"pid": 2**30}, lambda own: own | {"name": "another"}],
    ids=["no memory files", "another machine", "another container"],
)
def test_all_ranks_learn_that_one_cannot_be_reached(offer):
    assert connected(3, offer)[1] == [False] * 3


def test_a_rank_that_has_gone_is_not_waited_for():
    (first, second), _ = connected(2)
    os.close(second._to_ranks[0])
    with pytest.raises(RuntimeError, match="closed by another rank"):
        first.average(torch.ones(3))


def test_sparse_and_large_gradients_are_left_to_gloo():
    shared = SharedMean(0, 2)
    assert shared.fits(torch.ones(3))
    assert not shared.fits(torch.ones(3).to_sparse())
    assert not shared.fits(torch.empty(2**23))


class NotesSharing(Callback):
    def on_train_start(self, trainer, module):
        average = SharedMean.average
        SharedMean.average = lambda *args: (Path("shared").touch(), average(*args))


def own_hook(state, bucket):
    Path(state).touch()
    return allreduce_hook(None, bucket)


class HooksEarly(NotesSharing):
    def on_fit_start(self, trainer, module):
        trainer.strategy.model.register_comm_hook("own", own_hook)


class HooksLate(NotesSharing):
    def on_train_batch_start(self, trainer, module, batch, number):
        if number == 2:
            trainer.strategy.model.register_comm_hook("own", own_hook)


class HooksBuiltIn(NotesSharing):
    def on_fit_start(self, trainer, module):
        trainer.strategy.model._register_builtin_comm_hook(BuiltinCommHookType.ALLREDUCE)


@pytest.mark.parametrize(
    ("callback", "used"),
    [
        (NotesSharing(), {"shared"}),
        (HooksEarly(), {"own"}),
        (HooksLate(), {"shared", "own"}),
        (HooksBuiltIn(), set()),
    ],
)
def test_two_ranks_with_several_buckets_train_the_weights_of_one(callback, used, cluster):
    torch.manual_seed(0)
    layers = nn.Linear(3, 600), nn.Linear(600, 600), nn.Linear(600, 600), nn.Linear(600, 1)
    model = lf.Supervised(nn.Sequential(*layers), optimizer="sgd", learning_rate=0.02)
    trainer = lf.LightningTrainer(model, devices=2, batch_size=2, callbacks=[callback])
    run = trainer.start(points(16)).wait()
    assert {name for name in ("shared", "own") if Path(name).exists()} == used
    alone = fit_here(model, points(16), batch_size=4)
    assert_same_weights(run.model("last"), alone.model("last"), 1e-6)
