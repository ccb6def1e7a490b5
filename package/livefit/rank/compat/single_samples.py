"""What is replaced so that Lightning's validation loop scores samples one by one."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from livefit.rank.compat.replaced_methods import idle_profiler, quick_hook_names, replacing


@contextmanager
def one_by_one(
    trainer: Any, single: Callable[[Any], Any], log: Callable[..., None], as_in_fit: list[Any]
) -> Iterator[None]:
    """`single` remakes each loader, and `log` hears the module. No hook sees the epoch's end.

    The owners in `as_in_fit` are set up for a fit, since many make their validation data only then.
    """
    module = trainer.lightning_module
    with ExitStack() as stack:
        for change in (
            idle_profiler(trainer),
            quick_hook_names(module),
            replacing(module, "log", log),
            replacing(trainer.strategy, "process_dataloader", single),
            replacing(trainer.validate_loop, "on_run_end", list),
            *(replacing(e, "setup", lambda stage, own=e.setup: own("fit")) for e in as_in_fit),
        ):
            stack.enter_context(change)
        yield


def overhear(network: Any, hear: Callable[[Any], None]) -> None:
    """A forward hook would miss a step that calls `forward` itself."""
    forward = network.forward

    def overheard(*arguments: Any, **named: Any) -> Any:
        hear(output := forward(*arguments, **named))
        return output

    network.forward = overheard
