import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import livefit as lf


def numbered(sections, traces, **options):
    """Each value is the number of its trace."""
    values = np.arange(sections * traces, dtype="f4").reshape(sections, traces, 1).repeat(8, 2)
    return lf.PairedDataset(values, values, **options)


def seen(dataset, passes=1):
    return {
        int(n) for _ in range(passes) for i in range(len(dataset)) for n in dataset[i][0].unique()
    }


@given(st.integers(12, 60), st.integers(2, 5), st.integers(0, 2), st.booleans())
def test_the_folds_share_out_all_samples_and_training_has_the_rest(count, folds, gap, shuffle):
    gap, held = gap * (not shuffle), []
    for fold in range(folds):
        parts = lf.split(range(count), gap=gap, shuffle=shuffle, folds=folds, fold=fold)
        train, val = map(list, parts)
        held += val
        assert len(val) - count // folds in (0, 1)
        assert shuffle or val == list(range(val[0], val[-1] + 1))
        assert train == [n for n in range(count) if min(abs(n - each) for each in val) > gap]
    assert sorted(held) == list(range(count))


@pytest.mark.parametrize(
    ("sections", "traces", "patch"), [(6, 4, None), (1, 48, (4, 8)), (1, 48, (12, 8))]
)
def test_no_random_patch_reaches_the_held_out_traces_and_all_have_one_shape(
    sections, traces, patch
):
    dataset, held = numbered(sections, traces, patch=patch), []
    for fold in range(3):
        train, val = lf.split(dataset, folds=3, fold=fold, gap=(patch == (4, 8) and 2) or 0)
        held += (block := sorted(seen(val)))
        assert block == list(range(block[0], block[-1] + 1))
        assert not seen(train, passes=20) & set(block)
        assert {sample[0].shape for part in (train, val) for sample in part} == {
            dataset[0][0].shape
        }
    assert held == list(range(sections * traces))


def test_blocks_narrower_than_a_patch_hold_out_whole_patches_in_every_fold():
    dataset = numbered(1, 50, patch=(10, 8))
    parts = [lf.split(dataset, folds=5, fold=fold, gap=1) for fold in range(5)]
    assert [sorted(seen(val)) for _, val in parts] == [
        [*range(n, n + 10)] for n in range(0, 50, 10)
    ]
    assert {sample[0].shape for train, _ in parts for sample in train} == {dataset[0][0].shape}


def test_joined_surveys_each_give_a_block():
    train, val = lf.split(numbered(3, 2) + numbered(6, 2), folds=3, fold=1)
    assert (len(train), [int(sample[0].min()) for sample in val]) == (6, [2, 4, 6])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"folds": 3}, "from 0 to 2"),
        ({"folds": 3, "fold": 3}, "from 0 to 2"),
        ({"fold": 0}, "folds is the number"),
        ({"folds": 3, "fold": 0, "val": 0.2}, "Leave val out"),
        ({"folds": 7, "fold": 0}, "6 sections into 7 folds"),
        ({"folds": 3, "fold": 0, "gap": 2}, "a smaller gap"),
    ],
)
def test_impossible_folds_are_refused(options, words):
    with pytest.raises(lf.LivefitError, match=words):
        lf.split(numbered(6, 4), **options)
