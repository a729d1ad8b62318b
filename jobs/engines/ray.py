"""A Ray cluster, or an embedded Ray that listens on loopback only and contacts nothing outside this machine."""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tailwise.jobs.config.engines import RaySettings
from tailwise.jobs.engines.environment import MALLOC, SHORT_SPINS
from tailwise.jobs.engines.interrupts import environment, keeping_ctrl_c
from tailwise.jobs.engines.listening import check_listening
from tailwise.jobs.errors import JobError
from tailwise.pipelines.errors import InputError

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"

_EVERYWHERE = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or, under `uv run`, Ray uploads the working directory
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # or, after Ctrl-C, a search returns as if it were done
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": os.environ.get("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "300"),
}

_REQUIRED = _EVERYWHERE | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray writes one into the home folder
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
}

_OF_WORKERS = MALLOC | SHORT_SPINS
_PREFERRED = _OF_WORKERS | {
    "RAY_worker_niceness": "0",  # at Ray's 15, workers starve on a busy machine
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # how soon the end of a training is seen
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process that one machine does not need
    "RAY_TRAIN_METRICS_ENABLED": "0",
}


class _Embedded:
    """What this process has done with a Ray of its own."""

    imported = False
    running = False


def ray_running() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def has_cluster(settings: RaySettings) -> bool:
    """Tell whether work goes to a Ray that is not ours: a cluster that is named, or one that the caller has started."""
    return bool(ray_address(settings)) or (ray_running() and not _Embedded.running)


def local_cores(settings: RaySettings) -> int:
    """Count the cores that work on this machine may use, within a container's limits."""
    import joblib

    return settings.cpus or int(joblib.cpu_count())


def ray_address(settings: RaySettings) -> str | None:
    """Give the configured cluster's address, or under ``ray job submit`` the one that runs the job."""
    submitted = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    return settings.address or (os.environ.get("RAY_ADDRESS", "auto") if submitted else None)


@contextmanager
def ray_cluster(address: str) -> Iterator[None]:
    """Join a cluster. No credential is sent along: each node has its own."""
    if "://" in address:
        raise InputError("ray.address must be the head's host:port, or auto; from outside, use `ray job submit`")
    if address != "auto":
        check_listening("ray.address", address)
    with environment(_EVERYWHERE):
        import ray

        try:
            with keeping_ctrl_c():
                ray.init(address=address, runtime_env={"env_vars": _OF_WORKERS})
        except (ConnectionError, RuntimeError) as error:
            raise JobError(f"cannot join the Ray cluster at {address} from this machine: {error}") from error
        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def embedded_ray(settings: RaySettings) -> Iterator[None]:
    """Start Ray on this machine, and end it when the block is left."""
    if "ray" in sys.modules and not _Embedded.imported:
        raise JobError(
            "this work needs Ray, which reads its network settings when it is imported, and this program has imported "
            "it already; call ray.init() first, and Tailwise will use that Ray"
        )
    preferred = {name: value for name, value in _PREFERRED.items() if name not in os.environ}
    with environment(preferred | _REQUIRED), tempfile.TemporaryDirectory(prefix="tailwise-ray-") as home:
        import ray

        _Embedded.imported = _Embedded.running = True
        try:
            with _api_server_home(Path(home)), _explaining_long_sockets(), keeping_ctrl_c():
                ray.init(address="local", num_cpus=settings.cpus, include_dashboard=False)
            yield
        finally:
            _Embedded.running = False
            ray.shutdown(wait_for_processes=True)


@contextmanager
def _explaining_long_sockets() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if "AF_UNIX path" not in str(error):
            raise
        raise InputError(
            "the path of Ray's scratch folder is too long for its sockets: set RAY_TMPDIR to a short one, such as /tmp"
        ) from error


@contextmanager
def _api_server_home(home: Path) -> Iterator[None]:
    """Keep Ray's API server from asking cloud metadata addresses where it runs.

    No setting stops that, but a cluster config in its home folder does. Only this one process gets the private home:
    workers keep the user's, with their credentials and packages.
    """
    from ray._private import services

    (home / "ray_bootstrap_config.yaml").write_text("{}")
    start = services.start_api_server

    def start_in_home(*args: Any, **kwargs: Any) -> Any:
        with environment({"HOME": str(home)}):
            return start(*args, **kwargs)

    services.start_api_server = start_in_home
    try:
        yield
    finally:
        services.start_api_server = start
