from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import livefit as lf
from livefit.sweeps.choices import combination, labels_of
from livefit.sweeps.slots import Need, Slots
from support.here import HERE

ANY = Need()


def gpus(count, **changes):
    return [
        HERE.changed(name=str(n), address=f"w{n}", gpu=f"GPU-{n}", **changes) for n in range(count)
    ]


def fill(offered, need=ANY, cores=8, per_gpu=1, parallel=None, trials=None):
    slots, taken = Slots(offered, cores, per_gpu, parallel, trials), []
    while len(taken) < (trials or 999) and (slot := slots.find(need, taken)):
        taken.append(slot)
    return taken


@given(st.integers(1, 8), st.integers(1, 3), st.integers(1, 2))
def test_trials_fill_every_gpu_evenly_and_no_more(count, per_gpu, devices):
    devices = min(devices, count)
    taken = fill(gpus(count), Need(devices=devices), per_gpu=per_gpu)
    assert len(taken) == count * per_gpu // devices
    assert all(len({rank.gpu for rank in slot.ranks}) == devices for slot in taken)
    assert max(Counter(rank.gpu for slot in taken for rank in slot.ranks).values()) <= per_gpu
    first = [rank.gpu for slot in taken[: count // devices] for rank in slot.ranks]
    assert len(set(first)) == len(first)


@pytest.mark.parametrize(
    ("options", "threads"),
    [
        ({}, [1] * 8),
        ({"cores": 64}, [8] * 8),
        ({"trials": 2}, [4, 4]),
        ({"parallel": 3}, [2, 2, 2]),
        ({"parallel": 3, "cores": 2}, [1, 1, 1]),
        ({"need": Need(threads=3)}, [3, 3]),
        ({"need": Need(threads=16)}, [16]),
        ({"need": Need(devices=2), "cores": 4}, [1, 1, 1, 1]),
    ],
)
def test_trials_share_the_cores(options, threads):
    assert [rank.threads for slot in fill([HERE], **options) for rank in slot.ranks] == threads


def test_other_runs_and_chosen_gpus_are_respected():
    offered = [*gpus(3)[:2], gpus(3, runs=1)[2]]
    assert [slot.ranks[0].gpu for slot in fill(offered)] == ["GPU-0", "GPU-1"]
    assert [slot.ranks[0].gpu for slot in fill(offered, Need(devices=[1]))] == ["GPU-1"]
    assert fill(offered, Need(devices=3)) == []
    with pytest.raises(lf.LivefitError, match="needs as many GPUs"):
        fill(offered, Need(devices=4))


def test_a_grid_has_each_combination_once_and_labels_tell_objects_apart():
    grid = {"a": [1, 2], "b": ["x", "y", "z"]}
    chosen = [tuple(map(combination(grid, n).get, grid)) for n in range(6)]
    assert chosen == [(a, b) for a in grid["a"] for b in grid["b"]]
    choices = [int, "int", (8, 16), lambda: 0, lambda: 1, object(), None]
    assert labels_of(choices) == [
        "int #0",
        "int",
        "(8, 16)",
        "<lambda>",
        "<lambda> #4",
        "object #5",
        None,
    ]
