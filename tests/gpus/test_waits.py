"""No step makes the host wait for the GPU. Only a pretend one can count that."""

from types import SimpleNamespace

import pytest

from support.gpu_kernel import kernel
from support.gpus import with_a_pretend_gpu

pytestmark = pytest.mark.slow

SET_UP = """
import numpy as np
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

small = np.array(lf.synthetic_survey((16, 16, 64)))
gappy, partly = small.copy(), np.where(small > 0, 1, 255).astype("u1")
gappy[:, 5], partly[..., :8] = np.nan, 0
values = lf.PairedDataset(small, abs(small), (8, 32), augment=True)
signs = lf.PairedDataset(small, (small > 0).astype("u1"), (8, None), augment=True)
sparse = lf.PairedDataset(gappy, partly, (8, None))
tokens = TensorDataset(functional.one_hot(torch.randint(3, (32, 8, 8))).movedim(-1, 1).float())
rows = TensorDataset(points := torch.randn(64, 3), (points[:, 0] > 0).long())

def unet(**options):
    return lf.UNet(width=4, depth=1, **options)

def cubed(prediction, target):
    return (prediction - target).abs().pow(3).mean()

class Counting(lightning.Callback):
    def on_train_epoch_start(self, trainer, module):
        import pretend_cuda
        self.waits = pretend_cuda.WAITS

    def on_train_batch_end(self, trainer, module, outputs, batch, number):
        if number == 1:
            self.waits.clear()
        with open("waits.json", "w") as file:
            json.dump([f"{name}:{line}" for name, line in self.waits], file)

def waits_of(model, data, **options):
    options |= {"batch_size": 2, "max_steps": 12, "callbacks": [Counting()]}
    lf.LightningTrainer(model, **options).start(data).wait()
    # Those record what many steps have given, a few times a second.
    return [each for each in json.load(open("waits.json")) if "/rank/record" not in each]
"""
STEPS = {
    "values": "unet(), values",
    "values, on the device": "unet(), values, data_on_device=True",
    "values with gaps": "unet(), lf.PairedDataset(gappy, small, (8, 32))",
    "values, with Muon and clipping": "unet(optimizer='muon'), values, gradient_clip_val=1",
    "values, with one of torch's losses": "unet(loss_fn=nn.L1Loss()), values",
    "values, with a loss of one's own": "unet(loss_fn=cubed), values",
    "classes": "unet(classes=2), signs",
    "classes, on the device": "unet(classes=2), signs, data_on_device=True",
    "classes with the Lovász loss": "unet(classes=2, lovasz=1), signs",
    "classes with a position": "unet(classes=2, position=True), signs",
    "classes with gaps, partly labelled": "unet(classes=2, ignore=255), sparse",
    "classes, with a loss of one's own": "unet(classes=2, loss_fn=functional.cross_entropy), signs",
    "labels for a loss of one's own": "unet(loss_fn=nn.BCEWithLogitsLoss()), signs",
    "an autoencoder": "lf.Autoencoder(n_channels=3, side=8, latent_size=8, width=8), tokens",
    "a classifier": "lf.Supervised(nn.Linear(3, 2), classes=2), rows",
}


@pytest.fixture(scope="module")
def execute(own_home, tmp_path_factory):
    variables = with_a_pretend_gpu(tmp_path_factory.mktemp("driver"))
    gpus = SimpleNamespace(variables=variables, are_real=False)
    with kernel(gpus, tmp_path_factory.mktemp("waits"), SET_UP) as execute:
        yield execute


@pytest.mark.parametrize("step", STEPS)
def test_a_step_does_not_wait(step, execute):
    execute(f"assert not (waits := waits_of({STEPS[step]})), waits")


def test_a_wait_is_counted(execute):
    execute("assert waits_of(unet(loss_fn=lambda a, b: cubed(a, b) * b.max().item()), values)")
