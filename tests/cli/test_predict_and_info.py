import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import livefit as lf
from livefit.cli.app import app
from support.here import fit_here
from support.segy import write_segy

CUBE = lf.synthetic_survey((2, 3, 40))
LINES = [(inline, crossline) for inline in (7, 8) for crossline in (1, 2, 3)]


def livefit(*words):
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_predict_takes_a_run_or_a_model_file_and_the_reading_options():
    write_segy("in.sgy", CUBE.reshape(6, 40), LINES, at=(41, 45))
    run = fit_here(lf.UNet(width=4, depth=1), lf.PairedDataset(CUBE, lf.envelope(CUBE)))
    run.export("model.safetensors")
    lines = ("--inline-byte", "41", "--crossline-byte", "45")
    assert "2 × 3 × 40" in livefit("predict", run.path.name, "in.sgy", "a.npy", *lines)
    np.testing.assert_array_equal(np.load("a.npy"), lf.predict(run, CUBE))

    again = ("predict", "model.safetensors", "in.sgy", "a.npy", "--tile", "2,8", *lines)
    with pytest.raises(lf.LivefitError, match="--overwrite"):
        livefit(*again)
    livefit(*again, "--overwrite")
    np.testing.assert_allclose(np.load("a.npy"), lf.predict(run, CUBE), atol=1e-5)
    with pytest.raises(lf.LivefitError, match="neither a model file nor a run"):
        livefit("predict", "nothing", "in.sgy", "b.npy")
    Path("model.safetensors").rename("model.npy")
    with pytest.raises(lf.LivefitError, match="never replaced"):
        livefit("predict", "model.npy", "in.sgy", "model.npy", "--overwrite")


def test_info_shows_what_was_chosen():
    write_segy("in.sgy", CUBE.reshape(6, 40), LINES, sample_format=1, endian="little")
    shown = livefit("info", "in.sgy", "--text")
    for fact in ("2 × 3 × 40", "inline 7 to 8", "4 ms", "little-endian IBM", "189 and 193", "C40"):
        assert fact in shown
    assert "IEEE float (as asked)" in livefit("info", "in.sgy", "--sample-format", "ieee")


def test_info_lists_a_container_and_reads_raw_binary():
    np.savez("two.npz", a=CUBE, b=CUBE[0])
    assert "  b  3 × 40" in livefit("info", "two.npz")
    assert "b in two.npz" in livefit("info", "two.npz", "--key", "b")
    CUBE.tofile("cube.bin")
    assert "6 × 40, float32" in livefit("info", "cube.bin", "--shape=-1,40", "--dtype", "f4")


def test_a_terminal_without_unicode_gets_escapes():
    np.save("a.npy", np.ones((2, 3)))
    command = [sys.executable, "-m", "livefit", "info", "a.npy"]
    shown = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"2 \xd7 3" in shown
