"""Which items get the hits. Exposure is not sales: rare items can fill slots that nobody takes."""

from dataclasses import dataclass

import numpy as np

from tailwise.recmodels.data.groups import GROUPS, gini
from tailwise.recmodels.data.ragged import Bools, Ints, Ragged
from tailwise.recmodels.evaluation.intervals import BUCKETS, Estimate

HIT_METRICS = ("items_hit", "hits_outside_head", "hit_gini")


@dataclass(frozen=True, eq=False)
class Hits:
    """Each item's hits in the lists at each knob, as sums that shards add."""

    counts: Ints
    """(knobs, items)"""
    takers: Ints
    """Likewise the sum of their users' buckets, which for an item with one hit tells whose it is."""
    users: Ints
    """In each bucket."""

    @classmethod
    def empty(cls, knobs: int, items: int) -> "Hits":
        return cls(np.zeros((knobs, items), np.int64), np.zeros((knobs, items), np.int64), np.zeros(BUCKETS, np.int64))

    def __add__(self, other: "Hits") -> "Hits":
        return Hits(self.counts + other.counts, self.takers + other.takers, self.users + other.users)

    def count(self, users: Ints, targets: Ragged, won: Bools) -> None:
        """Add some users, by their numbers, with (knobs, targets) marks on the targets that their lists hold."""
        knobs, at = won.nonzero()
        np.add.at(self.counts, (knobs, targets.values[at]), 1)
        np.add.at(self.takers, (knobs, targets.values[at]), users[targets.rows[at]] % BUCKETS)
        np.add.at(self.users, users % BUCKETS, 1)

    def items_hit(self, place: int = 0) -> Estimate:
        """Count the items that got a hit. By the jackknife, a user's error is the items that only they hit."""
        counts = self.counts[place]
        alone = np.bincount(self.takers[place][counts == 1], minlength=BUCKETS)
        influence = alone - self.users * alone.sum() / max(self.users.sum(), 1)
        return Estimate(float(np.count_nonzero(counts)), influence, bool(self.users.sum() > 1))

    def lone_share(self) -> float:
        """Give the share of the first knob's hits that are their item's only one."""
        return float(np.count_nonzero(self.counts[0] == 1) / max(self.counts[0].sum(), 1))


def hit_metrics(hits: Ints, groups: Ints) -> dict[str, float]:
    """Measure the spread of each item's hits. ``groups`` are of the known items, which come first."""
    in_head = hits[: len(groups)][groups == GROUPS.index("head")].sum()
    evenness = gini(*np.unique(hits, return_counts=True)) if hits.any() else 1.0
    return dict(zip(HIT_METRICS, (float(np.count_nonzero(hits)), float(hits.sum() - in_head), evenness), strict=True))
