import itertools
import os
import pickle
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import ndimage

import livefit as lf
from livefit.arrays.formats.mapped import MappedArray
from support.fields import noise, save_fields

with_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def per_axis(dims, least, most):
    return st.lists(st.integers(least, most), min_size=dims, max_size=dims)


def upsampled(field, scale):
    zoom = (1, *[scale] * (field.ndim - 1))
    return ndimage.zoom(field, zoom, order=1, mode="grid-wrap", grid_mode=True)


def window(field, starts, stops):
    places = (np.arange(a, b) % n for a, b, n in zip(starts, stops, field.shape[1:], strict=True))
    return field[:, *np.ix_(*places)]


def gradient(field):
    steps = [np.roll(field, -1, axis) - np.roll(field, 1, axis) for axis in range(1, field.ndim)]
    return np.concatenate(steps)


def test_fields_are_paired_by_sorted_name_and_joined_as_float32_channels():
    folder = Path("~odd [name]").absolute()
    folder.mkdir()
    for name, value in (("b", 2), ("a", 1), ("c", 3)):
        np.save(f"density-{name}.npy", np.full((1, 4, 6), value, ">i2"))
        np.save(f"wind-{name}.npy", np.full((2, 4, 6), 10.0 * value, order="F"))
        np.save(folder / f"{name}.npy", np.full((3, 4, 6), -value, "f2"))
    os.chdir(folder)
    data = lf.FieldDataset(["../density-*.npy", Path("../wind-*.npy")], "*.npy")
    assert (data.in_chan, data.tgt_chan, data.ndim, len(data)) == ([1, 2], [3], 2, 3)
    for n, (inputs, targets) in enumerate(data, 1):
        assert inputs.dtype == targets.dtype == torch.float32
        assert (inputs[:, 0, 0].tolist(), targets.unique().tolist()) == ([n, 10 * n, 10 * n], [-n])


@with_files
@given(st.integers(1, 3), st.integers(1, 3), st.data())
def test_tiles_are_windows_of_the_whole_field_upsampled_periodically(dims, scale, data):
    size, crop, pad = (np.array(data.draw(per_axis(dims, *r))) for r in ((1, 6), (2, 7), (0, 7)))
    coarse, fine = noise(2, *size), noise(1, *size * scale, seed=1)
    tiles = lf.FieldDataset(
        save_fields("x", coarse), save_fields("y", fine), crop=crop, pad=pad, scale_factor=scale
    )
    crop, whole = np.minimum(crop, size), upsampled(coarse, scale)
    corners = [[*range(0, n - c, c), n - c] for n, c in zip(size, crop, strict=True)]
    seen = set()
    for corner, (inputs, target) in zip(itertools.product(*corners), tiles, strict=True):
        start, stop = np.array(corner) * scale, (corner + crop) * scale
        padded = window(whole, start - pad * scale, stop + pad * scale)
        np.testing.assert_allclose(inputs, padded, atol=1e-5, strict=True)
        np.testing.assert_array_equal(target, window(fine, start, stop), strict=True)
        seen.update(target.flatten().tolist())
    assert seen == set(fine.flatten().tolist())


def test_simulations_may_differ_in_size():
    fields = save_fields("x", noise(1, 4), noise(1, 9), noise(1, 3))
    data = lf.FieldDataset(fields, fields, crop=3)
    assert len(data) == 2 + 3 + 1
    np.testing.assert_array_equal(torch.cat([data[n][1] for n in (2, 3, 4)], 1), noise(1, 9))


@with_files
@given(st.sampled_from([(5, 5), (4, 6), (4, 4, 4), (3, 5, 3)]), st.integers(0, 2**32))
def test_the_gradient_of_an_augmented_field_is_the_augmented_gradient(size, seed):
    scalar = noise(1, *size)
    both = [save_fields("scalar", scalar), save_fields("vector", gradient(scalar))]
    torch.manual_seed(seed)
    vectors = {"in_vectors": [False, True], "tgt_vectors": [False, True]}
    inputs, target = lf.FieldDataset(both, both, augment=True, pad=1, **vectors)[0]
    assert target.shape[1:] == size
    np.testing.assert_array_equal(gradient(target[:1].numpy()), target[1:])
    assert torch.equal(inputs[:, *[slice(1, -1)] * len(size)], target)


@pytest.mark.parametrize(
    ("options", "count"), [({}, 48), ({"crop": (2, 4, 4)}, 16), ({"pad": (0, 1, 2)}, 8)]
)
def test_every_orientation_that_keeps_the_shapes_is_drawn(options, count):
    fields = save_fields("x", noise(1, 4, 4, 4))
    data = lf.FieldDataset(fields, fields, augment=True, **options)
    torch.manual_seed(0)
    samples = [data[0] for _ in range(400)]
    assert len({(inputs.shape, target.shape) for inputs, target in samples}) == 1
    assert len({target.numpy().tobytes() for _, target in samples}) == count


def test_channels_that_the_user_calls_no_vector_keep_their_sign_and_order():
    fields = save_fields("x", np.ones((2, 4, 4)) * [[[1]], [[2]]])
    with pytest.raises(lf.LivefitError, match="pass tgt_vectors=True"):
        lf.FieldDataset(fields, fields, augment=True, in_vectors=[False])
    data = lf.FieldDataset(fields, fields, augment=True, in_vectors=[False], tgt_vectors=[True])
    torch.manual_seed(0)
    sides = zip(*(data[0] for _ in range(80)), strict=True)
    inputs, targets = ({tuple(each[:, 0, 0].tolist()) for each in side} for side in sides)
    assert (inputs, len(targets)) == ({(1, 2)}, 8)


@pytest.fixture
def reads(monkeypatch):
    """The size of each read from a file."""
    sizes, read = [], MappedArray.read

    def counted(array, box):
        sizes.append(read(array, box).size)
        return read(array, box)

    monkeypatch.setattr(MappedArray, "read", counted)
    return sizes


def test_only_the_crop_is_read_even_where_it_wraps(reads):
    coarse, fine = save_fields("x", noise(1, 32, 32, 32)), save_fields("y", noise(1, 64, 64, 64))
    inputs, target = lf.FieldDataset(coarse, fine, crop=8, pad=1, scale_factor=2)[0]
    assert (inputs.shape, target.shape) == ((1, 20, 20, 20), (1, 16, 16, 16))
    assert sum(reads) == 12**3 + 16**3


def test_the_cache_saves_reads_and_is_bounded_and_never_altered(reads):
    coarse, fine = save_fields("x", noise(2, 8, 8)), save_fields("y", noise(2, 8, 8, seed=1))
    options = {"in_norms": [torch.Tensor.exp_], "tgt_norms": [torch.Tensor.zero_], "crop": 4}
    options |= {"in_vectors": True, "tgt_vectors": True}

    def epochs(**more):
        reads.clear()
        torch.manual_seed(0)
        data = lf.FieldDataset(coarse, fine, **options, **more)
        return [inputs.mul_(2) for _ in range(3) for inputs, _ in data], len(reads), data._reader

    for augment in (False, True):
        plain, plain_reads, _ = epochs(augment=augment)
        cached, cached_reads, _ = epochs(augment=augment, cache=True)
        small, _, reader = epochs(augment=augment, cache=300)
        torch.testing.assert_close([cached, small], [plain, plain], rtol=0, atol=0)
        assert (plain_reads, cached_reads) == (24, 8)
        assert 0 < sum(each.nbytes for each in reader._windows.values()) <= 300


def test_many_files_hold_few_descriptors():
    fields, before = save_fields("x", *noise(200, 1, 2)), psutil.Process().num_fds()
    data = lf.FieldDataset(fields, fields)
    assert len(list(data)) == 200
    assert psutil.Process().num_fds() - before < 100


@with_files
@given(st.integers(1, 4), st.integers(0, 5))
def test_given_ranks_share_out_every_file_and_have_equal_lengths(ranks, extra):
    files = [f"x-{n}.npy" for n in range(ranks + extra)]
    save_fields("x", *(np.full((1, 4), n) for n in range(len(files))))
    shares = [
        lf.FieldDataset([files], [files], crop=2, div_data=True, rank=rank, world_size=ranks)
        for rank in range(ranks)
    ]
    assert len({len(share) for share in shares}) == 1
    owned = [n for share in shares for n in {int(target[0, 0]) for _, target in share}]
    assert sorted(owned) == list(range(len(files)))


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "seed": 3}])
def test_split_holds_out_whole_files_and_does_not_augment_them(options):
    fields = save_fields("x", *noise(5, 1, 4, 4))
    data = lf.FieldDataset(fields, fields, crop=2, augment=True)
    train, val = pickle.loads(pickle.dumps(lf.split(data, val=0.3, **options)))
    assert (len(train), len(val)) == (12, 8)
    assert sorted(train.in_files + val.in_files) == data.in_files
    assert [
        len({part[0][0].numpy().tobytes() for _ in range(20)}) > 1 for part in (train, val)
    ] == [
        True,
        False,
    ]


def test_a_pickle_keeps_its_files_when_the_glob_matches_more():
    fields = save_fields("x", noise(1, 4))
    data = lf.FieldDataset(fields, fields, "livefit.norms.asinh", crop=2, pad=1, cache=True)
    stored = pickle.dumps(data)
    save_fields("x", noise(1, 4), noise(1, 4))
    torch.testing.assert_close(list(pickle.loads(stored)), list(data))


@pytest.mark.parametrize(
    ("inputs", "targets", "options", "message"),
    [
        ("none-*", "two-*", {}, r"No file matches none-\*"),
        ("two-*", "fine-*", {}, "has 2 .*two-0.npy.*two-1.npy.*has 1 .*fine-0.npy"),
        ("two-0*", "fine-*", {}, r"fine-0.npy has size \(8, 8\).*two-0.npy.*scale_factor=1"),
        ("two-0*", "fine-*", {"scale_factor": 3}, r"fine-0.npy.*two-0.npy.*needs \(12, 12\)"),
        (["two-0*", "fine-*"], "fine-*", {"scale_factor": 2}, "fine-0.npy.*as an input"),
        ("mixed-*", "two-*", {}, "mixed-1.npy has shape.*mixed-0.npy"),
        ("bare-*", "bare-*", {}, r"bare-0.npy.*field\[None\]"),
        ("line-*", "line-*", {"augment": True}, "1-D"),
        ([], "two-*", {}, "in_patterns"),
        ([np.ones((1, 2))], "two-*", {}, "numpy.save"),
        ("two-*", "two-*", {"crop": 0}, "crop must"),
        ("two-*", "two-*", {"pad": (1, 2, 3)}, "pad has 3 entries"),
        ("two-*", "two-*", {"scale_factor": 1.5}, "scale_factor must"),
        ("two-*", "two-*", {"cache": "yes"}, "cache"),
        ("two-*", "two-*", {"in_norms": [None, None]}, "in_norms has 2 entries"),
        ("two-*", "two-*", {"tgt_vectors": True}, "has 1 channels"),
        ("two-*", "two-*", {"div_data": True, "rank": 0}, "Give both"),
        ("two-*", "two-*", {"div_data": True, "rank": 2, "world_size": 2}, "below world_size"),
        ("two-*", "two-*", {"div_data": True, "rank": 0, "world_size": 3}, "3 ranks.*two-1.npy"),
    ],
)
def test_refusals_name_the_files(inputs, targets, options, message):
    save_fields("two", *noise(2, 1, 4, 4))
    save_fields("mixed", noise(1, 4, 4), noise(2, 4, 4))
    for name, shape in (("fine", (1, 8, 8)), ("line", (1, 4)), ("bare", (4,))):
        save_fields(name, noise(*shape))
    with pytest.raises(lf.LivefitError, match=message):
        lf.FieldDataset(inputs, targets, **options)
