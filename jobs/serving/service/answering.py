"""From a request to its list: who answers, from the table or the model, and the note of what was served."""

import time
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from fastapi import HTTPException

from tailwise.jobs.journal.entries import PostedEvent, ServedList
from tailwise.jobs.serving.service.batching import Batches
from tailwise.jobs.serving.service.following import Arm, Following
from tailwise.jobs.serving.service.journaling import Journaling
from tailwise.jobs.serving.service.loaded import LoadedRun
from tailwise.jobs.serving.service.messages import Item, Items, RecommendRequest, ScoreRequest, SimilarRequest
from tailwise.recmodels.data.ids import Id
from tailwise.recmodels.data.query import Query
from tailwise.recmodels.placements.placements import ListRequest
from tailwise.recmodels.settings.placements import BY_THE_MODEL

_Pairs = Iterable[tuple[str, float | None]]


class Answering:
    """Answers each request from its user's arm, with the events that have been posted for them."""

    def __init__(self, following: Following, journal: Journaling | None, max_k: int) -> None:
        self._following, self._journal, self._max_k, self._batches = following, journal, max_k, Batches()

    async def recommend(self, asked: RecommendRequest) -> Items:
        arm, user, recent = await self._about(asked.user_id)
        live, request, placement = arm.run, asked.request(), asked.placement or "for_you"
        model, k = live.recommender, self._length(asked, live, "for_you")
        named = asked.model_dump(exclude_none=True).keys() - {"k", "page", "explain"}
        only_id = named - ({"placement"} if asked.placement == "for_you" else set()) == {"user_id"}
        written = live.written(user, k) if only_id and user is not None and not recent else None
        if written is not None and asked.page == 1:
            model.count_written(written.items)
            answer = _items(arm, zip(written.items, written.scores, strict=True), not live.is_personal(user))
            if asked.explain:
                _explain(answer, live, _query(live, user, asked, recent, ()), request)
            return self._noted(answer, arm, user, placement, written.propensities)
        query = _query(live, user, asked, recent, () if written is None else written.items)
        options: dict[str, Any] = {**request, "page": asked.page - (written is not None)}
        options |= {"k": k, "exclude_seen": asked.exclude_seen, "allow": asked.allow, "block": asked.block}
        pairs = await self._batches.recommend(model, query, options)
        by_taste = model.placements[placement].kind in BY_THE_MODEL
        answer = _items(arm, pairs, by_taste and not model.retriever.modelled(query)[0])
        if asked.explain:
            _explain(answer, live, query, request)
        return self._noted(answer, arm, user, placement, None)

    async def similar(self, asked: SimilarRequest) -> Items:
        await self._following.look()
        arm, user = self._arm_of(asked.user_id)
        k = self._length(asked, arm.run, "similar")
        pairs = arm.run.recommender.similar(asked.item_id, k, asked.allow, asked.block, **asked.request())
        return self._noted(_items(arm, pairs), arm, user, asked.placement or "similar", None)

    async def score(self, asked: ScoreRequest) -> Items:
        arm, user, recent = await self._about(asked.user_id)
        model = arm.run.recommender
        history, times, _ = arm.run.history(user, recent) if asked.history is None else (asked.history, asked.times, 0)
        scores = model.score(history, asked.items, user, times)
        fallback = not model.retriever.modelled(model.asker(history, user))[0]
        return _items(arm, zip(map(str, asked.items), scores, strict=True), fallback)

    async def _about(self, user_id: Id | None) -> tuple[Arm, str | None, list[PostedEvent]]:
        """Give a user's arm, their id in the lake, and those of their posted events that count."""
        (arm, user), journal = self._arm_of(user_id), self._journal
        with self._batches.expecting():
            reading = None if user is None or journal is None else journal.read(arm.run, user)
            await self._following.look()
            user = arm.run.user(user)  # who may have been forgotten just now
            recent = [] if user is None or journal is None or reading is None else await journal.recent(reading, user)
        return arm, user, [each for each in recent if each["worth"]]

    def _arm_of(self, user_id: Id | None) -> tuple[Arm, str | None]:
        arms = self._following.arms
        arm = arms.of(user := arms.current.run.user(user_id))
        return arm, user if arm is arms.current else arm.run.user(user)

    def _length(self, asked: RecommendRequest | SimilarRequest, live: LoadedRun, usual: str) -> int:
        k = asked.k or live.recommender.placements[asked.placement or usual].k or live.k
        if (asked.k or asked.page > 1) and k * asked.page > self._max_k:
            what = "k times the page" if asked.page > 1 else "k"
            raise HTTPException(422, f"{what} may be at most {self._max_k:,} (serve.max_k)")
        return k

    def _noted(
        self, answer: Items, arm: Arm, user: str | None, placement: str, propensities: list[float | None] | None
    ) -> Items:
        answer.list_id, now = uuid.uuid4().hex, time.time_ns() // 1000
        if self._journal is not None:
            served = ServedList(
                list_id=answer.list_id,
                time=now,
                received=now,
                user_id=user,
                release=arm.release,
                run_id=answer.run_id,
                test=None if user is None else arm.test,
                arm=arm.name,
                placement=placement,
                item_ids=[item.item_id for item in answer.items],
                propensities=propensities,
            )
            self._journal.note(served)
        return answer


def _query(
    live: LoadedRun, user: str | None, asked: RecommendRequest, recent: list[PostedEvent], shown: Sequence[str]
) -> Query:
    given = None if asked.history is None else (asked.history, asked.times, asked.worth)
    history, times, worth = given or live.history(user, recent)
    disliked = [*live.disliked(user, recent), *shown]
    return live.recommender.asker(history, user, times, asked.attributes, worth, disliked)


def _explain(answer: Items, live: LoadedRun, query: Query, request: ListRequest) -> None:
    found = live.recommender.explain(query, ((item.item_id, item.score) for item in answer.items), **request)
    for item, (chance, reason) in zip(answer.items, found, strict=True):
        item.chance, item.reason = chance, reason


def _items(arm: Arm, pairs: _Pairs, fallback: bool = False) -> Items:
    items = [Item(item_id=item, score=score, title=arm.run.titles.get(item)) for item, score in pairs]
    return Items(run_id=arm.run.run_id, release=arm.release, items=items, fallback=fallback)
