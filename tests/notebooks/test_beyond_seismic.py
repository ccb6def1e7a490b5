"""The notebooks on fields, sequences and sweeps, shortened, in a real kernel."""

import re

import nbformat
import pytest
from nbclient import NotebookClient

import livefit as lf
from support.places import PROJECT

pytestmark = pytest.mark.slow


def printed_by(name, shortenings, monkeypatch):
    monkeypatch.setenv("LIVEFIT_AUTOSTART", "1")
    source = (PROJECT / "notebooks" / name).read_text()
    for old, new in shortenings.items():
        assert source.count(old) == 1
        source = source.replace(old, new)
    notebook = NotebookClient(nbformat.reads(source, 4), timeout=200).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output["data"] for output in outputs if "data" in output]
    assert any("application/vnd.jupyter.widget-view+json" in data for data in shown)
    assert any(data.keys() == {"text/plain", "image/png"} for data in shown)
    assert not [output for output in outputs if output.get("name") == "stderr"]
    return "".join(output.get("text", "") for output in outputs)


def test_super_resolution_beats_linear_upsampling(cluster, monkeypatch):
    shortenings = {"= 12, 48": "= 12, 32", "max_epochs=8": "max_epochs=3", "depth=1": "depth=0"}
    printed = printed_by("05_fields.ipynb", shortenings, monkeypatch)
    errors = re.findall(r"linear (\S+) +U-Net (\S+)", printed)
    assert [float(learnt) < float(linear) for linear, learnt in errors] == [True, True]


def test_the_autoencoder_reconstructs_held_out_sentences(cluster, monkeypatch):
    shortenings = {"20_000": "3_000", "max_epochs=8": "max_epochs=2"}
    printed = printed_by("06_autoencoder.ipynb", shortenings, monkeypatch)
    assert "48 in the latent" in printed
    # Guessing the commonest character scores about 16%.
    assert float(re.search(r"held-out sentences: (\S+)%", printed)[1]) > 50


def test_the_sweep_runs_to_its_grid_of_folds(cluster, monkeypatch):
    shortenings = {"trials=40": "trials=2", "extend(8)": "extend(1)", "(200,": "(12,"}
    printed_by("08_sweep.ipynb", shortenings | {"max_epochs=12": "max_epochs=1"}, monkeypatch)
    assert list(lf.open_sweep("folds").summary(over="fold")["count"]) == [3, 3]
