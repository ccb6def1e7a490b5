"""A user's own classes get through the hooks what livefit's own get."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import livefit as lf
from livefit.hooks import Geometry, call_hook
from livefit.rank.setup.trainer import _default_precision
from support.here import fit_here, train_here, write_run
from support.toys import Regressor, StopAt, assert_same_weights, points


class Prepared(Regressor):
    def livefit_prepare(self, train, validation, notes):
        seen = f"{len(train.samples)} and {[len(each.samples) for each in validation]} samples"
        count = notes["starts"] + 1 if notes else 1
        return {"starts": count, "remarks": {"own": f"Start {count}: {seen}."}}

    def livefit_precision(self):
        return "16-mixed"

    def livefit_preview(self, batch):
        return dict.fromkeys(("input", "target", "prediction"), torch.full((1, 4, 4), 7.0))

    def livefit_needs_no_logger(self, needs_train_loss):
        return True


def test_a_model_is_prepared_once_a_start_and_gets_its_notes_back():
    run = train_here(
        write_run(Prepared(), points(4), points(2), callbacks=[StopAt([("train", 1)])])
    )
    assert "Start 1: 4 and [2] samples." in run.remarks
    assert "Start 2: 4 and [2] samples." in train_here(run).remarks


def test_a_model_chooses_its_preview_its_precision_and_to_have_no_logger():
    run = fit_here(Prepared(), points(4))
    previews = run._directory.previews
    assert (previews.read(previews.steps()[-1])["prediction"] == 7).all()
    assert not (run.path / "lightning_logs").exists()
    assert (fit_here(Regressor(), points(4)).path / "lightning_logs").exists()
    assert [_default_precision(Prepared(), gpu=gpu) for gpu in (True, False)] == ["16-mixed", None]


@pytest.mark.parametrize("halo", [(3, 3), None])
def test_a_halo_gives_tiles_without_seams_even_if_it_is_not_whole_cells(halo):
    class Pooling(nn.Sequential):
        def livefit_geometry(self):
            return Geometry(2, 1, halo, alignment=(2, 2))

    torch.manual_seed(0)
    network = Pooling(nn.AvgPool2d(2), nn.Conv2d(1, 1, 3, padding=1), nn.Upsample(scale_factor=2))
    section = np.random.default_rng(0).standard_normal((32, 48), np.float32)
    whole = network(torch.from_numpy(section)[None, None])[0, 0].detach().numpy()
    tiled = lf.predict(network, section, tile=6, progress=False)
    assert np.allclose(tiled, whole, atol=1e-6) == bool(halo)


class Rows:
    """It notes which of its hooks served the samples."""

    def __init__(self, way):
        self.rows, self.way = None, way

    def livefit_load(self):
        self.rows = points(8)

    def livefit_batch_reader(self):
        def read(indices):
            Path("batches").touch()
            return torch.utils.data.default_collate([self.rows[index] for index in indices])

        return read if self.way == "batches" else None

    def livefit_on_device(self, device):
        Path(device).touch()
        return self.rows

    def livefit_axes(self):
        return {"names": ["batch", "feature"], "patch": [3]}

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


@pytest.mark.parametrize("way", ["batches", "cpu"])
def test_a_dataset_reads_in_its_own_way_and_trains_the_same_weights(way, cluster, tmp_path):
    model, options = Regressor(), {"batch_size": 2, "data_on_device": way == "cpu"}
    run = lf.LightningTrainer(model, **options).start(Rows(way)).wait()
    assert (tmp_path / way).exists()
    assert run._directory.manifest.axes["names"] == ["batch", "feature"]
    assert_same_weights(run.model(), fit_here(model, points(8), batch_size=2).model())


def test_a_wrapper_that_forwards_attributes_inherits_no_hook():
    class Wrapper:
        def __getattr__(self, name):
            return getattr(Rows("batches"), name)

    assert call_hook(Rows("batches"), "batch_reader")
    assert call_hook(Wrapper(), "batch_reader") is None
