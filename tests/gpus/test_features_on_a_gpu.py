"""`pytest -m gpu`: what the manual promises, on one real GPU."""

import pytest

from support.gpu_kernel import kernel

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

SET_UP = """
import copy, numpy as np
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

points = torch.randn(64, 3)
pairs = TensorDataset(points, points.sum(1, keepdim=True))
ONE_GPU = {"accelerator": "cuda", "devices": 1, "logger": False, "enable_checkpointing": False}

class Net(lightning.LightningModule):
    def __init__(self, fails_at=-1, nan_at=-1):
        super().__init__()
        self.fails_at, self.nan_at = fails_at, nan_at
        self.body = nn.Sequential(nn.Linear(3, 16), nn.BatchNorm1d(16), nn.Tanh())
        self.dropout, self.head = nn.Dropout(0.2), nn.Linear(16, 1)

    def forward(self, batch):
        assert batch[0].is_cuda
        return self.head(self.dropout(self.body(batch[0])))

    def training_step(self, batch):
        loss = (self(batch) - batch[1]).square().mean()
        if self.global_step == self.fails_at:
            raise ArithmeticError(f"at a loss of {loss.item()}!")
        return loss * torch.nan if self.global_step == self.nan_at else loss

    def validation_step(self, batch):
        self.log("val_loss", (self(batch) - batch[1]).square().mean())

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)

def ours(model=None, **options):
    return lf.LightningTrainer(model or Net(), **{"batch_size": 8, "devices": 1} | options)

def assert_same(one, other):
    weights = one.state_dict(), other.state_dict()
    torch.testing.assert_close(*weights, rtol=0, atol=0, check_device=False)

def error_of(function):
    try:
        function()
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")
"""
FEATURES = {
    "the drop-in trainer gives Lightning's results": """
for precision in ("32-true", "bf16-mixed", "16-mixed"):
    sides = []
    for kind in (lightning.Trainer, lf.Trainer):
        lightning.seed_everything(1)
        model, loader = Net(), DataLoader(pairs, 8)
        trainer = kind(max_epochs=3, precision=precision, **ONE_GPU)
        trainer.fit(model, DataLoader(pairs, 8, shuffle=True), loader)
        after = torch.rand(2).tolist(), torch.rand(2, device="cuda").tolist()
        predicted = torch.cat(trainer.predict(model, loader)).tolist()
        sides.append((model, trainer.test(model, loader), predicted, after))
    assert_same(sides[0][0], sides[1][0])
    assert sides[0][1:] == sides[1][1:], sides
""",
    "the drop-in trainer goes on with the kernel's random numbers": """
sides = []
for kind in (lightning.Trainer, lambda **given: lf.Trainer(cluster=lf.Cluster.local(), **given)):
    lightning.seed_everything(1)
    sides.append(Net())
    torch.rand(5, device="cuda")
    for _ in range(2):
        kind(max_epochs=1, **ONE_GPU).fit(sides[-1], DataLoader(pairs, 8))
assert_same(*sides)
""",
    "a resume and a rewind are exact": """
for precision in ("32-true", "16-mixed"):
    model = Net()
    run = reach(ours(model, max_epochs=-1, precision=precision).start(pairs), 3)
    run.checkpoint("early", timeout=60)
    run.stop()
    steps = run.step + 21
    whole = ours(model, max_steps=steps, precision=precision).start(pairs).wait().model("last")
    assert_same(run.resume(max_steps=steps).wait().model("last"), whole)
    run.rewind("early")
    assert_same(run.resume().wait().model("last"), whole)
""",
    "a deterministic U-Net resumes exactly": """
signs = lf.PairedDataset(original, (original > 0).astype("u1"))
for model, samples in ((lf.UNet(), data), (lf.UNet(classes=2), signs)):
    run = reach(ours(model, max_epochs=-1, deterministic=True).start(samples), 3)
    run.stop()
    steps = run.step + 21
    forked = run.fork(which="last", max_steps=steps).wait()
    assert_same(forked.model("last"), run.resume(max_steps=steps).wait().model("last"))
""",
    "Watch records a plain fit": """
watch = lf.Watch()
trainer = lightning.Trainer(max_epochs=2, callbacks=[watch], **ONE_GPU)
trainer.fit(Net(), DataLoader(pairs, 8), DataLoader(pairs, 8))
assert watch.run.ranks[0].device_name == torch.cuda.get_device_name()
history = watch.run.history()
assert history["train_loss"].count() == 16
assert history["val_loss"].dropna().iloc[-1] == trainer.callback_metrics["val_loss"].item()
""",
    "a run is looked into": """
run = reach(ours(max_epochs=-1).start(pairs), 40)
run.set({"dropout.p": 0.5}, timeout=60)
assert run.call(lambda model: (model.dropout.p, model.device.type)) == (0.5, "cuda")
on_gpu = points.cuda()
assert run.call(lambda model: model([on_gpu])).is_cpu
profile = run.profile(steps=5)
print(profile.table)
assert '"cat": "kernel"' in profile.trace.read_text() or not ARE_REAL
run.stop()
assert len(run.layers())
assert run.test(pairs)
assert ours().find_lr(pairs).suggestion
""",
    "a failed step is taken again": """
assert ours().debug(pairs, pairs, steps=2) is not None
run = ours(Net(fails_at=11), max_epochs=3).start(pairs)
cause, again = error_of(run.wait), error_of(run.debug)
assert type(again) is ArithmeticError and str(again) in str(cause), (cause, again)
run = ours(Net(nan_at=11), max_epochs=30).start(pairs)
print(error_of(run.wait), again := error_of(run.debug))
assert "arises in the step's own code" in str(again), again
""",
    "trials share a GPU": """
def make(seed):
    return ours(max_epochs=150 if ARE_REAL else 8), pairs, pairs

runs = lf.grid(make, seed=[0, 1, 2, 3], per_gpu=4).wait().runs
assert [run.state for run in runs] == ["finished"] * 4
events = [(run.path / "events.jsonl").read_text().splitlines() for run in runs]
times = [[e["time"] for e in map(json.loads, each) if e["kind"] == "metrics"] for each in events]
assert sorted(map(min, times))[1] < min(map(max, times)), "no two trained at once"
""",
    "facies are learnt and predicted": """
survey, facies, _ = lf.synthetic_labelled_survey((24, 32, 48), layers=3)
labels = np.full_like(facies, 255)
labels[::3] = facies[::3]
parts = lf.split(lf.PairedDataset(survey, labels, (32, None), ignore=255, augment=True), val=0.25)
model = ours(lf.UNet(classes=3, position=True), batch_size=4, max_steps=150).fit(*parts).model()
on_cpu = lf.predict(model, survey)
assert (on_cpu == facies).mean() > 0.85
assert (lf.predict(model, survey, cluster=cluster) == on_cpu).mean() > 0.999
assert (lf.predict(model.cuda(), survey) == on_cpu).mean() > 0.999
""",
    "painted labels are learnt": """
survey, facies, _ = lf.synthetic_labelled_survey((24, 32, 48), layers=3)
annotator = lf.annotate(survey, lf.Labels("painted.zarr", like=survey, classes=3))
annotator.labels[::6] = facies[::6]
run = reach(annotator.start(), 150)
assert run.ranks[0].device != "cpu"
from livefit.prediction import streaming
here, streaming._predict_locally = streaming._predict_locally, None  # both share the run's GPU
try:
    run.pause()
    assert annotator.suggest(1) and annotator.suggest(1)
    assert (np.asarray(annotator.predict("facies.npy")) == facies).mean() > 0.85
finally:
    streaming._predict_locally = here
""",
    "a pipeline's step has the GPU": """
def name_of_gpu():
    return torch.cuda.get_device_name()

executor = lf.DaskPipelineExecutor(local=True, use_gpu=True)
pipeline = lf.Pipeline("on a GPU", executor=executor).add(name_of_gpu)
pipeline.run()
assert pipeline.get_result_from(name_of_gpu) == name_of_gpu()
""",
}


@pytest.fixture(scope="module")
def execute(gpus, tmp_path_factory):
    with kernel(gpus, tmp_path_factory.mktemp("features"), SET_UP) as execute:
        yield execute


@pytest.mark.parametrize("feature", FEATURES)
def test_on_one_gpu(feature, execute):
    try:
        execute(FEATURES[feature])
    finally:
        execute("for run in lf.list_runs(): run.stop(force=True)")
