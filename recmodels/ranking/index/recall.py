"""Widening a search until its lists hold enough of the exact ones, for popular and rare items alike."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from tailwise.recmodels.data.groups import GROUPS
from tailwise.recmodels.data.ragged import Bools, Ints, Ragged, paired
from tailwise.recmodels.ranking.index.cells import CELL
from tailwise.recmodels.ranking.index.index import Index, Search
from tailwise.recmodels.ranking.index.surrogate import Scores
from tailwise.recmodels.ranking.ranker import Ranker, user_blocks

_BUILDERS, _JUDGES = 512, 1000
"""Users whose scores build the index, and those who choose its width. As many again measure it."""
_FEWEST_USERS = 50
_FEWEST_PLACES = 20
"""A group with fewer in the exact lists does not widen the search."""
_FIRST_PROBES, _WIDER = 8, 1.4
_FILLED = 0.995
_MOST_PROBED = 0.25
"""Past this share of the cells, an index saves too little."""

Recalls = dict[str, tuple[float, int]]
"""For each popularity group in the exact lists: the share of its places that were found, and their number."""


@dataclass(frozen=True)
class Wanted:
    """The lists that are to be made."""

    k: int
    knob: float
    exclude_seen: bool
    barred: Bools | None
    groups: Ints
    """Each item's popularity group."""


def widened(
    ranker: Ranker, users: Ints, histories: Ragged, wanted: Wanted, recall: float
) -> tuple[Search, Recalls] | str:
    """Give the narrowest search that has this recall, and what it has on other users; or else why there is none."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(histories.lengths))
    builders, choosers, judges = np.array_split(rows, 3)
    if len(judges) < _FEWEST_USERS:
        return "a shard has too few users to measure an index on"
    if ranker.encode(users[rows[:1]], histories.take(rows[:1])).direct is not None:
        return "this model scores the whole catalogue at once"
    if wanted.barred is not None and np.count_nonzero(~wanted.barred) < _FIRST_PROBES * CELL:
        return "few items may be listed"
    ranker, builders = ranker.without(wanted.barred), builders[:_BUILDERS]
    index = Index.of(ranker, wanted.knob, ranker.encode(users[builders], histories.take(builders)), wanted.barred)
    choosing, judging = (
        _Sample(ranker, users[own[:_JUDGES]], histories.take(own[:_JUDGES]), wanted) for own in (choosers, judges)
    )
    probes = _FIRST_PROBES
    while probes <= _MOST_PROBED * len(index.cells):
        search = Search(index, probes)
        filled, recalls = choosing.found_by(search)
        if filled >= _FILLED and _holds(recalls, recall):
            return search, judging.found_by(search)[1]
        probes = round(_WIDER * probes)
    return f"an index would not save enough at a recall of {recall:g}"


def _holds(recalls: Recalls, least: float) -> bool:
    """By two standard errors, so that it holds for other users too."""
    return all(p - 2 * (p * (1 - p) / n) ** 0.5 >= least for p, n in recalls.values() if n >= _FEWEST_PLACES)


class _Sample:
    def __init__(self, ranker: Ranker, users: Ints, histories: Ragged, wanted: Wanted) -> None:
        self._ranker, self._users, self._histories, self._wanted = ranker, users, histories, wanted
        self._exact = self._listed(ranker)

    def found_by(self, search: Search) -> tuple[float, Recalls]:
        """Give the share of users who get enough candidates, and the recalls. The others cost an exact ranking."""
        filled = []

        def finder(scores: Scores, hidden: Ragged, k: int) -> Tensor:
            candidates = search(scores, hidden, k)
            filled.extend(((candidates >= 0).sum(1) >= k).tolist())
            return candidates

        found = np.isin(self._exact, self._listed(self._ranker.within(finder)))
        groups = self._wanted.groups[self._exact & (1 << 32) - 1]
        by_group = {name: found[groups == number] for number, name in enumerate(GROUPS)}
        recalls = {name: (float(own.mean()), len(own)) for name, own in by_group.items() if len(own)}
        return float(np.mean(filled)), recalls

    def _listed(self, ranker: Ranker) -> Ints:
        """Give each place of the lists as one number, of its user and its item."""
        wanted, places = self._wanted, []
        for rows in user_blocks(np.arange(len(self._users)), self._histories, room=ranker.room):
            own = self._histories.take(rows)
            hidden = own if wanted.exclude_seen else own.tail(0)
            items = ranker.top(ranker.encode(self._users[rows], own), hidden, wanted.k, wanted.knob).items
            places.append(paired(rows[items.rows], items.values))
        return np.concatenate(places)
