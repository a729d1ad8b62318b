"""The two-stage model's scores of one block of users: its sources' candidates, and its rankers' chances."""

import copy
from collections.abc import Mapping
from functools import reduce
from typing import cast

import torch
from torch import Tensor, nn

from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.retrieval.base import CandidateSource, Evidence, Visit
from tailwise.recmodels.retrieval.own_items import OwnItems
from tailwise.recmodels.retrieval.trend import Counts
from tailwise.recmodels.sources.base import ALL, Excluded, Items, Rows, Scores, finite
from tailwise.recmodels.sources.repeats import own_items

NEVER = -30.0
"""The score of a repeat, where people do not repeat."""
_PAIRS = 1 << 13
"""Scored at once, so that their features stay in the cache."""


class Ranked(Scores):
    """The two-stage model's scores of one block of users."""

    shortlists = True

    def __init__(self, visit: Visit, size: int, sources: Mapping[str, CandidateSource], rankers: nn.ModuleDict) -> None:
        super().__init__(visit.events.users, size, visit.ages.device)
        self._rankers, self._histories, events = rankers, visit.histories, visit.events
        self.own = OwnItems(visit, size)
        self.evidence: dict[str, Evidence] = {name: source.evidence(visit) for name, source in sources.items()}
        taken, distinct = events.total(torch.ones_like(visit.ages)), events.total(self.own.newest)
        self._of_users = torch.stack((distinct, taken / distinct, visit.idle + 0.02), 1).log()

    def without_trend(self) -> "Ranked":
        """Give the scores that the items would have if none sold better than the median one."""
        other = copy.copy(self)
        other.evidence = self.evidence | {"trend": cast(Counts, self.evidence["trend"]).levelled()}
        return other

    def nominated(self, excluded: Excluded, n: int) -> dict[str, Ragged]:
        """Give each source's candidates that are new to their user."""
        unseen = Excluded(excluded.own.joined(self._histories), excluded.closed)
        return {name: own.nominees(unseen, n) for name, own in self.evidence.items()}

    def discoveries(self, excluded: Excluded, n: int) -> Ragged:
        """Give those of all sources, each once."""
        return reduce(Ragged.joined, self.nominated(excluded, n).values()).distinct()

    @staticmethod
    def with_repeats(discoveries: Ragged, histories: Ragged, excluded: Excluded) -> Ragged:
        return discoveries.joined(own_items(histories, excluded)).distinct()

    def shortlist(self, excluded: Excluded, n: int) -> Ragged:
        return self.with_repeats(self.discoveries(excluded, n), self._histories, excluded)

    def features(self, rows: Tensor, items: Tensor, repeats: bool) -> Tensor:
        parts = [*self.evidence.values(), *[self.own] * repeats]
        return torch.cat([self._of_users[rows], *(own.features(rows, items) for own in parts)], 1)

    def of(self, items: Items, rows: Rows = ALL) -> Tensor:
        users = self.users if isinstance(rows, slice) else len(rows)
        return self.pairs(torch.arange(self.size, device=self.device)[items].expand(users, -1), rows)

    def pairs(self, items: Tensor, rows: Rows = ALL) -> Tensor:
        owners = torch.arange(self.users, device=self.device)[rows][:, None].expand_as(items).flatten()
        wanted = items.flatten()
        if torch.compiler.is_exporting():
            again, new = (self._chances(owners, wanted, repeats) for repeats in (True, False))
            return torch.where(self.own.had(owners, wanted), again, new)[None]
        had, found = self.own.had(owners, wanted), self._of_users.new_empty(len(wanted))
        for repeats in (True, False):
            for some in (had == repeats).nonzero()[:, 0].split(_PAIRS):
                found[some] = self._chances(owners[some], wanted[some], repeats)
        return finite(found).view(items.shape)

    def _chances(self, rows: Tensor, items: Tensor, repeats: bool) -> Tensor:
        if repeats and "repeats" not in self._rankers:
            return torch.full_like(items, NEVER, dtype=torch.float32)
        found: Tensor = self._rankers["repeats" if repeats else "discoveries"](self.features(rows, items, repeats))
        return found
