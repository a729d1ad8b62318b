"""Content matching: how well an item's features fit a history, and how alike two items are. It needs no training."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from tailwise.recmodels.data.features import Features
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged

Matrix = NDArray[np.float32]
_ANCHORS = 1024
"""Known items from which each user's scale of scores is read."""
_LEAST_SLOPE = 0.05
"""Of a model's scores on the fit, in standard deviations. A better fit must never lower a score."""


class Content:
    """Matches items with histories, and with each other, by their features.

    ``counts`` are of training events, with 0 for the items after the ``known`` ones.
    """

    def __init__(self, features: Features, counts: Floats, known: int) -> None:
        tokens, self._vectors = features.tokens, features.vectors
        _, columns, holders = np.unique(tokens.values, return_inverse=True, return_counts=True)
        weights = np.log1p(len(tokens) / holders)[columns]
        weights /= np.sqrt(np.bincount(tokens.rows, weights**2))[tokens.rows]
        shape = len(tokens), len(holders)
        self._has = csr_matrix((np.ones(len(columns), np.float32), columns, tokens.offsets), shape)
        self._weighted = csr_matrix((weights.astype(np.float32), columns, tokens.offsets), shape)
        self.described = (tokens.lengths > 0) | self._vectors.any(1)
        taken = counts @ self._has
        self._token_shares = (taken / max(taken.sum(), 1)).astype(np.float32)
        self._usual_vector = (counts @ self._vectors / max(counts.sum(), 1)).astype(np.float32)
        anchors = np.flatnonzero(self.described[:known])
        self.anchors = anchors[:: -(-len(anchors) // _ANCHORS) or 1]
        self._scored = np.concatenate((self.anchors, np.arange(known, len(tokens))))

    def fit(self, histories: Ragged, items: Ints | None = None) -> Matrix:
        """Give the (users, items) fit: by default of the anchors and then the new items.

        A token counts by the logarithm of how much more often the user took it than everyone did, and a vector by its
        product with the difference of those two means. Each part is standardised over the anchors.
        """
        own = histories.distinct()
        taken = csr_matrix((np.ones(len(own.values), np.float32), own.values, own.offsets), (len(own), len(self)))
        weighted, vectors = self._of_scored if items is None else self._of(np.concatenate((self.anchors, items)))
        counts = (taken @ self._has).toarray()
        lifts = np.log((counts + 1) / (counts.sum(1, keepdims=True) * self._token_shares + 1))
        means = taken @ self._vectors / np.maximum(own.lengths, 1).astype(np.float32)[:, None]
        parts = (weighted @ lifts.T).T, (means - self._usual_vector) @ vectors.T
        fit: Matrix = self._standardised(parts[0]) + self._standardised(parts[1])
        return fit if items is None else fit[:, len(self.anchors) :]

    def new_scores(self, histories: Ragged, anchor_scores: Matrix) -> Matrix:
        """Score the new items as a model scores known items of the same fit, by a line through each user's anchors."""
        fit = self._standardised(self.fit(histories))
        mean = anchor_scores.mean(1, keepdims=True)
        slopes = ((anchor_scores - mean) * fit[:, : len(self.anchors)]).mean(1, keepdims=True)
        slopes = np.maximum(slopes, _LEAST_SLOPE * anchor_scores.std(1, keepdims=True) + 1e-4)
        return np.asarray(mean + slopes * fit[:, len(self.anchors) :], dtype=np.float32)

    def alike(self, items: Ints) -> Matrix:
        """Give the (items, catalogue) cosines."""
        tokens = (self._weighted @ self._weighted[items].T).T.toarray()
        return np.asarray((tokens + self._vectors[items] @ self._vectors.T) * self._units[items, None] * self._units)

    def pair_alike(self, one: Ints, other: Ints) -> Floats:
        """Give the cosine of each pair."""
        tokens = np.asarray(self._weighted[one].multiply(self._weighted[other]).sum(1)).ravel()
        products = tokens + np.einsum("ij,ij->i", self._vectors[one], self._vectors[other])
        return np.asarray(products * self._units[one] * self._units[other], dtype=float)

    def __len__(self) -> int:
        return len(self._vectors)

    def _standardised(self, values: Matrix) -> Matrix:
        anchors = values[:, : len(self.anchors)]
        return np.asarray((values - anchors.mean(1, keepdims=True)) / (anchors.std(1, keepdims=True) + 1e-6))

    def _of(self, items: Ints) -> tuple[csr_matrix, Matrix]:
        return self._weighted[items], self._vectors[items]

    @cached_property
    def _of_scored(self) -> tuple[csr_matrix, Matrix]:
        return self._of(self._scored)

    @cached_property
    def _units(self) -> Matrix:
        squares = (np.diff(self._weighted.indptr) > 0) + np.square(self._vectors).sum(1)
        return np.asarray(1 / np.sqrt(np.maximum(squares, 1e-6)), dtype=np.float32)
