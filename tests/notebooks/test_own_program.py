"""A Lightning program from a notebook's cells, under `Trainer` and under `Watch`, in a browser."""

import pytest
from playwright.sync_api import expect

import livefit as lf
from support.cards import button, grows, press
from support.lab import (
    command,
    jupyter_lab,
    notebook_page,
    wait_for_kernel,
    write_notebook,
)
from support.waiting import until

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


PLOTTING = """
import matplotlib.pyplot as plt

class Plots(L.Callback):
    def on_train_start(self, trainer, model):
        plt.plot([0, 1])
        plt.show()

trainer = lf.Trainer(max_epochs=-1, name="blocking", callbacks=[Plots()], cluster={})
trainer.fit(Blur(), loader, loader)
"""


@pytest.mark.parametrize("where", ["None", "lf.Cluster.local()"])
def test_a_restart_ends_a_blocking_fit_and_its_cell_offers_that_run(cluster, tmp_path, where):
    write_notebook("own.ipynb", CELLS[0], PLOTTING.format(where))
    with jupyter_lab(tmp_path) as url, notebook_page(url("own.ipynb"), height=2400) as page:
        command(page, "notebook:run-all-cells")
        card = page.locator(".livefit-card")
        expect(card.locator(".livefit-state")).to_have_text("running")
        grows(card)
        if where == "None":
            expect(page.locator(".jp-RenderedImage img")).to_be_visible()
        press(card, "Pause", then="paused")
        press(card, "Resume", then="running")
        first = lf.open_run("blocking")

        page.evaluate("() => window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        wait_for_kernel(page)
        expect(card.locator(".livefit-lost")).to_be_visible()
        until(lambda: first.state in ("stopped", "lost"))
        reached = first.step

        command(page, "notebook:run-all-cells")
        expect(button(card, "Show it")).to_be_visible()
        press(card, "Stop", then="stopped")
        press(card, "Show it", then=first.state)
        expect(button(card, "Show it")).to_be_hidden()  # both runs may say "stopped"
        press(card, "Resume", then="running")
        until(lambda: first.step > reached)
        press(card, "Stop", then="stopped")
