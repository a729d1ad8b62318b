"""Terms on the item table that keep popularity out of its columns (Xv et al. 2022)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.settings.model import ModelSettings

_RIDGE = 1e-4


class IID:
    """Adds terms that make the columns orthonormal and each uncorrelated with popularity (Eq. 1)."""

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings.iid

    @staticmethod
    def terms(items: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """The mean squared entry of VᵀV - I, and the mean squared Pearson correlation of a column with popularity.

        The paper's correlation is signed, which would reward -1 rather than 0.
        """
        gram = items.T @ items
        spread = gram.diagonal() - items.sum(0).square() / len(items)  # each column's centred sum of squares
        correlation_squared = (F.normalize(counts - counts.mean(), dim=0) @ items).square() / spread.clamp(min=1e-12)
        return (gram - torch.eye(len(gram), device=gram.device)).square().mean(), correlation_squared.mean()

    def __call__(self, items: Tensor, counts: Tensor, recommendation_loss: Tensor) -> Tensor:
        a1, a2 = self.settings.orthogonality, self.settings.neutrality
        orthogonality, correlation = self.terms(items, counts)
        return a1 * orthogonality + a2 * correlation + (1 - a1 - a2) * recommendation_loss  # Eq. 1


class PID:
    """Adds a term by which no direction of the free columns may follow popularity (Algorithm 1)."""

    def __init__(self, settings: ModelSettings) -> None:
        self.alpha = settings.pid.alpha

    def __call__(self, items: Tensor, counts: Tensor, recommendation_loss: Tensor) -> Tensor:
        return self.alpha * explained(items[:, :-1], counts) + (1 - self.alpha) * recommendation_loss


def explained(columns: Tensor, counts: Tensor) -> Tensor:
    """R² of the counts from the columns: the square of the largest S(V′w, p). The gradient holds w fixed.

    The paper's S is signed, which would make overshooting to -1 pay.
    """
    centred, target = columns - columns.mean(0), F.normalize(counts - counts.mean(), dim=0)
    with torch.no_grad():
        gram = centred.T @ centred
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-20)
        w = torch.linalg.solve_ex(gram, target @ centred).result
    return (F.normalize(centred @ w, dim=0) @ target).square()
