"""A script to submit again and again: `python -m support.batch_job KIND NAME`."""

import sys
import time
from pathlib import Path

import lightning.pytorch as L
import torch
from torch.utils.data import DataLoader

import livefit as lf
from support.toys import Jittered, Regressor, points

STEPS = 36


class Held(L.Callback):
    """While the file `hold` exists, steps after the one that it names are slow."""

    def on_train_batch_end(self, trainer, *args):
        if (hold := Path("hold")).exists() and trainer.global_step >= int(hold.read_text()):
            Path("held").touch()
            time.sleep(4 if Path("crawl").exists() else 0.5)


def tell(run):
    with (run.path.parent / "news").open("a") as file:
        print(run.state, file=file)


def train(kind, name, **options):
    """Return the trainer and its model, after `fit`."""
    L.seed_everything(3, verbose=False)
    model, options = Regressor(dropout=0.2), {"callbacks": [Held()], **options}
    options |= {"name": name, "max_epochs": 3, "resume": True, "threads": 1}
    if kind == "ranks":
        trainer = lf.LightningTrainer(model, batch_size=2, devices=2, num_workers=1, **options)
        trainer.fit(Jittered(48), points(4))
    else:
        options |= {"cluster": lf.Cluster.local()} if kind == "cluster" else {}
        trainer = lf.Trainer(logger=False, enable_progress_bar=False, **options)
        data = DataLoader(points(48), 4, shuffle=True, num_workers=1)
        trainer.fit(model, data, DataLoader(points(4)))
    return trainer, model


if __name__ == "__main__":
    _, trained = train(*sys.argv[1:], notify=tell)
    torch.save(trained.state_dict(), "after-fit.pt")
