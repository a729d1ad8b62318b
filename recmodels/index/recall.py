"""Widening an index's search until its lists hold enough of the exact ones, for popular and rare items alike."""

from dataclasses import dataclass, field, replace

import numpy as np

from tailwise.recmodels.data.groups import GROUPS
from tailwise.recmodels.data.lists import Lists
from tailwise.recmodels.data.query import Query
from tailwise.recmodels.data.ragged import Floats, Ints
from tailwise.recmodels.index.cells import CELL
from tailwise.recmodels.index.index import Index
from tailwise.recmodels.index.report import Recall
from tailwise.recmodels.recommender import Recommender
from tailwise.recmodels.sources.base import Excluded, Scores

_BUILDERS, _JUDGES = 512, 1000
"""Users whose scores build the index, and those who choose its width. As many again measure it."""
_FEWEST_USERS = 50
_FEWEST_SLOTS = 20
"""A group with fewer in the exact lists does not widen the search."""
_FIRST_PROBES, _WIDER = 8, 1.4
_FILLED = 0.995
_MOST_PROBED = 0.25
"""Past this share of the cells, an index saves too little."""


def widened(
    recommender: Recommender, query: Query, groups: Ints, recall: float
) -> tuple[Index, dict[str, Recall]] | str:
    """Give the narrowest search that has this recall, and what it has on other users; or else why there is none.

    Recall is that of finished lists, after the rules. ``groups`` has each item's popularity group.
    """
    retriever, query = recommender.retriever, replace(query, exploring=None)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(retriever.modelled(query)))
    builders, choosers, judges = np.array_split(rows, 3)
    closed = recommender.filter.closed(query.excluded) | (np.arange(len(groups)) >= retriever.ranker.size)
    if retriever.ranker.device.type != "cpu":
        return "a GPU ranks them"
    if len(judges) < _FEWEST_USERS:
        return "a shard has too few users to measure an index on"
    if retriever.ranker.encode(query.rows[rows[:1]], retriever.known(query.histories.take(rows[:1])), lazy=True).dense:
        return "this model scores the whole catalogue at once"
    if np.count_nonzero(~closed) < _FIRST_PROBES * CELL:
        return "few items may be listed"
    index = Index.of(retriever.priced(retriever.model_scores(query.take(builders[:_BUILDERS]), lazy=True)), closed)
    choosing, judging = (_Sample(recommender, query.take(own[:_JUDGES]), groups) for own in (choosers, judges))
    probes = _FIRST_PROBES
    while probes <= _MOST_PROBED * len(index.cells):
        index = replace(index, probes=probes)
        filled, recalls = choosing.found_by(index)
        if filled >= _FILLED and all(_holds(own, recall) for own in recalls.values()):
            return index, judging.found_by(index)[1]
        probes = round(_WIDER * probes)
    return f"an index would not save enough at a recall of {recall:g}"


def _holds(found: Recall, least: float) -> bool:
    """By two standard errors, so that it holds for other users too."""
    p, n = found["value"], found["places"]
    return n < _FEWEST_SLOTS or bool(p - 2 * (p * (1 - p) / n) ** 0.5 >= least)


@dataclass
class _Counting:
    """An index that notes, for each user, whether it found as many candidates as were asked for."""

    index: Index
    filled: list[bool] = field(default_factory=list)

    def best(self, scores: Scores, excluded: Excluded, k: int) -> Lists:
        found = self.index.best(scores, excluded, k)
        self.filled += (found.items.lengths >= k).tolist()
        return found

    def at(self, prices: Floats) -> "_Counting":
        return _Counting(self.index.at(prices), self.filled)


class _Sample:
    def __init__(self, recommender: Recommender, query: Query, groups: Ints) -> None:
        self._recommender, self._query = recommender, query
        exact = recommender.lists(query).items
        self._exact, self._groups = exact.pairs, groups[exact.values]

    def found_by(self, index: Index) -> tuple[float, dict[str, Recall]]:
        """Give the share of users who get enough candidates, and the recalls. The others cost an exact ranking."""
        counting = _Counting(index)
        found = np.isin(self._exact, self._recommender.within(counting).lists(self._query).items.pairs)
        by_group = {name: found[self._groups == number] for number, name in enumerate(GROUPS)}
        recalls = {name: Recall(value=float(own.mean()), places=len(own)) for name, own in by_group.items() if len(own)}
        return sum(counting.filled) / len(self._query), recalls
