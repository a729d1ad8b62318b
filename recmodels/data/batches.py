"""Training examples, and the batches made of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.data.layout import Layout
from tailwise.recmodels.data.ragged import Ints, Ragged
from tailwise.recmodels.data.sampling import Outside


@dataclass(frozen=True)
class Batch:
    """A position is one prediction: a user at some point of their history, a positive and its negatives."""

    items: Tensor
    """(distinct,) the items that the batch touches. ``candidates`` and ``layout`` index into this."""
    users: Tensor
    """(positions,)"""
    candidates: Tensor
    """(positions, 1 + negatives), the positive first."""
    live: Tensor
    """(positions,) 0 where a position must not count, as when its user has seen every item; otherwise 1."""
    layout: Layout | None
    """The histories whose values are the positions, for a sequential backbone."""

    @classmethod
    def of(cls, users: Ints, candidates: Ints, live: Ints, histories: Ragged | None, device: torch.device) -> "Batch":
        touched = candidates.ravel() if histories is None else np.concatenate((candidates.ravel(), histories.values))
        items, local = np.unique(touched, return_inverse=True)
        return cls(
            items=torch.as_tensor(items, device=device),
            users=torch.as_tensor(users, device=device),
            candidates=torch.as_tensor(local[: candidates.size].reshape(candidates.shape), device=device),
            live=torch.as_tensor(live, dtype=torch.float32, device=device),
            layout=histories and Layout.of(Ragged(local[candidates.size :], histories.offsets), device),
        )


@dataclass(frozen=True)
class Positions:
    rows: Ints
    positives: Ints
    histories: Ragged | None = None


class Examples(ABC):
    """How training histories divide into examples, which are what a batch size counts."""

    @abstractmethod
    def of(self, train: Ragged) -> Ints:
        """A number that names each example in ``train``."""

    @abstractmethod
    def positions(self, train: Ragged, examples: Ints) -> Positions: ...


class Events(Examples):
    """Each event is an example."""

    def of(self, train: Ragged) -> Ints:
        return np.arange(len(train.values))

    def positions(self, train: Ragged, examples: Ints) -> Positions:
        return Positions(train.rows[examples], train.values[examples])


@dataclass(frozen=True)
class NextItems(Examples):
    """Each user with two events or more is an example: each of their newest items predicts the next."""

    max_len: int

    def of(self, train: Ragged) -> Ints:
        return np.flatnonzero(train.lengths > 1)

    def positions(self, train: Ragged, examples: Ints) -> Positions:
        window = train.take(examples).tail(self.max_len + 1)
        places = window.places
        histories = window.keep(places < window.lengths[window.rows] - 1)
        return Positions(examples[histories.rows], window.values[places > 0], histories)


class Batcher:
    """Makes batches from the training histories that are in memory."""

    def __init__(self, users: Ints, train: Ragged, items: int, kind: Examples, negatives: int) -> None:
        self._users, self._train, self._kind, self._negatives = users, train, kind, negatives
        self._outside = Outside(train, items)

    def batch(self, examples: Ints, rng: np.random.Generator, device: torch.device) -> Batch:
        """With no examples, a batch that counts for nothing: its worker must still take the step."""
        at = self._kind.positions(self._train, examples if len(examples) else self._kind.of(self._train)[:1])
        negatives = self._outside.draw(at.rows, rng.random((len(at.rows), self._negatives)))
        live = np.minimum(self._outside.sizes[at.rows], min(len(examples), 1))
        return Batch.of(self._users[at.rows], np.column_stack((at.positives, negatives)), live, at.histories, device)
