"""BiasTower: a score from the item alone joins the match in training, and is left out at inference.

The MLP is our reading of one sentence, and is free of weight decay.
"""

from collections.abc import Iterable

from torch import Tensor, nn

from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.compute.layers import mlp
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.debiasing.heads.plain import Plain
from tailwise.recmodels.settings.model import ModelSettings


class BiasTower(Plain):
    """Lets a small network on the item alone absorb popularity in training, and ranks without it."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings, users, popularity)
        self.item_bias = mlp(settings.width, settings.width, 1)

    def undecayed(self) -> Iterable[nn.Parameter]:
        """Decay would push popularity out of the tower and into the match."""
        return self.item_bias.parameters()

    def objective(self, batch: Batch, preferences: Tensor, items: Tensor, weights: Tensor | None) -> Tensor:
        scores = batch.scores(self.matcher, preferences, items) + batch.spread(self.item_bias(items)[:, 0])
        return self.rank_loss(scores, batch, weights)
