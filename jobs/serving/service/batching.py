"""Requests that arrive while the model is busy are answered together, so it keeps up by itself under load."""

import asyncio

from tailwise.recmodels.data.query import Query
from tailwise.recmodels.recommender import Pairs, Recommender

_Key = tuple[Recommender, int, bool | None]
_Waiting = tuple[Query, asyncio.Future[Pairs]]
_TURNS = 4
"""Of the event loop, in which the requests that have already arrived get this far."""


class Batches:
    """Collects the requests that are waiting, and has the model answer them in one query."""

    def __init__(self) -> None:
        self._waiting: dict[_Key, list[_Waiting]] = {}

    async def recommend(self, model: Recommender, query: Query, k: int, exclude_seen: bool | None) -> Pairs:
        loop, key = asyncio.get_running_loop(), (model, k, exclude_seen)
        if key not in self._waiting:
            loop.call_soon(self._answer, key, _TURNS)
        answer: asyncio.Future[Pairs] = loop.create_future()
        self._waiting.setdefault(key, []).append((query, answer))
        return await answer

    def _answer(self, key: _Key, turns: int) -> None:
        if turns:
            asyncio.get_running_loop().call_soon(self._answer, key, turns - 1)
            return
        (model, k, exclude_seen), waiting = key, [each for each in self._waiting.pop(key) if not each[1].cancelled()]
        _answer_together(model, waiting, k, exclude_seen)


def _answer_together(model: Recommender, waiting: list[_Waiting], k: int, exclude_seen: bool | None) -> None:
    """Answer some requests. If that fails, each is tried alone, so that its failure is its own."""
    try:
        lists = model.recommend_together([query for query, _ in waiting], k, exclude_seen)
    except Exception as error:
        if len(waiting) == 1:
            waiting[0][1].set_exception(error)
        else:
            for one in waiting:
                _answer_together(model, [one], k, exclude_seen)
    else:
        for (_, answer), pairs in zip(waiting, lists, strict=True):
            answer.set_result(pairs)
