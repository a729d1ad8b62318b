"""DCR: disentangled counterfactual reasoning. Equation numbers are the paper's; docs/methods.md has our readings."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.backbones.tower import Tower
from tailwise.recmodels.data.batches import Batch
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.heads.base import Encoded, Head
from tailwise.recmodels.layers import dot, linear, lookup, mlp
from tailwise.recmodels.losses import Weights, bce
from tailwise.recmodels.settings import ModelSettings

_PAIR_ELEMENTS = 1 << 19
"""Eq. 18 needs a (users, items, hidden) tensor. Pieces of this size stay in a CPU's cache."""


class DCR(Head):
    knob_name = "c"

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings, users, popularity)
        self.settings = dcr = settings.dcr
        self.knobs = dcr.c
        d, d_user = settings.width, settings.user_table_width
        self.user_conformity = mlp(d_user, dcr.popularity_hidden, d) if d_user else None  # Eq. 8
        self.user_interest = mlp(d_user, dcr.interest_hidden, d) if d_user else None  # Eq. 9
        self.item_popularity = mlp(d, dcr.popularity_hidden, d)  # Eq. 10, 12
        self.item_interest = mlp(d, dcr.interest_hidden, d)  # Eq. 11, 13
        self.conformity_tower = Tower(settings, d if d_user else None)  # Eq. 14
        self.interest_tower = Tower(settings, d if d_user else None)  # Eq. 15
        # The first layer of Eq. 18 is linear in the concatenation, so it splits into an item part and a user part.
        self.attend_item = linear(2 * d, dcr.attention_hidden)
        self.attend_user = linear(2 * d, dcr.attention_hidden)
        self.attend_out = linear(dcr.attention_hidden, 1)
        self.item_effect = linear(d, 1)  # Eq. 20
        self.user_effect = linear(d, 1)  # Eq. 21
        self.inverse_propensity = Weights(1 / popularity.positive, 1 / popularity.negative)  # Eq. 25
        self._parts = [d, d, dcr.attention_hidden]

    def loss(self, batch: Batch, weights: Tensor | None) -> Tensor:
        v, p, item_part, y_item = self._items(lookup(self.item_table, batch.items))
        e_int, e_con = self._users(batch.users)
        r_con = self.conformity_tower(p, e_con, batch.layout)  # Eq. 14
        r_int = self.interest_tower(v, e_int, batch.layout)  # Eq. 15
        s_con = dot(r_con, lookup(p, batch.candidates))  # Eq. 16
        s_int = dot(r_int, lookup(v, batch.candidates))  # Eq. 17
        user_part = self.attend_user(torch.cat((r_int, r_con), dim=1))
        m = torch.lerp(s_con, s_int, self._interest_share(user_part, lookup(item_part, batch.candidates)))  # Eq. 19
        y_item = lookup(y_item, batch.candidates)
        y = m * self.user_effect(r_con).sigmoid() * y_item.sigmoid()  # Eq. 22

        main = self.rank_loss(y, weights)  # Eq. 23
        item = bce(y_item[:, :2])  # Eq. 24; one negative, so that the gate means the same with any sampler
        interest = self.rank_loss(s_int, self.inverse_propensity(batch.items[batch.candidates]))  # Eq. 26
        conformity = self.rank_loss(s_con, None)  # Eq. 27
        overlap = lookup(F.cosine_similarity(p, v).abs(), batch.candidates).mean(1)  # Eq. 29
        if e_int is not None and e_con is not None:
            overlap = overlap + F.cosine_similarity(e_con, e_int).abs()  # Eq. 28
        dcr = self.settings
        return main + dcr.alpha * (interest + conformity) + dcr.beta * item + dcr.gamma * overlap  # Eq. 30

    def encode_items(self) -> Encoded:
        v, p, item_part, y_item = self._items(self.item_table)
        gates = y_item.sigmoid()
        return Encoded(torch.cat((v, p, item_part, gates[:, None]), dim=1), gates)

    def encode_users(self, users: Tensor, histories: Ragged, items: Encoded) -> Encoded:
        v, p, _, _ = items.vectors.split([*self._parts, 1], dim=1)
        e_int, e_con = self._users(users)
        r_con = self.conformity_tower.latest(p, e_con, users >= 0, histories)
        r_int = self.interest_tower.latest(v, e_int, users >= 0, histories)
        both = torch.cat((r_int, r_con), dim=1)
        return Encoded(torch.cat((both, self.attend_user(both)), dim=1), self.user_effect(r_con).sigmoid()[:, 0])

    def match(self, users: Tensor, items: Tensor) -> Tensor:
        """m·σ(ŷ_i). With the two gates of ``Encoded``, the final score is Eq. 31."""
        r_int, r_con, user_part = users.split(self._parts, dim=-1)
        v, p, item_part, gates = items.split([*self._parts, 1], dim=-1)
        if items.ndim == 3 or items.is_cuda:
            share = self._interest_share(user_part, item_part)
        else:
            item_part = item_part.contiguous()
            pieces = user_part.split(max(1, _PAIR_ELEMENTS // item_part.numel()))
            share = torch.cat([self._interest_share(piece, item_part) for piece in pieces])
        return torch.lerp(dot(r_con, p), dot(r_int, v), share) * gates[..., 0]

    def _items(self, e: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Interest vectors, popularity vectors, the items' part of Eq. 18, and ŷ_i."""
        v, p = self.item_interest(e), self.item_popularity(e)
        return v, p, self.attend_item(torch.cat((v, p), dim=1)), self.item_effect(p)[:, 0]

    def _users(self, users: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """Interest and conformity vectors, where there is a user table."""
        if self.user_interest is None or self.user_conformity is None:
            return None, None
        e = self.user_vectors(users)
        return self.user_interest(e), self.user_conformity(e)

    def _interest_share(self, user_part: Tensor, item_part: Tensor) -> Tensor:
        """w of Eq. 18, (users, n)."""
        hidden = (user_part[:, None] + item_part).relu_()
        return (hidden @ self.attend_out.weight[0] + self.attend_out.bias).sigmoid()
