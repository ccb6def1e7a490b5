"""Painting labels: what few strokes reach, whether suggestions help, and how soon it answers.

The facies file has `amplitudes` and `facies`. The part `browser` needs Chromium.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
import torch
from measuring import show, spread
from segmentation_data import mean_iou

import livefit as lf

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.cards import button, point
from support.lab import command, jupyter_lab, notebook_page, write_notebook
from support.views import answers
from support.waiting import until

CLASSES, TRACES, ROUNDS, EACH_ROUND = 10, 6, 4, 6


@contextmanager
def painting(survey: Any, seed: int = 0) -> Iterator[lf.Annotator]:
    """Its widget is open, so the overlay takes its share of the cores."""
    with TemporaryDirectory() as folder, chdir(folder):
        torch.manual_seed(seed)
        annotator = lf.annotate(survey, lf.Labels("a.zarr", survey, CLASSES), seed=seed)
        assert annotator.widget
        try:
            yield annotator
        finally:
            annotator._close()
            annotator.run.stop(timeout=60)


def score(annotator: lf.Annotator, amplitudes: Any, facies: Any) -> float:
    return mean_iou(lf.predict(annotator.model, amplitudes, progress=False), facies)


def few_traces(amplitudes: Any, facies: Any, seeds: int, seconds: float) -> None:
    known, width = np.arange(len(facies)) % 3 == 0, facies.shape[1]
    traces = ((np.arange(TRACES) + 0.5) * width / TRACES).astype(int)
    sections = np.rint(np.flatnonzero(~known) / 3).astype(int).clip(max=known.sum() - 1)
    nearest = traces[np.abs(np.arange(width)[:, None] - traces).argmin(1)]
    copying = mean_iou(facies[known][sections][:, nearest], facies[~known])
    scores = []
    for seed in range(seeds):
        with painting(amplitudes, seed) as annotator:
            for section in np.flatnonzero(known):
                annotator.labels[section, traces] = facies[section, traces]
            began = time.monotonic()
            annotator.start()
            time.sleep(seconds - (time.monotonic() - began))
            scores.append(score(annotator, amplitudes[~known], facies[~known]))
    results = {"livefit; target 0.80": scores, "the nearest labelled trace": [copying] * seeds}
    show(f"Mean IoU on the other sections after {seconds:g} s", results, {})


def by_rounds(amplitudes: Any, facies: Any, seed: int, seconds: float, suggests: bool) -> float:
    """Each place gets one stroke down its middle. Random ones are of the same length."""
    known, rng = np.arange(len(facies)) % 3 == 0, np.random.default_rng(seed)
    truth, (count, width, height) = facies[known], facies[known].shape
    with painting(amplitudes[known], seed) as annotator:
        for section, trace in enumerate(rng.integers(width, size=count)):
            annotator.labels[section, trace] = truth[section, trace]
        annotator.start()
        for _ in range(ROUNDS):
            time.sleep(seconds / (ROUNDS + 2))
            for section, across, down in annotator.suggest(EACH_ROUND):  # both pay for this
                stroke = section, (across.start + across.stop) // 2, down
                if not suggests:
                    top = rng.integers(height - (length := down.stop - down.start))
                    stroke = rng.integers(count), rng.integers(width), slice(top, top + length)
                annotator.labels[stroke] = truth[stroke]
        time.sleep(2 * seconds / (ROUNDS + 2))
        return score(annotator, amplitudes[~known], facies[~known])


def large_survey() -> None:
    peaks = {}
    for name, inlines in (("200 MB", 100), ("2 GB", 1000)):
        with TemporaryDirectory() as folder:
            section = lf.synthetic_survey((1000, 500))
            survey = lf.save(np.broadcast_to(section, (inlines, 1000, 500)), f"{folder}/a.sgy")
            with painting(survey) as annotator:
                annotator.labels[50, 500] = section[500] > 0
                run, sizes = annotator.start(), []
                until(lambda: annotator.model)
                for where in ([0, 7], [1, 300], [2, 200], [0, 90]):
                    answers(annotator, {"kind": "slice", "where": where})
                    until(lambda: annotator._view._guess(tuple(where)))  # noqa: B023
                    both = (psutil.Process(pid).memory_info() for pid in (None, run.ranks[0].pid))
                    sizes.append(sum(each.rss - each.shared for each in both) / 2**20)
                peaks[name] = [max(sizes)]
    show("Private MB of the kernel and the rank", dict(reversed(peaks.items())), {"200 MB": "1.2"})


# Whether most of a small box of the overlay has this colour, or for 0 any colour.
SHOWS = """([left, top, colour]) => {
    const film = document.querySelectorAll(".livefit-sheet canvas")[1]
    const pixels = new Uint32Array(film.getContext("2d").getImageData(left, top, 24, 4).data.buffer)
    return pixels.filter(each => colour ? each === colour : each).length > pixels.length / 2
}"""
FOLLOWS = f"""position => document.querySelector(".livefit-paper").dataset.position === position
    && ({SHOWS})([0, 0, 0])"""
BRUSHES = """async paper => {
    const box = paper.getBoundingClientRect(), gaps = []
    for (let last = performance.now(), end = last + 3000; last < end; ) {
        const turn = gaps.length / 20
        paper.dispatchEvent(new PointerEvent("pointermove", {
            pointerId: 1,
            clientX: box.left + box.width * (0.5 + 0.3 * Math.sin(turn)),
            clientY: box.top + box.height * (0.5 + 0.3 * Math.cos(turn)),
        }))
        await new Promise(requestAnimationFrame)
        gaps.push(-last + (last = performance.now()))
    }
    return 1000 * gaps.length / gaps.reduce((a, b) => a + b)
}"""


def in_browser(file: Path, facies: Any) -> None:
    with TemporaryDirectory() as folder, chdir(folder):
        labels = lf.Labels("a.zarr", facies, CLASSES)
        labels[9, 42::85] = facies[9, 42::85]
        survey = f"np.load({str(file)!r})['amplitudes']"
        write_notebook(
            "a.ipynb", f"import numpy as np, livefit as lf\nlf.annotate({survey}, 'a.zarr')"
        )
        with jupyter_lab(Path(folder)) as url, notebook_page(url("a.ipynb")) as page:
            command(page, "notebook:run-all-cells")
            paper, strokes, slices = page.locator(".livefit-paper"), [], []
            button(page, "Start").click()
            page.wait_for_function(SHOWS, arg=[0, 0, 0])
            time.sleep(15)
            for turn in range(6):  # each stroke contradicts the overlay
                x, y = 60 + 85 * (turn % 5), 100 + 60 * turn
                number = (int(facies[9, x, y]) + 5) % CLASSES
                colour = int.from_bytes(bytes.fromhex(labels.colours[number][1:] + "ff"), "little")
                page.locator(".livefit-pick").nth(number).click()
                point(paper, x / 512, (y + 2) / 512)
                page.mouse.down()
                point(paper, (x + 24) / 512, (y + 2) / 512)
                page.mouse.up()
                began = time.monotonic()
                page.wait_for_function(SHOWS, arg=[x, y, colour], polling=50)
                strokes.append(time.monotonic() - began)
            for turn in range(6):
                began = time.monotonic()
                page.keyboard.press("ArrowRight")
                page.wait_for_function(FOLLOWS, arg=str(10 + turn))
                slices.append(time.monotonic() - began)
            point(paper, 0.5, 0.8)
            page.mouse.down()
            frames = paper.evaluate(BRUSHES)
            page.mouse.up()
            until(lambda: (labels[15] != 255).any(1).sum() > 200)  # the brush did draw
            lf.list_runs()[0].stop(timeout=60)
    print(f"\nThe overlay takes up a stroke in {spread(strokes)} s; target 3.")
    print(f"It follows a change of slice in {spread(slices)} s; target 1.")
    print(f"The brush draws {frames:.0f} frames a second during training; target 60.", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("facies", type=Path)
    parser.add_argument("parts", nargs="*", default=["traces", "suggestions", "browser", "large"])
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    with np.load(given.facies) as stored:
        data = stored["amplitudes"], stored["facies"]
    cluster = lf.Cluster.local(use_gpu=False)
    try:
        if "traces" in given.parts:
            few_traces(*data, given.seeds, 120)
        if "suggestions" in given.parts:
            scores = {
                name: [
                    by_rounds(*data, seed, 60, name == "suggested") for seed in range(given.seeds)
                ]
                for name in ("suggested", "random")
            }
            show(f"Mean IoU after {ROUNDS * EACH_ROUND} strokes in 60 s", scores, {})
        if "browser" in given.parts:
            in_browser(given.facies.absolute(), data[1])
        if "large" in given.parts:
            large_survey()
    finally:
        cluster.shutdown()
