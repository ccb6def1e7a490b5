"""`pytest -m gpu`: the GPU path, from a real kernel that has already used CUDA."""

import json
from pathlib import Path

import pytest

import livefit as lf
from livefit.gpus.driver import read_driver
from support.gpu_kernel import kernel
from support.waiting import is_gone, until

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

SET_UP = """
class Witness(lightning.Callback):
    def on_train_start(self, trainer, module):
        seen = {
            "uuid": str(torch.cuda.get_device_properties(module.device).uuid),
            "count": torch.cuda.device_count(),
            "backend": torch.distributed.get_backend() if trainer.world_size > 1 else None,
            "pinned": next(iter(trainer.train_dataloader))[0].is_pinned(),
            "bf16": trainer.precision == "bf16-mixed",
            "has_bf16": torch.cuda.get_device_capability()[0] >= 8,
        }
        with open(f"rank-{trainer.global_rank}.json", "w") as file:
            json.dump(seen, file)

def trainer(**options):
    model = lf.UNet(width=16, kernel=(1, 9), stride=(1, 4), learning_rate=2e-3)
    return lf.LightningTrainer(model, batch_size=2, **options)
"""


@pytest.fixture
def execute(gpus, tmp_path):
    with kernel(gpus, tmp_path, SET_UP) as execute:
        yield execute


def test_the_check_passes_in_the_kernel_a_fresh_process_and_each_worker(execute, gpus):
    execute(f"""
report = lf.check_gpus(cluster)
assert report.ok, report
assert [facts.works for facts in report.places.values()] == [True] * {2 + gpus.count}, report
assert "kernel-memory" in [finding.kind for finding in report.findings]
""")


def test_each_rank_trains_on_its_own_gpu_and_gives_its_memory_back(execute, gpus):
    limit = "max_epochs=-1, max_time=20" if gpus.are_real else "max_epochs=1"
    execute(f"run = trainer({limit}, callbacks=[Witness()]).fit(train, val)")
    (run,) = lf.list_runs()
    count = gpus.count
    seen = [json.loads(Path(f"rank-{rank}.json").read_text()) for rank in range(count)]
    assert len({each["uuid"] for each in seen}) == len(run.ranks) == count
    for each in seen:
        assert (each["count"], each["backend"]) == (1, "nccl" if count > 1 else None)
        assert each["pinned"]
        assert each["bf16"] == each["has_bf16"]
    history = run.history()
    assert history["val_r2"].notna().any()
    if not gpus.are_real:
        return
    assert history["val_r2"].max() > 0.95
    assert history["gpu0_memory"].max() > 0
    pids = {rank.pid for rank in run.ranks}
    until(lambda: all(map(is_gone, pids)))
    assert not pids & {pid for card in read_driver()["cards"] for pid, _ in card["processes"]}


def test_a_run_is_steered_resumed_and_predicts(execute):
    execute("""
run = reach(trainer(max_epochs=-1, num_workers=2).start(train, val), 20)
run.pause()
assert run.state == "paused", run
run.stop()
step = run.step
run.resume(max_steps=step + 20).wait()
assert run.step == step + 20
model = run.model("last")
on_cpu, on_gpu = lf.predict(model, original[:4]), lf.predict(model, original[:4], cluster=cluster)
assert abs(on_cpu - on_gpu).max() < 0.02 * on_cpu.max()
""")


@pytest.mark.usefixtures("real_gpus")
def test_running_out_of_gpu_memory_is_explained(execute):
    execute("""
class Greedy(lightning.Callback):
    def on_train_start(self, trainer, module):
        torch.empty(2**42, device=module.device)

run = trainer(callbacks=[Greedy()]).start(train)
""")
    with pytest.raises(lf.LivefitError, match="Out of memory. Use a smaller batch_size"):
        lf.list_runs()[0].wait()


SHORT_RUNS = """
import numpy as np, psutil
from torch import nn
from torch.utils.data import TensorDataset

pairs = torch.rand(2, 64, 1, 16, 16)

def start(model=None, data=data, **options):
    options = {"batch_size": 4, "max_steps": 40 if ARE_REAL else 4, "devices": 1, **options}
    return lf.LightningTrainer(model or lf.UNet(), **options).start(data)

def precision_of(run):
    return json.loads((run.wait().path / "facts.json").read_text())["precision"]
"""
HABITS = {
    "ranks are forked warm": """
run = reach(start(max_steps=10**6), 1)
command = psutil.Process(run.ranks[0].pid).cmdline()
run.stop()
assert command[-1] == "livefit.launch.template", "the template opened the GPU, so ranks start cold"
""",
    "the idle cluster holds no context": """
from livefit.gpus.driver import read_driver
workers = cluster.client.run(os.getpid).values()
holders = {pid for card in read_driver()["cards"] for pid, _ in card["processes"]}
assert not holders & {*workers, *cluster.client.run(os.getppid).values()}
""",
    "gradients are clipped": """
start(gradient_clip_val=1.0).wait()
start(gradient_clip_val=1.0, precision="16-mixed").wait()
""",
    "a user's loss keeps 32 bits": """
model = lf.Supervised(nn.Sequential(nn.Conv2d(1, 1, 1), nn.Sigmoid()), nn.BCELoss())
assert precision_of(start(model, TensorDataset(*pairs))) == "32-true"
""",
    "data that is on a GPU": """
last = torch.device("cuda", torch.cuda.device_count() - 1)
for use_gpu in (True, False):
    start(data=TensorDataset(*pairs.to(last)), use_gpu=use_gpu, max_steps=4).wait()
""",
    "a model that is on a GPU": """
for use_gpu in (True, False):
    model = lf.Supervised(nn.Conv2d(1, 1, 1)).cuda()
    run = start(model, use_gpu=use_gpu, max_steps=2).wait()
    assert next(run.model().parameters()).is_cpu
""",
    "float16 with Muon resumes": """
run = start(lf.UNet(optimizer="muon"), precision="16-mixed").wait()
steps = 2 * run.step
assert run.resume(max_steps=steps).wait().step == steps
""",
    "a busy GPU is not booked as a wait for data": """
classic = lf.UNet(width=64, depth=4, growth=2, norm="batch", bias=True)
large = lf.synthetic_survey((32, 96, 512))
whole = lf.PairedDataset(large, abs(large), patch=(96, 256))
run = start(classic, whole, batch_size=32, data_on_device=True).wait()
times = run.history().filter(like="time_")[10:].sum()
assert times["time_data"] < 0.3 * times.sum(), times
""",
    "compiled gradients accumulate": """
model, options = lf.UNet(width=8, depth=1), {"accumulate_grad_batches": 2, "precision": 32}
eager, compiled = (start(model, compile=how, **options).wait().history() for how in (False, True))
assert abs(compiled["train_loss"][:5] / eager["train_loss"][:5] - 1).max() < 0.02
""",
    "a callback keeps the outputs of a CUDA graph": """
class Keeping(lightning.Callback):
    def on_train_batch_end(self, trainer, module, outputs, *args):
        self.kept = [*getattr(self, "kept", []), outputs["prediction"]][-2:]
        assert len(self.kept) == 1 or not torch.equal(*self.kept)

start(lf.Supervised(nn.Conv2d(1, 1, 3, padding=1)), compile=True, callbacks=[Keeping()]).wait()
""",
    "a checkpoint is written beside the steps": """
class Holding(lightning.Callback):
    def on_train_start(self, trainer, module):
        import threading
        save, self.has_stepped = torch.save, threading.Event()
        torch.save = lambda *given: (self.has_stepped.wait(60) or 1 / 0, save(*given))

    def on_train_batch_end(self, trainer, *others):
        if trainer.current_epoch:
            self.has_stepped.set()

model, rows = lf.UNet(width=4, depth=1), TensorDataset(*pairs[:, :8])
run = start(model, rows, max_steps=4, callbacks=[Holding()]).wait()
stored = torch.load(run.checkpoint_path(2), weights_only=False)
assert stored["global_step"] == stored["optimizer_states"][0]["state"][0]["step"] == 2
""",
    "a sweep keeps a global device": """
device = torch.device("cuda")

class Placing(lf.Supervised):
    def forward(self, inputs):
        return super().forward(inputs) + torch.ones(1, device=device)

def make(seed):
    return lf.LightningTrainer(Placing(nn.Conv2d(1, 1, 1)), max_epochs=1), train, val

assert [run.state for run in lf.grid(make, seed=[0]).wait().runs] == ["finished"]
""",
    "a batch on the device that has no labels moves no weight": """
model = lf.Supervised(nn.Conv2d(1, 1, 1), optimizer={"kind": "sgd", "weight_decay": 1})
mixed = lf.PairedDataset(original[:2], np.stack([original[0], original[1] * np.nan]))
options = {"batch_size": 1, "shuffle": False, "data_on_device": True, "gradient_clip_val": 1}
one, two = (start(model, mixed, max_steps=n, **options).wait().model("last") for n in (1, 2))
assert torch.equal(one.network.weight, two.network.weight)
assert not torch.equal(one.network.weight, model.network.weight)
""",
    "predict takes an idle GPU by default": """
from livefit.prediction import streaming
large = lf.synthetic_survey((32, 32, 256))
here, streaming._predict_locally = streaming._predict_locally, None
try:
    model = start(lf.UNet(width=4, depth=1), max_steps=2).wait().model()
    found = lf.predict(model, large)
finally:
    streaming._predict_locally = here
expected = model(torch.from_numpy(np.asarray(large))[:, None])[:, 0].detach().numpy()
assert abs(found - expected).max() < 0.02 * abs(expected).max()
busy = reach(start(max_steps=10**6), 1)
assert lf.predict(model, large).shape == large.shape  # it does not wait
busy.stop()
""",
    "a CPU tensor is logged on every GPU": """
class Logging(lf.UNet):
    def validation_step(self, batch, number):
        self.log("val_rank", torch.tensor(float(self.global_rank)))

run = lf.LightningTrainer(Logging(), max_steps=2, val_check_interval=2).start(train, val).wait()
assert run.history()["val_rank"].max() == (len(run.ranks) - 1) / 2
""",
}

NEED_A_REAL_ONE = {
    "the idle cluster holds no context",
    "a busy GPU is not booked as a wait for data",
    "compiled gradients accumulate",
    "a callback keeps the outputs of a CUDA graph",
}


@pytest.fixture(scope="module")
def execute_shared(gpus, tmp_path_factory):
    with kernel(gpus, tmp_path_factory.mktemp("habits"), SHORT_RUNS) as execute:
        yield execute


@pytest.mark.parametrize("habit", HABITS)
def test_a_habit_of_gpus(habit, execute_shared, request):
    if habit in NEED_A_REAL_ONE:
        request.getfixturevalue("real_gpus")
    execute_shared(HABITS[habit])
