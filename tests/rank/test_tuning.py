from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch

import livefit as lf
from livefit.models.muon import Muon
from livefit.rank.setup.compiling import compile_training
from support.here import fit_here
from support.toys import Regressor, assert_same_weights, points


def trained(patch, dims=2, **options):
    original = lf.synthetic_survey((5, 12, 48))
    original[1, 3, 7] = np.nan
    with pytest.warns(UserWarning, match="NaN|finite"):
        train, val = lf.split(lf.PairedDataset(original, np.abs(original), patch), val=0.2)
    torch.manual_seed(0)
    model = lf.UNet(width=4, depth=1, dims=dims)
    return fit_here(model, train, val, batch_size=5, max_epochs=2, **options).model("last")


@pytest.mark.parametrize(("patch", "dims"), [((8, 32), 2), ((32,), 1)])
def test_data_on_the_device_trains_the_same_weights(patch, dims, caplog):
    assert_same_weights(trained(patch, dims, data_on_device=True), trained(patch, dims))
    assert "left out" not in caplog.text


def test_data_that_does_not_fit_is_loaded_as_usual(monkeypatch, caplog):
    monkeypatch.setattr("livefit.datasets.paired._SHARE_OF_FREE_MEMORY", 0)
    trained((8, 32), data_on_device=True)
    assert "data_on_device is left out" in caplog.text


def noting_graphs(graph, inputs):
    with Path("graphs").open("a") as file:
        print(torch.is_grad_enabled(), file=file)
    return graph


WHOLE = {"backend": noting_graphs, "fullgraph": True}


def test_only_training_steps_are_compiled_and_the_weights_keep_their_names():
    compiled = trained((8, 32), compile={"backend": noting_graphs})
    assert_same_weights(compiled, trained((8, 32)), 1e-6)
    assert Path("graphs").read_text().split() == ["True"] * 2  # the epoch's last batch is smaller


def test_a_module_that_never_calls_its_forward_is_compiled_too():
    class Direct(Regressor):
        def training_step(self, batch, number):
            self.log("own", loss := (self.net(batch[0]) - batch[1]).square().mean())
            return loss

    plain = fit_here(Direct(), points(8), batch_size=2)
    compiled = fit_here(Direct(), points(8), batch_size=2, compile=WHOLE)
    assert Path("graphs").exists()
    assert_same_weights(compiled.model(), plain.model(), 1e-6)
    np.testing.assert_allclose(compiled.history()["own"], plain.history()["own"], rtol=1e-5)


@pytest.mark.parametrize(
    ("how", "gpu", "mode"),
    [(True, False, "default"), (True, True, "reduce-overhead"), ("default", True, "default")],
)
def test_a_named_mode_replaces_the_one_for_the_device(how, gpu, mode, monkeypatch):
    asked = []
    monkeypatch.setattr(torch, "compile", lambda function, **options: asked.append(options))
    compile_training(lf.UNet(width=4, depth=1), how, gpu=gpu)
    assert asked == [{"mode": mode}]


def test_an_unknown_mode_is_refused_with_the_known_ones():
    with pytest.raises(lf.LivefitError, match=r"'fast' is no mode.*max-autotune"):
        lf.LightningTrainer(Regressor(), compile="fast")


def test_a_copy_of_a_compiled_model_has_weights_of_its_own():
    compile_training(model := Regressor(), WHOLE, gpu=False)
    frozen, inputs = deepcopy(model), torch.ones(3)
    before = model(inputs)
    torch.nn.init.zeros_(model.net[0].weight)
    assert frozen(inputs).item() == pytest.approx(before.item()) != model(inputs).item()


@pytest.mark.slow
def test_two_ranks_compile_the_forward_pass_and_not_the_logging(cluster):
    trainer = lf.LightningTrainer(Regressor(), devices=2, compile=WHOLE | {"backend": "aot_eager"})
    assert trainer.start(points(4)).wait().step == 2


def test_each_of_many_parts_is_compiled():
    model = torch.nn.ModuleList(torch.nn.Linear(size, 1) for size in range(1, 13))
    compile_training(model, {"backend": noting_graphs, "dynamic": False}, gpu=False)
    for layer in model:
        layer(torch.ones(layer.in_features))
    assert len(Path("graphs").read_text().split()) == len(model)


@pytest.mark.parametrize("patch", [(8, 8), (5, 9), (9,), (4, 4, 6)])
@pytest.mark.parametrize("time_axis", [-1, None])
def test_batches_that_are_cut_on_the_device_hold_the_datasets_own_samples(patch, time_axis):
    values = torch.randn(6, 12, 16).numpy()
    data = lf.PairedDataset(values, values > 0, patch, augment=len(patch) > 1, time_axis=time_axis)
    data = data.within(((0, 1) if len(patch) == 3 else (1, 5), *data.region[1:]))
    data = data.positioned(random=True)._changed(_zooms=True)
    for source in (data, data.get_subset([3, 0, 2])):
        torch.manual_seed(1)
        cut = source.livefit_on_device("cpu").livefit_batch_reader()(range(3))
        torch.manual_seed(1)
        expected = torch.utils.data.default_collate([source[index] for index in range(3)])
        torch.testing.assert_close(list(cut), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss_fn": lambda prediction, target: (prediction - target).abs().mean()},
        {"classes": 2, "lovasz": 1},
        {"classes": 3, "position": True, "ignore": 255},
    ],
)
def test_a_usual_step_has_static_shapes_and_reads_no_value(options):
    """Tensors on the meta device have shapes, and no values."""
    model = lf.UNet(width=4, depth=1, **options)
    batch = [torch.randn(2, 1, 8, 16), torch.randint(2, (2, 1, 8, 16)).float()]
    model.livefit_needs_no_logger(False)
    model.training_step(batch, 0)
    batch = model.on_before_batch_transfer(batch, 0)
    batch, model = model.transfer_batch_to_device(batch, torch.device("meta"), 0), model.to("meta")
    model.training_step(batch, 0)["loss"].backward()
    Muon(model.parameters(), torch.ones((), device="meta"), weight_decay=0.1).step()
    assert all(each.grad.is_meta for each in model.parameters())
    batch[1].mul_(1)  # as a callback might, after which it has to be looked at again
    with pytest.raises((RuntimeError, NotImplementedError), match=r"[mM]eta|data-independent"):
        model.training_step(batch, 0)
