"""A model is a head on a backbone, with a loss weighting and a regulariser where the settings ask for them."""

from torch import Tensor, nn

from tailwise.recmodels.data.batches import Batch, Events, Examples, NextItems
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.heads.base import Head
from tailwise.recmodels.losses import Weights
from tailwise.recmodels.registry import METHODS, resolve
from tailwise.recmodels.settings import ModelSettings


class Model(nn.Module):
    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__()
        self.settings, self.users, self.popularity = settings, users, popularity
        method = METHODS[settings.method]
        self.head: Head = resolve(method.head)(settings, users, popularity)
        self.regulariser = resolve(method.regulariser)(settings, popularity) if method.regulariser else None
        self.weights = _weights(settings.weighting, popularity)
        self.examples: Examples = NextItems(settings.max_len) if settings.sequential else Events()

    def forward(self, batch: Batch, positions: Tensor) -> Tensor:
        """The loss. ``positions`` is the mean number of live positions over all workers' batches.

        Dividing by that, rather than by this batch's own number, makes the workers' mean gradient the gradient of
        their joined batch.
        """
        weights = self.weights(batch.items[batch.candidates]) if self.weights else None
        loss = (self.head.loss(batch, weights) * batch.live).sum() / positions
        return self.regulariser(self.head.item_table, loss) if self.regulariser else loss


def _weights(name: str, popularity: Popularity) -> Weights | None:
    if name == "none":
        return None
    if name == "ipw":
        return Weights(1 / popularity.positive, 1 / popularity.negative)
    return Weights(getattr(popularity, name))
