"""A score for every item that can be listed, whatever is known of the item or of the user."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from tailwise.recmodels.data.attributes import Attributes, Column, indices_in
from tailwise.recmodels.data.features import Features
from tailwise.recmodels.data.ragged import Ints, Ragged
from tailwise.recmodels.models.growing import can_grow, grown
from tailwise.recmodels.models.knob import Knob
from tailwise.recmodels.models.store import Stored
from tailwise.recmodels.policy.policy import Policy
from tailwise.recmodels.policy.serving import Fallback
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.sources.content import Content
from tailwise.recmodels.sources.given import UNSCORED
from tailwise.recmodels.sources.lookalikes import LookAlikes


@dataclass(frozen=True)
class Askers:
    """Users who are to get lists."""

    rows: Ints
    """In the model's user table, or -1."""
    histories: Ragged
    attributes: Attributes

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def concat(cls, parts: Sequence["Askers"]) -> "Askers":
        """Join users who have attributes of the same names."""
        columns = {
            name: Column(column.kind, pa.concat_arrays([part.attributes.columns[name].lists for part in parts]))
            for name, column in parts[0].attributes.columns.items()
        }
        attributes = Attributes(pa.concat_arrays([part.attributes.ids for part in parts]), columns)
        rows = np.concatenate([part.rows for part in parts])
        return cls(rows, Ragged.concat([part.histories for part in parts]), attributes)

    def take(self, some: Ints) -> "Askers":
        columns = {name: column.take(some) for name, column in self.attributes.columns.items()}
        return Askers(self.rows[some], self.histories.take(some), Attributes(self.attributes.ids.take(some), columns))


def listable_ids(stored: Stored, policy: Policy) -> pa.Array:
    """Give the model's items, and then the new ones: those that it has never met."""
    own = pa.concat_arrays([stored.item_ids, *filter(None, [stored.further_ids])])
    return pa.concat_arrays([own, policy.items.ids.filter(indices_in(policy.items.ids, own) < 0)])


class Scorer:
    """Items are numbered as in ``listable_ids``."""

    def __init__(self, stored: Stored, ranker: Ranker, policy: Policy) -> None:
        self.known, self._given = len(stored.item_ids), stored.model.settings.backbone == "given"
        self._given &= stored.model.settings.parts.learns
        self.item_ids = listable_ids(stored, policy)
        self.attributes = policy.items.of(self.item_ids)
        self.counts = np.append(stored.model.popularity.count, np.zeros(len(self.item_ids) - self.known))
        self.stored, self.ranker, self._lifts = stored, ranker, policy.lifts
        if len(self.item_ids) > self.known and can_grow(stored.model):
            model = grown(stored.model, self._features.take(np.arange(self.known, len(self.item_ids))))
            self.stored = Stored(model, stored.knob, self.item_ids)
            self.ranker = Knob.of(self.stored).ranker
        self._scored = len(self.stored.item_ids)
        self._log_counts = stored.model.counts.new_tensor(np.log1p(self.counts))

    @property
    def plain(self) -> bool:
        """Whether the model's own lists, with the bestsellers for users it cannot score, are all there is."""
        return len(self.item_ids) == self.known and not len(self._lifts) and not self._given

    @cached_property
    def content(self) -> Content | None:
        """None if no item that the model knows has features."""
        found = None if self._features.empty else Content(self._features, self.counts, self.known)
        return found if found is not None and len(found.anchors) else None

    def at(self, knob: float) -> "Scorer":
        other = copy.copy(self)
        other.stored = replace(self.stored, knob=knob)
        return other

    @torch.no_grad()
    def scores(self, askers: Askers, hidden: Ragged, fallback: Fallback) -> Tensor:
        """Give the (users, items) scores. They are -inf for the ``hidden`` items, and where nothing gives a score."""
        histories = askers.histories.keep(askers.histories.values < self._scored)
        modelled = np.flatnonzero(askers.rows >= 0 if self._given else histories.lengths)
        if len(modelled) == len(askers):
            scores = self._with_new_items(self._modelled(askers.rows, histories, hidden), askers.histories)
        else:
            scores = self._log_counts.new_empty((len(askers), len(self.item_ids)))
            others = np.setdiff1d(np.arange(len(askers)), modelled)
            scores[others] = self._guessed(askers.take(others), fallback)
            if len(modelled):
                scores[modelled] = self.scores(askers.take(modelled), hidden.take(modelled), fallback)
        scores[hidden.rows, hidden.values] = -torch.inf
        return scores

    def _modelled(self, rows: Ints, histories: Ragged, hidden: Ragged) -> Tensor:
        users, knob = self.ranker.encode(rows, histories), self.stored.knob
        if self.stored.model.settings.pointwise:
            scores = self.ranker.all_scores(users, knob)
        else:  # only an order can be had
            order = self.ranker.top(users, hidden.keep(hidden.values < self._scored), self._scored, knob).items
            scores = self._log_counts.new_full((len(rows), self._scored), -np.log1p(self._scored))
            scores[order.rows, order.values] = scores.new_tensor(-np.log1p(order.places))
        if self._given:
            assert users.direct is not None
            scores.masked_fill_(users.direct < UNSCORED / 2, -torch.inf)
        return scores

    def _with_new_items(self, scores: Tensor, histories: Ragged) -> Tensor:
        if self._scored == len(self.item_ids):
            return scores
        if self.content is None:
            new = scores.mean(1, keepdim=True).expand(-1, len(self.item_ids) - self.known)
        else:
            new = scores.new_tensor(self.content.new_scores(histories, scores[:, self.content.anchors].cpu().numpy()))
        return torch.cat((scores, new), 1)

    def _guessed(self, askers: Askers, fallback: Fallback) -> Tensor:
        """Score by ln(n + 1), with the lifts of the users' attributes and the fit of any new items they have taken."""
        scores = self._log_counts.repeat(len(askers), 1)
        if len(self._lifts):
            scores += scores.new_tensor(self._lookalikes.lifts(Features.of(askers.attributes).tokens))
        fitted = np.flatnonzero(askers.histories.lengths) if self.content is not None else np.arange(0)
        if len(fitted) and self.content is not None:
            fit = self.content.fit(askers.histories.take(fitted), np.arange(len(self.item_ids)))
            scores[fitted] += scores.new_tensor(fit)
        if fallback == "none":
            scores[np.setdiff1d(np.arange(len(askers)), fitted)] = -torch.inf
        return scores

    @cached_property
    def _features(self) -> Features:
        return Features.of(self.attributes)

    @cached_property
    def _lookalikes(self) -> LookAlikes:
        return LookAlikes(self._lifts, self.item_ids)
