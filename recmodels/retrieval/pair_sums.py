"""Sums by user and item, at a cost that grows with the terms and not with the catalogue."""

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.data.ragged import Ragged, offsets_of
from tailwise.recmodels.sources.base import Excluded, lists_of


class PairSums:
    """Adds up (terms, columns) values, none of which is negative, by their user's row and their item.

    An exported graph has one user and cannot search, so it holds a sum for every item.
    """

    def __init__(self, users: int, size: int, rows: Tensor, items: Tensor, values: Tensor) -> None:
        self._users, self._size = users, size
        if torch.compiler.is_exporting():
            self._sums = values.new_zeros(size, values.shape[1]).scatter_add(
                0, items[:, None].expand_as(values), values
            )
            self.greatest = self._sums.amax(0, keepdim=True)
            return
        end = rows.new_tensor([users * size])  # a key past the last, whose sums are 0, ends every search
        self._keys, at = torch.cat((rows * size + items, end)).unique(return_inverse=True)
        self._sums = torch.stack([at[:-1].bincount(own, len(self._keys)) for own in values.unbind(1)], 1).to(values)
        self._starts = torch.searchsorted(self._keys, torch.arange(users + 1, device=rows.device) * size)
        self.greatest = torch.segment_reduce(self._sums[:-1], "max", offsets=self._starts, initial=0)
        """(users, columns)."""

    def at(self, rows: Tensor, items: Tensor) -> Tensor:
        """Give the (pairs, columns) sums, which are 0 for a pair with no term."""
        if torch.compiler.is_exporting():
            return self._sums[items]
        return self._sums.index_select(0, self._places(rows, items))

    def best(self, excluded: Excluded, n: int) -> Ragged:
        """Name each user's ``n`` best items by each column. An item can come twice."""
        sums, items, device = self._sums.T.clone(), self._keys % self._size, self._keys.device
        own = (torch.as_tensor(each, device=device) for each in (excluded.own.rows, excluded.own.values))
        sums[:, self._places(*own)] = 0
        if excluded.closed is not None:
            sums[:, excluded.closed[items]] = 0
        places = self._starts[:-1, None] + torch.arange(int(self._starts.diff().max()), device=device)
        places.masked_fill_(places >= self._starts[1:, None], len(items) - 1)
        found = Ragged(np.arange(0), offsets_of(np.zeros(self._users, dtype=np.int64)))
        for column in sums:
            values, at = column[places].topk(min(n, places.shape[1]), sorted=False)
            found = found.joined(lists_of(values.log_(), items[places.gather(1, at)]).items)
        return found

    def _places(self, rows: Tensor, items: Tensor) -> Tensor:
        wanted = rows * self._size + items
        at = torch.searchsorted(self._keys, wanted).clamp_(max=len(self._keys) - 1)
        return at.masked_fill_((self._keys[at] != wanted) | (items >= self._size), len(self._keys) - 1)
