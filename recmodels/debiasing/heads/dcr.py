"""DCR: disentangled counterfactual reasoning. Equation numbers are the paper's.

Our readings, where it is silent or misprinted:

- Losses are means over positions, so that γ does not depend on the batch size. The minus before each sum covers both
  terms.
- The MLPs have one ReLU layer and a linear output. The two direct effects are linear. The encoders share no weights.
- Without a user table, Eq. 28 is dropped. The overlap of Eq. 29 is the mean absolute cosine over the batch's
  candidates.
- θ⁺ counts an unseen item as seen once, and θ⁻ is at least 0.1. Otherwise Eq. 26 is infinite.
- Another loss replaces Eq. 23, 26 and 27. Eq. 24 stays BCE with one uniform negative, which is what ties the item's
  gate to popularity.
- Under a softmax, the item networks soon add one large vector to all items and training stalls, so their mean comes
  off.
- c is swept at every validation, on a grid finer near zero than the paper's.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.backbones.tables import Rows
from tailwise.recmodels.backbones.tower import Tower
from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.compute.layers import linear, lookup, mlp
from tailwise.recmodels.compute.matching import PairMLP, matcher
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.debiasing.heads.base import Encoded, Learner, UpperBound
from tailwise.recmodels.losses.ranking import Weights, bce
from tailwise.recmodels.settings.model import ModelSettings


class DCR(Learner):
    """Learns interest and conformity apart, mixes their matches, and takes off popularity's direct effect."""

    attends = True
    shares: Tensor
    """Of each item in the training events."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings, users, popularity)
        self.settings = dcr = settings.dcr
        d, d_user = settings.width, settings.user_table_width
        self.user_conformity = mlp(d_user, dcr.popularity_hidden, d) if d_user else None  # Eq. 8
        self.user_interest = mlp(d_user, dcr.interest_hidden, d) if d_user else None  # Eq. 9
        self.item_popularity = mlp(d, dcr.popularity_hidden, d)  # Eq. 10, 12
        self.item_interest = mlp(d, dcr.interest_hidden, d)  # Eq. 11, 13
        self.conformity_tower = Tower(settings, d if d_user else None)  # Eq. 14
        self.interest_tower = Tower(settings, d if d_user else None)  # Eq. 15
        self.match_conformity, self.match_interest = matcher(settings), matcher(settings)  # Eq. 16, 17
        self.attention = PairMLP(2 * d, dcr.attention_hidden) if self.attends else None  # Eq. 18
        self.item_effect = linear(d, 1)  # Eq. 20
        self.user_effect = linear(d, 1)  # Eq. 21
        self.inverse_propensity = Weights(1 / popularity.positive, 1 / popularity.negative)  # Eq. 25
        self._centred = dcr.centred and settings.under_softmax
        self.register_buffer("shares", torch.tensor(popularity.count / popularity.count.sum()).float(), False)
        self._parts = [d, d, dcr.attention_hidden if self.attends else 0]

    def mix(self, s_int: Tensor, s_con: Tensor, logit: Tensor | None) -> Tensor:
        assert logit is not None
        return torch.lerp(s_con.float(), s_int.float(), logit.float().sigmoid())  # Eq. 19

    def loss(self, batch: Batch, rows: Rows, weights: Tensor | None) -> Tensor:
        v, p = self._items(rows.items, batch.candidates[:, 0])
        e_int, e_con = self._users(rows.users)
        r_con = self.conformity_tower(p, e_con, batch.layout)  # Eq. 14
        r_int = self.interest_tower(v, e_int, batch.layout)  # Eq. 15
        y_item = self.item_effect(p)[:, 0]
        item_part = self.attention.item_part(torch.cat((v, p), dim=1)) if self.attention else None

        def ranking(batch: Batch, r_int: Tensor, r_con: Tensor, weights: Tensor | None) -> Tensor:
            s_con = batch.scores(self.match_conformity, r_con, p)  # Eq. 16
            s_int = batch.scores(self.match_interest, r_int, v)  # Eq. 17
            logit = None
            if self.attention and item_part is not None:  # Eq. 18
                user_part = self.attention.user_part(torch.cat((r_int, r_con), dim=1))
                logit = batch.scores(self.attention.join, user_part, item_part)
            mixed = self.mix(s_int, s_con, logit)
            y = mixed * self.user_effect(r_con).sigmoid() * batch.spread(y_item.sigmoid())  # Eq. 22
            losses = [
                self.rank_loss(y, batch, weights),  # Eq. 23
                self.rank_loss(s_int, batch, self.inverse_propensity(batch)),  # Eq. 26
                self.rank_loss(s_con, batch, None),  # Eq. 27
            ]
            return torch.stack(losses if logit is None else [*losses, logit.detach().float().sigmoid().mean(1)], dim=1)

        main, interest, conformity, *attention = batch.in_blocks(ranking, r_int, r_con, weights).unbind(1)
        item = bce(lookup(y_item, batch.candidates[:, :2]))  # Eq. 24; one uniform negative, whatever the main loss
        overlap = lookup(F.cosine_similarity(p, v).abs(), batch.candidates).mean(1)  # Eq. 29
        if e_int is not None and e_con is not None:
            overlap = overlap + F.cosine_similarity(e_con, e_int).abs()  # Eq. 28
        terms = {"main": main, "item": item, "interest": interest, "conformity": conformity, "overlap": overlap}
        if attention:
            terms["attention"] = attention[0]
        self.terms = {name: term.detach() for name, term in terms.items()}
        dcr = self.settings
        return main + dcr.alpha * (interest + conformity) + dcr.beta * item + dcr.gamma * overlap  # Eq. 30

    def encode_items(self) -> Encoded:
        v, p = self._items(self.tables.whole().items)
        both, gates = torch.cat((v, p), dim=1), self.item_effect(p).sigmoid()
        item_part = self.attention.item_part(both) if self.attention else both[:, :0]
        return Encoded(torch.cat((both, item_part, gates), dim=1), gates[:, 0])

    def item_vectors(self) -> dict[str, Tensor]:
        return dict(zip(("interest", "popularity"), self._items(self.tables.whole().items), strict=True))

    def encode_users(self, users: Tensor, histories: Ragged, items: Encoded) -> Encoded:
        v, p, _, _ = items.vectors.split([*self._parts, 1], dim=1)
        e_int, e_con = self._users(self.tables.of_users(users))
        r_con = self.conformity_tower.latest(p, e_con, users >= 0, histories)
        r_int = self.interest_tower.latest(v, e_int, users >= 0, histories)
        both = torch.cat((r_int, r_con), dim=1)
        user_part = self.attention.user_part(both) if self.attention else both[:, :0]
        return Encoded(torch.cat((both, user_part), dim=1), self.user_effect(r_con).sigmoid()[:, 0])

    def match(self, users: Tensor, items: Tensor) -> Tensor:
        """m·σ(ŷ_i). With the two gates of ``Encoded``, the final score is Eq. 31."""
        r_int, r_con, user_part = users.split(self._parts, dim=-1)
        v, p, item_part, gates = items.split([*self._parts, 1], dim=-1)
        logit = self.attention.join(user_part, item_part) if self.attention else None
        gate: Tensor = gates[..., 0]
        return self.mix(self.match_interest(r_int, v), self.match_conformity(r_con, p), logit) * gate

    def ceiling(self, items: Tensor) -> UpperBound | None:
        """Eq. 18 is most of the cost. m is at most s_con, or the mix at an upper bound of w where s_int is larger."""
        if not self.attention:
            return None
        v, p, item_part, gates = (part.contiguous() for part in items.split([*self._parts, 1], dim=-1))
        highest_logits, groups = self.attention.bound(item_part)

        def ceiling(users: Tensor) -> Tensor:
            r_int, r_con, user_part = users.split(self._parts, dim=-1)
            s_con = self.match_conformity(r_con, p)
            lead = self.match_interest(r_int, v).sub_(s_con).relu_()
            w = highest_logits(user_part).sigmoid_().gather(1, groups.expand(len(users), -1))
            return s_con.addcmul_(lead, w).mul_(gates[:, 0])

        return ceiling

    def _items(self, e: Tensor, positives: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Give interest and popularity vectors: of a batch's items, with its ``positives``, or of all.

        Under a softmax each network soon adds one large vector to all items, and then learns nothing but popularity.
        So the mean over events is taken off.
        """

        def centred(own: Tensor) -> Tensor:
            if not self._centred:
                return own
            return own - (self.shares @ own if positives is None else lookup(own, positives).mean(0))

        return centred(self.item_interest(e)), centred(self.item_popularity(e))

    def _users(self, e: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
        """Interest and conformity vectors, where there is a user table."""
        if self.user_interest is None or self.user_conformity is None:
            return None, None
        return self.user_interest(e), self.user_conformity(e)


class InterestOnly(DCR):
    """The ablation var0."""

    attends = False

    def mix(self, s_int: Tensor, s_con: Tensor, logit: Tensor | None) -> Tensor:
        return s_int


class SummedMatches(DCR):
    """The ablation var2."""

    attends = False

    def mix(self, s_int: Tensor, s_con: Tensor, logit: Tensor | None) -> Tensor:
        return s_int + s_con


class SummedAlone(SummedMatches):
    """The ablation var1: var2 without the interest and conformity losses."""

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(replace(settings, dcr=replace(settings.dcr, alpha=0)), users, popularity)
