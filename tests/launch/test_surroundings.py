"""On the cluster, the settings of the caller's process count."""

import importlib
import io
import logging
import logging.handlers
import os
import socket
import sys
import threading
import warnings
from functools import partial
from pathlib import Path

import lightning.pytorch as L
import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from torch.backends import cudnn
from tqdm.contrib import DummyTqdmFile

import livefit as lf
from livefit.launch.surroundings.logging_setup import describe_logging
from livefit.launch.surroundings.other_objects import fingerprint
from livefit.rank.surroundings import adopt_torch_settings, torch_settings
from support.programs import Noisy, shuffled

QUIET = {"max_steps": 1, "logger": False, "enable_progress_bar": False}


class Telling(Noisy):
    def on_train_end(self):
        self.seen = self.look()


def seen_on(cluster, look):
    (model := Telling()).look = look
    lf.Trainer(cluster=cluster, **QUIET).fit(model, shuffled())
    return model.seen


CONFIG = """
import collections, datetime, enum, numpy, psutil, functools, json, logging, os, torch
from torch.nn.functional import l1_loss
from argparse import Namespace
from pathlib import Path

SCALE = 1 / 2
DOUBLE = 2 * SCALE
UNTOUCHED = "first"
FOLDER = Path("data")
LAYERS = [1, 2]
TABLE = json.loads(Path("table.json").read_text())
ARGS = Namespace(depth=3)
HOME_TOKEN = os.environ.get("LAB_TOKEN")
ACTIVATION = None
WRITER = None

class Registry(dict):
    pass

KINDS = Registry({int: 1})

class Sizes:
    width = 8

def describe():
    values = SCALE, DOUBLE, UNTOUCHED, FOLDER, LAYERS, TABLE["rate"], ARGS.depth, Sizes.width
    return *values, ACTIVATION, HOME_TOKEN, WRITER, KINDS[int]

class Mode(enum.Enum):
    A, B = 1, 2

MODE = Mode.A
OPTIMIZER = torch.optim.SGD
OPTIONS = {"lr": 0.1, "kind": torch.optim.SGD}
LAYER = torch.nn.Dropout(0.1)
LOSS = functools.partial(l1_loss, reduction="sum")
QUEUE = collections.deque([1])
COUNTS = collections.defaultdict(int)
START = datetime.datetime.now()
NOISE = numpy.random.default_rng()
BIG = torch.nn.Linear(600, 600)
CHAIN = collections.ChainMap({1: 2})
CLIENT = collections.UserDict(api_key=HOME_TOKEN.title(), size=1)
MISSING = object()
PROCESS = psutil.Process()
LOG = logging.getLogger(__name__)

def objects(given=MISSING):
    assert given is MISSING and PROCESS.pid == os.getpid()
    LOG.debug("asked")
    state = list(QUEUE), COUNTS, START, NOISE.bit_generator.state, BIG.weight[300, 300].item()
    state += CHAIN, CLIENT["size"]
    return MODE, OPTIMIZER, OPTIONS, LAYER.p, LOSS.func, l1_loss, ARGS.mode, *state
"""


@pytest.fixture
def config(monkeypatch, tmp_path):
    Path("table.json").write_text('{"rate": 0.1, "api_key": "hunter2"}')
    Path("lab_config.py").write_text(CONFIG)
    monkeypatch.setenv("LAB_TOKEN", "swordfish")
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("lab_config")
    del sys.modules["lab_config"]


def test_values_that_the_caller_changed_in_its_modules_count_and_no_secret_is_stored(
    cluster, config
):
    def look():
        import lab_config

        return lab_config.describe()

    config.SCALE, config.FOLDER, config.ACTIVATION = 0, Path("other"), torch.relu
    config.LAYERS.append(3)
    config.TABLE["rate"], config.ARGS.depth, config.Sizes.width = 0.5, 4, 16
    assert seen_on(cluster, look) == config.describe()
    assert config.describe()[:2] == (0, 1)
    stored = b"".join(each.read_bytes() for each in Path("runs").glob("*/job/*"))
    assert (b"hunter2" in stored, b"swordfish" in stored) == (False, False)


def test_so_does_any_other_object_or_else_it_is_refused(cluster, config):
    mse_loss = torch.nn.functional.mse_loss
    config.MODE = config.ARGS.mode = config.Mode.B
    config.OPTIMIZER, config.OPTIONS["lr"], config.LAYER.p = torch.optim.Adam, 1, 0.5
    config.LOSS, config.l1_loss = partial(mse_loss), mse_loss
    config.QUEUE.append(2)
    config.COUNTS["a"] += 1
    config.CHAIN[3] = 4
    assert seen_on(cluster, config.objects) == config.objects()
    assert not any(b"Swordfish" in each.read_bytes() for each in Path("runs").glob("*/job/*"))
    config.CLIENT["size"] = 2
    with pytest.raises(lf.LivefitError, match=r"lab_config\.CLIENT is too large.*a secret"):
        seen_on(cluster, config.objects)
    assert lf.list_runs()[-1].step == 0


@pytest.mark.parametrize("make", [np.zeros, partial(torch.zeros, dtype=torch.bfloat16)])
def test_the_fingerprint_of_an_array_too_large_to_send_is_of_all_its_numbers(make):
    changed = make((100, 100))
    assert fingerprint(changed.T) == fingerprint(make((100, 100)))
    changed[50, 50] = 1
    assert fingerprint(changed.T) != fingerprint(make((100, 100)))


def test_so_does_a_value_whose_name_the_code_only_computes(cluster, config):
    source = "import argparse\nA1 = argparse.Namespace(a=1)\nget = lambda: globals()[f'A{1}'].a"
    Path("lab_names.py").write_text(source)
    importlib.invalidate_caches()
    (names := importlib.import_module("lab_names")).A1.a = 2
    assert seen_on(cluster, lambda: names.get()) == 2
    del sys.modules["lab_names"]


def test_a_resume_takes_an_edit_and_keeps_what_the_caller_changed(cluster, config):
    class Logging(Noisy):
        def on_train_epoch_end(self):
            self.log_dict({"scale": config.SCALE, "size": len(config.UNTOUCHED)})
            self.log("depth", config.ARGS.depth)

    config.SCALE = 0
    run = lf.LightningTrainer(Logging(), logger=False).start(shuffled()).wait()
    Path("lab_config.py").write_text(CONFIG.replace("first", "the second").replace("=3", "=5"))
    with pytest.warns(UserWarning, match="lab_config.py has changed"):
        history = run.resume(max_epochs=2).wait().history()
    assert history[["scale", "size", "depth"]].dropna().values.tolist() == [[0, 5, 3], [0, 10, 5]]


def test_a_value_that_cannot_be_sent_is_refused_by_name(cluster, config):
    config.WRITER = threading.Lock()
    with pytest.raises(lf.LivefitError, match=r"variable lab_config\.WRITER cannot be sent"):
        seen_on(cluster, config.describe)
    assert lf.list_runs() == []


def test_a_variable_of_a_module_that_changed_there_is_named(cluster, config):
    with pytest.warns(UserWarning, match=r"^lab_config\.LAYERS changed on the cluster"):
        seen_on(cluster, lambda: config.LAYERS.append(3))


def test_the_variable_that_cannot_be_pickled_is_named_with_its_user(cluster):
    class Noting(L.Callback):
        def on_train_end(self, trainer, module):
            with guard:
                pass

    guard, place = threading.Lock(), "the variable guard that Noting.on_train_end uses"
    with pytest.raises(lf.LivefitError, match=place):
        lf.Trainer(callbacks=[Noting()]).start(Noisy(), shuffled())


def test_logging_keeps_its_levels_files_and_formats(cluster, capsys):
    logger, handler = logging.getLogger("lab"), logging.FileHandler("lab.log", "w")
    handler.setFormatter(logging.Formatter("%(levelname)s: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        logger.info("before")
        seen_on(cluster, lambda: (logger.debug("hidden"), logger.info("within")))
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
        handler.close()
    assert Path("lab.log").read_text() == "INFO: before\nINFO: within\n"


@pytest.fixture
def lab_logger():
    yield (logger := logging.getLogger("lab"))
    while logger.handlers:
        logger.handlers.pop().close()


class Appending(logging.Handler):
    def __init__(self, file):
        super().__init__()
        self.file = file

    def emit(self, record):
        self.file.write_text(self.format(record))


def test_other_handlers_are_copied(cluster, lab_logger):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(30)
        lab_logger.addHandler(logging.handlers.SysLogHandler(server.getsockname()))
        lab_logger.addHandler(Appending(Path("own.log")))
        seen_on(cluster, lambda: lab_logger.warning("within"))
        assert b"within" in server.recv(100)
    assert Path("own.log").read_text() == "within"


def test_a_handler_with_a_password_is_refused_but_forbids_no_resume(cluster, lab_logger):
    mail = logging.handlers.SMTPHandler("127.0.0.1", "a", "b", "c", ("me", "hunter2"))
    lab_logger.addHandler(mail)
    with pytest.raises(lf.LivefitError, match="handler SMTPHandler cannot be sent"):
        seen_on(cluster, lambda: None)
    assert lf.list_runs() == []
    (trainer := lf.Trainer(**QUIET)).fit(Noisy(), shuffled())
    assert "SMTPHandler goes to this run's log" in str(
        trainer.run.resume(max_steps=2).wait().remarks
    )
    assert not any(b"hunter2" in each.read_bytes() for each in Path("runs").glob("*/job/*"))


def test_warnings_are_filtered_as_in_the_caller(cluster, capsys):
    def look():
        warnings.warn("shown", stacklevel=1)
        warnings.warn("hidden", stacklevel=1)
        with pytest.raises(FutureWarning):
            warnings.warn("raised", FutureWarning, stacklevel=1)

    with warnings.catch_warnings(action="always"):
        warnings.filterwarnings("ignore", "hid")
        warnings.filterwarnings("error", "raised", FutureWarning)
        seen_on(cluster, look)
    printed = capsys.readouterr().out
    assert ("UserWarning: shown" in printed, "UserWarning: hidden" in printed) == (True, False)


@pytest.mark.filterwarnings("ignore:.*register_new_resolver")
def test_omegaconfs_resolvers_give_their_values(cluster, monkeypatch):
    monkeypatch.setenv("LAB_TOKEN", "swordfish")
    OmegaConf.register_new_resolver("times", lambda a, b: a * b, replace=True)
    texts = {"base": 3, "size": "${times:${base},2}", "name": "n${size}"}
    config = OmegaConf.create({"model": {"size": "${size}"}, "key": "${oc.env:LAB_TOKEN}", **texts})
    seen = seen_on(cluster, lambda: (config.model.size, config.name, config.key))
    assert seen == (6, "n6", "swordfish")
    assert b"swordfish" not in next(Path("runs").glob("*/job/job.pkl")).read_bytes()


@pytest.mark.parametrize("newer", [False, True])
def test_torchs_settings_hold_and_its_backends_can_be_named(cluster, newer):
    def look():
        cuda, precision = torch.backends.cuda, torch.backends.cudnn.conv.fp32_precision
        attention = cuda.flash_sdp_enabled(), torch.backends.mha.get_fastpath_enabled()
        return cudnn.benchmark, precision, cuda.matmul.fp32_precision, attention, torch_settings()

    before = torch_settings()
    try:
        cudnn.benchmark = True
        torch.backends.cuda.enable_flash_sdp(False)
        torch.backends.mha.set_fastpath_enabled(False)
        if newer:
            torch.backends.cuda.matmul.fp32_precision, cudnn.conv.fp32_precision = "tf32", "ieee"
        else:
            torch.set_float32_matmul_precision("medium")
        torch.set_default_dtype(torch.float64)
        expected = look()
        assert seen_on(cluster, look) == expected
    finally:
        adopt_torch_settings(before)
    assert expected[:4] == (True, "ieee" if newer else "tf32", "tf32", (False, False))
    assert torch_settings() == before


def noting_graphs(graph, inputs, options=None):
    with Path("graphs").open("a") as file:
        print(options, any(isinstance(each, torch.SymInt) for each in inputs), file=file)
    return graph


@pytest.mark.parametrize("how", ["whole", "layer", "in place"])
def test_a_model_that_the_user_compiled_keeps_its_options(cluster, how):
    class Plain(Noisy):
        def training_step(self, batch):
            return self(batch[0]).square().mean()

    model, options = Plain(), {"backend": noting_graphs, "options": {"a": 1}, "dynamic": True}
    if how == "whole":
        model = torch.compile(model, **options)
    elif how == "layer":
        model.net = torch.compile(model.net, **options)
    else:
        model.compile(**options)
    lf.Trainer(cluster=cluster, **QUIET).fit(model, shuffled())
    assert Path("graphs").read_text() == "{'a': 1} True\n"


@pytest.mark.slow
def test_a_rank_has_the_callers_environment_and_not_that_of_the_clusters_launch(monkeypatch):
    def look():
        return os.environ.get("CUDA_LAUNCH_BLOCKING"), torch._dynamo.config.verbose

    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    cluster = lf.Cluster.local(n_workers=1, use_gpu=False)
    try:
        assert seen_on(cluster, look) == ("1", False)
        monkeypatch.delenv("CUDA_LAUNCH_BLOCKING")
        assert seen_on(cluster, look) == (None, False)
        monkeypatch.setenv("TORCHDYNAMO_VERBOSE", "1")  # which torch reads as it is imported
        assert seen_on(cluster, look) == (None, True)
    finally:
        cluster.shutdown()


def test_a_stream_that_a_library_puts_around_the_terminal_gets_no_remark(lab_logger):
    lab_logger.addHandler(logging.StreamHandler(DummyTqdmFile(sys.stderr)))
    lab_logger.addHandler(logging.StreamHandler(io.StringIO()))
    handlers = describe_logging()["loggers"][lab_logger.name][2]
    assert [each["name"] for each in handlers] == ["", "StreamHandler"]
