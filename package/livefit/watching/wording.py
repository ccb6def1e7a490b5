"""A run's progress in words, for the dashboard and the terminal alike."""

import time
from typing import NamedTuple

from livefit.files import DiskUse
from livefit.plots.numbers import score, short
from livefit.runs.recorded import metric_names as metrics
from livefit.runs.state import Rank, State, Status
from livefit.runs.test_results import TestResult
from livefit.watching.watched_run import WatchedRun

_WAITING_SHARE = 0.3
_WAITING = (State.QUEUED, State.STARTING)
_BUTTONS = {
    ". resume() goes on from": ". Resume goes on from",
    "Lower the rate with set_lr(), and resume()": "Type a lower learning rate, and Resume goes on",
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
    if status.state == State.READ_ONLY:
        return f"step {status.step:,}"
    epoch = f"epoch {status.epoch + 1}" + (f" of {status.epochs}" if status.epochs else "")
    parts = [epoch, f"step {status.step:,}"]
    if status.state.has_ended:
        parts.append(f"trained for {duration(status.seconds)}")
    elif status.seconds_left is not None:
        parts.append(f"{duration(status.seconds_left)} left")
    return " · ".join(parts)


def progress_facts(run: WatchedRun | None) -> list[Fact]:
    if run and run.logs:
        written = time.strftime("%H:%M %Y-%m-%d", time.localtime(run.logs.written)).split()
        epoch = [Fact("epoch", f"{run.status.epoch + 1:,}")] * ("epoch" in run.series)
        return [*epoch, Fact("step", f"{run.status.step:,}"), Fact("last written", *written)]
    is_loading = run and run.status.state in _WAITING and not run.status.seconds
    if run is None or not run.status.step or is_loading:
        return [Fact("epoch"), Fact("step"), Fact("time left"), Fact("samples/s")]
    status, speed = run.status, run.samples_per_second()
    spent = Fact("trained for", duration(status.seconds))
    return [
        Fact("epoch", f"{status.epoch + 1:,}", f"of {status.epochs:,}" if status.epochs else ""),
        Fact("step", f"{status.step:,}"),
        spent if status.seconds_left is None else Fact("time left", duration(status.seconds_left)),
        Fact("samples/s", short(speed) if speed else "–"),
    ]


def score_facts(run: WatchedRun | None) -> list[Fact]:
    """Return the training loss, the best checkpoint's score, and a second score of it."""
    if run and run.logs:
        losses = [
            n for n in run.series if metrics.family(n) == "loss" and not metrics.is_validation(n)
        ]
        shown = [*losses[:1], *metrics.scores(run.series)[:2]]
        return [Fact(f"last {name}", score(run.series[name].values[-1])) for name in shown]
    loss = run.latest("train_loss") if run else None
    facts = [Fact("training loss", "–" if loss is None else short(loss))]
    names = metrics.scores(run.series) if run else []
    if run is None or not (run.best or names):
        return [*facts, Fact("best validation"), *test_facts(run.tested if run else [])]
    if best := run.best:
        step = f"step {best.step:,}" + ", assumed" * best.assumed
        facts.append(Fact(f"best {_label(best.name)}", score(best.value), step))
    others = [name for name in names if not best or name not in (best.name, f"{best.name}_epoch")]
    for name in others[: 1 if best else 2]:
        if (value := run.delivered(name)) is not None:
            label = f"{_label(name)} at best" if best else f"last {_label(name)}"
            facts.append(Fact(label, score(value)))
    return facts + test_facts(run.tested)


def test_facts(results: list[TestResult]) -> list[Fact]:
    """Return two scores of the latest test, or one of each of the latest three."""
    tests = results[-3:]
    names_data = len({e.data.digest for e in tests}) > 1 or any(e.data.is_with_edits for e in tests)
    return [
        Fact(name + f" on {each.data.name}" * names_data, score(value), f"step {each.step:,}")
        for each in tests
        for name, value in list(each.scores.items())[: 1 if tests[1:] else 2]
    ]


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
    lines = state, " · ".join(scores), one_line(run.status.cause), going_back(run)
    return "\n".join(filter(None, lines))


def going_back(run: WatchedRun) -> str:
    """Say beforehand which steps a resume would take again, if any."""
    status = run.status
    if status.state not in (State.FAILED, State.LOST) or run.manifest.is_watched:
        return ""
    step = run.step_of_resume()
    if step >= status.step:
        return ""
    return f"A resume goes back to {f'step {step:,}' if step else 'the beginning'}."


def data_hint(run: WatchedRun) -> str:
    share = run.share_waiting()
    if run.status.state != State.RUNNING or share < _WAITING_SHARE:
        return ""
    return (
        f"Training waits for data {round(20 * share) * 5}% of the time. "
        "Raise num_workers, or load the data into memory."
    )


def memory_text(rank: Rank) -> str:
    used, total = (None if n is None else n / 2**30 for n in (rank.memory, rank.memory_total))
    if used is None:
        return ""
    return f"{used:.1f} of {total:.0f} GB" if total else f"{used:.1f} GB"


def disk_text(use: DiskUse) -> str:
    own, shared = map(_size_text, use)
    return f"{own} + {shared} shared" if use.shared >= 1e6 else own


def _size_text(size: int) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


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
