"""Each private name that livefit uses of another library, so that a failure names what changed."""

import ast
import inspect
import pickle
import warnings
from importlib import import_module
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import distributed
import omegaconf
import pytest
import torch
from lightning.pytorch import Callback, LightningModule, Trainer, loggers
from lightning.pytorch.callbacks import BatchSizeFinder
from lightning.pytorch.loops import _TrainingEpochLoop
from lightning.pytorch.strategies import DDPStrategy
from marimo._plugins.ui._impl.comm import MarimoComm
from torch.utils.data import DataLoader
from zmq.eventloop.zmqstream import ZMQStream

import livefit
from livefit.models.compat import version_of
from livefit.pickling import compat
from support.toys import Regressor, points

PACKAGE = Path(livefit.__file__).parent
# A private name, and the object that must have it, as an expression over `live` below.
ATTRIBUTES = {
    "_checkpoint_connector": "trainer",
    "_loaded_checkpoint": "trainer._checkpoint_connector",
    "_logger_connector": "trainer",
    "_first_loop_iter": "trainer._logger_connector",
    "_can_stop_early": "trainer.fit_loop",
    "_combined_loader": "trainer.fit_loop",
    "_state_dicts": "trainer.fit_loop._combined_loader",
    "_load_state_dicts": "trainer.fit_loop._combined_loader",
    "_results": "loop",
    "_batches_that_stepped": "loop",
    "_should_accumulate": "loop",
    "_module_mode": "loop.val_loop",
    "_forked_name": "loop._results",
    "_update_count": "result",
    "_forward_cache": "result",
    "_computed": "result",
    "_store_dataloader_outputs": "loop.val_loop",
    "_should": "result.meta.sync",
    "_current_fx_name": "module",
    "_trainer": "module",
    "_batch_arg_name": "finder",
    "_metric_attributes": "module",
    "_parameters": "module",
    "_buffers": "module",
    "_orig_mod": "torch.compile(torch.nn.ReLU(), backend='eager')",
    "_ckpt_path": "trainer._checkpoint_connector",
    "_user_managed": "trainer._checkpoint_connector",
    "_max_batches": "trainer.test_loop",
    "_backward_hooks": "torch.ones(1)",
    "_post_accumulate_grad_hooks": "torch.ones(1)",
    "_iterator": "DataLoader([])",
    "_untyped_storage": "torch.ones(1).__reduce_ex__(2)[1][0]",
    "_typed_storage": "torch.ones(1)",
    "_cdata": "torch.ones(1).untyped_storage()",
    "_active_loop": "trainer",
    "_data_fetcher": "trainer.fit_loop",
    "_mode": "trainer.fit_loop._combined_loader",
    "_ddp_kwargs": "DDPStrategy()",
    "_version": "CSVLogger('.')",
    "_experiment": "CSVLogger('.')",
    "_fs": "CSVLogger('.')",
    "_check_log_dir_exists": "ExperimentWriter",
    "_kwargs": "TensorBoardLogger('.')",
    "_default_hp_metric": "TensorBoardLogger('.')",
    "_run_id": "assigned_by(MLFlowLogger)",
    "_initialized": "assigned_by(MLFlowLogger)",
    "_id": "assigned_by(WandbLogger)",
    "_wandb_init": "assigned_by(WandbLogger)",
    "_get_file_writer": "import_module('torch.utils.tensorboard').SummaryWriter",
    "_caption": "assigned_by(import_module('wandb.sdk.data_types.base_types.media').Media)",
    "_modules": "module",
    "_forward_hooks": "module",
    "_forward_pre_hooks": "module",
    "_call_impl": "module",
    "_compiled_call_impl": "module",
    "_step_supports_amp_scaling": "fused",
    "_warned_capturable_if_run_uncaptured": "fused",
    "_schedule_phases": "one_cycle",
    "_C": "torch",
    "_foreach_norm": "torch",
    "_foreach_copy_": "torch",
    "_is_avx512_bf16_supported": "torch.cpu",
    "_profiler_enabled": "torch.autograd",
    "_distributed_c10d": "torch._C",
    "_dump_fr_trace_json": "torch._C._distributed_c10d",
    "_callback_metrics": "trainer._logger_connector",
    "_cuda_getArchFlags": "torch._C if torch.version.cuda else absent",
    "_load_from_bytes": "torch.storage",
    "_DYNAMIC_CLASS_TRACKER_BY_CLASS": "cloudpickle.cloudpickle",
    "_class_setstate": "cloudpickle.cloudpickle",
    "_function_setstate": "cloudpickle.cloudpickle",
    "_initializing": "torch.__spec__",
    "_flat_weight_refs": "torch.nn.LSTM(1, 1)",
    "_backward_pre_hooks": "module",
    "_compiler_ctx": "module",
    "_early_exit": "finder",
    "_start_method": "DDPStrategy()",
    "_on_evaluation_model_train": "loop.val_loop",
    "_dereference_node": "omegaconf.AnyNode()",
    "_val": "omegaconf.AnyNode()",
    "_close": "distributed.Client",
    "_recv_callback": "assigned_by(ZMQStream)",
    "_publish_status": "import_module('ipykernel.kernelbase').Kernel",
    "_closed": "assigned_by(MarimoComm)",
}
# A private method that livefit overrides, its class, its parameters, and a method that calls it.
OVERRIDES = {
    "_build_kwargs": (_TrainingEpochLoop, ["kwargs", "batch", "batch_idx"], "advance"),
    "_broadcast_sigterm_tensor": (_TrainingEpochLoop, [], "advance"),
    "_should_check_val_fx": (_TrainingEpochLoop, ["data_fetcher"], "on_advance_end"),
    "_on_before_fetch": (_TrainingEpochLoop, [], "on_run_start"),
    "_on_after_fetch": (_TrainingEpochLoop, [], "on_run_start"),
    "_reconnect": (distributed.Client, [], "_handle_report"),
}
# A method that livefit replaces for a while, and the object that must have it.
REPLACED = {
    "profile": "trainer.profiler",
    "to": "result",
    "log_metrics": "trainer._logger_connector",
    "on_fit_start": "finder",
    "on_train_start": "module",
    "training_step": "module",
    "log": "loop._results",
    **dict.fromkeys(("_store_dataloader_outputs", "on_run_start", "on_run_end"), "loop.val_loop"),
    **dict.fromkeys(
        ("save_checkpoint", "load_checkpoint", "remove_checkpoint"), "trainer.strategy"
    ),
    **dict.fromkeys(("batch_to_device", "process_dataloader"), "trainer.strategy"),
    **dict.fromkeys(("setup", "forward"), "module"),
    "run": "loop.automatic_optimization",
}
IMPORTS = {
    "_TrainingEpochLoop": "lightning.pytorch.loops",
    **dict.fromkeys(
        ("_Metadata", "_ResultMetric", "_Sync"),
        "lightning.pytorch.trainer.connectors.logger_connector.result",
    ),
    "_pytree": "torch.utils",
    "_dynamo": "torch",
}
# The standard library documents these, despite their underscores.
DOCUMENTED = {"_exit", "_current_frames", "_replace", "_asdict", "_make", "_repr_mimebundle_"}


def assigned_by(kind):
    """The attributes that a constructor sets, without starting its service."""
    return SimpleNamespace(**dict.fromkeys(kind.__init__.__code__.co_names))


@pytest.fixture(scope="module")
def live():
    """Lightning's objects as they are in the middle of a fit."""
    names = {}

    class Noting(Callback):
        def on_train_batch_end(self, trainer, module, *args):
            module.log("noted", 1.0, on_epoch=True)
            loop = trainer.fit_loop.epoch_loop
            results = getattr(loop, "_results", {})
            names.update(trainer=trainer, loop=loop, module=module)
            names["result"] = next(iter(results.values()), None)

    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    trainer = Trainer(accelerator="cpu", max_steps=1, callbacks=[Noting()], **quiet)
    with warnings.catch_warnings(action="ignore"):
        trainer.fit(Regressor(), DataLoader(points(2)))
    fused = torch.optim.Adam([torch.ones(1, requires_grad=True)], fused=True)
    one_cycle = torch.optim.lr_scheduler.OneCycleLR(fused, 1, total_steps=9).state_dict()
    return (
        globals()
        | vars(loggers)
        | names
        | {
            "fused": fused,
            "one_cycle": SimpleNamespace(**one_cycle),
            "finder": BatchSizeFinder(),
            "DDPStrategy": DDPStrategy,
            "ExperimentWriter": loggers.csv_logs.ExperimentWriter,
            "absent": None,
            "MarimoComm": MarimoComm,
            "omegaconf": omegaconf,
            "ZMQStream": ZMQStream,
            "import_module": import_module,
        }
    )


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_the_attribute_is_still_there(name, live):
    if (owner := eval(ATTRIBUTES[name], live)) is None:
        pytest.skip("only a CUDA build of torch has it")
    assert hasattr(owner, name), f"{ATTRIBUTES[name]} has lost {name}; see {users_of(name)}"


@pytest.mark.parametrize("name", OVERRIDES)
def test_the_method_that_we_override_is_still_called(name):
    owner, parameters, caller = OVERRIDES[name]
    found = list(inspect.signature(getattr(owner, name)).parameters)[1:]
    assert found == parameters, f"{name} has other parameters now; see {users_of(name)}"
    source = inspect.getsource(getattr(owner, caller))
    assert f"self.{name}" in source, f"{caller} no longer calls {name}; see {users_of(name)}"


@pytest.mark.parametrize("name", IMPORTS)
def test_the_name_can_still_be_imported(name):
    module = __import__(IMPORTS[name], fromlist=[name])
    assert hasattr(module, name), f"{IMPORTS[name]} has lost {name}; see {users_of(name)}"


def test_pickles_still_name_the_functions_that_we_intercept():
    named = []

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            named.append((module, name))
            return super().find_class(module, name)

    content = cloudpickle.dumps([torch.ones(1), lambda: 0, type("Local", (), {})])
    Noting(BytesIO(content)).load()
    assert compat.STORAGE_LOADER in named
    assert len({each for each in named if compat.fills_in_definition(*each)}) == 2


def private_names(file):
    """Those that a file uses, and those that it defines."""
    used, defined = set(), set()
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.Attribute):
            is_own = isinstance(node.ctx, ast.Store) and getattr(node.value, "id", "") == "self"
            (defined if is_own else used).add(node.attr)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            paths = [getattr(node, "module", None) or "", *(each.name for each in node.names)]
            used.update(".".join(paths).split("."))
    return [{n for n in each if n[:1] == "_" and not n.endswith("__")} for each in (used, defined)]


FILES = {file: private_names(file) for file in PACKAGE.rglob("*.py")}
COMPAT = [file for file in FILES if "compat" in (file.stem, file.parent.name)]


def users_of(name):
    return [str(file.relative_to(PACKAGE)) for file in COMPAT if name in file.read_text()]


def test_private_api_is_used_only_in_compat_files():
    ours = DOCUMENTED.union(*(FILES[file][1] for file in FILES if file not in COMPAT))
    strays = {file: FILES[file][0] - ours for file in FILES if file not in COMPAT}
    assert {file: names for file, names in strays.items() if names} == {}


def test_every_use_in_a_compat_file_has_a_test_and_every_test_a_use():
    tested = {*ATTRIBUTES, *OVERRIDES, *IMPORTS}
    for file in COMPAT:
        used, defined = FILES[file]
        assert used - defined - tested - DOCUMENTED == set(), file
    assert [name for name in tested if not users_of(name)] == []


def replaced_in(file):
    """The methods that it gives to `replacing`, or assigns on another object than `self`."""
    kinds = (Trainer, LightningModule, DDPStrategy, Callback, _TrainingEpochLoop)
    methods = {name for kind in kinds for name, _ in inspect.getmembers(kind, inspect.isfunction)}
    methods.remove("optimizers")  # on a trainer it is a property
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "replacing":
            # "write" is of Python's own streams, and the loggers' taps have tests of their own.
            yield from {getattr(node.args[1], "value", None)} - {"write", None}
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            is_own = getattr(node.value, "id", "") == "self"
            yield from () if is_own else {node.attr} & {*methods, "__bases__"}


def test_lightnings_methods_are_replaced_only_in_compat_files_and_are_still_there(live):
    found = {file: set(replaced_in(file)) for file in FILES}
    assert {file: names for file, names in found.items() if names and file not in COMPAT} == {}
    assert set().union(*found.values()) == {*REPLACED, "__setattr__"}
    for name, owner in REPLACED.items():
        assert callable(getattr(eval(owner, live), name))
    assert "__setattr__" not in vars(LightningModule)  # `quick_hook_names` would pass it over


def test_a_tensors_version_rises_with_a_change_in_place():
    before = version_of(tensor := torch.ones(1))
    assert version_of(tensor.add_(1)) > before
