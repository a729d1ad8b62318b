"""The popularity penalty: s − τ·ln(n + 1)."""

import torch
from torch import Tensor

from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.debiasing.heads.base import Encoded, Head, UpperBound
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.settings.model import ModelSettings


def penalised(head: Head, head_knob: float, settings: ModelSettings, popularity: Popularity) -> Ranker:
    return with_costs(head, head_knob, torch.tensor(popularity.count).log1p())


def with_costs(head: Head, head_knob: float, costs: Tensor) -> Ranker:
    """Rank by the head's finished score less the knob times each item's cost."""
    return Ranker(_Penalised(head, head_knob, costs))


class _Penalised(Head):
    """The inner head's final score is this one's match, and τ its knob. The inner gates ride as a last column."""

    def __init__(self, inner: Head, inner_knob: float, costs: Tensor) -> None:
        super().__init__()
        self.inner, self._inner_knob, self._costs = inner, inner_knob, costs

    def encode_items(self) -> Encoded:
        items = self.inner.encode_items()
        return Encoded(_joined(items), self._costs.to(items.gates))

    def encode_users(self, users: Tensor, histories: Ragged, items: Encoded) -> Encoded:
        inner = self.inner.encode_users(users, histories, Encoded(items.vectors[:, :-1], items.vectors[:, -1]))
        return Encoded(_joined(inner), torch.ones_like(inner.gates), direct=inner.direct)

    def match(self, users: Tensor, items: Tensor) -> Tensor:
        return self._final(self.inner.match(users[:, :-1], items[..., :-1]), users, items)

    def ceiling(self, items: Tensor) -> UpperBound | None:
        inner = self.inner.ceiling(items[:, :-1])
        return None if inner is None else lambda users: self._final(inner(users[:, :-1]), users, items)

    def _final(self, matches: Tensor, users: Tensor, items: Tensor) -> Tensor:
        return matches.sub_(self._inner_knob * items[..., -1]).mul_(users[:, -1:])


def _joined(encoded: Encoded) -> Tensor:
    return torch.cat((encoded.vectors, encoded.gates[:, None]), dim=1)
