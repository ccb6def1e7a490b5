"""What `self.log` has gathered in an epoch: kept through a resume, and combined over the ranks."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import Trainer
from torchmetrics import Metric

from livefit.lightning_packages import class_in, package_of
from livefit.rank.compat.replaced_methods import replacing
from livefit.rank.resume_state import LoggedSum, MetricStates

_OPTIONS = (
    *("fx", "name", "prog_bar", "logger", "on_step", "on_epoch", "metric_attribute"),
    *("add_dataloader_idx", "dataloader_idx"),
)
_MODULE = "trainer.connectors.logger_connector.result"
_CLASSES = ("_Metadata", "_Sync", "_ResultMetric")
_IN_A_BATCH = ("_step", "_batch_start", "_batch_end")

Gather = Callable[[Any], list[Any]]


def describe_results(results: Any) -> list[LoggedSum]:
    """A result without a sum is a torchmetrics object, which keeps its own state."""
    return [
        {
            "key": key,
            "options": {name: getattr(result.meta, name) for name in _OPTIONS}
            | {"reduce_fx": result.meta.reduce_fx.__name__},
            "sync": result.meta.sync.should,
            "sum": result.value.detach().cpu() if result.is_tensor else None,
            "count": getattr(result, "cumulated_batch_size", torch.tensor(1)).cpu(),
        }
        for key, result in results.items()
        if result.meta.on_epoch and not result.has_reset
    ]


def restore_result(trainer: Trainer, results: Any, described: LoggedSum) -> None:
    """A torchmetrics object that the module no longer has is passed over."""
    module, is_tensor = trainer.lightning_module, described["sum"] is not None
    package = str(package_of(module))
    metadata, sync, result_metric = (class_in(package, f"{_MODULE}.{name}") for name in _CLASSES)
    meta = metadata(**described["options"])
    meta.sync = sync(_should=described["sync"], fn=trainer.strategy.reduce)
    result = result_metric(meta, is_tensor=is_tensor)
    result._update_count = 1
    if is_tensor:
        result.value, result.cumulated_batch_size = described["sum"], described["count"]
        result._forward_cache = described["sum"] / described["count"]
    else:
        result.value = dict(module.named_modules()).get(meta.metric_attribute)
    if result.value is not None:
        results[described["key"]] = result.to(trainer.strategy.root_device)


def metric_states(module: torch.nn.Module) -> MetricStates:
    """Copy the state of each torchmetrics object that has any. A `state_dict` leaves it out."""
    return {
        name: (layer._update_count, {n: _copied(e, "cpu") for n, e in layer.metric_state.items()})
        for name, layer in module.named_modules()
        if isinstance(layer, Metric) and layer.update_called
    }


def restore_metric_states(module: torch.nn.Module, states: MetricStates) -> None:
    """A state that does not fit, as after a change of the code, begins afresh."""
    for name, layer in module.named_modules():
        if isinstance(layer, Metric) and name in states:
            count, state = states[name]
            if state.keys() == layer.metric_state.keys() and all(
                _fits(state[key], own) for key, own in layer.metric_state.items()
            ):
                layer._update_count, layer._computed = count, None
                for key, value in state.items():
                    setattr(layer, key, _copied(value, layer.device))


def reset_metrics(module: torch.nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, Metric):
            layer.reset()


def _take_back_updates(module: torch.nn.Module, before: MetricStates) -> None:
    """Their counts stay, since code asks for those to decide whether to compute with the others."""
    counts = [(each, each._update_count) for each in module.modules() if isinstance(each, Metric)]
    reset_metrics(module)
    restore_metric_states(module, before)
    for metric, count in counts:
        metric._update_count = count


def _fits(stored: Any, own: Any) -> bool:
    return not getattr(own, "ndim", 0) or getattr(stored, "shape", None) == own.shape


def _copied(state: Any, device: Any) -> Any:
    if isinstance(state, list):
        return [each.to(device) if torch.is_tensor(each) else each for each in state]
    return state.detach().to(device, copy=True) if torch.is_tensor(state) else state


@contextmanager
def combining_by_name(trainer: Trainer, loop: Any, gather: Gather) -> Iterator[None]:
    """Give every rank the scores of all samples, whichever names it has logged itself.

    Lightning's `sync_dist` pairs the ranks' values in the order in which they were first logged.
    """
    results, borrowed = loop._results, list[str]()
    store, start, end = loop._store_dataloader_outputs, loop.on_run_start, loop.on_run_end
    log, uneven, counted = results.log, list[bool](), MetricStates()

    def repeats() -> list[bool]:
        return [getattr(each, "is_repeated", False) for each in loop._combined_loader.flattened]

    def note_counted() -> None:
        counted.clear()
        counted.update(metric_states(trainer.lightning_module) if any(repeats()) else {})

    def finish_up_to(own: float) -> None:
        """A rank that had no batch of some loader takes part in that loader's turn all the same."""
        while (turn := min(gather(own))) != math.inf:
            results.dataloader_idx = None if turn < 0 else turn
            if is_repeated := repeats()[max(turn, 0)]:
                _take_back_updates(trainer.lightning_module, counted)
            borrowed.extend(_combine(trainer, results, gather, counts=not is_repeated))
            store()
            note_counted()
            if turn == own:
                break

    def log_alone(fx: str, name: str, *args: Any, **options: Any) -> None:
        """Syncing a step's value would wait for a rank that has no such step."""
        if uneven[0] and fx.endswith(_IN_A_BATCH):
            options["sync_dist"] = False
        log(fx, name, *args, **options)

    def store_combined() -> None:
        finish_up_to(-1 if results.dataloader_idx is None else results.dataloader_idx)

    def on_run_start() -> None:
        while borrowed:  # this rank may log them now, with options that the copy lacks
            del results[borrowed.pop()]
        shares = gather(loop.max_batches)
        uneven[:] = [any(each != shares[0] or math.inf in each for each in shares)]
        note_counted()
        start()

    def on_run_end() -> Any:
        finish_up_to(math.inf)
        return end()

    with (
        replacing(loop, "_store_dataloader_outputs", store_combined),
        replacing(results, "log", log_alone),
        replacing(loop, "on_run_start", on_run_start),
        replacing(loop, "on_run_end", on_run_end),
    ):
        yield


def _combine(trainer: Trainer, results: Any, gather: Gather, *, counts: bool) -> Iterator[str]:
    """Settle the current loader's results. Yield the keys that only other ranks had."""
    own = {
        key: result
        for key, result in results.valid_items()
        if result.meta.fx.partition(".")[0].endswith(_IN_A_BATCH)  # a loader's number may follow
        and not (result.meta.sync.rank_zero_only or result.meta.sync.group)
    }
    shares: dict[str, list[LoggedSum]] = {}
    for described in gather(describe_results(own) if counts else []):
        for each in described:
            shares.setdefault(each["key"], []).append(each)
    for key, parts in shares.items():
        if key not in own:
            restore_result(trainer, results, parts[0])
            yield key
        if not (result := results[key]).is_tensor:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The ``compute`` method")  # of no samples here
                result.compute()  # which combines it, and now in the same order on every rank
            continue
        sums, count = torch.stack([e["sum"] for e in parts]), sum(e["count"] for e in parts)
        is_mean = result.meta.is_mean_reduction
        value = sums.sum() / count if is_mean else result.meta.reduce_fx(sums)
        result._computed = value.to(result.value.device)
