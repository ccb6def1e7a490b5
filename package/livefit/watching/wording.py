"""A run's progress in words, for the dashboard and the terminal alike."""

from typing import Any, NamedTuple

from livefit.plots.numbers import score, short
from livefit.runs import metric_names as metrics
from livefit.runs.disk_use import DiskUse
from livefit.runs.state import State, Status
from livefit.watching.watched_run import WatchedRun

_WAITING_SHARE = 0.3
_WAITING = (State.QUEUED, State.STARTING)
_TYPE_A_RATE = "Type a lower learning rate, and Resume goes on"
_BUTTONS = {
    ". resume() goes on from": ". Resume goes on from",
    "Lower the rate with set_lr() and resume()": _TYPE_A_RATE,
    "Lower the rate with set_lr(), and resume()": _TYPE_A_RATE,
    "checkpoint, or check the data for NaN": "checkpoint. Or check the data for NaN",
    "run.debug() finds where it arises.": "",
    "Free some space, then resume()": "Free some space, then click Resume",
    "use Set or run.set_lr()": "type the rate again and click Set",
    "pass resume() a higher limit": "raise Epochs",
    "by checkpoint() or stop()": "by Checkpoint or Stop",
    "Stop it first, or fork it": "Only the rate can change in a pause: click Stop first, or Fork",
    "resume() continues it": "Resume continues it",
    "wait(), a dashboard or `livefit watch` fetches the latest": "the latest is being fetched",
}


class Fact(NamedTuple):
    label: str
    value: str = "–"
    remark: str = ""


def progress_text(status: Status) -> str:
    if status.state == State.QUEUED:
        return "waiting for a free worker"
    if status.state == State.STARTING:
        return "loading the model and the data"
    epoch = f"epoch {status.epoch + 1}" + (f" of {status.epochs}" if status.epochs else "")
    parts = [epoch, f"step {status.step:,}"]
    if status.state.has_ended:
        parts.append(f"trained for {duration(status.seconds)}")
    elif status.seconds_left is not None:
        parts.append(f"{duration(status.seconds_left)} left")
    return " · ".join(parts)


def progress_facts(run: WatchedRun | None) -> list[Fact]:
    if (
        run is None
        or not run.status.step
        or (run.status.state in _WAITING and not run.status.seconds)
    ):
        return [Fact("epoch"), Fact("step"), Fact("time left"), Fact("samples/s")]
    status, speed = run.status, run.samples_per_second()
    left = status.seconds_left
    return [
        Fact("epoch", f"{status.epoch + 1:,}", f"of {status.epochs:,}" if status.epochs else ""),
        Fact("step", f"{status.step:,}"),
        Fact("trained for", duration(status.seconds))
        if left is None
        else Fact("time left", duration(left)),
        Fact("samples/s", short(speed) if speed else "–"),
    ]


def score_facts(run: WatchedRun | None) -> list[Fact]:
    """Return the training loss, the best checkpoint's score, and a second score of it."""
    loss = run.latest("train_loss") if run else None
    facts = [Fact("training loss", "–" if loss is None else short(loss))]
    names = metrics.scores(run.series) if run else []
    if run is None or not (run.best or names):
        return [*facts, Fact("best validation"), *_test_facts(run)]
    if best := run.best:
        step = f"step {best.step:,}" + ", assumed" * best.assumed
        facts.append(Fact(f"best {_label(best.name)}", score(best.value), step))
    others = [name for name in names if not best or name not in (best.name, f"{best.name}_epoch")]
    for name in others[: 1 if best else 2]:
        if (value := run.delivered(name)) is not None:
            label = f"{_label(name)} at best" if best else f"last {_label(name)}"
            facts.append(Fact(label, score(value)))
    return facts + _test_facts(run)


def _test_facts(run: WatchedRun | None) -> list[Fact]:
    if not (tested := run and run.tested):
        return []
    first = list(tested.scores.items())[:2]
    return [Fact(name, score(value), f"step {tested.step:,}") for name, value in first]


def _label(name: str) -> str:
    is_plain = metrics.is_validation(name) and name == metrics.without_loader(name)
    return f"val {metrics.title(name)}" if is_plain else name.replace("/dataloader_idx_", " #")


def summary(run: WatchedRun) -> str:
    scores = [
        f"{label} {value}" + (f" ({remark})" if remark else "")
        for label, value, remark in score_facts(run)
        if value != "–"
    ]
    state = f"{run.run.path.name}: {run.status.state} · {progress_text(run.status)}"
    return "\n".join(filter(None, [state, " · ".join(scores), one_line(run.status.cause)]))


def data_hint(run: WatchedRun) -> str:
    share = run.share_waiting()
    if run.status.state != State.RUNNING or share < _WAITING_SHARE:
        return ""
    return (
        f"Training waits for data {round(20 * share) * 5}% of the time. "
        "Raise num_workers, or load the data into memory."
    )


def memory_text(rank: Any) -> str:
    used, total = (None if n is None else n / 2**30 for n in (rank.memory, rank.memory_total))
    if used is None:
        return ""
    return f"{used:.1f} of {total:.0f} GB" if total else f"{used:.1f} GB"


def disk_text(use: DiskUse) -> str:
    own, shared = (
        f"{n / 1e9:.1f} GB"
        if n >= 1e9
        else f"{n / 1e6:.0f} MB"
        if n >= 1e6
        else f"{n / 1e3:.0f} kB"
        for n in use
    )
    return f"{own} + {shared} shared" if use.shared >= 1e6 else own


def in_bits(precision: str) -> str:
    """Spell Lightning's "32-true" as "float32", and its "bf16-mixed" as "bfloat16, mixed"."""
    bits, _, way = precision.partition("-")
    kinds = {"bf16": "bfloat16", "16": "float16", "32": "float32", "64": "float64"}
    return kinds[bits] + ", mixed" * (way == "mixed") if bits in kinds else precision


def for_buttons(text: str) -> str:
    """Reword livefit's own advice for a card, which has buttons where the text names methods."""
    for methods, buttons in _BUTTONS.items():
        text = text.replace(methods, buttons)
    return text


def one_line(text: str) -> str:
    line = next(iter(text.strip().splitlines()), "")
    return line if len(line) <= 240 else f"{line[:240]}…"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes:02d} min"
    return f"{minutes} min {seconds:02d} s" if minutes else f"{seconds} s"
