"""A Lightning program from a notebook's cells, under `Trainer` and under `Watch`, in a browser."""

import pytest
from playwright.sync_api import expect

import livefit as lf
from support.cards import grows, press
from support.lab import command, jupyter_lab, notebook_page, write_notebook

pytestmark = [pytest.mark.slow, pytest.mark.colab]

CELLS = [
    """
import warnings, lightning as L, livefit as lf, torch
from torch.utils.data import DataLoader, TensorDataset
warnings.simplefilter("ignore")

class Blur(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Conv2d(1, 1, 3, padding=1)
    def forward(self, inputs):
        return self.net(inputs)
    def training_step(self, batch):
        return (self(batch[0]) - batch[1]).square().mean()
    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))
    def test_step(self, batch):
        self.log("test_loss", self.training_step(batch))
    def on_train_start(self):
        print("said by the module")
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)

images = torch.randn(64, 1, 24, 24)
loader = DataLoader(TensorDataset(images, torch.nn.functional.avg_pool2d(images, 3, 1, 1)), 8)
""",
    "trainer = lf.Trainer(max_epochs=-1, name='ported')\ntrainer.fit(Blur(), loader, loader)",
    "trainer.test(dataloaders=loader, ckpt_path='best')",
    """
dashboard = lf.Trainer(max_epochs=1, name="clicked").dashboard(Blur(), loader, loader)
print("It has", (await dashboard).state)
""",
    """
watch = lf.Watch(name="watched")
L.Trainer(max_epochs=3, callbacks=[watch], enable_progress_bar=False).fit(Blur(), loader, loader)
watch.run
""",
]


def test_clicks_are_heard_during_fit_and_await_and_a_watched_run_has_fewer(cluster, tmp_path):
    write_notebook("own.ipynb", *CELLS)
    with jupyter_lab(tmp_path) as url, notebook_page(url("own.ipynb"), height=3600) as page:
        command(page, "notebook:run-all-cells")
        ported, clicked, watched = (page.locator(".livefit-card").nth(n) for n in range(3))
        expect(ported.locator(".livefit-state")).to_have_text("running")
        grows(ported)
        press(ported, "Stop", then="stopped")
        press(clicked, "Start", then="finished")
        expect(page.get_by_text("It has finished")).to_be_visible()
        expect(watched).to_contain_text("cannot be resumed", timeout=120_000)
        expect(watched.locator("button.livefit-fork")).to_be_disabled()
        expect(ported).to_contain_text("test_loss")
        expect(ported.locator("button.livefit-fork")).to_be_enabled()
        expect(page.locator(".jp-Cell-outputArea").nth(1)).to_contain_text("said by the module")
    assert list(lf.open_run("ported").test_scores) == ["test_loss"]
