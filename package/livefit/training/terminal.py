"""Following a run with a progress bar, outside a notebook."""

import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from livefit.runs.status import State
from livefit.training.run import Run
from livefit.widgets import wording
from livefit.widgets.following import Following

_LINE_SECONDS = 10


def follow(run: Run) -> None:
    """Return once the run has ended. Where there is no terminal, print a line now and then."""
    console = Console(stderr=True, markup=False, highlight=False)
    followed, has_hinted, printed = Following(run), False, time.monotonic()
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=16),
        TextColumn("{task.fields[text]}", markup=False, table_column=Column(no_wrap=False)),
    )
    with Progress(*columns, console=console, auto_refresh=False) as bar:
        task = bar.add_task("", total=1, text="")
        while True:
            followed.refresh(whole=True)
            status, state, text = followed.status, followed.doing, _describe(followed)
            done = status.fraction or 0
            bar.update(task, description=state, completed=done, text=text, refresh=True)
            if status.state.has_ended:
                return
            if not has_hinted and (hint := wording.data_hint(followed)):
                has_hinted = True
                console.print(hint, soft_wrap=True)
            if not console.is_terminal and time.monotonic() > printed + _LINE_SECONDS:
                printed = time.monotonic()
                console.print(f"{state} {text}", soft_wrap=True)
            time.sleep(0.25)


def _describe(run: Following) -> str:
    known = [fact for fact in wording.score_facts(run)[:2] if fact.value != "–"]
    scores = [f"{fact.label} {fact.value}" for fact in known[-1:]]
    is_waiting = run.status.state in (State.QUEUED, State.STARTING)
    more = [run.status.cause] if is_waiting else scores
    return " · ".join(filter(None, [wording.progress_text(run.status), *more]))
