"""The source for users whom the model cannot score, as they have no history that it knows."""

import copy
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from tailwise.recmodels.data.features import Features
from tailwise.recmodels.data.query import Query
from tailwise.recmodels.data.ragged import Ints
from tailwise.recmodels.sources.base import Scores
from tailwise.recmodels.sources.catalogue import Catalogue
from tailwise.recmodels.sources.lookalikes import LookAlikes
from tailwise.recmodels.sources.scores import Matrix, Shared

Fallback = Literal["most_popular", "none"]


class Bestsellers:
    """Scores by popularity, lifted by the users' attributes and by the fit of any new items that they have taken.

    An item with n events scores ln(n + 1). In a ``bare`` list, where nothing is added to that or set against it, it
    scores n itself. Where the model knows what sells now, that takes the place of all-time counts.
    """

    def __init__(self, catalogue: Catalogue, lifts: pa.Table, fallback: Fallback, bare: bool) -> None:
        self._catalogue, self._fallback = catalogue, fallback
        self._bare = bare and not len(lifts) and len(catalogue) == catalogue.known
        self._counts, self._logs = (
            torch.tensor(each).float() for each in (catalogue.counts, np.log1p(catalogue.counts))
        )
        self._selling: Tensor | None = None
        self._lookalikes = LookAlikes(lifts, catalogue.ids) if len(lifts) else None

    def by(self, selling: Tensor | None) -> Self:
        """Give the same for a model that knows the logarithm of how well its items sell now, if it does."""
        other = copy.copy(self)
        if selling is not None:
            new = selling.min().expand(len(self._logs) - len(selling))
            other._selling = torch.cat((selling, new)).cpu() - selling.max().cpu() + self._logs.max()
        return other

    def scores(self, query: Query, device: torch.device, added_to: bool = False, personal: bool = True) -> Scores:
        """Score the catalogue for a block of users, or without ``personal`` alike for all."""
        values, silent = (
            (self._counts if self._bare and not added_to else self._logs).to(device),
            personal and self._fallback == "none",
        )
        selling = self._selling if personal else None
        values = values if selling is None else selling.to(device)
        content = self._catalogue.content if personal and len(query.histories.values) else None
        if not personal or (self._lookalikes is None and content is None):
            order = self._order if selling is None and (self._bare or not personal) else None
            return Shared(len(query), torch.full_like(values, -torch.inf) if silent else values, order)
        scores, fitted = values.repeat(len(query), 1), (query.histories.lengths > 0) & (content is not None)
        if self._lookalikes is not None:
            scores += scores.new_tensor(self._lookalikes.lifts(Features.of(query.attributes).tokens))
        if content is not None:
            fit = content.fit(query.histories.take(np.flatnonzero(fitted)), np.arange(len(values)))
            scores[np.flatnonzero(fitted)] += scores.new_tensor(fit)
        if silent:
            scores[np.flatnonzero(~fitted)] = -torch.inf
        return Matrix(scores)

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(-self._catalogue.counts, kind="stable")
