import pickle

import h5py
import numpy as np
import pytest
import zarr

import livefit as lf
from livefit.run.data_checks import check_data
from support.dasf import Labelled

VALUES = np.arange(60, dtype=np.float32).reshape(5, 3, 4)


@pytest.fixture(params=["npy", "zarr", "hdf5"])
def dataset(request):
    if request.param == "npy":
        np.save("a.npy", VALUES)
        return lf.DatasetArray(name="a", root="a.npy", chunks=(1, -1, -1))
    if request.param == "zarr":
        zarr.save_array("a.zarr", VALUES)
        return lf.DatasetZarr(name="a", root="a.zarr")
    with h5py.File("a.h5", "w") as file:
        file["other"], file["group/wanted"] = -VALUES, VALUES
    return lf.DatasetHDF5(name="a", root="a.h5", dataset_path="/group/wanted")


def test_a_file_reads_the_same_before_and_after_load_and_pickling(dataset):
    assert (len(dataset), dataset.shape, dataset.dtype) == (5, (5, 3, 4), np.float32)
    np.testing.assert_array_equal(dataset[2], VALUES[2])
    assert dataset.load() is dataset._lazy_load_gpu() is dataset
    assert VALUES.tobytes() not in pickle.dumps(dataset)
    np.testing.assert_array_equal(list(pickle.loads(pickle.dumps(dataset))), VALUES)
    np.testing.assert_array_equal(list(dataset.get_subset([4, 0])), VALUES[[4, 0]])


def test_it_computes_like_an_array_and_stays_lazy_for_livefit(dataset):
    np.testing.assert_array_equal(2 * (dataset - 1) + np.abs(dataset), 3 * VALUES - 2)
    assert dataset.mean(axis=(1, 2)).tolist() == VALUES.mean(axis=(1, 2)).tolist()
    assert dataset in {dataset}
    assert lf.open_array(dataset).path.stem == "a"


def test_wrong_arguments_are_refused_at_once():
    np.save("original.npy", VALUES)
    with pytest.raises(FileNotFoundError, match="Did you mean original.npy"):
        lf.DatasetArray("a", root="orignal.npy")
    with pytest.raises(lf.LivefitError, match="download=True"):
        lf.DatasetArray("a", download=True, root="original.npy")
    with pytest.raises(lf.LivefitError, match="backend='kvikio'"):
        lf.DatasetZarr("a", root="a.zarr", backend="kvikio")
    with pytest.raises(lf.LivefitError, match="has no data"):
        len(lf.DatasetArray("a"))


def test_the_trainer_loads_a_dataset_only_if_nobody_has():
    class Counting(lf.Dataset):
        def __init__(self):
            self.items = []

        def load(self):
            self.items.append(VALUES)
            return self

        def __len__(self):
            return len(self.items)

    fresh, loaded = Counting(), Counting().load()
    for _ in range(2):
        check_data(fresh, loaded)
    assert len(fresh) == len(loaded) == 1


def test_load_falls_back_on_the_loaders_which_may_call_it():
    class Loaders(lf.Dataset):
        def _load_gpu(self):
            raise AssertionError("samples are read on the CPU")

        def _load_cpu(self):
            self._data = VALUES
            return self.load()

    np.testing.assert_array_equal(Loaders()[1], VALUES[1])


def test_a_holder_of_arrays_has_their_length_if_they_agree():
    class Unsized(Labelled):
        __len__ = lf.Dataset.__len__

        def load(self):
            self.count = len(self)

    np.save("five.npy", VALUES)
    np.save("four.npy", VALUES[:4])
    assert len(Unsized("five.npy", "five.npy")) == 5
    with pytest.raises(lf.LivefitError, match=r"different lengths, \[4, 5\]"):
        len(Unsized("five.npy", "four.npy"))
