"""The source whose queries are items: it scores the catalogue by its likeness to each."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.data.query import USER_BLOCK
from tailwise.recmodels.data.ragged import Ints
from tailwise.recmodels.debiasing.heads.base import Head
from tailwise.recmodels.sources.base import ALL, Scores, Source
from tailwise.recmodels.sources.catalogue import Catalogue
from tailwise.recmodels.sources.scores import Matrix

_BLOCK_SCORES = 1 << 24
_LEARNED, _SOLD = 0.3, 0.1
"""The most that the model's likeness and an item's sales add to the cosine of the features."""


class SimilarItems:
    """Likeness is the model's for an item that it has learned, and otherwise that of the items' features.

    The model's is the cosine of two vectors, or a positive weight between two items. An item with no training event has
    learned no place, so by the model it neither has nor is a neighbour.
    """

    def __init__(self, model: Head | Source, name: str, counts: Tensor, catalogue: Catalogue) -> None:
        self._model, self._name, self._catalogue = model, name, catalogue
        self._unlearned, self._device = counts == 0, counts.device

    @property
    def tells(self) -> bool:
        """Whether the model or the features give any likeness."""
        return self._learns or self._catalogue.content is not None

    def scores(self, items: Ints) -> Iterator[tuple[Ints, Scores]]:
        """Give blocks of places in ``items``, with their scores. Those are -inf where there is no likeness."""
        content, size = self._catalogue.content, max(1, min(USER_BLOCK, _BLOCK_SCORES // len(self._catalogue)))
        learned = self._catalogue.counts[items] > 0
        if content is not None and not self._learns:
            learned[:] = False
        for start in range(0, len(items), size):
            block = np.arange(start, min(start + size, len(items)))
            if len(own := block[learned[block]]):
                yield own, Matrix(self._learned(items[own]))
            if content is not None and len(new := block[~learned[block]]):
                alike = torch.tensor(content.alike(items[new]), device=self._device)
                yield new, Matrix(alike.masked_fill_(alike <= 0, -torch.inf))

    def substitutes(self, items: Ints) -> Iterator[tuple[Ints, Scores]]:
        """Do as ``scores``, but let any features lead: what sells with an item is rarely like it."""
        content, counts = self._catalogue.content, self._catalogue.counts
        for some, scores in self.scores(items):
            if content is None:
                yield some, scores
                continue
            alike = torch.tensor(content.alike(items[some]), device=self._device).clamp_(min=0)
            learned = F.pad(scores.of(ALL).clamp_(min=0), (0, len(counts) - scores.size))
            learned[np.arange(len(some)), items[some]] = 0
            alike += _LEARNED * learned / learned.amax(1, keepdim=True).clamp(min=1e-30)
            sold = alike.new_tensor(np.log1p(counts) / np.log(counts.max() + 2))
            yield some, Matrix((alike + _SOLD * sold).masked_fill_(alike <= 0, -torch.inf))

    def _learned(self, items: Ints) -> Tensor:
        if (weights := self._weights(items)) is not None:
            alike = weights.masked_fill(weights <= 0, -torch.inf)
        elif self._unit_vectors is not None:
            alike = self._unit_vectors[items] @ self._unit_vectors.T
        else:
            raise ValueError(f"{self._name} learns no item vectors, so no items are similar")
        return alike.masked_fill_(self._unlearned, -torch.inf)

    def _weights(self, items: Ints) -> Tensor | None:
        own = torch.tensor(items, device=self._device)
        return self._model.similarities(own) if isinstance(self._model, Source) else None

    @cached_property
    def _learns(self) -> bool:
        return self._weights(np.arange(0)) is not None or self._unit_vectors is not None

    @cached_property
    @torch.no_grad()
    def _unit_vectors(self) -> Tensor | None:
        """Of a model with several tables, the one for interest."""
        tables = self._model.item_vectors()
        return F.normalize(next(iter(tables.values())), dim=1) if tables else None
