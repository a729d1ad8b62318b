"""The service's routes and their guards."""

import secrets
import time
from collections.abc import Iterable
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, Histogram, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tailwise import __version__
from tailwise.jobs.config.serving import ServeSettings
from tailwise.jobs.serving.service.batching import Batches
from tailwise.jobs.serving.service.following import Following, Live
from tailwise.jobs.serving.service.messages import Health, Item, Items, RecommendRequest, ScoreRequest, SimilarRequest

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)


class _Guarded:
    """Refuses a body that is too large, before it is held whole, and times each request."""

    def __init__(self, app: ASGIApp, most: int, seconds: Histogram) -> None:
        self._app, self._most, self._seconds = app, most, seconds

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

        await self._app(scope, limited, timed)


def make_app(following: Following, settings: ServeSettings, token: str | None) -> FastAPI:
    """Routes are coroutines, so requests take turns on one core: threads would only share it more slowly."""
    app, registry = FastAPI(title="Tailwise", version=__version__, redoc_url=None), CollectorRegistry()
    seconds = Histogram(
        "tailwise_request_seconds", "Time to answer.", ["route", "status"], registry=registry, buckets=_SECONDS
    )
    serving = Gauge(
        "tailwise_serving",
        "1 for the run that answers, or 0 if a newer one failed to load.",
        ["run_id"],
        registry=registry,
    )
    app.add_middleware(_Guarded, most=settings.max_bytes, seconds=seconds)

    async def check(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if given is None or not secrets.compare_digest(given.credentials.encode(), (token or "").encode()):
            raise HTTPException(401, "send the token as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"})

    guards, batches = [Depends(check)] if token else [], Batches()

    def length(asked: int | None, live: Live) -> int:
        if asked and asked > settings.max_k:
            raise HTTPException(422, f"k may be at most {settings.max_k:,} (serve.max_k)")
        return asked or live.k

    @app.exception_handler(ValueError)
    async def refuse(_: Request, error: ValueError) -> Response:
        return JSONResponse({"detail": str(error)}, 422)

    @app.exception_handler(RequestValidationError)
    async def explain(_: Request, error: RequestValidationError) -> Response:
        """FastAPI's own answer repeats the input, which JSON cannot always hold."""
        causes = (f"{'.'.join(map(str, each['loc'][1:])) or 'body'}: {each['msg']}" for each in error.errors()[:5])
        return JSONResponse({"detail": "; ".join(causes)}, 422)

    @app.post("/recommend", dependencies=guards)
    async def recommend(asked: RecommendRequest) -> Items:
        """List items for a user, by their id, their history or their attributes."""
        live = following.live
        k, only_id = length(asked.k, live), asked.model_dump(exclude_none=True).keys() - {"k"} == {"user_id"}
        if only_id and (written := live.written(str(asked.user_id), k)) is not None:
            return _items(live, written)
        history, times, worth = asked.history, asked.times, asked.worth
        if history is None:
            history, times, worth = live.history(str(asked.user_id)) if asked.user_id is not None else ([], None, None)  # type: ignore[assignment]
        model = live.recommender
        disliked = [] if asked.user_id is None else live.disliked(str(asked.user_id))
        query = model.asker(history or [], asked.user_id, times, asked.attributes, worth, disliked)
        if asked.allow is None and not asked.block:
            return _items(live, await batches.recommend(model, query, k, asked.exclude_seen))
        return _items(live, model.recommend_together([query], k, asked.exclude_seen, asked.allow, asked.block)[0])

    @app.post("/score", dependencies=guards)
    async def score(asked: ScoreRequest) -> Items:
        """Score the given items, in their order. No rule or block applies."""
        live, history, times = following.live, asked.history, asked.times
        if history is None and asked.user_id is not None:
            history, times, _ = live.history(str(asked.user_id))  # type: ignore[assignment]
        scores = live.recommender.score(history or [], asked.items, asked.user_id, times)
        return _items(live, zip(map(str, asked.items), scores, strict=True))

    @app.post("/similar", dependencies=guards)
    async def similar(asked: SimilarRequest) -> Items:
        """List the items most like one."""
        live = following.live
        return _items(live, live.recommender.similar(asked.item_id, length(asked.k, live), asked.allow, asked.block))

    @app.get("/health")
    async def health() -> Health:
        """Say which run answers. This needs no token."""
        return Health(run_id=following.live.run_id, problem=following.problem)

    @app.get("/metrics", dependencies=guards, response_class=Response)
    async def metrics() -> Response:
        """Give the counts and times of requests, in Prometheus' text format."""
        serving.clear()
        serving.labels(following.live.run_id).set(following.problem is None)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _items(live: Live, pairs: Iterable[tuple[str, float | None]]) -> Items:
    items = [Item(item_id=item, score=score, title=live.titles.get(item)) for item, score in pairs]
    return Items(run_id=live.run_id, items=items)
