"""The service's routes."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, Histogram, generate_latest

from tailwise import __version__
from tailwise.jobs.config.serving import ServeSettings
from tailwise.jobs.journal.entries import JournalError
from tailwise.jobs.serving.service.answering import Answering
from tailwise.jobs.serving.service.following import Following
from tailwise.jobs.serving.service.guards import Guarded
from tailwise.jobs.serving.service.journaling import Journaling
from tailwise.jobs.serving.service.messages import (
    Accepted,
    EventsRequest,
    Health,
    Items,
    RecommendRequest,
    ScoreRequest,
    SimilarRequest,
)
from tailwise.jobs.serving.service.posting import Allowance, posted

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)


def make_app(following: Following, journal: Journaling | None, settings: ServeSettings, token: str | None) -> FastAPI:
    """Routes are coroutines, so requests take turns on one core: threads would only share it more slowly."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with journal or nullcontext():
            yield

    app = FastAPI(title="Tailwise", version=__version__, redoc_url=None, lifespan=lifespan)
    registry = CollectorRegistry()
    seconds = Histogram(
        "tailwise_request_seconds", "Time to answer.", ["route", "status"], registry=registry, buckets=_SECONDS
    )
    serving = Gauge(
        "tailwise_serving",
        "1 for each run that answers, or 0 if the lake cannot be followed or the journal fails.",
        ["run_id"],
        registry=registry,
    )
    app.add_middleware(Guarded, most=settings.max_bytes, local=not (token or settings.without_token), seconds=seconds)

    async def check(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if given is None or not secrets.compare_digest(given.credentials.encode(), (token or "").encode()):
            raise HTTPException(401, "send the token as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"})

    guards, answering = [Depends(check)] if token else [], Answering(following, journal, settings.max_k)
    allowance = Allowance(settings.events_per_second)

    def problem() -> str | None:
        return "; ".join(filter(None, (following.problem, journal.problem if journal else None))) or None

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
        return await answering.recommend(asked)

    @app.post("/score", dependencies=guards, response_model_exclude_unset=True)
    async def score(asked: ScoreRequest) -> Items:
        """Score the given items, in their order. No rule or block applies."""
        return await answering.score(asked)

    @app.post("/similar", dependencies=guards, response_model_exclude_unset=True)
    async def similar(asked: SimilarRequest) -> Items:
        """List the items most like one."""
        return await answering.similar(asked)

    @app.post("/events", dependencies=guards)
    async def events(given: EventsRequest) -> Accepted:
        """Store events. They shape their users' next lists at once, and reach the lake with the next night."""
        if journal is None:
            raise HTTPException(501, "this service has no journal for events; name one with serve.journal")
        if wait := allowance.wait_for(len(given.events)):
            cause = f"at most {settings.events_per_second:,g} events a second are taken (serve.events_per_second)"
            raise HTTPException(429, cause, {"Retry-After": str(wait)})
        try:
            await journal.post(posted(given.events, following.arms))
        except JournalError as error:
            raise HTTPException(503, f"send these events again, as the journal fails: {error}") from error
        return Accepted(accepted=len(given.events))

    @app.get("/health")
    async def health() -> Health:
        """Say which release answers, and whether the lake has moved on. This needs no token."""
        await following.look()
        behind, served = following.behind, following.served
        challenger = served.get("challenger")
        return Health(
            run_id=following.arms.current.run.run_id,
            release=served["release"],
            challenger=challenger and dict(challenger),
            version=served["version"],
            behind=behind,
            problem=problem(),
        )

    @app.get("/metrics", dependencies=guards, response_class=Response)
    async def metrics() -> Response:
        """Give the counts and times of requests, in Prometheus' text format."""
        serving.clear()
        for live in following.arms.runs:
            serving.labels(live.run_id).set(problem() is None)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app
