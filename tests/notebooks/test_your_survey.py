import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import livefit as lf
from livefit.arrays.scores import r_squared
from support.places import PROJECT

pytestmark = pytest.mark.slow


def test_segy_in_and_segy_out(cluster, monkeypatch):
    monkeypatch.setenv("LIVEFIT_AUTOSTART", "1")
    source = (PROJECT / "notebooks" / "03_your_survey.ipynb").read_text()
    source = source.replace("max_epochs=15", "max_epochs=3").replace("lines=96", "lines=32")
    notebook = NotebookClient(nbformat.reads(source, 4), timeout=200).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert "stderr" not in [output.get("name") for output in outputs]
    assert "inline 100 to 159" in str(outputs)

    original, prediction = map(lf.open_array, ("synthetic_survey.sgy", "predicted_envelope.sgy"))
    np.testing.assert_array_equal(prediction.gaps, original.gaps)
    assert r_squared(prediction[-9:], lf.envelope(original)[-9:]) > 0.9
    np.testing.assert_allclose(prediction[0], lf.predict("survey.safetensors", original)[0], atol=1)
    assert "overwrite=true" not in source.lower().replace(" ", "")
