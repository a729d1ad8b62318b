"""Ray Train's process group, met through a file: torch's usual TCP store listens on every interface."""

import tempfile
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.torch.config import (
    TorchConfig,
    _set_torch_distributed_env_vars,
    _setup_torch_process_group,
    _TorchBackend,
)


class _FileBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        url = f"file://{tempfile.mkdtemp(dir=backend_config.folder)}/store"  # a restarted group needs a fresh file
        worker_group.execute(_set_torch_distributed_env_vars)
        size = len(worker_group)
        joining = [
            worker_group.execute_single_async(
                rank, _setup_torch_process_group, backend_config.backend, rank, size, url, backend_config.timeout_s
            )
            for rank in range(size)
        ]
        ray.get(joining)


@dataclass
class OneMachineTorchConfig(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type[_FileBackend]:
        return _FileBackend
