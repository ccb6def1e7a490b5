"""What the dashboard costs, in real JupyterLab: `python benchmarks/dashboard.py [part ...]`.

The parts are `opening`, `long`, `frames` and `traffic`. It needs Chromium.
"""

import json
import shutil
import statistics
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import expect

import livefit as lf
from livefit.widgets.dashboard import Dashboard

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.cards import button, drag, plot, steps_shown
from support.lab import command, jupyter_lab, notebook_page, write_notebook
from support.logged import Logged
from support.waiting import until

METRICS = [
    "train_loss",
    "epoch",
    "lr",
    "samples_per_second",
    "time_data",
    "time_forward",
    "time_backward",
    "time_optimizer",
    "time_other",
]
MODELS = """
import time, lightning, torch, livefit as lf
survey = lf.synthetic_survey((20, 96, 256))
train, val = lf.split(lf.PairedDataset(survey, lf.envelope(survey), patch=(16, 256)))

class Counter(lf.Supervised):
    "Its loss is its step, so that the screen tells which step it shows."
    def training_step(self, batch, number):
        time.sleep(self.pause)
        return 0 * self(batch[0]).mean() + self.global_step + 1
"""
# It is checked at every frame. A locator would look only twice a second.
SHOWS = """([number, text]) => document.querySelectorAll(".jp-CodeCell")[number]
    .querySelector(".livefit-large .livefit-plot")?.ariaLabel?.includes(text)"""
# One event for each frame, for three seconds. It gives the milliseconds between the frames.
EACH_FRAME = """async (plot, action) => {
    const box = plot.getBoundingClientRect(), gaps = []
    const press = key => plot.dispatchEvent(new KeyboardEvent("keydown", {key}))
    const actions = {
        hover: n => plot.dispatchEvent(new PointerEvent("pointermove", {
            clientX: box.left + box.width * (0.1 + (n % 80) / 100), clientY: box.top + 80,
        })),
        zoom: n => press(n % 16 < 8 ? "+" : "-"),
    }
    for (let last = performance.now(), end = last + 3000; last < end; ) {
        actions[action](gaps.length)
        await new Promise(requestAnimationFrame)
        gaps.push(-last + (last = performance.now()))
    }
    return gaps
}"""
WATCH_LOSS = """() => {
    window.seen = []
    new MutationObserver(() => {
        const text = document.querySelector(".livefit-facts > :nth-child(5) b")?.textContent
        if (Number(text)) window.seen.push([Number(text), Date.now() / 1000])
    }).observe(document.body, {childList: true, characterData: true, subtree: true})
}"""


def run_cell(page, source):
    number = page.locator(".jp-CodeCell").count() - 1
    cell = page.locator(".jp-CodeCell").nth(number)
    cell.locator(".cm-content").fill(source)
    command(page, "notebook:run-cell-and-select-next")
    return cell


def finish_cell(page, source):
    expect(run_cell(page, f"{source}\nprint('done', 6 * 7)")).to_contain_text("done 42")


def log(logged, steps, names=METRICS):
    columns = {name: np.random.rand(steps) for name in names}
    return logged.log(**columns | {"epoch": (logged.step + np.arange(steps)) // 10_000})


@contextmanager
def new_notebook(url):
    """A new kernel, in a new browser."""
    name = f"{uuid.uuid4()}.ipynb"
    write_notebook(name, "")
    with notebook_page(f"{url(name)}&reset", on_frame=FRAMES.append) as page:
        yield page


def long_runs(_url):
    views = {}
    for steps in (1_000, 1_000_000):
        logged = log(Logged(f"{steps}"), steps)
        views[steps] = logged, Dashboard("", run=logged.run), []
    for _ in range(60):
        for logged, dashboard, costs in views.values():
            assert dashboard.widget
            with dashboard._lock:
                log(logged, 10)
                start = time.perf_counter()
                dashboard._refresh()
                costs.append(time.perf_counter() - start)
    short, long = (statistics.median(costs) for _, _, costs in views.values())
    print(f"A refresh: {1e3 * short:.1f} ms at step 1,000, and {long / short:.2f} × that at 1e6")
    for logged, dashboard, _ in views.values():
        logged.end()
        dashboard._close()


def opening(url):
    # The axis would end on a round number already while the last steps are being read.
    run = log(Logged("opened"), 1_000_001).end()
    for _ in range(2):
        with new_notebook(url) as page:
            open_run(page, run, "in a new kernel")
    with new_notebook(url) as page:
        open_run(page, run, "in a new kernel")
        open_run(page, run, "again")
        shutil.rmtree(run.path / "index")
        open_run(page, run, "with its index deleted")


def open_run(page, run, case):
    number = page.locator(".jp-CodeCell").count() - 1
    run_cell(page, f"import livefit as lf; lf.open_run('{run.path}')")
    start = time.monotonic()
    page.wait_for_function(SHOWS, arg=[number, "step"])
    first = time.monotonic() - start
    page.wait_for_function(SHOWS, arg=[number, f"to step {run.step:,}"])
    print(f"Opening it {case}: a curve in {first:.2f} s, all in {time.monotonic() - start:.2f}")
    finish_cell(page, "")


def frames(url):
    """A run of a million steps and 50 metrics, which goes on at 100 steps a second."""
    names = ["train_loss", *(f"metric_{number}" for number in range(49))]
    logged = log(Logged("large"), 1_000_000, names)
    with new_notebook(url) as page:
        start = time.time()
        card = run_cell(page, f"import livefit as lf; lf.open_run('{logged.run.path}')")
        expect(card.locator(".livefit-small")).to_have_count(49)
        until(lambda: steps_shown(card)[1] >= logged.step)
        print(f"Opening it sent {sum(size for when, size in FRAMES if when > start) / 1e3:.0f} kB")
        with growing(logged, names):
            print_traffic(page, logged.run)
            drag(plot(card), (0.5,), (0.999,))
            print_traffic(page, logged.run, "zoomed in, ")
            button(card, "Show all").click()
            for kernel in ("idle", "busy"):
                for action in ("hover", "zoom"):
                    start, gaps = time.time(), plot(card).evaluate(EACH_FRAME, action)
                    sent = sum(size for when, size in FRAMES if when > start) / sum(gaps)
                    print(
                        f"  {action}, kernel {kernel}: {1e3 / np.mean(gaps):.0f} frames/s, "
                        f"95% within {np.percentile(gaps, 95):.0f} ms, {sent:.0f} kB/s"
                    )
                run_cell(page, "while True: pass")
                plot(card).scroll_into_view_if_needed()
        command(page, "notebook:interrupt-kernel")
    logged.end()


@contextmanager
def growing(logged, names):
    def grow():
        while not done.wait(0.1):
            log(logged, 10, names)

    done = threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(grow)
        try:
            yield
        finally:
            done.set()


def print_traffic(page, run, case=""):
    page.wait_for_timeout(2000)
    start, first_step = time.time(), run.step
    page.wait_for_timeout(10_000)
    sizes = [[size for when, size in FRAMES if int(when - start + 1) == n + 1] for n in range(10)]
    print(
        f"At {(run.step - first_step) / 10:.0f} steps/s, {case}"
        f"{sum(map(sum, sizes)) / 1e4:.0f} kB/s, {sum(map(len, sizes)) / 10:.0f} messages/s; "
        f"worst second {max(map(sum, sizes)) / 1e3:.0f} kB and {max(map(len, sizes))}"
    )
    return start


def traffic(url):
    with new_notebook(url) as page:
        watch_traffic(page)
    lf.Cluster.local().shutdown()


def watch_traffic(page):
    finish_cell(page, MODELS)
    page.evaluate(WATCH_LOSS)
    for pause in (0.02, 0):
        command(page, "notebook:clear-all-cell-outputs")
        finish_cell(
            page,
            f"model = Counter(torch.nn.Conv2d(1, 1, 3, padding=1)); model.pause = {pause}\n"
            "trainer = lf.LightningTrainer(model, max_epochs=-1, limit_val_batches=1)\n"
            "run = trainer.start(train, val)",
        )
        cell, run = run_cell(page, "run"), lf.list_runs()[-1]
        expect(cell.locator(".livefit-state")).to_have_text("running")
        start = print_traffic(page, run)
        run.stop()
        if pause:
            print_delays(run, page.evaluate("window.seen"), start)
        page.wait_for_timeout(4000)  # for the last still
        count = len(FRAMES)
        page.wait_for_timeout(3000)
        print(f"  In 3 s after the end: {len(FRAMES) - count} messages")


def print_delays(run, seen, start):
    events = map(json.loads, (run.path / "events.jsonl").read_text().splitlines())
    delays = [
        min(when for loss, when in seen if loss >= event["step"]) - event["time"]
        for event in events
        if start < event["time"] < start + 9
    ]
    print(f"  Step to screen: median {statistics.median(delays):.2f} s, worst {max(delays):.2f} s")


FRAMES = []
PARTS = {"opening": opening, "long": long_runs, "frames": frames, "traffic": traffic}

if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder), jupyter_lab(Path(folder)) as url:
        for part in sys.argv[1:] or PARTS:
            PARTS[part](url)
