"""A rank's code on a real run directory, called in this process to save its start-up."""

import logging
import warnings
from dataclasses import replace

import livefit as lf
from livefit.launch.attempts import open_attempt
from livefit.launch.job_file import load_job
from livefit.rank.working import work_on_a_copy, work_to_the_end
from livefit.runs.attempt_records import Placement
from livefit.runs.processes import identify
from livefit.runs.state import State

HERE = Placement(host="here", worker=identify(), cluster=identify())


def write_run(model, train_data, val_data=None, shared=None, **options):
    trainer = lf.LightningTrainer(model, **options)
    job, settings, loader = trainer._prepare(train_data, val_data)
    return lf.Run(trainer._write(replace(job, shared=shared), settings, "here", loader=loader))


def train_here(run):
    directory = run._directory
    attempt = open_attempt(directory, len(directory.attempts()) + 1, [HERE], gpu=False, restarts=0)
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=UserWarning, module="lightning")
            work_to_the_end(directory, attempt, 0, lambda: load_job(directory.job), work_on_a_copy)
    except BaseException as error:
        attempt.conclude(State.FAILED, str(error))
        raise
    return run


def fit_here(model, train_data, val_data=None, **options):
    return train_here(write_run(model, train_data, val_data, **options))
