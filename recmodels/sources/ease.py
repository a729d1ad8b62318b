"""EASE (Steck 2019): a ridge regression of each item on all the others, in closed form."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from tailwise.recmodels.compute.errors import NotFiniteError
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.sources.history import History
from tailwise.recmodels.sources.simple import SimpleBackbone

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_ROWS = 1024
"""Of XᵀX that are sparse at once: all of it, sparse, can outweigh the dense matrix."""


class EASE(SimpleBackbone):
    """A weight for every pair of items, by which taking one raises the score of the other."""

    weights: Tensor
    """(items, items) B: what taking the row's item adds to the column's score."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings.ease, popularity)
        self._ridge = settings.ease.ridge
        self.register_buffer("weights", torch.empty(len(popularity.count), len(popularity.count)))

    def solve(self, matrix: "csr_matrix") -> None:
        """P = (XᵀX + λI)⁻¹, and B = −P / diag P with a diagonal of zeros (Eq. 8)."""
        matrix.data **= 0.5  # so that XᵀX is linear in the events' weights
        p = self.weights
        if 2 * matrix.shape[0] < matrix.shape[1]:  # by Woodbury's identity, λP needs an inverse of users × users only
            x = torch.from_numpy(matrix.toarray()).to(p.device)
            half = torch.linalg.solve_triangular(self._factor(x @ x.T), x, upper=False)
            torch.mm(half.T, half, out=p).neg_().diagonal().add_(1)
        else:
            by_item = matrix.T.tocsr()
            for start in range(0, len(p), _ROWS):
                p[start : start + _ROWS] = torch.from_numpy((by_item[start : start + _ROWS] @ matrix).toarray())
            p.copy_(torch.cholesky_inverse(self._factor(p)))
        p.div_(-p.diagonal()).fill_diagonal_(0)

    def raw_scores(self, history: History, weights: Tensor) -> Tensor:
        return history.summed(self.weights, weights)

    def similarities(self, items: Tensor) -> Tensor:
        return self.weights[items]

    def _factor(self, gram: Tensor) -> Tensor:
        """The Cholesky factor of gram + λI."""
        gram.diagonal().add_(self._ridge)
        factor, failed = torch.linalg.cholesky_ex(gram)
        if failed:
            raise NotFiniteError(f"EASE's equations cannot be solved at model.ease.ridge={self._ridge:g}")
        return torch.as_tensor(factor)
