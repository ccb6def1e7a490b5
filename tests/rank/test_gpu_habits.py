"""What training on a GPU needs, as far as a CPU and stand-ins for the GPU can show it."""

import time
import warnings
from pathlib import Path
from unittest.mock import Mock

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import GradientAccumulationScheduler
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import livefit as lf
from livefit.launch.failures import explain_error, may_follow_from_a_peer
from livefit.launch.job_file import load_job, load_job_model, save_job
from livefit.loading.loaders import make_loader
from livefit.rank.job import Job
from livefit.rank.recording.step_metrics import DataWait
from livefit.rank.resuming.checkpoint_file import read_checkpoint, write_checkpoint
from livefit.rank.setup.compiling import compile_training
from livefit.rank.setup.strategy import RankStrategy
from livefit.rank.setup.trainer import _default_precision
from support.here import fit_here
from support.toys import Regressor, assert_same_weights, points

PAIRS = TensorDataset(*torch.rand(2, 4, 1, 8, 8, generator=torch.Generator().manual_seed(0)))


def unet(kind=lf.UNet, **options):
    torch.manual_seed(0)
    return kind(width=4, depth=1, **options)


@pytest.mark.parametrize("optimizer", [None, {"kind": "sgd", "fused": True}])
def test_gradients_are_clipped_under_mixed_precision(optimizer):
    def trained(**options):
        model = unet(optimizer=optimizer)
        return fit_here(model, PAIRS, precision="bf16-mixed", **options).model("last")

    unclipped = trained()
    assert_same_weights(trained(gradient_clip_val=1e9), unclipped)
    clipped = trained(gradient_clip_val=1e-9)
    assert not torch.equal(clipped.network.head.weight, unclipped.network.head.weight)


def test_a_plain_trainer_clips_a_unet_under_mixed_precision_too():
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    with warnings.catch_warnings(action="ignore"):
        trainer = lightning.Trainer(
            max_steps=2, precision="bf16-mixed", gradient_clip_val=1, **quiet
        )
        trainer.fit(unet(), DataLoader(PAIRS))
    assert trainer.global_step == 2


def test_only_a_model_with_none_of_the_users_code_gets_bfloat16_unasked(monkeypatch):
    class Spectral(lf.UNet):
        def forward(self, inputs):
            return super().forward(inputs)

    class OwnLogits(nn.BCEWithLogitsLoss):
        pass

    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    swapped, hooked = unet(), unet()
    swapped.network.head = nn.Sequential(swapped.network.head, nn.Sigmoid())
    hooked.network.register_forward_hook(lambda *_: None)
    ours = [unet(), unet(loss_fn=nn.L1Loss()), unet(loss_fn=nn.CrossEntropyLoss())]
    theirs = [lf.Supervised(nn.Conv2d(1, 1, 1)), Regressor(), unet(Spectral), swapped, hooked]
    theirs += [unet(loss_fn=each) for each in (nn.BCELoss(), OwnLogits(), lambda a, b: a - b)]
    assert {_default_precision(model, gpu=True) for model in ours} == {"bf16-mixed"}
    assert {_default_precision(model, gpu=True) for model in theirs} == {None}
    assert _default_precision(unet(), gpu=False) is None


@pytest.fixture
def pickled_as_on_a_gpu(monkeypatch):
    """Tensors of 7 or 24 numbers are written as those on the second GPU are."""

    def tag(storage):
        return "cuda:1" if storage.nbytes() in (4 * 7, 4 * 24) else "cpu"

    monkeypatch.setattr(torch.serialization, "location_tag", tag)


def test_what_was_on_a_gpu_comes_to_the_cpu_in_a_cpu_run(pickled_as_on_a_gpu):
    model = Regressor()
    model.table, model.home = torch.arange(7.0), torch.device("cuda:1")
    run = fit_here(model, points(8), batch_size=2)
    assert b"cuda:1" in (run.path / "job/job.pkl").read_bytes()
    assert run.step == 4
    loaded = load_job_model(run.path / "job")
    assert (loaded.table.tolist(), loaded.home) == (list(range(7)), torch.device("cpu"))


def test_what_was_on_any_gpu_comes_to_the_ranks_own(pickled_as_on_a_gpu, monkeypatch, tmp_path):
    moved = []

    def move(storage, device):
        moved.append((storage.nbytes() // 4, device))
        return storage

    monkeypatch.setattr(torch.UntypedStorage, "cuda", move)
    data = TensorDataset(torch.ones(7), torch.ones(7, 2))
    save_job(Job(nn.Linear(2, 2), data, None, {"home": torch.device("cuda:1")}), tmp_path)
    assert load_job(tmp_path, gpu=True).options["home"] == torch.device("cuda:0")
    assert moved == [(7, 0)]


def test_a_checkpoint_of_a_gpu_opens_on_a_cpu_whole(pickled_as_on_a_gpu):
    with Path("file.ckpt").open("wb") as file:
        write_checkpoint({"callbacks": [Path("a"), torch.ones(7)]}, file, weights_only=True)
    assert read_checkpoint(Path("file.ckpt"), dict)["callbacks"][1].sum() == 7


def test_only_what_is_on_the_host_is_pinned(monkeypatch):
    class Alone:
        rank, size = 0, 1

    pinned = []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: pinned.append(self) or self)
    samples = [{"there": torch.ones(2, device="meta"), "here": (torch.ones(3), "name")}]
    settings = lf.LightningTrainer(Regressor())._settings
    (batch,) = make_loader(samples, settings, Alone, gpu=True)
    assert [each.shape for each in pinned] == [(1, 3)]
    assert batch["there"].is_meta
    assert list(batch["here"][1]) == ["name"]


@pytest.mark.parametrize(
    ("how", "options"),
    [
        (True, {"mode": "default"}),
        ("max-autotune", {"mode": "max-autotune-no-cudagraphs"}),
        ({"options": {"triton.cudagraphs": True}}, {"options": {"triton.cudagraphs": False}}),
        ({"backend": "cudagraphs"}, {"backend": "aot_eager"}),
    ],
)
def test_gradients_that_accumulate_are_kept_out_of_cuda_graphs(how, options, monkeypatch):
    asked = []
    monkeypatch.setattr(torch, "compile", lambda function, **options: asked.append(options))
    assert "without CUDA graphs" in compile_training(unet(), how, gpu=True, keeps_gradients=True)
    assert asked == [options]


def test_every_way_to_accumulate_is_known_to_the_compiler(monkeypatch):
    class Manual(Regressor):
        automatic_optimization = property(lambda self: False)

    told = []
    monkeypatch.setattr(
        "livefit.rank.setup.trainer.compile_training",
        lambda *_, gpu, keeps_gradients: told.append(keeps_gradients) or "",
    )
    scheduled = {"callbacks": [GradientAccumulationScheduler({1: 2})]}
    for options in ({}, {"accumulate_grad_batches": 2}, scheduled):
        fit_here(Regressor(), points(2), compile=True, **options)
    fit_here(Manual(), points(2), compile=True)
    assert told == [False, True, True, True]


def test_an_output_of_a_cuda_graph_outlasts_the_next_step(monkeypatch):
    memory = torch.zeros(1)
    monkeypatch.setattr(torch, "compile", lambda function, **_: lambda given: memory.copy_(given))
    compile_training(model := lf.Supervised(nn.Identity()), True, gpu=True)
    outputs = [model(torch.tensor([number])) for number in (1.0, 2.0)]
    assert torch.cat(outputs).tolist() == [1, 2]


def test_a_logged_cpu_tensor_is_combined_on_the_gpu(monkeypatch):
    def like_nccl(self, tensor, group, reduce_op):
        assert tensor.is_meta, "No backend type associated with device type cpu"
        return torch.tensor(1.5)

    monkeypatch.setattr(DDPStrategy, "reduce", like_nccl)
    monkeypatch.setattr(RankStrategy, "root_device", torch.device("meta"))
    assert RankStrategy(None).reduce(torch.tensor(1.0)) == 1.5


@pytest.mark.parametrize(("busy_until", "idle"), [(50, 0), (14, 6), (0, 10)])
def test_a_fetch_counts_only_while_the_gpu_is_idle(busy_until, idle, monkeypatch):
    clock = [10]

    class Event:
        def __init__(self, enable_timing):
            self.synchronize = lambda: None

        def record(self):
            self.reached = max(clock[0], busy_until)

        def elapsed_time(self, later):
            return 1000 * (later.reached - self.reached)

    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "Event", Event)
        patch.setattr("time.perf_counter", lambda: clock[0])
        (wait := DataWait(gpu=True)).begin()
        clock[0] = 20
        assert (wait.end(), wait.seconds()) == (10, idle)


def test_only_the_loaders_time_is_booked_as_waiting_for_data(monkeypatch):
    class Slow(TensorDataset):
        def __getitem__(self, index):
            time.perf_counter.return_value += 1
            return super().__getitem__(index)

    class Waiting(lightning.Callback):
        def on_train_batch_end(self, *_):
            time.perf_counter.return_value += 10  # as reading a loss waits for the GPU

    monkeypatch.setattr("time.perf_counter", Mock(return_value=0.0))
    run = fit_here(Regressor(), Slow(*points(4).tensors), callbacks=[Waiting()])
    steps = run.history().iloc[1:]
    assert steps["time_data"].tolist() == [1] * 3
    assert steps["time_other"].tolist() == pytest.approx([10] * 3, rel=0.1)
    assert steps["samples_per_second"].tolist() == pytest.approx([1 / 11] * 3, rel=0.1)


NCCL = """NCCL error in: NCCLUtils.cpp:77, unhandled system error
ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error.
Last error:
{cause}"""


@pytest.mark.parametrize(
    ("cause", "advice"),
    [
        ("Error while creating shared memory segment /dev/shm/nccl-x (size 9637888)", "--shm-size"),
        ("Cuda failure 2 'out of memory'", "smaller batch_size"),
        ("socketProgress: Connection closed by remote peer", None),
    ],
)
def test_nccls_own_cause_is_kept(cause, advice):
    error = RuntimeError(NCCL.format(cause=cause))
    assert cause in explain_error(error)
    assert (advice or "NCCL") in explain_error(error)
    assert may_follow_from_a_peer(error) == (advice is None)
