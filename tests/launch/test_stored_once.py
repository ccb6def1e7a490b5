"""The runs of one root hold each array and each frozen weight once."""

from pathlib import Path

import lightning.pytorch as L
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, Subset

import livefit as lf
from livefit.files import disk_use
from livefit.launch.job_file import load_job, save_job
from livefit.rank.job import Job
from support.programs import AskAt, Noisy, assert_same, shuffled
from support.toys import points

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
MEGABYTE = 2**20


def used():
    return disk_use(Path("runs")).own / MEGABYTE


class Rows(list):
    def __getitem__(self, index):
        return torch.as_tensor(super().__getitem__(index)[:3]), torch.zeros(1)


@pytest.mark.parametrize("form", ["one tensor", "small arrays", "small tensors"])
def test_folds_share_their_data_until_the_last_is_deleted(form):
    rows = torch.rand(1000, 3000)
    data = points(750_000)
    if form != "one tensor":
        data = Rows(
            each.numpy().copy() if form == "small arrays" else each.clone() for each in rows
        )
    for fold in range(3):
        loader = DataLoader(Subset(data, range(8 * fold, 8 * fold + 8)), 4)
        lf.Trainer(max_epochs=1, **QUIET).fit(Noisy(), loader)
    *others, last = lf.list_runs()
    assert 11 < used() < 14
    for run in others:
        run.delete()
    assert_same(data[999], load_job(last.path / "job").train_data.dataset.dataset[999])
    assert last.size > 11 * MEGABYTE
    last.delete()
    assert used() == 0


class Adapted(Noisy):
    """A frozen base of 6 MB, in large and small layers, with a little that trains."""

    def __init__(self, lr=0.05):
        torch.manual_seed(0)
        super().__init__(lr)
        sizes = [3, 1000, 1000, *[300] * 4, 3]
        self.base = nn.Sequential(*map(nn.Linear, sizes, sizes[1:])).requires_grad_(False)
        torch.manual_seed(int(100 * lr))
        self.net[0].reset_parameters()

    def forward(self, inputs):
        return super().forward(inputs + self.base(inputs))


def test_frozen_weights_are_in_no_checkpoint_and_come_back_whole(cluster):
    def fit(model, *callbacks):
        L.seed_everything(0, verbose=False)
        (trainer := lf.Trainer(max_epochs=3, callbacks=[*callbacks], **QUIET)).fit(
            model, shuffled()
        )
        return trainer.run

    fit(Adapted(0.01))
    stopped = fit(Adapted(), AskAt(("train", 7)))
    fit(unbroken := Adapted())
    assert 6 < used() < 7.5
    for run in (stopped.fork().wait(), stopped.resume().wait()):
        assert_same(unbroken.state_dict(), run.model("last").state_dict())
    loaded = Adapted.load_from_checkpoint(run.checkpoint_path("last"))
    assert_same(unbroken.state_dict(), loaded.state_dict())


def test_a_frozen_weight_that_a_hook_changes_is_in_the_checkpoint_and_damage_is_named():
    class Drifting(Adapted):
        def on_train_batch_end(self, *args):
            self.base[2].weight.data[5, 5] += 1

    (trainer := lf.Trainer(max_epochs=1, **QUIET)).fit(model := Drifting(), shuffled())
    assert_same(model.state_dict(), trainer.run.model("last").state_dict())
    largest = max(trainer.run.path.glob("job/*.npy"), key=lambda each: each.stat().st_size)
    np.load(largest, mmap_mode="r+")[1000] ^= 1
    with pytest.raises(lf.LivefitError, match=rf"{largest.name} holds frozen weights.*damaged"):
        trainer.run.model("last")


FORMS = {
    "array": lambda values: values.numpy(),
    "fortran": lambda values: values.numpy().T,
    "strided": lambda values: values.numpy()[::2],
    "records": lambda values: values.numpy().view([("a", ">i4")]),
    "tensor": lambda values: values,
    "view": lambda values: values[1:, ::2],
    "bfloat16": lambda values: values.bfloat16(),
    "weight": nn.Parameter,
}


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(list(FORMS)), st.sampled_from([1, 3, 40, 2100]))))
def test_any_arrays_come_back_as_they_were(tmp_path_factory, kinds):
    arrays = [FORMS[form](torch.rand(rows, 128)) for form, rows in kinds]
    root, model = tmp_path_factory.mktemp("root"), nn.Module()
    model.arrays = arrays[::2]
    for name in ("first", "second"):
        (folder := root / name / "job").mkdir(parents=True)
        save_job(Job(model, arrays[1::2], arrays[1::2], {}), folder, root)
        job = load_job(folder)
        assert all(a is b for a, b in zip(job.train_data, job.val_data, strict=True))
        loaded = [*job.model.arrays, *job.train_data]
        for before, after in zip([*arrays[::2], *arrays[1::2]], loaded, strict=True):
            assert (type(after), after.dtype, after.shape) == (
                type(before),
                before.dtype,
                before.shape,
            )
            assert (after == before).all()


def test_a_function_that_shares_a_public_name_comes_back_as_itself(tmp_path):
    (folder := tmp_path / "run" / "job").mkdir(parents=True)
    save_job(Job(nn.Module(), [lf.log, lf.norms.log], None, {}), folder, tmp_path)
    assert load_job(folder).train_data == [lf.log, lf.norms.log]
