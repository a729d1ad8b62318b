"""Requests that arrive while the model is busy are answered together, so it keeps up by itself under load."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from tailwise.recmodels.data.query import Query
from tailwise.recmodels.recommender import Pairs, Recommender

_Key = tuple[Recommender, str]
_Waiting = tuple[Query, asyncio.Future[Pairs]]
_TURNS = 4
"""Of the event loop, in which the requests that have already arrived get this far."""
_MOMENT, _MOMENTS = 0.0001, 4


class Batches:
    """Collects the requests that are waiting, and has the model answer them in one query."""

    def __init__(self) -> None:
        self._waiting: dict[_Key, list[_Waiting]] = {}
        self._expected = 0

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """Mark a request that is waiting for a thread. A batch waits a moment for it, or it would miss this one."""
        self._expected += 1
        try:
            yield
        finally:
            self._expected -= 1

    async def recommend(self, model: Recommender, query: Query, options: dict[str, Any]) -> Pairs:
        """Give one user's list. ``options`` are those of ``recommend_together``, and a batch's are all the same."""
        loop, key = asyncio.get_running_loop(), (model, repr(options))
        if key not in self._waiting:
            loop.call_soon(self._answer, key, options, _TURNS, _MOMENTS)
        answer: asyncio.Future[Pairs] = loop.create_future()
        self._waiting.setdefault(key, []).append((query, answer))
        return await answer

    def _answer(self, key: _Key, options: dict[str, Any], turns: int, moments: int) -> None:
        loop = asyncio.get_running_loop()
        if turns:
            loop.call_soon(self._answer, key, options, turns - 1, moments)
        elif moments and self._expected:
            time.sleep(_MOMENT)  # in which the threads run. The loop's own timers are too coarse
            loop.call_soon(self._answer, key, options, _TURNS, moments - 1)
        else:
            _answer_together(key[0], [each for each in self._waiting.pop(key) if not each[1].cancelled()], options)


def _answer_together(model: Recommender, waiting: list[_Waiting], options: dict[str, Any]) -> None:
    """Answer some requests. If that fails, each is tried alone, so that its failure is its own."""
    try:
        with torch.inference_mode():
            lists = model.recommend_together([query for query, _ in waiting], **options)
    except Exception as error:
        if len(waiting) == 1:
            waiting[0][1].set_exception(error)
        else:
            for one in waiting:
                _answer_together(model, [one], options)
    else:
        for (_, answer), pairs in zip(waiting, lists, strict=True):
            answer.set_result(pairs)
