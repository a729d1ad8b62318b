"""A chance for new items: a few lists give their last slot to the one that best fits the user.

A new item has no events, so it would never earn a slot by its score. The slots go mostly to users with long histories,
who try most new things, and whose taste is best known.
"""

from dataclasses import dataclass

import numpy as np
import torch

from tailwise.recmodels.data.ragged import Floats, Ints, Ragged, offsets_of
from tailwise.recmodels.data.sampling import fixed_uniform
from tailwise.recmodels.policy.candidates import Candidates
from tailwise.recmodels.sources.base import Excluded, Scores

_FEW = 0.002
"""Where new items are less than this share of the catalogue, they get as much less of the slots."""
_JITTER = 0.05
"""Of a score. Items of the same features then take turns."""
_SHORTEST = 4
"""A shorter list has no slot to spare."""
_AHEAD = 1e-3


def launch_chances(lengths: Ints, keen: float) -> Floats:
    """Give the chance that a list holds a new item. It is 1 for a history of ``keen`` events."""
    return np.minimum(np.square(lengths / keen), 1)


@dataclass(frozen=True)
class Launching:
    """Chooses the users and their new items. The draws depend on the history alone, so all doors give one list."""

    keen: float
    new: slice
    """The new items' numbers."""

    def draws(self, histories: Ragged) -> Ints:
        """Give a seed for each user who gets a new item, and -1 for the others."""
        seeds = np.bincount(histories.rows, histories.values + 1, len(histories)).astype(np.int64) + histories.lengths
        enough = min((self.new.stop - self.new.start) / (_FEW * self.new.stop), 1)
        chances = enough * launch_chances(histories.lengths, self.keen)
        return np.where(fixed_uniform(seeds, 3, 1)[:, 0] < chances, seeds, -1)

    def best(self, histories: Ragged, scores: Scores, excluded: Excluded) -> Ragged:
        """Give each of a block's users the new item that their list is to hold, or none."""
        seeds, items = self.draws(histories), np.full(len(histories), -1)
        if len(rows := np.flatnonzero(seeds >= 0)):
            own = excluded.take(some := scores.tensor(rows)).masked(scores.of(self.new, some), self.new).cpu()
            best, columns = (own + _JITTER * torch.tensor(fixed_uniform(seeds[rows], 2, own.shape[1]))).max(1)
            items[rows] = np.where(best.isfinite(), self.new.start + columns.numpy(), -1)
        return Ragged(items[items >= 0], offsets_of((items >= 0).astype(np.int64)))


def launched(found: Candidates, items: Ints, k: int) -> Candidates:
    """Give each user's new item, if it is not -1, a score that just wins the last of ``k`` slots."""
    own = found.items
    last, held = np.full(len(own), -np.inf), items.copy()
    last[own.lengths >= k] = found.scores[own.places == k - 1]
    held[own.rows[(own.places < k) & (own.values == held[own.rows])]] = -1
    rows = np.flatnonzero((held >= 0) & np.isfinite(last) & (k >= _SHORTEST))
    pairs = np.append(rows, own.rows), np.append(held[rows], own.values)
    return Candidates.of(len(own), *pairs, np.append(last[rows] + _AHEAD, found.scores))
