"""Why an item is listed: its chance, and a reason. A cause is named only if taking it away lowers the item's score."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch

from tailwise.recmodels.data.query import USER_BLOCK, Query
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged, best_first, offsets_of
from tailwise.recmodels.models.store import Stored
from tailwise.recmodels.placements.placements import Placements
from tailwise.recmodels.placements.sources import BuyAgain
from tailwise.recmodels.ranking.two_stage import TwoStage
from tailwise.recmodels.retrieval.base import RECENT
from tailwise.recmodels.retriever import Retriever
from tailwise.recmodels.sources.catalogue import Catalogue

_SUSPECTS = 3
"""So many of the user's items, those most like the listed one, are taken away in turn."""
_LEAST_LOSS = 0.05
"""Of log-odds. Other scores have no unit, so they must lose only more than rounding could."""
_ROUNDING = 1e-4
_TRENDING = 0.9
"""The quantile of what sells now from which an item is called trending."""


@dataclass(frozen=True)
class Explanations:
    """For each listed item its chance and its reason, or NaN and None."""

    chances: Floats
    reasons: list[str | None]


class Explainer:
    """Explains the items of any lists, by scoring them again without what may have caused them."""

    def __init__(self, stored: Stored, catalogue: Catalogue, retriever: Retriever, placements: Placements) -> None:
        self._catalogue, self._retriever, self._sources = catalogue, retriever, placements.sources
        self._two_stage = stored.model.head if isinstance(stored.model.head, TwoStage) else None

    @torch.no_grad()
    def explain(self, query: Query, items: Ragged, drawn: Bools) -> Explanations:
        """Explain each user's items, of which the ``drawn`` ones came by chance."""
        chances: list[Floats] = [np.zeros(0)]
        reasons: list[str | None] = []
        for start in range(0, len(query), USER_BLOCK):
            rows = np.arange(start, min(start + USER_BLOCK, len(query)))
            if len((own := items.take(rows)).values):
                found = self._of_block(query.take(rows), own)
                chances, reasons = [*chances, found.chances], reasons + found.reasons
        narrowed = {own: f"{own} in {query.within}" for own in ("trending", "popular", "new") if query.within}
        reasons = [narrowed.get(own or "", own) for own in reasons]
        reasons = ["drawn at random" if random else reason for random, reason in zip(drawn, reasons, strict=True)]
        return Explanations(np.concatenate(chances), reasons)

    def _of_block(self, query: Query, items: Ragged) -> Explanations:
        modelled, sold = self._retriever.modelled(query)[items.rows], self._catalogue.counts[items.values] > 0
        if source := self._sources.get(query.kind):
            words, causes = source.reasons(query, items)
            odds = self._odds(query, items, modelled & (query.kind == "buy_again") & self._retriever.knows_repeats)[0]
            return Explanations(1 / (1 + np.exp(-odds)), self._worded(words, causes))
        odds, by_trend = self._odds(query, items, modelled)
        causes, reasons = self._causes(query, items, modelled), np.full(len(sold), None, dtype=object)
        reasons[~modelled & sold] = "popular" if self._retriever.selling is None else "trending"
        reasons[by_trend] = "trending"
        reasons[causes >= 0], reasons[causes == items.values] = "because you took", BuyAgain.reason
        causes[causes == items.values] = -1
        return Explanations(1 / (1 + np.exp(-odds)), self._worded(reasons.tolist(), causes))

    def _worded(self, words: list[str | None], causes: Ints) -> list[str | None]:
        """Follow each reason's words by the title or the id of its cause, if that is an item."""
        names = self._catalogue.ids.take(pa.array(causes, mask=causes < 0)).to_pylist()
        return [
            own if name is None else f"{own} {self.titles.get(name, name)}"
            for own, name in zip(words, names, strict=True)
        ]

    def _odds(self, query: Query, items: Ragged, modelled: Bools) -> tuple[Floats, Bools]:
        """Give the two-stage model's log-odds, and mark the items that sell well and would lose without that."""
        odds, by_trend = np.full(len(modelled), np.nan), np.zeros(len(modelled), dtype=bool)
        if (model := self._two_stage) is None or not (known := modelled & (items.values < model.size)).any():
            return odds, by_trend
        users, own = np.flatnonzero(items.count(known)), items.keep(known)
        rows, own = torch.as_tensor(query.rows[users], device=model.costs.device), own.take(users)
        scores = model.ranked(rows, self._retriever.known(query.histories.take(users)))
        odds[known] = scores.at(own)
        loses = odds[known] - scores.without_trend().at(own) > _LEAST_LOSS
        by_trend[known] = loses & self._trending[own.values]
        return odds, by_trend

    def _causes(self, query: Query, items: Ragged, modelled: Bools) -> Ints:
        """Give each listed item the one of its user's own without which it loses most, or -1. It may be itself."""
        suspects, causes = self._suspects(query, items, modelled), np.full(len(modelled), -1)
        if not len(suspects.values):
            return causes
        listed, one_each = items.values[suspects.rows], np.arange(len(suspects.values) + 1)
        without = self._retriever.scores(
            self._without(query.take(items.rows[suspects.rows]), suspects.values), Ragged(listed, one_each)
        )
        scores = self._retriever.scores(query, items)[suspects.rows]
        losses = np.nan_to_num(scores - without)
        true = losses > (_LEAST_LOSS if self._two_stage else _ROUNDING * np.abs(scores))
        losses[suspects.values == listed] = losses.max() + 1  # a repeat needs no other reason
        places, found = suspects.rows[true], suspects.values[true]
        order = best_first(places, losses[true])
        places, first = np.unique(places[order], return_index=True)
        causes[places] = found[order][first]
        return causes

    def _suspects(self, query: Query, items: Ragged, modelled: Bools) -> Ragged:
        """Give each listed item those of its user's items that are most like it, and itself if it is a repeat."""
        own = self._retriever.known(query.histories).tail(RECENT).distinct().take(items.rows)
        own = own.keep(modelled[own.rows] & (own.values != items.values[own.rows]))
        alike = self._retriever.likeness(items.values, own)
        own, alike = own.keep(alike > 0), alike[alike > 0]
        repeats = modelled & np.isin(items.pairs, query.histories.pairs)
        itself = Ragged(items.values[repeats], offsets_of(repeats.astype(np.int64)))
        return own.keep(own.best(alike, _SUSPECTS)).joined(itself)

    def _without(self, query: Query, items: Ints) -> Query:
        """Take one item out of each user's history. Where it is the only one, a bestseller takes its place."""
        histories = self._retriever.known(query.histories)
        gone = histories.values == items[histories.rows]
        alone = (histories.count(gone) == histories.lengths)[histories.rows]
        stand_ins = np.where(histories.values == self._bestsellers[0], self._bestsellers[-1], self._bestsellers[0])
        histories = replace(histories, values=np.where(alone, stand_ins, histories.values))
        return replace(query, histories=histories.keep(alone | ~gone))

    @cached_property
    def _bestsellers(self) -> Ints:
        return np.argsort(-self._catalogue.counts, kind="stable")[:2]

    @property
    def _trending(self) -> Bools:
        selling = self._retriever.selling
        assert selling is not None
        return np.asarray(selling >= np.quantile(selling, _TRENDING))

    @cached_property
    def titles(self) -> dict[str, str]:
        return self._catalogue.attributes.titles()
