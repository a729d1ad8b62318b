"""The user side of any backbone: pref = Merge(e_u, Seq(history)), DCR Eq. 5 and 6."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tailwise.recmodels.backbones.encoder import Encoder
from tailwise.recmodels.batching.layout import Layout
from tailwise.recmodels.compute.layers import lookup, mlp
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.registry import BACKBONES, resolve


class Tower(nn.Module):
    """Matrix factorisation has only e_u, a sequential backbone usually only Seq; with both, an MLP merges them.

    The head hands in the item and user vectors, so it can build several towers over different views of one table.
    """

    def __init__(self, settings: ModelSettings, user_width: int | None) -> None:
        super().__init__()
        encoder, width = BACKBONES[settings.backbone].encoder, settings.width
        self.max_len = settings.max_len
        self.encoder: Encoder | None = resolve(encoder)(settings) if encoder else None
        self.merge = mlp(width + user_width, width, width) if encoder and user_width else None

    def forward(self, items: Tensor, users: Tensor | None, layout: Layout | None) -> Tensor:
        """(positions, width) preferences, for training."""
        if self.encoder is None or layout is None:
            assert users is not None
            return users
        return self.merged(self.encoder.states(items, layout), users)

    def latest(self, items: Tensor, users: Tensor | None, known: Tensor, histories: Ragged) -> Tensor:
        """(histories, width) preferences after each whole history, none of which is empty.

        Without an encoder, a user who is not ``known`` stands at the mean of their items.
        """
        if self.encoder is not None:
            layout = self.encoder.question(histories, self.max_len, items.device)
            return self.merged(self.encoder.last(lookup(items, layout.items), layout), users)
        assert users is not None
        return torch.where(known[:, None], users, mean_of(items, histories))

    def merged(self, states: Tensor, users: Tensor | None) -> Tensor:
        if self.merge is None or users is None:
            return states
        merged: Tensor = self.merge(torch.cat((states, users), dim=1))
        return merged


def mean_of(items: Tensor, histories: Ragged) -> Tensor:
    """The mean of each history's item vectors."""
    values, starts = (torch.as_tensor(a, device=items.device) for a in (histories.values, histories.offsets[:-1]))
    return F.embedding_bag(values, items, starts, mode="mean")
