"""Logging 10,000 images beside TensorBoard's writer, and stepping through them."""

import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from lightning.pytorch import Callback
from measuring import in_turns, show
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.tensorboard import SummaryWriter

import livefit as lf
from livefit.widgets.dashboard import Dashboard

COUNT = int(sys.argv[1]) if sys.argv[1:] else 10_000
IMAGE = torch.nn.functional.interpolate(torch.rand(1, 3, 8, 8), 64, mode="bilinear")[0]


class Logging(Callback):
    """It logs an image in each step to both, and times each call."""

    def __init__(self, board: SummaryWriter) -> None:
        self.board, self.seconds = board, {"livefit": [], "TensorBoard": []}

    def on_train_batch_end(self, trainer, *_) -> None:
        began = time.perf_counter()
        lf.log("sample", IMAGE)
        between = time.perf_counter()
        self.board.add_image("sample", IMAGE, trainer.global_step)
        self.seconds["livefit"].append(between - began)
        self.seconds["TensorBoard"].append(time.perf_counter() - between)


def ours(path: Path, places: list[int | None]) -> float:
    began = time.perf_counter()
    dashboard = Dashboard("run", run=lf.open_run(path))
    assert dashboard.widget
    for place in places:
        began = began if place is None else time.perf_counter()
        request = {"part": "run", "kind": "media", "tiles": [["0", "sample"]], "place": place}
        dashboard._refresh(request)
    seconds = time.perf_counter() - began
    assert len(dashboard._view._gallery._steps) == COUNT
    dashboard._close()
    return seconds


with TemporaryDirectory() as folder, chdir(folder):
    with SummaryWriter("board") as board:
        options = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        trainer = lf.Trainer(max_steps=COUNT, callbacks=[log := Logging(board)], **options)
        data = DataLoader(TensorDataset(torch.randn(COUNT, 3), torch.randn(COUNT, 1)))
        trainer.fit(lf.Supervised(torch.nn.Linear(3, 1)), data)
    means = {
        name: [1e3 * part.mean().item() for part in torch.tensor(each).chunk(10)]
        for name, each in log.seconds.items()
    }
    show("Milliseconds to log an image of 64 × 64, in each tenth of the run", means, {})
    path = trainer.run.path
    opening = in_turns({"livefit": lambda: ours(path, [None])}, 5)
    show(f"Seconds to open the card of {COUNT:,} images", opening, {})
    moves = [1e3 * ours(path, [None, place]) for place in range(0, COUNT, COUNT // 9)]
    show("Milliseconds to answer the slider", {"livefit": moves}, {})
