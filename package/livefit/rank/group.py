"""The process group of one attempt: how its ranks connect, and how they share values."""

import os
import socket
import threading
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any, Protocol

import psutil
import torch
import torch.distributed as dist
from lightning.pytorch.plugins.environments import LightningEnvironment

from livefit.errors import RunError
from livefit.runs.attempt import Attempt
from livefit.runs.attempt_records import SILENT_SECONDS, Ports
from livefit.runs.state import State

# Supervisors notice a dead peer, so a slow or frozen one can be waited for.
_TIMEOUT = timedelta(days=1)
_FAILURE_SECONDS = 2
_CONNECT_SECONDS = 30


class Peers(Protocol):
    """The processes of one fit. Each of them calls each method."""

    rank: int
    size: int

    def from_leader(self, items: list[Any], *numbers: float) -> tuple[list[Any], list[float]]: ...
    def gather(self, item: Any) -> list[Any]: ...


class Group(LightningEnvironment):
    """To Lightning, each rank is a node with one device."""

    def __init__(self, attempt: Attempt, rank: int, *, always_meets: bool = False) -> None:
        super().__init__()
        self.rank, self.size = rank, len(attempt.request.ranks)
        self._address, self._port = "127.0.0.1", 0
        self.has_met = self.size > 1 or always_meets
        if self.has_met:
            self._meet(attempt)

    def from_leader(self, items: list[Any], *numbers: float) -> tuple[list[Any], list[float]]:
        """Broadcast rank 0's items and numbers. With no items, that takes one small message."""
        header = torch.tensor([len(items), *numbers], dtype=torch.float64)
        dist.broadcast(header, 0, self._side)
        shared = items if self.rank == 0 else [None] * int(header[0])
        if shared:
            dist.broadcast_object_list(shared, 0, self._side)
        return shared, header[1:].tolist()

    def gather(self, item: Any) -> list[Any]:
        """Return the list of every rank's item, on every rank."""
        items = [item] * self.size
        if self.size > 1:
            dist.all_gather_object(items, item, self._side)
        return items

    def collect(self, item: Any) -> list[Any]:
        """Return the list of every rank's item on rank 0, and only their own on the others."""
        items = [item] * (1 if self.rank else self.size)
        if self.size > 1:
            dist.gather_object(item, None if self.rank else items, 0, self._side)
        return items

    def have_all_failed(self, place: str) -> bool:
        """Whether every rank soon says the same. The others may be waiting in a collective."""
        if self.size == 1:
            return True
        keys = [f"failed/{rank}" for rank in range(self.size)]
        self.store.set(keys[self.rank], place)
        deadline = time.monotonic() + _FAILURE_SECONDS
        while not (are_there := self.store.check(keys)) and time.monotonic() < deadline:
            time.sleep(0.01)
        is_same = are_there and len({self.store.get(key) for key in keys}) == 1
        return self.store.compare_set("failed/all", "", str(is_same)) == b"True"  # the first's

    def _meet(self, attempt: Attempt) -> None:
        ranks, descriptor = attempt.request.ranks, None
        is_spread = len({rank.ip for rank in ranks}) > 1
        if is_spread:  # on the network that the workers themselves use
            self._address = ranks[0].ip
        interface = _interface_of(ranks[self.rank].ip if is_spread else self._address)
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            if interface and not (is_spread and name in os.environ):
                os.environ[name] = interface
        if self.rank == 0:
            family = socket.AF_INET6 if ":" in self._address else socket.AF_INET
            listener, self._links = (
                socket.create_server((self._address, 0), family=family) for _ in range(2)
            )
            port, link = (each.getsockname()[1] for each in (listener, self._links))
            attempt.announce_ports(Ports(port=port, link=link))
            descriptor = listener.detach()
        while not (place := attempt.ports):
            time.sleep(0.01)
        if ranks[self.rank].ip != ranks[0].ip:
            watch_link(attempt, self.rank, self._address, place.link)
        self._port = place.port
        self.store = dist.TCPStore(
            self.main_address,
            self._port,
            self.size,
            is_master=self.rank == 0,
            timeout=_TIMEOUT,
            master_listen_fd=descriptor,
            use_libuv=torch.__version__ >= "2.13",  # an older libuv store may refuse our socket
        )
        if gpu := attempt.request.gpu:
            torch.cuda.set_device(0)
        dist.init_process_group(
            "nccl" if gpu else "gloo",
            store=self.store,
            rank=self.rank,
            world_size=self.size,
            timeout=_TIMEOUT,
        )
        # Commands travel over the CPU, so that they force no GPU sync.
        self._side = dist.new_group(backend="gloo", timeout=_TIMEOUT)

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        return self._address

    @property
    def main_port(self) -> int:
        return self._port

    def node_rank(self) -> int:
        return self.rank


def _interface_of(ip: str) -> str | None:
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, own in interfaces if any(a.address == ip for a in own)), None)


def watch_link(attempt: Attempt, rank: int, ip: str, port: int) -> None:
    """End the attempt if TCP keep-alive probes to rank 0 fail.

    The operating system answers those, so a slow or frozen rank is not mistaken for a cut link.
    """
    try:
        link = socket.create_connection((ip, port), _CONNECT_SECONDS)
    except OSError as error:
        raise RunError(
            f"Rank 0 cannot be reached at {ip}, port {port} ({error}). Open the firewall between "
            "the workers, or start them with --interface set to a network that joins them."
        ) from error
    link.settimeout(None)
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("KEEPIDLE", 1), ("KEEPINTVL", 1), ("KEEPCNT", SILENT_SECONDS - 2)):
        if option := getattr(socket, f"TCP_{name}", None):
            link.setsockopt(socket.IPPROTO_TCP, option, value)

    def wait() -> None:
        try:
            with suppress(ConnectionError):  # rank 0 has ended, and its own cause counts
                link.recv(1)
        except OSError:
            attempt.conclude(
                State.LOST, f"The link between rank {rank} and rank 0 at {ip} was cut."
            )

    threading.Thread(target=wait, name="livefit-link", daemon=True).start()
