"""A real kernel, with no browser."""

import pytest
from jupyter_client.manager import start_new_kernel

import livefit as lf
from support.waiting import until

pytestmark = pytest.mark.slow

CELL = """
import time, torch, lightning, livefit as lf

class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(()))
    def training_step(self, x, number):
        time.sleep(0.02)
        return (self.slope * x - 3 * x).square().mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

class Ones:
    def __len__(self): return 50
    def __getitem__(self, index): return torch.ones(1)

model = Line()
trainer = lf.LightningTrainer(model, max_epochs=-1, num_workers=1)
"""


def test_classes_from_cells_train_and_outlive_an_interrupt_and_a_restart(cluster):
    manager, client = start_new_kernel()

    def execute(code):
        reply = client.execute_interactive(code, timeout=120)["content"]
        assert reply["status"] == "ok", reply

    def interrupt(code, once):
        client.execute(code, stop_on_error=False)
        until(once)
        manager.interrupt_kernel()
        return client.get_shell_msg(timeout=120)["content"]["ename"]

    try:
        typed, printed = ["p 6 * 7 * len(x)", "continue"], []
        client.execute_interactive(
            CELL.replace("time.sleep(0.02)", "breakpoint()") + "trainer.debug(Ones(), steps=1)",
            stdin_hook=lambda request: client.input(typed.pop(0)),
            output_hook=lambda message: printed.append(message["content"].get("text")),
            allow_stdin=True,
            timeout=120,
        )
        assert (typed, "42\n" in "".join(filter(None, printed))) == ([], True)
        execute(CELL)
        error = interrupt("trainer.fit(Ones())", lambda: any(r.step > 3 for r in lf.list_runs()))
        (run,) = lf.list_runs()
        assert (error, run.state) == ("KeyboardInterrupt", "stopped")
        execute("assert 1 < model.slope == trainer.run.model('last').slope")

        step = run.step
        error = interrupt("trainer.run.resume().wait()", lambda: run.step > step)
        assert (error, run.state) == ("KeyboardInterrupt", "running")
        manager.restart_kernel(now=True)
        step = run.step
        until(lambda: run.step > step + 3)
        client.wait_for_ready(timeout=120)
        execute("import livefit; livefit.list_runs()[0].stop()")
        assert run.wait().model("last").slope > 1

        execute(CELL.replace("time.sleep(0.02)", "x.no_such_method()") + "trainer.start(Ones())")
        with pytest.raises(lf.LivefitError) as failure:
            lf.list_runs()[-1].wait()
        assert "in training_step\n    x.no_such_method()" in str(failure.value)
        assert "fit_loop" not in str(failure.value)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
