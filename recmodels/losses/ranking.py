"""Recommendation losses. Each takes (positions, 1 + negatives) scores, the positive first, and gives (positions,)."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.compute.matching import Match, as_dot, dot, match_listed
from tailwise.recmodels.data.ragged import Floats
from tailwise.recmodels.losses.shared_softmax import dealt_softmax, shared_softmax
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.registry import LOSSES, resolve


def bce(scores: Tensor, weights: Tensor | None = None) -> Tensor:
    """-ln σ(s⁺) - Σ ln(1 - σ(s⁻)), each term with its own weight."""
    terms = F.softplus(torch.cat((-scores[:, :1], scores[:, 1:]), dim=1))
    return (terms if weights is None else terms * weights).sum(1)


def bpr(scores: Tensor, weights: Tensor | None = None) -> Tensor:
    """The mean of -ln σ(s⁺ - s⁻) over the negatives, with the positive's weight."""
    terms = F.softplus(scores[:, 1:] - scores[:, :1]).mean(1)
    return terms if weights is None else terms * weights[:, 0]


def squared(scores: Tensor, weights: Tensor | None = None) -> Tensor:
    """(s⁺ - 1)² + Σ (s⁻)², each term with its own weight."""
    terms = torch.cat((scores[:, :1] - 1, scores[:, 1:]), dim=1).square()
    return (terms if weights is None else terms * weights).sum(1)


def gbce(scores: Tensor, weights: Tensor | None = None, *, items: int, calibration: float) -> Tensor:
    """Petrov and Macdonald's BCE, whose positive counts for less the more items the k negatives leave out."""
    columns = scores.shape[1]
    beta = 1 - calibration * (1 - min((columns - 1) / max(items - 1, 1), 1))
    shares = F.pad(scores.new_full((1,), beta), (0, columns - 1), value=1) / columns
    return bce(scores, shares if weights is None else shares * weights)


def softmax(scores: Tensor, weights: Tensor | None = None) -> Tensor:
    """-ln of the positive's share of exp(score), with the positive's weight."""
    terms = F.cross_entropy(scores, scores.new_zeros(len(scores), dtype=torch.int64), reduction="none")
    return terms if weights is None else terms * weights[:, 0]


class RankLoss:
    """The settings' loss, on scores as ``Batch.scores`` gives them."""

    def __init__(self, settings: ModelSettings, items: int) -> None:
        loss = LOSSES[settings.parts.loss]
        options: dict[str, Any] = {"items": items, "calibration": settings.calibration} if loss.calibrated else {}
        if loss.settings:
            options["settings"] = settings.section(settings.parts.loss)
        self._function = partial(resolve(loss.function), **options)
        self._exact_positive, self._items = loss.exact_positive, items

    def __call__(self, scores: Tensor, batch: Batch, weights: Tensor | None) -> Tensor:
        corrected = batch.corrected(scores.float())
        if self._exact_positive:
            negatives = corrected[:, 1:] + self._log_stands_for(batch, scores.shape[1] - 1)
            corrected = torch.cat((scores[:, :1].float(), negatives), dim=1)
        loss: Tensor = self._function(corrected, weights)
        return loss

    def of_vectors(self, match: Match, users: Tensor, items: Tensor, batch: Batch, weights: Tensor | None) -> Tensor:
        """Give the loss of ``batch.scores(match, users, items)``, by a shorter way where there is one.

        That way takes the batch's ``dealt`` negatives, if it has any.
        """
        short = batch.dealt is not None or (users.is_cpu and not torch.is_autocast_enabled("cpu"))
        plain = short and self._function.func is softmax
        if not plain or batch.shared is None or (vectors := as_dot(match, users, items)) is None:
            return self(batch.scores(match, users, items), batch, weights)
        positives = match_listed(dot, *vectors, batch.candidates[:, :1])[:, 0]
        log_q = items.new_zeros(len(items)) if batch.log_q is None else batch.log_q
        if self._exact_positive:
            positives = positives - self._log_stands_for(batch, len(batch.shared))
        else:
            positives = positives - log_q[batch.candidates[:, 0]]
        if batch.dealt is None:
            losses = shared_softmax(*vectors, positives, -log_q[batch.shared], batch)
        else:
            losses = dealt_softmax(*vectors, positives, -log_q, batch)
        return losses if weights is None else losses * weights[:, 0]

    def _log_stands_for(self, batch: Batch, negatives: int) -> float:
        """Give ln of the number of items for which a negative stands, apart from its own ln q."""
        return math.log((self._items if batch.log_q is None else 1) / negatives)


class Weights(nn.Module):
    """Per-item loss weights. Without ``negative``, the positive's weight covers the whole position."""

    positive: Tensor
    negative: Tensor | None

    def __init__(self, positive: Floats, negative: Floats | None = None) -> None:
        super().__init__()
        for name, values in (("positive", positive), ("negative", negative)):
            self.register_buffer(name, None if values is None else torch.tensor(values).float(), persistent=False)

    def forward(self, batch: Batch) -> Tensor:
        first = self.positive[batch.items[batch.candidates[:, :1]]]
        if self.negative is None:
            return first
        return torch.cat((first, batch.spread(self.negative[batch.items])[:, 1:]), dim=1)
