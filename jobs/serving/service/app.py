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
from tailwise.recmodels.data.query import Query
from tailwise.recmodels.placements.placements import ListRequest
from tailwise.recmodels.settings.placements import BY_THE_MODEL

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

    def length(asked: RecommendRequest | SimilarRequest, live: LoadedRun, usual: str) -> int:
        k = asked.k or live.recommender.placements[asked.placement or usual].k or live.k
        if (asked.k or asked.page > 1) and k * asked.page > settings.max_k:
            what = "k times the page" if asked.page > 1 else "k"
            raise HTTPException(422, f"{what} may be at most {settings.max_k:,} (serve.max_k)")
        return k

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

    @app.post("/recommend", dependencies=guards, response_model_exclude_unset=True)
    async def recommend(asked: RecommendRequest) -> Items:
        """List items for a user, by their id, their history or their attributes."""
        live = await newest()
        user, k, model = live.user(asked.user_id), length(asked, live, "for_you"), live.recommender
        request = asked.request()
        named = asked.model_dump(exclude_none=True).keys() - {"k", "page", "explain"}
        only_id = named - ({"placement"} if asked.placement == "for_you" else set()) == {"user_id"}
        written = live.written(user, k) if only_id and user is not None else None
        if user is not None and written is not None and asked.page == 1:
            answer = _items(live, written, fallback=not live.is_personal(user))
            return _explained(answer, live, _query(live, user, asked), request) if asked.explain else answer
        query = _query(live, user, asked, shown=dict(written or ()))
        if written is not None:
            request["page"] -= 1
        if asked.allow is None and not asked.block and not request:
            pairs = await batches.recommend(model, query, k, asked.exclude_seen)
        else:
            (pairs,) = model.recommend_together([query], k, asked.exclude_seen, asked.allow, asked.block, **request)
        by_taste = model.placements[asked.placement or "for_you"].kind in BY_THE_MODEL
        answer = _items(live, pairs, fallback=by_taste and not model.retriever.modelled(query)[0])
        return _explained(answer, live, query, request) if asked.explain else answer

    @app.post("/score", dependencies=guards, response_model_exclude_unset=True)
    async def score(asked: ScoreRequest) -> Items:
        """Score the given items, in their order. No rule or block applies."""
        live, history, times = await newest(), asked.history, asked.times
        user, model = live.user(asked.user_id), live.recommender
        if history is None and asked.user_id is not None:
            history, times, _ = live.history(user)  # type: ignore[assignment]
        scores = model.score(history or [], asked.items, user, times)
        fallback = not model.retriever.modelled(model.asker(history or [], user))[0]
        return _items(live, zip(map(str, asked.items), scores, strict=True), fallback)

    @app.post("/similar", dependencies=guards, response_model_exclude_unset=True)
    async def similar(asked: SimilarRequest) -> Items:
        """List the items most like one."""
        live = await newest()
        k, request = length(asked, live, "similar"), asked.request()
        return _items(live, live.recommender.similar(asked.item_id, k, asked.allow, asked.block, **request))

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


def _query(live: LoadedRun, user: str | None, asked: RecommendRequest, shown: Iterable[str] = ()) -> Query:
    history, times, worth = live.history(user) if asked.history is None else (asked.history, asked.times, asked.worth)
    return live.recommender.asker(history, user, times, asked.attributes, worth, [*live.disliked(user), *shown])


def _explained(answer: Items, live: LoadedRun, query: Query, request: ListRequest) -> Items:
    found = live.recommender.explain(query, ((item.item_id, item.score) for item in answer.items), **request)
    for item, (chance, reason) in zip(answer.items, found, strict=True):
        item.chance, item.reason = chance, reason
    return answer


def _items(live: LoadedRun, pairs: Iterable[tuple[str, float | None]], fallback: bool = False) -> Items:
    items = [Item(item_id=item, score=score, title=live.titles.get(item)) for item, score in pairs]
    return Items(run_id=live.run_id, items=items, fallback=fallback)
