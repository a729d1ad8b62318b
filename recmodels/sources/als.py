"""Implicit ALS (Hu, Koren and Volinsky 2008), fitted by the library implicit."""

from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from tailwise.recmodels.compute.layers import lookup
from tailwise.recmodels.compute.matching import dot
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.sources.base import ALL, Items, Rows, Scores
from tailwise.recmodels.sources.history import History
from tailwise.recmodels.sources.simple import SimpleBackbone, log_scale

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_STEPS = 8
"""Of conjugate gradients, for a user's vector."""


class ALS(SimpleBackbone):
    """Matrix factorisation by alternating least squares. A user's vector is solved when they are scored."""

    factors: Tensor
    whitened: Tensor
    """The factors Y times (YᵀY + λI)^-½, in which a user's equations are the identity plus their own items' terms."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings.als, popularity)
        self._settings, self._seed = settings.als, int(torch.randint(2**31, ()))
        for name in ("factors", "whitened"):
            self.register_buffer(name, torch.zeros(len(popularity.count), settings.als.factors))

    def solve(self, matrix: "csr_matrix") -> None:
        from implicit.cpu.als import AlternatingLeastSquares
        from threadpoolctl import threadpool_limits

        settings = self._settings
        matrix.data = 1 + settings.confidence * matrix.data
        options = {"iterations": settings.iterations, "num_threads": torch.get_num_threads()}
        with threadpool_limits(1, "blas"):  # implicit has threads of its own
            model = AlternatingLeastSquares(settings.factors, settings.ridge, random_state=self._seed, **options)
            model.fit(matrix, show_progress=False)
        factors = torch.from_numpy(model.item_factors).double()
        values, directions = torch.linalg.eigh(factors.T @ factors)
        vars(self).pop("_gram", None)
        self.factors.copy_(factors)
        self.whitened.copy_(factors @ directions * (values.clamp(min=0) + settings.ridge).rsqrt())

    def raw_scores(self, history: History, weights: Tensor) -> Tensor:
        return self.user_vectors(history, weights) @ self.whitened.T

    def lazy_scores(self, history: History, weights: Tensor) -> Scores:
        vectors = self.user_vectors(history, weights)
        squares = (vectors @ self._gram * vectors).sum(1) / self.size
        return _LoggedProducts(vectors * (squares[:, None] + 1e-30).rsqrt(), self.whitened)

    @cached_property
    def _gram(self) -> Tensor:
        return self.whitened.T @ self.whitened

    def user_vectors(self, history: History, weights: Tensor) -> Tensor:
        """Solve the paper's Eq. 4, by a fixed number of steps, so that an exported graph gives the same."""
        taken, table = (weights > 0).float(), self.whitened
        extra = self._settings.confidence * weights * (history.total(taken) / history.total(weights))[history.rows]
        own = table[history.items]
        residual = direction = history.summed(table, taken + extra)
        vectors, error = torch.zeros_like(residual), residual.square().sum(1, keepdim=True)
        for _ in range(_STEPS):
            image = direction + history.summed(table, extra * (own * direction[history.rows]).sum(1))
            step = error / (direction * image).sum(1, keepdim=True).clamp(min=1e-30)
            vectors, residual = vectors + step * direction, residual - step * image
            before, error = error, residual.square().sum(1, keepdim=True)
            direction = residual + error / before.clamp(min=1e-30) * direction
        return vectors

    def item_vectors(self) -> dict[str, Tensor]:
        return {"item": self.factors}


class _LoggedProducts(Scores):
    def __init__(self, users: Tensor, items: Tensor) -> None:
        super().__init__(len(users), len(items), users.device)
        self._users, self._items = users, items

    def of(self, items: Items, rows: Rows = ALL) -> Tensor:
        return log_scale(dot(self._users[rows], self._items[items]))

    def pairs(self, items: Tensor, rows: Rows = ALL) -> Tensor:
        return log_scale(dot(self._users[rows], lookup(self._items, items)))
