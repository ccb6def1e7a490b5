"""The README's and the manual's examples, run as written but on less data, and its limits."""

import ast
import asyncio
import inspect
import re
import sys
import warnings
from pathlib import Path
from types import ModuleType

import pytest
import torch

import livefit as lf
from livefit.files import write_json
from support.places import PROJECT
from support.segy import write_segy

SHORTER = {
    "max_epochs=30": "max_epochs=2",
    "max_epochs=9": "max_epochs=2",
    "max_time=5)": "max_time=1)",
    "max_time=120": "max_time=1",
    "run.step + 500": "run.step + 5",
    "(2000, 2)": "(50, 2)",
    "range(128)": "range(2)",
    "trials=12": "trials=2",
    "width=[8, 32]": "width=[8]",
    "range(1000)": "range(60)",
}
DOCS = PROJECT / "docs"
PAGES = [PROJECT / "README.md", PROJECT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
GUIDES = [DOCS / "tutorial.md", *sorted(DOCS.glob("guides/**/*.md"))]
GENERAL_GUIDES = [DOCS / "tutorial.md", *sorted(DOCS.glob("guides/*.md"))]
# tests/pipeline runs these examples, against a scheduler of its own.
RUN_ELSEWHERE = DOCS / "guides/seismic/from-dasf.md"
# A page says that its example gives this warning.
WARNINGS = {"restoring.md": ".* of the targets are NaN", "steering.md": "What was changed since"}


def name_of(page):
    return str(page.relative_to(PROJECT))


def examples(page):
    blocks = re.findall(
        r"(?<!not run by the tests -->\n)```python\n(.*?)```", page.read_text(), re.S
    )
    return [] if page == RUN_ELSEWHERE else blocks


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=name_of)
def test_its_examples_run(page, cluster, request, monkeypatch):
    monkeypatch.setenv("LIVEFIT_AUTOSTART", "1")
    write_segy(Path("survey.sgy"), lf.synthetic_survey((40, 64)))
    if page.name in WARNINGS:
        warnings.filterwarnings("ignore", WARNINGS[page.name])
    if "scheduler.json" in page.read_text():
        write_json(Path("scheduler.json"), {"address": request.getfixturevalue("stock_cluster")})
    # As in a notebook, the cells share the module __main__, where `new_code=True` finds them.
    main = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)
    names = vars(main)
    names.update(prediction=torch.ones(2), target=torch.ones(2))  # a fragment takes these as given

    async def execute():
        for code in examples(page):
            for long, short in SHORTER.items():
                code = code.replace(long, short)
            result = eval(compile(code, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
            if inspect.iscoroutine(result):
                await result

    asyncio.run(execute())
    assert not {"failed", "lost"} & {run.state for run in lf.list_runs()}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_its_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_tutorial_and_the_guides_stay_short():
    assert sum(len(page.read_text().split()) for page in GUIDES) <= 20_000


@pytest.mark.parametrize("page", GENERAL_GUIDES, ids=name_of)
def test_a_general_guide_has_nothing_seismic(page):
    words = r"\b(?:seismic|patch|survey|seg-?y|sgy|inline|crossline|facies|envelope|u-?net)"
    assert re.findall(words, page.read_text(), re.I) == []


def test_every_page_is_in_the_sites_menu():
    listed = re.findall(r"- (\S+\.md)", (PROJECT / "mkdocs.yml").read_text())
    assert {DOCS / name for name in listed} == set(DOCS.rglob("*.md"))
