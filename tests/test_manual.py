"""The README's and the manual's examples, run as written but on less data."""

import ast
import asyncio
import inspect
import re
from pathlib import Path

import pytest
import torch

import livefit as lf
from livefit.files import write_json
from support.here import fit_here
from support.places import PROJECT
from support.segy import write_segy

SHORTER = {
    "max_epochs=30": "max_epochs=2",
    "max_epochs=10)": "max_epochs=1)",
    "(100, 96, 256)": "(10, 16, 32)",
    "max_time=120": "max_time=2",
    "range(128)": "range(2)",
    "trials=12": "trials=2",
    "range(1000)": "range(60)",
}
# tests/pipeline runs the first example of these pages, against a scheduler of its own.
RUN_ELSEWHERE = {"from-dasf.md": 1, "pipelines.md": 1}


def examples(page):
    blocks = re.findall(
        r"(?<!not run by the tests -->\n)```python\n(.*?)```", page.read_text(), re.S
    )
    return blocks[RUN_ELSEWHERE.get(page.name, 0) :]


PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_its_examples_run(page, cluster, request, monkeypatch):
    monkeypatch.setenv("LIVEFIT_AUTOSTART", "1")
    original = lf.synthetic_survey((40, 64))
    write_segy(Path("survey.sgy"), original)
    run = fit_here(lf.UNet(width=4, depth=1), lf.PairedDataset(original, abs(original)))
    run.export("model.safetensors")
    if "scheduler.json" in page.read_text():
        write_json(Path("scheduler.json"), {"address": request.getfixturevalue("stock_cluster")})
    # What a fragment takes as given.
    names = {
        "__name__": "__main__",
        "lf": lf,
        "run": run,
        "prediction": torch.ones(2),
        "target": torch.ones(2),
    }

    async def execute():
        for code in examples(page):
            for long, short in SHORTER.items():
                code = code.replace(long, short)
            result = eval(compile(code, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
            if inspect.iscoroutine(result):
                await result

    asyncio.run(execute())
    assert not {"failed", "lost"} & {run.state for run in lf.list_runs()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
