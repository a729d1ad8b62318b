"""The HTTP service. It reads a lake, and needs neither Spark, Ray nor Java."""

import gc
import importlib.util
import os
import socket
from collections.abc import Callable
from pathlib import Path

from tailwise.jobs.config.serving import ServeSettings
from tailwise.jobs.errors import JobError
from tailwise.jobs.journal.entries import Journal, JournalError
from tailwise.jobs.journal.opening import journal_of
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
    from tailwise.jobs.serving.service.journaling import Journaling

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
    with listener, Following(store := LakeStore.at(lake), settings.poll_seconds, say) as following:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        journal, notes = _journal(store, settings)
        journaling = journal and Journaling(journal, following, settings.poll_seconds, say)
        app = make_app(following, journaling, settings, os.environ.get(TOKEN))
        gc.freeze()  # a full collection over the libraries' objects would hold a request up
        run_id = following.arms.current.run.run_id
        say(f"Serving run {run_id} at http://{settings.host}:{listener.getsockname()[1]}/docs")
        for note in notes:
            say(note)
        config = uvicorn.Config(
            app,
            log_level="warning",
            root_path=settings.root_path.rstrip("/"),
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_LAST_SECONDS,
        )
        uvicorn.Server(config).run([listener])


def _journal(lake: LakeStore, settings: ServeSettings) -> tuple[Journal | None, list[str]]:
    """Open the journal, and give what is to be said of it. A lake that can only be read has none of its own."""
    notes: list[str] = []
    journal = journal_of(lake, settings, True, notes.append)
    if journal and settings.journal is None:
        try:
            journal.events.add([])
        except JournalError:
            journal = None
    if journal is None and settings.journal is None:
        notes.append("No events are taken and no lists logged, as the lake holds no journal; see serve.journal")
    return journal, notes
