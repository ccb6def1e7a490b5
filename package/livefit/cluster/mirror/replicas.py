"""Giving each rank a directory that it can see: the run's own, or a replica on its machine."""

import os
import secrets
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from livefit.cluster.calls import call
from livefit.cluster.host_records import private_folder
from livefit.cluster.mirror.copying import Listing, copy, list_files, read_pieces, write_pieces
from livefit.errors import FormatError
from livefit.files import read_json, write_json
from livefit.runs.attempt import Attempt
from livefit.runs.directory import RunDirectory

_OWNER = ".owner.json"


@dataclass(frozen=True)
class RankFolder:
    """Where one rank works."""

    address: str
    path: str
    owner: str
    """Equal for ranks that share a directory, and empty for the run's own."""


def assign_folders(client: Any, directory: RunDirectory, attempt: Attempt) -> list[RankFolder]:
    name = f"{directory.path.name[:40]}-{secrets.token_hex(6)}"
    request = attempt.request
    folders: dict[str, RankFolder] = {}
    for address in dict.fromkeys(rank.address for rank in request.ranks):
        # If rank 0 has a replica, the run's own directory is only a mirror, and no place to work.
        may_stay = not folders or not next(iter(folders.values())).owner
        proof = (str(attempt.path), request.time) if may_stay else None
        path, owner = call(client, address, _find_folder, proof, name, address)
        folders[address] = RankFolder(address, path or str(directory.path), owner)
        if owner == address:
            _upload_run(client, folders[address], directory, attempt)
    return [folders[rank.address] for rank in request.ranks]


def discard(client: Any, folders: list[RankFolder]) -> None:
    for folder in dict.fromkeys(folders):
        if folder.owner == folder.address:
            call(client, folder.address, remove_replica, folder.path)


def remove_replica(path: str) -> None:
    """Delete a replica, renaming it first so that a late message cannot write into it."""
    with suppress(OSError):
        shutil.rmtree(Path(path).rename(f"{path}.removed"))


def shared_files(listing: Listing) -> Listing:
    """Leave out temporary files, heartbeats and caches, which matter only on their own machine."""
    return {
        name: stamp
        for name, stamp in listing.items()
        if not Path(name).name.startswith(".")
        and not name.startswith("index/")
        and not (name.startswith("attempts/") and name.endswith((".alive", "/reserve")))
    }


def _upload_run(client: Any, folder: RankFolder, directory: RunDirectory, attempt: Attempt) -> None:
    def write(pieces: Any) -> None:
        attempt.renew()
        call(client, folder.address, write_pieces, folder.path, pieces)

    root = str(directory.path)
    copy(shared_files(list_files(root)), {}, partial(read_pieces, root), write)


def sees_attempt(path: str, time: float) -> bool:
    """Whether this machine can write to the very attempt that was requested at `time`."""
    with suppress(OSError, FormatError):  # it is missing here, or it is someone else's
        return Attempt(Path(path)).request.time == time and os.access(path, os.W_OK)
    return False


def _find_folder(proof: tuple[str, float] | None, name: str, address: str) -> tuple[str, str]:
    if proof and sees_attempt(*proof):
        return "", ""
    replica = private_folder("replicas", name)
    RunDirectory(replica).make_folders()
    if not (replica / _OWNER).exists():
        write_json(replica / _OWNER, address)
    return str(replica), read_json(replica / _OWNER)
