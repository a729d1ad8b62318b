"""Diversity within a list: its measure, and maximal marginal relevance (Carbonell and Goldstein 1998)."""

import numpy as np

from tailwise.recmodels.data.query import Query
from tailwise.recmodels.data.ragged import Floats, Ragged, spans
from tailwise.recmodels.policy.candidates import Candidates
from tailwise.recmodels.policy.step import POOL, PolicyStep
from tailwise.recmodels.sources.content import Content


def diversities(lists: Ragged, content: Content) -> Floats:
    """Give 1 less the mean cosine of a list's pairs, for each list with two or more items that have features."""
    lists = lists.keep(content.described[lists.values])
    below = lists.ages
    one, other = np.repeat(np.arange(len(below)), below), spans(np.arange(len(below)) + 1, below)
    alike = content.pair_alike(lists.values[one], lists.values[other])
    sums, pairs = (np.bincount(lists.rows[one], each, len(lists)) for each in (alike, None))
    return np.asarray(1 - sums[pairs > 0] / pairs[pairs > 0])


class Diversity(PolicyStep):
    """Picks items in turn, and takes off each score ``rules.diversity`` times its greatest cosine with those before."""

    def prepare(self) -> None:
        if self.policy.rules.diversity:
            self.per_slot = POOL
            if self.catalogue.content is None:
                raise ValueError("rules.diversity needs the features of items; add a catalogue with --items")

    def apply(self, candidates: Candidates, query: Query) -> Candidates:
        weight = self.policy.rules.diversity if query.diversity is None else query.diversity
        if not weight or (content := self.catalogue.content) is None:
            return candidates
        items, rows = candidates.items.values, candidates.items.rows
        likeness, free = np.zeros(len(items)), np.ones(len(items), dtype=bool)
        for _ in range(query.k - 1):
            left = np.flatnonzero(free)
            order = left[np.lexsort(((weight * likeness - candidates.scores)[left], rows[left]))]
            picks, picked = order[np.diff(rows[order], prepend=-1) > 0], np.zeros(len(query), dtype=np.int64)
            free[picks], picked[rows[picks]] = False, items[picks]
            likeness[free] = np.maximum(likeness[free], content.pair_alike(items[free], picked[rows[free]]))
        return Candidates.of(len(query), rows, items, candidates.scores - weight * likeness)
