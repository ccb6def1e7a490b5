"""`livefit ui`."""

import json
import os
import socket
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from livefit.errors import MissingFileError, OptionError

_CELL = """
from livefit.cli.page import FolderPage
FolderPage({root!r}).widget.add_class("livefit-page")
"""
_KERNELS = "--VoilaConfiguration.multi_kernel_manager_class=livefit.cli.page_kernels.PageKernels"


def ui(
    root: Annotated[Path, typer.Argument(help="The folder of runs.")] = Path("runs"),
    port: Annotated[int, typer.Option(help="The port, or the first to try if it is taken.")] = 8866,
    browser: Annotated[bool, typer.Option(help="Open the page in a web browser.")] = True,
    dark: Annotated[bool, typer.Option("--dark", help="Use the dark theme.")] = False,
) -> None:
    """List, compare and steer the runs in a folder from a web page, with no notebook."""
    root = root.expanduser().resolve()
    if not root.is_dir():
        raise MissingFileError(f"There is no folder {root}. Name the one that holds the runs.")
    if (root / "run.json").exists():
        raise OptionError(f"{root} is one run. Name the folder that holds it, {root.parent}.")
    if not (find_spec("voila") and find_spec("ipykernel")):
        raise OptionError("`livefit ui` needs Voilà. Install it with: pip install 'livefit[ui]'")
    from voila.app import Voila

    port = _free_port(port)
    with TemporaryDirectory(prefix="livefit-ui-") as folder:
        options = ["--token", "--Voila.ip=127.0.0.1", f"--port={port}", _KERNELS]
        if hub := os.environ.get("JUPYTERHUB_SERVICE_PREFIX"):
            # The proxy passes this path on unchanged, so it also holds without the proxy.
            options.append(f"--base_url={hub.rstrip('/')}/proxy/absolute/{port}/")
            # By default, its cookie would have the same name as that of the server in front.
            options.append(f"--IdentityProvider.cookie_name=livefit-ui-{port}")
        options += ["--no-browser"] * (not browser) + ["--theme=dark"] * dark
        Voila.launch_instance([str(_write_page(Path(folder), root)), *options])


def _free_port(first: int) -> int:
    for port in range(first, first + 50):
        with suppress(OSError, OverflowError), socket.create_server(("127.0.0.1", port)) as probe:
            return probe.getsockname()[1]
    raise OptionError(f"No port from {first} on is free. Name another with --port.")


def _write_page(folder: Path, root: Path) -> Path:
    """Write the notebook that Voilà serves, and a kernel for it that is this very Python."""
    from nbformat import v4, write

    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    kernel = {"display_name": "livefit", "language": "python"}
    (folder / "kernels" / "livefit").mkdir(parents=True)
    (folder / "kernels" / "livefit" / "kernel.json").write_text(
        json.dumps(kernel | {"argv": command})
    )
    paths = filter(None, [str(folder), os.environ.get("JUPYTER_PATH")])
    os.environ["JUPYTER_PATH"] = os.pathsep.join(paths)
    metadata = {"kernelspec": kernel | {"name": "livefit"}, "title": f"livefit: {root.name}"}
    cells = [v4.new_code_cell(_CELL.format(root=str(root)))]
    page = folder / "livefit.ipynb"
    write(v4.new_notebook(cells=cells, metadata=metadata), page)
    return page
