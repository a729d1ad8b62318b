"""The two votes that users' items give along their links: by a compiled kernel on a CPU, and otherwise in torch."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.data.ragged import Ragged, offsets_of
from tailwise.recmodels.retrieval.base import Evidence
from tailwise.recmodels.retrieval.pair_sums import PairSums
from tailwise.recmodels.sources.base import Excluded


class Votes(Evidence):
    """Each source of links names so many items by each vote."""

    nominated: int

    @abstractmethod
    def at(self, rows: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """Give the (pairs, 2) votes, and the greatest that their users gave."""

    def features(self, rows: Tensor, items: Tensor) -> Tensor:
        """Each vote by itself, and as a share of the user's greatest."""
        votes, greatest = self.at(rows, items)
        return torch.cat((500 * votes, 10 * votes / (greatest + 1e-9)), 1).add(1).log()


class PlainVotes(Votes):
    def __init__(
        self, users: int, rows: Tensor, items: Tensor, says: Tensor, others: Tensor, weights: Tensor, nominated: int
    ) -> None:
        votes = (weights[items][:, :, None] * says[:, None]).flatten(0, 1)
        pairs = rows[:, None].expand(-1, others.shape[1]).flatten(), others[items].flatten().long()
        self._sums, self.nominated = PairSums(users, len(others), *pairs, votes), nominated

    def nominees(self, excluded: Excluded, n: int) -> Ragged:
        return self._sums.best(excluded, max(n, self.nominated))

    def at(self, rows: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        return self._sums.at(rows, items), self._sums.greatest[rows]


class CompiledVotes(Votes):
    def __init__(
        self, users: int, rows: Tensor, items: Tensor, says: Tensor, others: Tensor, weights: Tensor, nominated: int
    ) -> None:
        from tailwise.recmodels.kernels import votes

        offsets = offsets_of(np.bincount(rows.numpy(), minlength=users))
        self._voters = votes.Voters(offsets, *(own.contiguous().numpy() for own in (items, says, others, weights)))
        self._kernels, self._table, self.nominated = votes, votes.table_for(self._voters), nominated

    def nominees(self, excluded: Excluded, n: int) -> Ragged:
        own, n = excluded.own, min(max(n, self.nominated), len(self._voters.others))
        closed = np.zeros(0, bool) if excluded.closed is None else excluded.closed.contiguous().numpy()
        found, hidden = np.full((len(own), 2, n), -1), (np.array(own.offsets, np.int64), np.array(own.values, np.int64))
        self._kernels.best(self._voters, self._table, *hidden, closed, found, np.zeros(found.shape, np.float32))
        return Ragged(found.ravel(), 2 * n * np.arange(len(own) + 1)).keep(found.ravel() >= 0)

    def at(self, rows: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        found, pairs = torch.empty(len(rows), 4), (rows.contiguous().numpy(), items.contiguous().numpy())
        self._kernels.at(self._voters, self._table, *pairs, np.argsort(pairs[0], kind="stable"), found.numpy())
        return found[:, :2], found[:, 2:]
