"""Notebooks as nbconvert runs and shows them."""

import json

import nbformat
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter

import livefit as lf
from support.places import PROJECT

pytestmark = pytest.mark.slow

SET_UP = f"""
import gc, sys, threading, time
sys.path.insert(0, {str(PROJECT / "tests")!r})
import numpy as np
from ipywidgets.widgets.widget import _instances
from livefit import synthetic_survey
from support.logged import Logged

def ended_run():
    logged = Logged().log(train_loss=np.random.rand(300), val_loss=[None, None, 0.5] * 100)
    pictures = synthetic_survey((3, 3, 16, 256)).swapaxes(2, 3)
    logged.directory.previews.write(1, dict(zip(("input", "target", "prediction"), pictures)))
    return logged.end()

def count():
    early = lambda end=time.time() + 30: time.time() < end
    # The thread of a closed widget ends a moment later.
    while "-still" in (all := str(threading.enumerate())) or all.count("-refresh") > 6 and early():
        time.sleep(0.01)
    return len(_instances), threading.active_count()
"""


def stills(cell):
    return [output.data for output in cell.outputs if "data:image/webp" in str(output)]


def test_three_rates_are_queued_and_the_best_is_forked_and_compared(cluster):
    notebook = nbformat.read(PROJECT / "notebooks" / "04_steer_and_compare.ipynb", 4)
    for cell in notebook.cells:
        cell.source = cell.source.replace("EPOCHS = 8", "EPOCHS = 1").replace("1600", "320")
    notebook.cells.append(nbformat.v4.new_code_cell("_ = trainer.fit(train, val)"))
    NotebookClient(notebook, store_widget_state=False).execute()

    *swept, fork, _ = lf.list_runs()
    assert [run.state for run in (*swept, fork)] == ["finished"] * 4
    assert fork.parent == {"path": str(swept[2].path), "step": 20}
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    summaries = [still["text/plain"] for cell in cells for still in stills(cell)]
    assert len(summaries) == 4
    assert "fine-tuned: finished · epoch 3 of 3 · step 60" in summaries[1]
    assert "fine-tuned | finished | 60" in summaries[2]
    assert not [out for cell in cells for out in cell.outputs if out.get("name") == "stderr"]
    page, _ = HTMLExporter().from_notebook_node(notebook)
    assert page.count('src="data:image/webp;base64') >= 4
    assert "Loading widget" not in page


def test_twenty_runs_leave_nothing_piling_up_and_a_small_notebook():
    shows = "for _ in range(10):\n    display(ended_run())\nprint(count())"
    cells = [nbformat.v4.new_code_cell(source) for source in (SET_UP, shows, shows)]
    notebook = nbformat.v4.new_notebook(cells=cells)
    NotebookClient(notebook, store_widget_state=False).execute()
    assert cells[1].outputs[-1].text == cells[2].outputs[-1].text
    assert len(stills(cells[1])) == len(stills(cells[2])) == 10
    assert len(json.dumps(notebook)) < 1_000_000


def test_the_diverging_run_is_rescued_and_debug_opens_in_the_cell(cluster):
    notebook = nbformat.read(PROJECT / "notebooks" / "07_rescue.ipynb", 4)
    frame = "entry = sys.last_traceback\nwhile entry.tb_next: entry = entry.tb_next\n"
    debugging = nbformat.v4.new_code_cell("run.debug()", metadata={"tags": ["raises-exception"]})
    looking = nbformat.v4.new_code_cell(f"import sys\n{frame}print(entry.tb_frame.f_code.co_name)")
    notebook.cells[4:4] = debugging, looking
    NotebookClient(notebook, store_widget_state=False).execute()
    assert debugging.outputs[-1].ename == "NotFiniteError"
    assert looking.outputs[0].text == "training_step\n"  # which is where %debug opens
    (run,) = lf.list_runs()
    assert (run.state, run.best.value < 0.002, run.best.step > run.changes[0].step) == (
        "finished",
        True,
        True,
    )
    assert "stderr" not in str([cell.get("outputs") for cell in notebook.cells])


def test_a_fork_from_the_comparison_may_turn_out_the_best(cluster):
    notebook = nbformat.read(PROJECT / "notebooks" / "04_steer_and_compare.ipynb", 4)
    for cell in notebook.cells:
        cell.source = cell.source.replace("EPOCHS = 8", "EPOCHS = 1").replace("1600", "320")
    forking = f"""
import sys; sys.path.insert(0, {str(PROJECT / "tests")!r})
from support.views import answers
await comparison
answers(comparison, {{"kind": "open", "key": "2"}})
click = {{"kind": "click", "folder": str(runs[2].path), "click": {{"action": "fork"}}}}
answers(comparison, click | {{"part": "run"}})
from support.waiting import until
until(lambda: comparison.runs[3:])
"""
    notebook.cells.insert(4, nbformat.v4.new_code_cell(forking))
    NotebookClient(notebook, store_widget_state=False).execute()
    *_, clicked, tuned = lf.list_runs()
    assert tuned.parent["path"] == str(clicked.path)


def test_the_sweeps_notebook_comes_back_to_its_sweep_in_a_new_kernel(cluster):
    notebook = nbformat.read(PROJECT / "notebooks" / "08_sweep.ipynb", 4)
    del notebook.cells[8:]
    smaller = {"trials=40": "trials=1", "extend(8)": "extend(1)", "max_epochs=12": "max_epochs=1"}
    for cell in notebook.cells:
        for old, new in smaller.items():
            cell.source = cell.source.replace(old, new)
    for _ in range(2):
        NotebookClient(notebook, store_widget_state=False).execute()
    (folder,) = lf.list_runs().sweeps
    assert len(lf.open_sweep(folder).table()) == 3
