"""IID: in-training debiasing of the item table (Xv et al. 2022, Eq. 1)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.settings.model import ModelSettings


class IID:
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
