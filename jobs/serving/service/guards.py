"""What the service checks of every request before a route sees it."""

import ipaddress
import time
from contextlib import suppress
from urllib.parse import urlsplit

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from prometheus_client import Histogram
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Guarded:
    """Refuses another host's name, and a body that is too large before it is held whole. Times each request.

    A web page can point its own name at 127.0.0.1, so a ``local`` service answers only under a loopback name,
    and takes nothing from a page of another origin.
    """

    def __init__(self, app: ASGIApp, most: int, local: bool, seconds: Histogram) -> None:
        self._app, self._most, self._local, self._seconds = app, most, local, seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, read = time.perf_counter(), 0

        async def limited() -> Message:
            nonlocal read
            message = await receive()
            if (read := read + len(message.get("body", b""))) > self._most:
                raise HTTPException(413, f"a request may have at most {self._most:,} bytes (serve.max_bytes)")
            return message

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                self._seconds.labels(route, message["status"]).observe(time.perf_counter() - started)
            await send(message)

        if scope["type"] == "http" and self._local and not all(map(is_loopback, _hosts_of(scope))):
            cause = "with no token, the Host must be localhost, and so must any Origin"
            cause += "; set TAILWISE_TOKEN, or serve.without_token=true"
            await JSONResponse({"detail": cause}, 400)(scope, receive, timed)
        else:
            await self._app(scope, limited, timed)


def _hosts_of(scope: Scope) -> list[str]:
    headers = Headers(scope=scope)
    with suppress(ValueError):
        return [urlsplit(url).hostname or "" for url in ("//" + headers.get("host", ""), *headers.getlist("origin"))]
    return [""]
