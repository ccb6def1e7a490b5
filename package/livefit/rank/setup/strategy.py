"""Lightning's DDP strategy, without repeated validation samples, and with a corrected `reduce`."""

from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DistributedSampler

from livefit.hooks import call_hook
from livefit.runs.code import names_read

_COLLECTIVES = {"all_gather", "all_gather_object", "all_reduce", "gather_object", "barrier"}
_PADDED = (
    "Your code gathers values from all ranks, which needs equal shares. So a few validation "
    "samples are repeated, and count twice. Use a number of samples that the ranks divide evenly."
)


class RankStrategy(DDPStrategy):
    remark: Callable[[str, str], None]

    def configure_ddp(self) -> None:
        super().configure_ddp()
        if call_hook(self.lightning_module, "has_constant_buffers"):
            self.model.broadcast_buffers = False  # type: ignore[union-attr]

    def process_dataloader(self, loader: Any) -> Any:
        """A `DistributedSampler` repeats samples to fill its shares, which would count twice."""
        module: Any = self.lightning_module
        sampler: Any = getattr(loader, "sampler", None)
        is_validated = module.trainer.validating or module.trainer.sanity_checking
        if is_validated and isinstance(sampler, DistributedSampler) and not sampler.drop_last:
            size = len(sampler.dataset)  # type: ignore[arg-type]
            if size < sampler.num_replicas:  # a rank with no batch would skip the validation
                loader.is_repeated = sampler.rank >= size
            elif size % sampler.num_replicas and _needs_equal_shares(module.trainer):
                self.remark("padding", _PADDED)
            else:
                sampler.total_size = size
                sampler.num_samples = len(range(sampler.rank, size, sampler.num_replicas))
        return loader

    def reduce(self, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
        if not isinstance(tensor, torch.Tensor):
            return tensor
        # Lightning rounds the mean of whole numbers down, which miscounts 7 samples on 2 ranks.
        if not tensor.is_floating_point() and reduce_op in ("mean", "avg"):
            tensor = tensor.float()
        if group is None and tensor.device != self.root_device:  # NCCL takes no CPU tensor
            return super().reduce(tensor.to(self.root_device), None, reduce_op).to(tensor.device)
        return super().reduce(tensor, group, reduce_op)


def _needs_equal_shares(trainer: Any) -> bool:
    owners = [*trainer.lightning_module.modules(), *trainer.callbacks]
    kinds = {kind for each in owners for kind in type(each).__mro__}
    return not _COLLECTIVES.isdisjoint(names_read(kinds, ("training_step", "setup")))
