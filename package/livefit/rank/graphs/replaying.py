"""Choosing for each step whether to replay its graph, or to take it eagerly."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from livefit.rank.compat.whole_step import WholeStep, capturable, is_profiled, steps_through
from livefit.rank.graphs.captured import Captured, Rehearsal
from livefit.rank.graphs.conditions import form_of, has_users_code, hindrance
from livefit.rank.graphs.state import pythons_state
from livefit.rank.held import Held
from livefit.rank.session import Session
from livefit.rank.setup.compiling import compile_training
from livefit.rank.setup.trainer import compile_if_asked

_WARM_STEPS, _COMPARED_STEPS, _PATIENCE = 2, 3, 100
_UNLIKE = "its batches or its optimizer's options keep changing, or it needs decisions on the host"


class Replaying(Callback):
    """It comes after `Held`. An eager step computes as a replay does, so they can alternate."""

    def __init__(self, session: Session, held: Held, is_watched: Callable[[Trainer], bool]) -> None:
        """`is_watched` says whether a callback wants to look into the next step."""
        self._session, self._held, self._is_watched = session, held, is_watched
        self._captured: Captured | None = None
        self._captured_form = self._form = None
        self._alike = self._compared = self._eager = self._interludes = 0
        self._rates: list[Tensor] = []
        self._floats: list[Any] = []
        self._why_not, self._has_given_up, self._has_agreed = _UNLIKE, False, False
        self.undo = ExitStack()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if reason := hindrance(trainer):
            self._remark(reason)
            return
        if self._session.job.options["compile"] is True:
            compile_training(module, "default", gpu=True)  # one graph cannot hold others
        self._has_users_code, optimizer = has_users_code(trainer), trainer.optimizers[0]
        for state in optimizer.state.values():
            if isinstance(state.get("step"), Tensor):
                state["step"] = state["step"].to(module.device)
        self.undo.enter_context(_on_a_stream_of_its_own())
        self.undo.enter_context(steps_through(trainer, self._take))

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._interludes += 1

    on_validation_end = on_train_epoch_start  # type: ignore[assignment]

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        is_undecided = not (self._has_agreed or self._has_given_up)
        if is_undecided and self._eager > _WARM_STEPS + _COMPARED_STEPS:
            self._remark(self._why_not)

    def on_before_optimizer_step(self, trainer: Trainer, module: Any, optimizer: Any) -> None:
        """Everything else keeps the rate as a number, so it is a tensor only in the optimizer."""
        for group, rate in zip(optimizer.param_groups, self._rates, strict=False):
            self._floats.append((group, group["lr"], rate))
            if not torch.cuda.is_current_stream_capturing():
                rate.fill_(group["lr"])
            group["lr"] = rate

    def _take(self, step: WholeStep) -> Any:
        trainer, module = self._session.recorder.trainer, step.loop.trainer.lightning_module
        while len(self._rates) < len(step.optimizer.param_groups):
            self._rates.append(torch.zeros((), dtype=torch.float32, device=module.device))
        form = None if self._has_given_up else self._form_of(module, step)
        is_ready = form and form == self._captured_form and self._compared == _COMPARED_STEPS
        if self._captured and is_ready and not (self._is_watched(trainer) or is_profiled()):
            self._eager = 0
            self._fill_rates(step)
            outputs = self._captured.replay(step.batch)
            step.note_replayed(self._captured.logged)
            return outputs
        self._eager += not is_ready
        if self._eager > _PATIENCE and not self._has_given_up:
            self._give_up(self._why_not)
        if is_ready or not form or self._has_given_up:
            return self._eagerly(step)
        if form == self._captured_form or (form == self._form and self._alike >= _WARM_STEPS):
            return self._compare(module, step, form)
        return self._warm_up(module, step, form)

    def _form_of(self, module: LightningModule, step: WholeStep) -> Any:
        """A command may have changed anything, so it is followed by a new graph."""
        form = form_of(module, step.batch, step.optimizer)
        changes = self._session.recorder.commands_obeyed, self._has_users_code * self._interludes
        return form and (form, changes)

    def _warm_up(self, module: LightningModule, step: WholeStep, form: Any) -> Any:
        before, outputs = pythons_state(module), self._eagerly(step)
        changed = [name for name, now in pythons_state(module).items() if now != before.get(name)]
        self._alike = 0 if changed else (self._alike if form == self._form else 0) + 1
        self._form, self._why_not = form, f"it changes {changed[0]}" if changed else _UNLIKE
        return outputs

    def _compare(self, module: LightningModule, step: WholeStep, form: Any) -> Any:
        try:
            if not self._captured or form != self._captured_form:
                self._captured = None  # which frees its memory for the next
                with self._in_step(step):
                    self._captured = Captured(step, [self._held, self])
                self._captured_form, self._compared = form, 0
            self._fill_rates(step)
            rehearsal = Rehearsal(self._captured, module, step)
        except Exception as error:  # of the user's step; if it is a true fault, it comes again
            self._give_up(f"capturing it failed: {str(error).partition(chr(10))[0]}")
            return self._eagerly(step)
        outputs = self._eagerly(step)
        self._compared += 1
        if not rehearsal.agrees_with(outputs):
            self._give_up("a replay gave other results than the step itself")
        elif self._compared == _COMPARED_STEPS:
            self._has_agreed = True
            self._session.recorder.remark("graph", "The whole step is replayed as one CUDA graph.")
        return outputs

    def _eagerly(self, step: WholeStep) -> Any:
        with self._in_step(step):
            return step()

    @contextmanager
    def _in_step(self, step: WholeStep) -> Iterator[None]:
        try:
            with capturable(step.optimizer):
                yield
        finally:
            for group, number, rate in self._floats:
                group["lr"] = number if group["lr"] is rate else group["lr"]
            self._floats = []
            self._held.rate.scale_back()

    def _fill_rates(self, step: WholeStep) -> None:
        for group, rate in zip(step.optimizer.param_groups, self._rates, strict=True):
            rate.fill_(group["lr"] * self._held.rate.factor_within_step())

    def _give_up(self, reason: str) -> None:
        self._has_given_up, self._captured = True, None
        compile_if_asked(self._session.job, self._session.recorder, gpu=True)
        self._remark(reason)

    def _remark(self, reason: str) -> None:
        said = f"The whole step is not replayed as one CUDA graph, since {reason.rstrip('.')}."
        self._session.recorder.remark("graph", said)


@contextmanager
def _on_a_stream_of_its_own() -> Iterator[None]:
    """The default stream cannot capture, and autograd keeps to the stream that it has met."""
    usual, own = torch.cuda.current_stream(), torch.cuda.Stream()
    own.wait_stream(usual)
    torch.cuda.set_stream(own)
    try:
        yield
    finally:
        usual.wait_stream(own)
        torch.cuda.set_stream(usual)
