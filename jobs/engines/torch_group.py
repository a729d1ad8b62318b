"""Ray Train's process group. Torch's usual TCP store would listen on every interface."""

import os
import socket
import tempfile
from dataclasses import dataclass
from typing import Any

import psutil
import ray
from ray.train.torch.config import (
    TorchConfig,
    _set_torch_distributed_env_vars,
    _setup_torch_process_group,
    _TorchBackend,
)
from torch.distributed import TCPStore  # type: ignore[attr-defined]

_stores: list[TCPStore] = []
"""Keeps the first worker's store open."""


class _PrivateBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        url = _meeting_point(worker_group, backend_config.folder)
        worker_group.execute(_set_torch_distributed_env_vars)
        size = len(worker_group)
        joining = [
            worker_group.execute_single_async(
                rank, _setup_torch_process_group, backend_config.backend, rank, size, url, backend_config.timeout_s
            )
            for rank in range(size)
        ]
        ray.get(joining)


def _meeting_point(worker_group: Any, folder: str | None) -> str:
    if folder:
        return f"file://{tempfile.mkdtemp(dir=folder)}/store"  # a restarted group needs a fresh file
    host, port = worker_group.execute_single(0, _open_store)
    worker_group.execute(_be_a_client, host, port)
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def _be_a_client(host: str, port: int) -> None:
    os.environ.update(TORCHELASTIC_USE_AGENT_STORE="True", MASTER_ADDR=host, MASTER_PORT=str(port))
    # Gloo would listen where the host's name points, which on Debian and Ubuntu is 127.0.1.1.
    own = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == own for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


def _open_store() -> tuple[str, int]:
    """Open the group's store, on the address by which Ray knows this node."""
    host = ray.util.get_node_ip_address()
    listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    port = listener.getsockname()[1]
    _stores.append(TCPStore(host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()))
    return host, port


@dataclass
class PrivateTorchConfig(TorchConfig):
    """Has workers meet through a file in ``folder``, or with none at the first one's address on Ray's network."""

    folder: str | None = None

    @property
    def backend_cls(self) -> type[_PrivateBackend]:
        return _PrivateBackend
