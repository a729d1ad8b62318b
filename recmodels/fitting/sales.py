"""Counting a log's sales and baskets, and teaching a ranker to complete the newest baskets from the earlier ones."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch

from tailwise.recmodels.data.query import USER_BLOCK
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged, offsets_of, spans
from tailwise.recmodels.fitting.examples import Examples
from tailwise.recmodels.fitting.rankers import linear_ranker, network_ranker
from tailwise.recmodels.placements.baskets import by_basket, starts_basket
from tailwise.recmodels.placements.sales import HALF_LIVES, PRIOR, UNSOLD, Sales
from tailwise.recmodels.ranking.chance import Chance
from tailwise.recmodels.retrieval.links import best_of_product
from tailwise.recmodels.retrieval.past import Past
from tailwise.recmodels.retrieval.trend import quietened

_LINKS = 100
_NEWEST = 0.1
"""The share of the events in which an item counts as new, and whose baskets the ranker learns to complete."""
_FEWEST, _FOR_A_NETWORK, _MOST = 300, 1000, 6000
"""Baskets to learn from."""
_HISTORY = 1000


class _Baskets:
    """All baskets of a log. Ages are shares of its events."""

    def __init__(self, events: Ragged, item_ids: pa.Array) -> None:
        self.events, self.item_ids = events, item_ids
        self.starts = np.flatnonzero(starts_basket(events))
        self.items = Ragged(events.values, np.append(self.starts, len(events.values))).distinct()
        self.users = events.rows[self.starts]

    @cached_property
    def ages(self) -> Floats:
        """Without times, users are dealt out over the log, so that some can be held out."""
        if self.events.times is None:
            return np.random.default_rng(0).random(len(self.events))[self.users]
        return next(Past(self.events, len(self.item_ids), 1.0, np.arange(0)).blocks()).ages[self.starts]

    def counted(self, before: float, ranker: Chance) -> Sales:
        """Count the baskets that are at least so old."""
        kept, size, timed = self.ages >= before, len(self.item_ids), self.events.times is not None
        items, ages = self.items.take(np.flatnonzero(kept)), (self.ages[kept] - before) * timed
        weights = [self._weights(ages / half_life, kept) for half_life in HALF_LIVES]
        counts = np.column_stack([np.bincount(items.values, own[items.rows], size) for own in weights])
        trends = np.log(counts / counts.sum(0) * np.count_nonzero(counts[:, 0]) + np.exp(UNSOLD))
        np.maximum.at(first := np.full(size, -1.0), items.values, ages[items.rows])
        unit = 3 * weights[0][items.rows].mean()
        links = _links(items, weights[0] / unit, counts[:, 0] / unit)
        return Sales(
            self.item_ids, trends, timed & (first >= 0) & (first < _NEWEST), counts[:, 0] / unit, links, ranker
        )

    def _weights(self, half_lives: Floats, kept: Bools) -> Floats:
        """An old basket counts less, and so does a large one for each of its items."""
        sizes, users = self.items.lengths[kept], self.users[kept]
        weights = 0.5 ** np.minimum(half_lives, 60) / np.sqrt(sizes)
        return np.asarray(weights * quietened(users, weights * sizes))


def fit_sales(events: Ragged, item_ids: pa.Array, seed: int) -> Sales:
    """Count all users' events, and train the ranker if there are enough baskets."""
    if not len(events.values):  # as when every user has been forgotten
        none, links = np.zeros(len(item_ids)), Ragged.from_lists([[]] * len(item_ids))
        trends = np.full((len(none), len(HALF_LIVES)), UNSOLD)
        return Sales(item_ids, trends, none > 0, none, replace(links, worth=none[:0]), Chance(len(PRIOR)))
    baskets, rng, cpu = _Baskets(by_basket(events), item_ids), np.random.default_rng(seed), torch.device("cpu")
    newest = np.flatnonzero((baskets.ages < _NEWEST) & (baskets.items.lengths > 1))
    newest, examples = rng.permutation(newest)[:_MOST], Examples.none(len(PRIOR))
    with torch.random.fork_rng([]), torch.enable_grad():
        if len(newest) >= _FEWEST and (baskets.ages >= _NEWEST).any():
            earlier = baskets.counted(_NEWEST, Chance(len(PRIOR)))
            blocks = np.array_split(newest, -(-len(newest) // USER_BLOCK))
            examples = Examples.concat([_examples(baskets, some, earlier, rng).thinned(rng) for some in blocks])
            del earlier
        ranker = linear_ranker(examples, np.array(PRIOR), cpu)
        if len(examples.weights) >= _FOR_A_NETWORK:
            ranker = network_ranker(examples, ranker, seed)
    return baskets.counted(0.0, ranker)


def _links(baskets: Ragged, weights: Floats, counts: Floats) -> Ragged:
    """Keep for each item the others that share most baskets with it, where a bestseller's share counts less."""
    from scipy.sparse import csr_matrix

    damped, several = ((counts + 1) ** -0.25).astype(np.float32), baskets.keep(baskets.lengths[baskets.rows] > 1)
    cells = np.sqrt(weights).astype(np.float32)[several.rows] * damped[several.values]
    places = several.values.astype(np.int32), several.offsets.astype(np.int32)
    matrix = csr_matrix((cells, *places), (len(several), len(counts)))
    found = best_of_product(matrix.T.tocsr(), matrix, _LINKS + 1)
    rows = np.repeat(np.arange(len(counts), dtype=np.int32), np.diff(found.indptr))
    found.data *= found.indices != rows
    found.data /= damped[rows] * damped[found.indices]
    found.eliminate_zeros()
    return Ragged(found.indices, found.indptr.astype(np.int64), worth=found.data)


def _examples(baskets: _Baskets, chosen: Ints, sales: Sales, rng: np.random.Generator) -> Examples:
    """Ask for the rest of each basket, given one of its items or half of them, with its user's history or without."""
    items, events, count = baskets.items.take(chosen), baskets.events, len(chosen)
    items = Ragged(items.values[np.argsort(items.rows + rng.random(len(items.values)))], items.offsets)
    given = items.places < np.where(rng.random(count) < 0.5, 1, (items.lengths + 1) // 2)[items.rows]
    ends = baskets.starts[chosen]
    lengths = np.minimum(ends - events.offsets[baskets.users[chosen]], _HISTORY) * (rng.random(count) < 0.5)
    own, targets = Ragged(events.values[spans(ends - lengths, lengths)], offsets_of(lengths)), items.keep(~given)
    found, features = sales.candidates(items.keep(given), own, own.tail(0), sales.baskets == 0, 1)
    hits, ones = np.isin(found.pairs, targets.pairs), np.ones(len(found.values))
    return Examples(
        found.rows, features.half(), hits.astype(float), ones.astype(np.int64), ones, np.ones(count), targets.lengths
    )
