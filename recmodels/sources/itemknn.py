"""Item neighbours (Deshpande and Karypis 2004), found by the library implicit."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.sources.base import Scores
from tailwise.recmodels.sources.history import History
from tailwise.recmodels.sources.scores import Sparse
from tailwise.recmodels.sources.simple import SimpleBackbone, log_scale

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


class ItemKNN(SimpleBackbone):
    """Each item of a history votes for its nearest neighbours, which are the items that the same users took.

    A user with m items adds 1 / √m to the co-occurrence of each pair, so that the busiest do not decide all.
    """

    searched_at_once = 1

    neighbours: Tensor
    weights: Tensor
    """(items, neighbours) similarities, with 0 where an item has fewer neighbours."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings.itemknn, popularity)
        self._damping, items = settings.itemknn.damping, len(popularity.count)
        shape = items, min(settings.itemknn.neighbours, items)
        self.register_buffer("neighbours", torch.zeros(shape, dtype=torch.int32))
        self.register_buffer("weights", torch.zeros(shape))

    def solve(self, matrix: "csr_matrix") -> None:
        from implicit.nearest_neighbours import all_pairs_knn

        kept, lengths = self.weights.shape[1], np.diff(matrix.indptr)
        shares = matrix.data / np.sqrt(np.repeat(lengths, lengths))
        counts = np.maximum(np.bincount(matrix.indices, shares, matrix.shape[1]), 1e-12)
        matrix.data = np.sqrt(shares) * counts[matrix.indices] ** -self._damping
        found = all_pairs_knn(matrix, kept + 1, num_threads=torch.get_num_threads(), show_progress=False)
        real = (found.row != found.col) & (found.data > 0)
        rows, columns, values = found.row[real], found.col[real], found.data[real]
        order = np.lexsort((columns, -values, rows))
        ranked = Ragged(order, np.searchsorted(rows[order], np.arange(len(counts) + 1)))
        best = ranked.keep(ranked.places < kept)
        at = torch.tensor(best.rows), torch.tensor(best.places)
        values *= counts[rows] ** (self._damping - 0.5)  # an item's own count enters by its root at any damping
        self.neighbours[at] = torch.tensor(columns[best.values]).to(self.neighbours)
        self.weights[at] = torch.tensor(values[best.values]).to(self.weights)

    def raw_scores(self, history: History, weights: Tensor) -> Tensor:
        votes = self.weights[history.items] * weights[:, None]
        return history.spread(votes, len(self.weights), self.neighbours[history.items])

    def lazy_scores(self, history: History, weights: Tensor) -> Scores:
        votes, rows = self.weights[history.items] * weights[:, None], history.rows[:, None]
        cast = votes != 0
        pairs = rows.expand_as(votes)[cast], self.neighbours[history.items][cast].long(), votes[cast]
        rows, items, raw = Sparse(history.users, self.size, *pairs).entries
        squares = raw.new_zeros(history.users).index_add_(0, rows, raw.square()) / self.size
        return Sparse(history.users, self.size, rows, items, log_scale(raw * (squares + 1e-30).rsqrt()[rows]))

    def similarities(self, items: Tensor) -> Tensor:
        rows = self.weights.new_zeros(len(items), len(self.weights))
        return rows.scatter_add_(1, self.neighbours[items].long(), self.weights[items])
