"""A loader's workers that are not forked, with classes that have no file."""

import subprocess
import sys

import pytest

# `python -c` has no source for `__main__`, as a notebook has none.
CELLS = """
from typing import NamedTuple
import lightning as L, torch
from torch.utils.data import DataLoader, get_worker_info
import livefit as lf

offset = 0

class Pair(NamedTuple):
    inputs: torch.Tensor
    target: torch.Tensor

def prepare(worker):
    global offset
    offset = 100

class Counting(torch.utils.data.Dataset):
    def __init__(self):
        self.scale = lambda value: 2 * value
    def __len__(self):
        return 4
    def __getitem__(self, index):
        lf.log("reader", type(get_worker_info().dataset).__name__)
        return Pair(torch.tensor([self.scale(index) + offset + 0.0]), torch.zeros(1))

class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
    def training_step(self, batch, number):
        assert isinstance(batch, Pair)
        self.log("seen", batch.inputs.sum(), batch_size=1)
        return self.weight.sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

def loader(start):
    options = {"worker_init_fn": prepare, "multiprocessing_context": start}
    return DataLoader(Counting(), 2, num_workers=1, **options)

here = lf.Trainer(max_epochs=1, logger=False, enable_progress_bar=False)
there = lf.LightningTrainer(Model(), max_epochs=1).start(loader("spawn"))
here.fit(Model(), loader("forkserver"))
for run in (here.run, there.wait()):
    print(run.history().seen.tolist(), len(run.media()))
"""


@pytest.mark.slow
def test_spawned_workers_get_a_cells_classes_with_their_globals(cluster):
    done = subprocess.run([sys.executable, "-c", CELLS], capture_output=True, text=True)
    assert done.stdout.splitlines()[-2:] == ["[202.0, 210.0] 4"] * 2, done.stderr
