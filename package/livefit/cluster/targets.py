"""Resolve a user's target to a scheduler, and remember which ones the user has connected to.

A scheduler can run code in its clients. So an address in a run directory is never trusted by
itself: it is contacted only if this user has connected to it before.
"""

import hashlib
import os
import re
from pathlib import Path
from typing import Any

from distributed import Security

from livefit.cluster.host_records import private_folder
from livefit.errors import ClusterError, MissingFileError, OptionError
from livefit.files import absolute, read_json, write_json

_ADDRESS = re.compile(r"\w+://.+|[^/]*:\d+")
_TLS_FIELDS = ("require_encryption", "tls_ca_file", "tls_client_cert", "tls_client_key")


def name_of(target: Any) -> str:
    """Return the scheduler's address, or the absolute path of its scheduler file."""
    if isinstance(target, str) and _ADDRESS.fullmatch(target.strip()):
        return target.strip()
    if isinstance(target, str | os.PathLike):
        return str(absolute(target))
    if getattr(target, "asynchronous", False):
        raise OptionError(
            "Cluster.connect needs a synchronous client or cluster. Pass its address."
        )
    address = getattr(target, "scheduler_address", None)
    if address := address or getattr(getattr(target, "scheduler", None), "address", None):
        return str(address)
    raise OptionError(
        f"Cluster.connect needs an address such as 'tcp://host:8786', a scheduler file, an open "
        f"Client or a running Dask cluster, but got {target!r:.80}."
    )


def address_of(name: str) -> str:
    if not name.startswith(os.sep):
        return name
    if not Path(name).is_file():  # Dask would wait for it forever
        raise MissingFileError(
            f"There is no scheduler file {name}. Start `dask scheduler --scheduler-file` first, "
            "or pass an address with its port, such as 'tcp://host:8786'."
        )
    content = read_json(Path(name))
    if not isinstance(content, dict) or "address" not in content:
        raise ClusterError(f"{name} is no scheduler file: it names no address. Check the path.")
    return str(content["address"])


def remember(name: str, security: Any) -> None:
    if type(security) is Security:  # Dask Gateway's subclass needs its cluster object again
        fields = {field: getattr(security, field) for field in _TLS_FIELDS}
        for field, value in fields.items():
            if isinstance(value, str | os.PathLike) and "\n" not in str(value):
                fields[field] = str(absolute(value))
        write_json(_record(name), fields)


def recall(name: str) -> Security:
    if (fields := read_json(_record(name))) is None:
        raise ClusterError(
            f"This run is on the cluster {name}, to which you have not connected from here. Call "
            "Cluster.connect first, or move the run with resume(cluster=Cluster.local())."
        )
    return Security(**fields)


def _record(name: str) -> Path:
    return private_folder("connections") / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.json"
