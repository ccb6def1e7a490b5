"""A test's scores belong to their checkpoint, their data and their code."""

import importlib
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler

import livefit as lf
from livefit.loading.identity import identify_data
from support.here import fit_here
from support.programs import Noisy, Stream
from support.toys import Jittered, Regressor, points
from support.views import facts_of

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


class Tested(Regressor):
    __test__ = False

    def __init__(self):
        super().__init__()
        self.gain, self.calls = 1.0, 0

    def test_step(self, batch):
        self.calls += 1
        self.log("test_loss", (self.gain * self(batch[0]) - batch[1]).square().mean())


def test_a_second_set_of_data_or_checkpoint_does_not_replace_the_first(cluster):
    run, other = (fit_here(Tested(), points(8), max_epochs=n) for n in (2, 1))
    (first,), (second,) = run.test(points(6, 1), name="<north>"), run.test(points(6, 2))
    run.test(DataLoader(points(6, 2), 1, shuffle=True))
    run.test(points(6, 2), 8)
    other.test(points(6, 2))
    name = identify_data(points(6, 2)).name
    tests = run.tests()
    assert [*zip(tests.step, tests.data, strict=True)] == [(16, "<north>"), (16, name), (8, name)]
    assert list(tests.test_loss[:2]) == pytest.approx([first["test_loss"], second["test_loss"]])
    table = lf.compare([run, other]).table().filter(like="test_loss")
    headings = ["test_loss on <north>", f"test_loss on {name}", f"test_loss on {name} at step 8"]
    assert (list(table), table.count().tolist()) == (headings, [1, 2, 1])
    assert "test_loss on <north>" in facts_of(run)
    run.rewind(8)
    assert list(run.tests().step) == [8]


def test_data_that_looks_the_same_but_scores_otherwise_is_kept_apart(cluster):
    run, clean, relabelled = fit_here(Tested(), points(8)), points(50, 1), points(50, 1)
    relabelled.tensors[1][1:6] += 1
    scores = [run.test(each)[0]["test_loss"] for each in (clean, relabelled, relabelled)]
    assert run.tests().test_loss.tolist() == scores[:2]
    assert run.tests().data[1].endswith(" (2)")


def test_data_is_told_by_its_samples_and_not_by_its_batches():
    def identity(data, **options):
        return identify_data(DataLoader(data, **options))

    state = torch.get_rng_state()
    assert identity(Jittered(9), batch_size=2) == identity(Jittered(9), shuffle=True)
    assert torch.equal(state, torch.get_rng_state())
    parts = [identity(points(9), sampler=SubsetRandomSampler(each)) for each in ([1, 2], [3, 4])]
    others = [identity(each) for each in (points(9), points(9, 1), points(10), Stream())]
    assert len({each.digest for each in (*parts, *others)}) == 6
    assert parts[0] == identity(Subset(points(9), [1, 2]))


@pytest.mark.filterwarnings("ignore")
def test_a_model_whose_attribute_the_program_has_changed_is_not_the_runs():
    (trainer := lf.Trainer(max_epochs=1, **QUIET)).fit(model := Tested(), DataLoader(points(8)))
    for seed in (1, 2):
        trainer.test(model, DataLoader(points(4, seed)), verbose=False)
    model.gain = 2.0
    trainer.test(model, DataLoader(points(4, 3)), verbose=False)
    assert len(trainer.run.tests()) == 2


class Shrinking(Noisy):
    def on_train_epoch_end(self):
        self.net[0].weight.data *= 0.5

    def validation_step(self, batch, number):
        self.log("val_loss", (self(batch[0]) - batch[1]).square().mean())


def test_a_score_stays_with_its_weights_if_a_hook_changes_them_after_the_validation():
    inputs, target = (val := points(4, 1)).tensors
    run = fit_here(Shrinking(), points(16), val, batch_size=4, max_epochs=3)
    assert (run.model()(inputs) - target).square().mean().item() == pytest.approx(run.best.value)


NETWORK = """
from support.toys import Regressor
from lab.settings import GAIN

class Net(Regressor):
    def forward(self, inputs):
        return GAIN * self.net(inputs) + 0

    def test_step(self, batch):
        self.log("test_loss", (self(batch[0]) - batch[1]).square().mean())
"""


@pytest.fixture
def lab(monkeypatch, tmp_path):
    Path("lab").mkdir()
    for name, text in {"__init__": "", "settings": "GAIN = 1", "network": NETWORK}.items():
        Path(f"lab/{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("lab.network")
    for name in ("lab", "lab.settings", "lab.network"):
        del sys.modules[name]


@pytest.mark.filterwarnings("ignore:.*changed since")
@pytest.mark.parametrize("edit", [("network", "+ 0", "+ 300"), ("settings", "1", "500")], ids=str)
def test_each_checkpoint_has_its_files_as_they_were(cluster, lab, edit):
    def loss(model):
        return pytest.approx((model(val.tensors[0]) - val.tensors[1]).square().mean().item(), 1e-4)

    val, file = points(4, 1), Path(f"lab/{edit[0]}.py")
    run = lf.LightningTrainer(lab.Net(), batch_size=4).start(points(16), val).wait()
    file.write_text(f"# A remark.\n{file.read_text()}")
    assert type(run.model()) is lab.Net
    file.write_text(file.read_text().replace(*edit[1:]))
    run.resume(max_epochs=2, learning_rate=1e-9).wait()
    first, second = run.history().val_loss.dropna()
    assert (first, second) == (loss(run.model("best")), loss(run.model("last")))
    assert second > 100 * first
    assert sys.modules["lab"].network is sys.modules["lab.network"] is lab
    run.test(val)
    assert "with edited code" in run.tests().data[0]


class Growing(Regressor):
    def __init__(self):
        super().__init__()
        self.is_doubled, self.lazy = False, Lazy()

    def on_train_epoch_start(self):
        self.is_doubled = self.current_epoch > 0

    def forward(self, inputs):
        return self.lazy(self.net(inputs)) * (1 + self.is_doubled)


class Lazy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.is_built, self.table = False, None

    def forward(self, inputs):
        if not self.is_built:
            self.is_built, self.table = True, torch.ones(1)
        return inputs * self.table


def test_a_flag_is_delivered_unless_it_describes_a_cache():
    inputs, target = (val := points(4, 1)).tensors
    run = fit_here(Growing(), points(16), val, batch_size=4, max_epochs=2)
    loss = (run.model("last")(inputs) - target).square().mean().item()
    assert loss == pytest.approx(run.history().val_loss.iloc[-1])
