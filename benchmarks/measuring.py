"""Taking turns, and printing medians, spreads and ratios."""

import os
import random
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path

from scipy.stats import quantile_test

HERE = Path(__file__).parent


def in_turns(rivals: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Interleaved in a changing order, so that a busy spell of the machine slows all alike."""
    results: dict[str, list[float]] = {name: [] for name in rivals}
    for number in range(rounds):
        for name in random.Random(number).sample(list(rivals), len(rivals)):
            results[name].append(rivals[name]())
    return results


def spread(values: Sequence[float], form: str = ".3g") -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def show(title: str, results: Mapping[str, list[float]], targets: Mapping[str, str]) -> None:
    """The first is ours. Its ratio to each of the others is taken round by round."""
    print(f"\n{title}", flush=True)
    ours = next(iter(results.values()))
    for name, values in results.items():
        ratios = [mine / theirs for mine, theirs in zip(ours, values, strict=True)]
        ratio = "" if values is ours else f"livefit: {spread(ratios)} times this{_doubt(ratios)}"
        target = f"; target {targets[name]}" if name in targets else ""
        print(f"  {name:34} {spread(values):26} {ratio}{target}".rstrip(), flush=True)


def _doubt(ratios: Sequence[float]) -> str:
    """The range grows with the rounds, so it cannot tell how well the median is known."""
    if len(ratios) < 10:
        return ""
    low, high = quantile_test(ratios).confidence_interval(0.95)
    return f"; median within {low:.3g} to {high:.3g}, at 95%"


@contextmanager
def standing_by(*arguments: object, copies: int = 1) -> Iterator[Callable[[], float]]:
    """A peer that imports once, so that turns can be short. Copies run at once, and add up."""
    command = [sys.executable, "peers.py", *map(str, arguments), "serve"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    variables = os.environ | ({"OMP_NUM_THREADS": "1"} if copies > 1 else {})

    def answer(peer: subprocess.Popen[str]) -> float:
        lines = list(takewhile("done\n".__ne__, peer.stdout))
        return float(lines[-1]) if lines else sys.exit(f"This failed: {shlex.join(command[:-1])}")

    def measure() -> float:
        for peer in peers:
            print(file=peer.stdin, flush=True)
        return sum(map(answer, peers))

    with ExitStack() as stack:
        peers = [
            stack.enter_context(
                subprocess.Popen(command, cwd=HERE, env=variables, text=True, **pipes)
            )
            for _ in range(copies)
        ]
        measure()
        yield measure


def last_number(*arguments: object) -> float:
    """What a Python program in this folder prints last."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=HERE, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stdout.split()[-1])
