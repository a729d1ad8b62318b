"""The HTTP service. It reads a lake, and needs neither Spark, Ray nor Java."""

import gc
import importlib.util
import os
import socket
from collections.abc import Callable
from pathlib import Path

from tailwise.jobs.config.serving import ServeSettings
from tailwise.jobs.errors import JobError
from tailwise.jobs.lake import LakeStore
from tailwise.pipelines.errors import InputError

TOKEN = "TAILWISE_TOKEN"
"""The variable that holds the token. It is no setting, so that it stays out of configs and process lists."""
_IDLE_SECONDS = 620
"""Longer than load balancers keep an idle connection. One that is closed under them gives their client a 502."""
_LAST_SECONDS = 5
"""How long requests may go on after SIGTERM."""


def serve(lake: str | Path, settings: ServeSettings, say: Callable[[str], None]) -> None:
    """Answer requests until interrupted."""
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
        raise JobError("serve needs FastAPI: install Tailwise with its extra `serve`")
    import uvicorn

    from tailwise.jobs.serving.service.app import make_app
    from tailwise.jobs.serving.service.following import Following
    from tailwise.jobs.serving.service.guards import is_loopback

    if os.environ.get(TOKEN) == "":
        raise InputError(f"{TOKEN} is empty; give it a value, or unset it to ask for no token")
    if not (is_loopback(settings.host) or os.environ.get(TOKEN) or settings.without_token):
        raise InputError(
            f"on {settings.host}, anyone who reaches the port could read users' lists and histories; "
            f"set {TOKEN}, or if the network guards it, serve.without_token=true"
        )
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"cannot listen on {settings.host}, port {settings.port}: {error.strerror}") from error
    with listener, Following(LakeStore.at(lake), settings.poll_seconds, say) as following:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app = make_app(following, settings, os.environ.get(TOKEN))
        gc.freeze()  # a full collection over the libraries' objects would hold a request up
        say(f"Serving run {following.live.run_id} at http://{settings.host}:{listener.getsockname()[1]}/docs")
        config = uvicorn.Config(
            app,
            log_level="warning",
            root_path=settings.root_path.rstrip("/"),
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_LAST_SECONDS,
        )
        uvicorn.Server(config).run([listener])
