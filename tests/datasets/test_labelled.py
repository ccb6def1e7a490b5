import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import livefit as lf
from support.segy import write_segy


def sparse(where, shape=(12, 20, 40), **options):
    """Each input is its own flat index, so a sample says where it came from."""
    labels = np.full(shape, 255, "u1")
    labels[where] = (np.indices(shape)[-1] // 20)[where]
    places = np.arange(labels.size, dtype="f4").reshape(shape)
    return lf.PairedDataset(places, labels, **{"patch": (6, 16), "ignore": 255} | options), labels


def labelled_in(data, passes=1):
    samples = [data[n] for _ in range(passes) for n in range(len(data))]
    return [set(inputs[~target.isnan()].int().tolist()) for inputs, target in samples]


@pytest.mark.parametrize(
    ("where", "patch"),
    [
        (np.s_[[1, 2, 5]], (6, 16)),
        (np.s_[3, [2, 4, 7]], (6, 16)),
        (np.s_[:, [3, 11]], (6, 16)),
        (np.s_[[1, 2, 5]], (4, 8, 16)),
        (np.s_[:, [3, 11]], (4, 8, 16)),
        (np.s_[[1, 2, 5], 3:5, 17:21], (16,)),
    ],
)
@pytest.mark.parametrize("options", [{"val": 0.3}, {"folds": 2, "fold": 0}])
def test_every_patch_has_labels_and_both_parts_get_their_own(where, patch, options):
    data, labels = sparse(where, patch=patch)
    torch.manual_seed(0)
    train, val = lf.split(data, **options)
    trained, held = labelled_in(pickle.loads(pickle.dumps(train)), 30), labelled_in(val)
    assert all(trained)
    assert all(held)
    trained, held = set().union(*trained), set().union(*held)
    assert not trained & held
    assert held | set().union(
        *labelled_in(train.positioned(random=False) if hasattr(train, "region") else train, 30)
    ) == set(np.flatnonzero(labels != 255))


@given(st.integers(0, 999))
def test_the_grid_misses_no_label(seed):
    rng = np.random.default_rng(seed)
    data, labels = sparse(
        rng.random((3, 20, 40)) < 0.004, (3, 20, 40), patch=rng.integers(1, 25, 2)
    )
    assert set().union(*labelled_in(data)) == set(np.flatnonzero(labels != 255))


def test_a_shuffled_split_keeps_each_sections_labels_on_one_side():
    train, val = lf.split(sparse(np.s_[[1, 2, 5, 9]])[0], 0.5, shuffle=True)
    assert not set().union(*labelled_in(train, 10)) & set().union(*labelled_in(val))


def test_mostly_unlabelled_targets_are_noticed_but_a_binary_mask_is_not_taken_for_them():
    data, labels = sparse(np.s_[[1]], ignore=None)
    assert "12 labelled patches" in repr(data)
    assert len(lf.PairedDataset(labels, np.where(labels == 0, 0, 255), (6, 16))) == 144


def test_rare_classes_are_drawn_more_often():
    labels = np.zeros((4, 64, 64), "u1")
    labels[2, 30:33, 30:33] = 1
    torch.manual_seed(0)
    shares = []
    for rare in (False, True):
        data = lf.PairedDataset(labels, labels, (8, 8), rare=rare).positioned(random=True)
        shares.append(np.mean([bool(target.any()) for _, target in data]))
    assert shares[0] < 0.05 < 0.15 < shares[1]


def test_a_transform_serves_both_parts_and_a_function_as_augment_only_training():
    ones = np.ones((4, 3, 5), "f4")
    data = lf.PairedDataset(
        ones, ones, augment=lambda a, b: (a + 1, b), transform=lambda a, b: (10 * a.numpy(), b)
    )
    assert [float(part[0][0].mean()) for part in lf.split(data, 0.5)] == [20, 10]
    with pytest.raises(lf.LivefitError, match="returns the input and the target"):
        lf.PairedDataset(ones, ones, transform=lambda a, b: a)[0]


@pytest.mark.parametrize(
    ("time_axis", "kinds"), [("auto", {0, 6}), (-2, {0, 2}), (None, {0, 2, 6, 8})]
)
def test_augment_never_flips_the_axis_that_is_time(time_axis, kinds):
    values = np.arange(9, dtype="f4").reshape(3, 3)
    torch.manual_seed(0)
    data = lf.PairedDataset(values, values, augment=True, time_axis=time_axis)
    assert {int(data[0][0][0, 0, 0]) for _ in range(60)} == kinds


def test_a_segy_file_of_the_labelled_lines_alone_is_sparse():
    lines = [(inline, crossline) for inline in (0, 1, 7) for crossline in range(8)]
    write_segy("labels.sgy", np.tile(np.arange(20) // 10, (24, 1)), lines)
    data = lf.PairedDataset(np.ones((8, 8, 20)), "labels.sgy")
    assert len(data) == 3
