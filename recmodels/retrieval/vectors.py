"""The sources that match vectors: ALS, and sequential models that are trained with DCR or IID."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tailwise.recmodels.compute.topk import largest
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Ints, Ragged
from tailwise.recmodels.debiasing.heads.base import Encoded, Learner
from tailwise.recmodels.retrieval.base import CandidateSource, Evidence, Visit
from tailwise.recmodels.retrieval.past import Past
from tailwise.recmodels.settings.methods import DCRSettings
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.registry import resolve
from tailwise.recmodels.settings.simple import ALSSettings
from tailwise.recmodels.sources.als import ALS
from tailwise.recmodels.sources.base import Excluded, finite, lists_of

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

SEARCHED = 8192
"""Candidates come from so many items, those with most recent events. A rarer item has learned little of a vector."""
_NOMINATED = 40
_ALS_USERS = 60_000
"""ALS learns from so many users, those with most recent events. Each costs it as much as dozens of events."""
_WIDTH = 48
ITEM_TABLE = "tables.items.weight"


class _Matching(CandidateSource):
    """Scores a pair by a dot product, in one or more views."""

    searched: Tensor
    shares: Tensor
    """Of each searched item in recent events."""

    def __init__(self, popularity: Popularity) -> None:
        super().__init__(popularity)
        size = self.size
        self.register_buffer("searched", torch.arange(min(size, SEARCHED)))
        self.register_buffer("shares", torch.zeros(min(size, SEARCHED)))
        self._tables: list[tuple[Tensor, Tensor, Tensor, Tensor]] | None = None
        nn.Module.register_load_state_dict_post_hook(self, _forget_tables)

    def fit(self, past: Past) -> None:
        counts = past.recent_counts
        searched = np.sort(np.argsort(-counts, kind="stable")[:SEARCHED])
        self.searched.copy_(torch.tensor(searched))
        self.shares.copy_(torch.tensor(counts[searched] / counts[searched].sum()))
        _forget_tables(self)

    def evidence(self, visit: Visit) -> Evidence:
        if self._tables is None or self._tables[0][0].device != self.shares.device:
            self._tables = [self._described(finite(table).detach()) for table in self.item_views()]
        return _Matches(self.user_views(visit), self._tables, self.searched)

    @abstractmethod
    def item_views(self) -> list[Tensor]:
        """Give the (items, width) vectors of each view."""

    @abstractmethod
    def user_views(self, visit: Visit) -> list[Tensor]:
        """Give the (users, width) vectors of each view. ``item_views`` has been called."""

    def _described(self, table: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Give a table with its searched rows, and the mean and the covariance of what people take."""
        searched = table[self.searched]
        centred = searched - (mean := self.shares @ searched)
        return table.contiguous(), searched, mean, centred.T @ (centred * self.shares[:, None])


def _forget_tables(source: _Matching, *_: Any) -> None:
    source._tables = None


def _copy_rows(ours: Tensor, theirs: Tensor, items: Ints) -> None:
    ours[torch.tensor(np.flatnonzero(items >= 0))] = theirs[torch.tensor(items[items >= 0])].to(ours)


class Factors(_Matching):
    """ALS. Old events count less."""

    prior = (0.0, 0.2)

    def __init__(self, popularity: Popularity) -> None:
        super().__init__(popularity)
        settings = ALSSettings(factors=_WIDTH, iterations=6)
        self.als = ALS(ModelSettings(backbone="als", method="none", als=settings), 0, popularity)

    def fit(self, past: Past) -> None:
        from scipy.sparse import vstack

        super().fit(past)
        self.als.solve(past.picked(lambda block: _busiest(block.matrix()), lambda own: _busiest(vstack(own, "csr"))))

    def take_over(self, earlier: Self, items: Ints, past: Past) -> None:
        super().fit(past)
        _copy_rows(self.als.factors, earlier.als.factors, items)
        _copy_rows(self.als.whitened, earlier.als.whitened, items)

    def item_views(self) -> list[Tensor]:
        return [self.als.whitened]

    def user_views(self, visit: Visit) -> list[Tensor]:
        return [self.als.user_vectors(visit.recent, visit.weights * visit.recent.ranks**-0.5)]


def _busiest(matrix: "csr_matrix") -> "csr_matrix":
    """Keep the users from whom ALS learns."""
    sizes, weights = np.diff(matrix.indptr), np.asarray(matrix.sum(1)).ravel()
    return matrix[np.sort(np.argsort(-weights * (sizes > 1), kind="stable")[:_ALS_USERS])]


class Sequential(_Matching):
    """SASRec, whose ``head`` is trained elsewhere, with these ``settings``."""

    settings: ModelSettings

    def __init__(self, popularity: Popularity) -> None:
        super().__init__(popularity)
        self.head: Learner = resolve(self.settings.parts.head)(self.settings, 1, popularity)
        self._items = Encoded(torch.zeros(0), torch.zeros(0))

    def take_over(self, earlier: Self, items: Ints, past: Past) -> None:
        self.fit(past)
        theirs = earlier.head.state_dict()
        for name, ours in self.head.state_dict().items():
            if name == ITEM_TABLE:
                _copy_rows(ours, theirs[name], items)
            else:
                ours.copy_(theirs[name])

    def item_views(self) -> list[Tensor]:
        with torch.no_grad():
            items = self.head.eval().encode_items()
        self._items = Encoded(items.vectors.detach(), items.gates.detach())
        return self.views(self._items.vectors)

    def user_views(self, visit: Visit) -> list[Tensor]:
        return self.views(self.head.encode_users(visit.users, visit.histories, self._items).vectors)

    @abstractmethod
    def views(self, encoded: Tensor) -> list[Tensor]:
        """Take the views' vectors from those that the head gives for users or for items."""


class WithIID(Sequential):
    """SASRec with IID, under a sampled softmax of cosines."""

    prior = (0.0, 0.2)
    settings = ModelSettings(
        method="iid",
        loss="sampled_softmax",
        sampler="mixed",
        matching="cosine",
        temperature=0.1,
        width=_WIDTH,
        blocks=1,
        dropout=0.3,
    )

    def views(self, encoded: Tensor) -> list[Tensor]:
        return [F.normalize(encoded, dim=1)]


class WithDCR(Sequential):
    """SASRec with DCR. Its matches of interest and of conformity are two views, which the ranker weighs apart."""

    prior = (0.0, 0.05, 0.0, 0.05)
    settings = ModelSettings(
        method="dcr",
        width=_WIDTH,
        blocks=1,
        dcr=DCRSettings(alpha=0.5, gamma=0.05, interest_hidden=64, popularity_hidden=32, attention_hidden=16),
    )

    def views(self, encoded: Tensor) -> list[Tensor]:
        return [encoded[:, :_WIDTH], encoded[:, _WIDTH : 2 * _WIDTH]]


class _Matches(Evidence):
    def __init__(
        self, users: list[Tensor], tables: list[tuple[Tensor, Tensor, Tensor, Tensor]], searched: Tensor
    ) -> None:
        self._users, self._tables, self._searched = users, tables, searched

    def nominees(self, excluded: Excluded, n: int) -> Ragged:
        scores = torch.cat(self._users, 1) @ torch.cat([searched for _, searched, _, _ in self._tables], 1).T
        among = excluded.among(self._searched.cpu().numpy())
        among = Excluded(among.own, None if among.closed is None else among.closed.to(scores.device))
        best, columns = largest(among.masked(scores, slice(0, scores.shape[1])), max(n, _NOMINATED))
        return lists_of(best, self._searched[columns]).items

    def features(self, rows: Tensor, items: Tensor) -> Tensor:
        """Each view's match less that of a usual item, as it is and in standard deviations."""
        found = []
        for users, (table, _, mean, covariance) in zip(self._users, self._tables, strict=True):
            lead = (users.index_select(0, rows) * table.index_select(0, items)).sum(1) - (users @ mean)[rows]
            spread = ((users @ covariance * users).sum(1).clamp(min=0) + 1e-8).sqrt()
            found += [lead, torch.asinh(lead / spread[rows])]
        return torch.stack(found, 1)
