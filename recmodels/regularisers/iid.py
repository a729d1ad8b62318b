"""IID: in-training debiasing of the item table (Xv et al. 2022, Eq. 1)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.settings import ModelSettings


class IID(nn.Module):
    direction: Tensor
    """The item counts, centred and of length one; zeros if all are equal."""

    def __init__(self, settings: ModelSettings, popularity: Popularity) -> None:
        super().__init__()
        self.settings = settings.iid
        centred = torch.tensor(popularity.count - popularity.count.mean())
        self.register_buffer("direction", F.normalize(centred, dim=0).float(), persistent=False)

    def terms(self, items: Tensor) -> tuple[Tensor, Tensor]:
        """The mean squared entry of VᵀV - I, and the mean squared Pearson correlation of a column with popularity.

        The paper's correlation is signed, which would reward -1 rather than 0.
        """
        gram = items.T @ items
        spread = gram.diagonal() - items.sum(0).square() / len(items)  # each column's centred sum of squares
        correlation_squared = (self.direction @ items).square() / spread.clamp(min=1e-12)
        return (gram - torch.eye(len(gram), device=gram.device)).square().mean(), correlation_squared.mean()

    def forward(self, items: Tensor, recommendation_loss: Tensor) -> Tensor:
        a1, a2 = self.settings.orthogonality, self.settings.neutrality
        orthogonality, correlation = self.terms(items)
        return a1 * orthogonality + a2 * correlation + (1 - a1 - a2) * recommendation_loss  # Eq. 1
