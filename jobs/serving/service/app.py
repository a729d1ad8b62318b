"""The service's routes."""

import secrets
from collections.abc import Iterable
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, Histogram, generate_latest

from tailwise import __version__
from tailwise.jobs.config.serving import ServeSettings
from tailwise.jobs.serving.service.batching import Batches
from tailwise.jobs.serving.service.following import Following
from tailwise.jobs.serving.service.guards import Guarded
from tailwise.jobs.serving.service.loaded import LoadedRun
from tailwise.jobs.serving.service.messages import Health, Item, Items, RecommendRequest, ScoreRequest, SimilarRequest

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)


def make_app(following: Following, settings: ServeSettings, token: str | None) -> FastAPI:
    """Routes are coroutines, so requests take turns on one core: threads would only share it more slowly."""
    app, registry = FastAPI(title="Tailwise", version=__version__, redoc_url=None), CollectorRegistry()
    seconds = Histogram(
        "tailwise_request_seconds", "Time to answer.", ["route", "status"], registry=registry, buckets=_SECONDS
    )
    serving = Gauge(
        "tailwise_serving",
        "1 for the run that answers, or 0 if the lake cannot be followed.",
        ["run_id"],
        registry=registry,
    )
    app.add_middleware(Guarded, most=settings.max_bytes, local=not (token or settings.without_token), seconds=seconds)

    async def check(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if given is None or not secrets.compare_digest(given.credentials.encode(), (token or "").encode()):
            raise HTTPException(401, "send the token as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"})

    guards, batches = [Depends(check)] if token else [], Batches()

    async def newest() -> LoadedRun:
        await following.look()
        return following.live

    def length(asked: int | None, live: LoadedRun) -> int:
        if asked and asked > settings.max_k:
            raise HTTPException(422, f"k may be at most {settings.max_k:,} (serve.max_k)")
        return asked or live.k

    @app.exception_handler(ValueError)
    async def refuse(_: Request, error: ValueError) -> Response:
        return JSONResponse({"detail": str(error)}, 422)

    @app.exception_handler(RequestValidationError)
    async def explain(request: Request, error: RequestValidationError) -> Response:
        """FastAPI's own answer repeats the input, which JSON cannot always hold."""
        if "json" not in request.headers.get("content-type", ""):
            return JSONResponse({"detail": "send the body as JSON, with `Content-Type: application/json`"}, 422)
        causes = (f"{'.'.join(map(str, each['loc'][1:])) or 'body'}: {each['msg']}" for each in error.errors()[:5])
        return JSONResponse({"detail": "; ".join(causes)}, 422)

    @app.post("/recommend", dependencies=guards)
    async def recommend(asked: RecommendRequest) -> Items:
        """List items for a user, by their id, their history or their attributes."""
        live = await newest()
        user, k = live.user(asked.user_id), length(asked.k, live)
        only_id = asked.model_dump(exclude_none=True).keys() - {"k"} == {"user_id"}
        if only_id and user is not None and (written := live.written(user, k)) is not None:
            return _items(live, written, fallback=not live.is_personal(user))
        history, times, worth = asked.history, asked.times, asked.worth
        if history is None:
            history, times, worth = live.history(user)  # type: ignore[assignment]
        model = live.recommender
        query = model.asker(history or [], user, times, asked.attributes, worth, live.disliked(user))
        if asked.allow is None and not asked.block:
            pairs = await batches.recommend(model, query, k, asked.exclude_seen)
        else:
            (pairs,) = model.recommend_together([query], k, asked.exclude_seen, asked.allow, asked.block)
        return _items(live, pairs, fallback=not model.retriever.modelled(query)[0])

    @app.post("/score", dependencies=guards)
    async def score(asked: ScoreRequest) -> Items:
        """Score the given items, in their order. No rule or block applies."""
        live, history, times = await newest(), asked.history, asked.times
        user, model = live.user(asked.user_id), live.recommender
        if history is None and asked.user_id is not None:
            history, times, _ = live.history(user)  # type: ignore[assignment]
        scores = model.score(history or [], asked.items, user, times)
        fallback = not model.retriever.modelled(model.asker(history or [], user))[0]
        return _items(live, zip(map(str, asked.items), scores, strict=True), fallback)

    @app.post("/similar", dependencies=guards)
    async def similar(asked: SimilarRequest) -> Items:
        """List the items most like one."""
        live = await newest()
        return _items(live, live.recommender.similar(asked.item_id, length(asked.k, live), asked.allow, asked.block))

    @app.get("/health")
    async def health() -> Health:
        """Say which release answers, and whether the lake has moved on. This needs no token."""
        await following.look()
        behind, served = following.behind, following.served
        return Health(
            run_id=following.live.run_id,
            release=served["release"],
            version=served["version"],
            behind=behind,
            problem=following.problem,
        )

    @app.get("/metrics", dependencies=guards, response_class=Response)
    async def metrics() -> Response:
        """Give the counts and times of requests, in Prometheus' text format."""
        serving.clear()
        serving.labels(following.live.run_id).set(following.problem is None)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _items(live: LoadedRun, pairs: Iterable[tuple[str, float | None]], fallback: bool = False) -> Items:
    items = [Item(item_id=item, score=score, title=live.titles.get(item)) for item, score in pairs]
    return Items(run_id=live.run_id, items=items, fallback=fallback)
