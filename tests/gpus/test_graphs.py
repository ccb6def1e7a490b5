"""`pytest -m gpu`: a whole step in one CUDA graph trains as the step itself does."""

import pytest

from support.gpu_kernel import kernel

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

SET_UP = """
import copy, random, time, types, numpy as np
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

points = torch.randn(260, 3)
pairs = TensorDataset(points, points.sum(1, keepdim=True))
small = lf.synthetic_survey((16, 16, 64))
values = lf.PairedDataset(small, abs(small), (8, 32), augment=True)
signs = lf.PairedDataset(small, (small > 0).astype("u1"), (8, None), augment=True)

class Counting(lightning.Callback):
    def on_train_start(self, trainer, module):
        replay, self.replays = torch.cuda.CUDAGraph.replay, 0

        def counted(graph):
            self.replays += 1
            replay(graph)

        self.undo = lambda: setattr(torch.cuda.CUDAGraph, "replay", replay)
        torch.cuda.CUDAGraph.replay = counted

    def teardown(self, trainer, module, stage):
        self.undo()
        with open("replays", "w") as file:
            file.write(str(self.replays))

class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(3, 16, bias=False), nn.BatchNorm1d(16), nn.Dropout(0.2), nn.Linear(16, 1)
        )
        self.weight, self.calls = 1.0, 0
        self.kept, self.rng = types.SimpleNamespace(seen={"steps": 0}), np.random.default_rng(0)

    def factor(self, batch, number):
        return self.weight

    def training_step(self, batch, number):
        loss = (self.body(batch[0]) - batch[1]).square().mean()
        self.log("error", loss, on_step=True, on_epoch=True)
        return loss * self.factor(batch, number)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.01)
        decay = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.98)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": decay, "interval": "step"}}

def start(model, data, **options):
    usual = {"batch_size": 4, "max_steps": 40, "max_epochs": -1, "devices": 1, "seed": 0}
    usual |= {"deterministic": True, "callbacks": [Counting()]}
    return lf.LightningTrainer(model, **usual | options).start(data)

def replays():
    return int(open("replays").read())

def assert_alike(one, other, share=1e-3):
    weights = [run.model("last").state_dict() for run in (one, other)]
    torch.testing.assert_close(*weights, rtol=share, atol=share)

def assert_replayed_as_eager(model, data, **options):
    eager = start(model, data, precision=32, **options).wait()
    graphed = start(model, data, precision=32, compile="graph", **options).wait()
    assert replays() > 20, graphed.remarks
    assert "The whole step is replayed as one CUDA graph." in graphed.remarks
    assert_alike(graphed, eager)
    logged = [run.history().filter(regex="loss|error|lr") for run in (graphed, eager)]
    np.testing.assert_allclose(*logged, rtol=1e-3)
    assert len(graphed.layers())

def assert_stays_eager(factor, reason, steps=60):
    model = type("Changed", (Net,), {"factor": factor})()
    options = {"max_steps": steps, "gradient_clip_val": 10}
    run = start(model, pairs, compile="graph", **options).wait()
    assert reason in " ".join(run.remarks), run.remarks
    assert_alike(run, start(model, pairs, **options).wait())
"""
CASES = {
    "a U-Net of values": """
assert_replayed_as_eager(lf.UNet(width=4, depth=1), values, data_on_device=True)
""",
    "a U-Net of classes, with Muon": """
assert_replayed_as_eager(lf.UNet(classes=2, width=4, depth=1, position=True), signs)
""",
    "a module of one's own, whose last batch is smaller": """
assert_replayed_as_eager(Net(), pairs, batch_size=8, gradient_clip_val=0.5)
""",
    "a module that follows the epoch": """
class Ramping(Net):
    def factor(self, batch, number):
        return 0.0 if self.current_epoch else 1.0

assert_replayed_as_eager(Ramping(), pairs, batch_size=13)
""",
    "the drop-in trainer": """
sides = []
for kind, options in ((lightning.Trainer, {}), (lf.Trainer, {"compile": "graph"})):
    lightning.seed_everything(1)
    sides.append(Net())
    options |= {"logger": False, "enable_checkpointing": False, "callbacks": [Counting()]}
    kind(max_epochs=1, devices=1, **options).fit(sides[-1], DataLoader(pairs, 4))
assert replays() > 50
torch.testing.assert_close(*(each.state_dict() for each in sides), rtol=1e-3, atol=1e-3)
""",
    "steering, a resume and a rewind": """
model = Net()
run = reach(start(model, pairs, compile="graph", max_steps=10**6), 20)
run.pause()
run.checkpoint("early", timeout=60)
early = run.step
run.set({"weight": 0.1, "body.2.p": 0.5}, timeout=60)
run.set_lr(0.05)
run.resume()
reach(run, early + 20).stop()
steps = run.step + 21
run.resume(max_steps=steps).wait()
assert replays() > 10
eager = start(model, pairs, max_steps=steps, callbacks=[lf.ReplayChanges(run.changes)]).wait()
assert_alike(run, eager, 1e-2)
run.rewind("early")
run.resume().wait()
assert replays() > 30
whole = start(model, pairs, max_steps=steps, callbacks=[lf.ReplayChanges(run.changes)]).wait()
assert_alike(run, whole, 1e-2)
""",
    "a step that reads the step": """
assert_stays_eager(lambda self, batch, number: float(self.global_step < 50), "reads global_step")
""",
    "a step that reads its number": """
assert_stays_eager(lambda self, batch, number: float(number != 30), "the batch's number")
""",
    "a step that draws on the host": """
assert_stays_eager(lambda self, batch, number: float(random.random() < 0.9), "random numbers")
""",
    "a step that counts": """
def counting(self, batch, number):
    self.calls += 1
    return float(self.calls < 50)

assert_stays_eager(counting, "changes self.calls", steps=110)
""",
    "a step that counts in an object of its own": """
def counting(self, batch, number):
    self.kept.seen["steps"] += 1
    return float(self.kept.seen["steps"] < 50)

assert_stays_eager(counting, "changes self.kept")
""",
    "a step that draws from a generator of its own": """
assert_stays_eager(lambda self, batch, number: float(self.rng.random() < 0.9), "changes self.rng")
""",
    "a step that logs a number from the host": """
def logging(self, batch, number):
    self.log("clock", time.time())
    return 1.0

assert_stays_eager(logging, "logs clock from the host")
""",
    "a step that asks its trainer": """
assert_stays_eager(lambda self, batch, number: 1.0 + self.trainer.is_last_batch, "is_last_batch")
assert_stays_eager(lambda self, *step: float(self.lr_schedulers().last_epoch < 50), "the trainer")
""",
    "a step that puts new tensors in place of its weights": """
def shrinking(self, batch, number):
    self.body[1].running_var.data = self.body[1].running_var * 0.9
    return 1.0

assert_stays_eager(shrinking, "changes self.body.1.running_var")
""",
    "a step that updates a teacher and a count in place": """
class Taught(Net):
    def __init__(self):
        super().__init__()
        self.teacher = nn.Parameter(torch.zeros(16, 3), requires_grad=False)

    def on_fit_start(self):
        self.kept.count = torch.zeros((), device=self.device)

    def factor(self, batch, number):
        self.teacher.data.lerp_(self.body[0].weight.detach(), 0.05)
        return 1 + self.kept.count.add_(1).clone() / 40

assert_replayed_as_eager(Taught(), pairs)
""",
    "a module that keeps an iterator": """
class Fed(Net):
    def setup(self, stage):
        self.factors = iter([1.0] * 20 + [0.0] * 20)

    def factor(self, batch, number):
        return next(self.factors)

run = start(Fed(), pairs, compile="graph").wait()
assert "keeps an iterator" in " ".join(run.remarks), run.remarks
""",
    "a step that waits": """
assert_stays_eager(lambda self, batch, number: float(batch[1].mean() > 0), "capturing it failed")
""",
    "a step that a replay does not follow": """
def hidden(self, batch, number):
    return 2.0 if torch.cuda.is_current_stream_capturing() else 1.0

assert_stays_eager(hidden, "gave other results")
""",
}


@pytest.fixture(scope="module")
def execute(gpus, tmp_path_factory):
    with kernel(gpus, tmp_path_factory.mktemp("graphs"), SET_UP) as execute:
        yield execute


@pytest.mark.parametrize("case", CASES)
def test_a_graph(case, execute):
    try:
        execute(CASES[case])
    finally:
        execute("for run in lf.list_runs(): run.stop(force=True)")
