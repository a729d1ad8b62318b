"""The item-quality term: what random traffic says that a model's scores lack, item by item.

A logistic regression explains each reaction by the user's leniency, the model's score, the item's mean score, its
ln(n + 1), its place among tastes, and a shrunken effect of the item itself. All but the first two are added to the
score, in its units.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.data.dataset import Shards
from tailwise.recmodels.data.query import user_blocks
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged
from tailwise.recmodels.data.reactions import TEST_FOLD, VALIDATION_FOLDS, Reactions
from tailwise.recmodels.policy.rerankers.centring import ItemCosts, mean_scores, sampled_scores
from tailwise.recmodels.ranking.ranker import Ranker

_RIDGE, _TASTE_RIDGE = 3.0, 200.0
"""On the standardised slopes. Tastes are many, and each says little."""
_TASTES = 32
_TASTE_USERS, _TASTE_SCORES = 2048, 1 << 26
"""The most users, and users × items, from which tastes are found."""
_STEPS, _BEFORE_ITEMS = 25, 5
"""Newton's steps, and how many of them pass before the items' variance is estimated."""
_LEAST_SLOPE = 0.05
"""Of the log-odds on the standardised score. A model that says less than this is taken to say this."""
_LEAST_VARIANCE = 1e-3


@dataclass(frozen=True)
class _Rows:
    reactions: Reactions
    scores: Floats
    """The model's, less each user's mean over the catalogue."""

    def keep(self, mask: Bools) -> "_Rows":
        return _Rows(self.reactions.keep(mask), self.scores[mask])


class Quality(ItemCosts):
    """An item's cost is how much less it is liked under random traffic than its scores would say."""

    cross_fitted = True
    log_counts: Tensor
    slopes: Tensor
    effects: Tensor
    """With ``slopes``, learned from all folds. Only a final fit ranks by them."""

    def __init__(self, counts: Tensor) -> None:
        super().__init__()
        self._inherited = False
        self.register_buffer("log_counts", counts.log1p(), persistent=False)
        self.register_buffer("costs", counts.new_zeros(TEST_FOLD + 1, len(counts)))
        self.register_buffer("slopes", counts.new_zeros(2))
        self.register_buffer("effects", torch.zeros_like(counts))

    def without(self, fold: int) -> Tensor:
        return self.costs[fold]

    def inherit(self, evaluated: ItemCosts, items: Ints) -> None:
        """A final fit has trained on the liked reactions, so its scores of them would mislead the regression."""
        assert isinstance(evaluated, Quality)
        self._inherited = True
        self.slopes.copy_(evaluated.slopes)
        self.effects.copy_(evaluated.effects[items] * torch.tensor(items >= 0))

    def observe(self, ranker: Ranker, knob: float, shards: Shards) -> None:
        features = torch.stack((mean_scores(ranker, knob, shards), self.log_counts), 1)
        rows = None if self._inherited else _scored(ranker, knob, shards)
        if rows is None:
            self.costs.copy_(-features @ self.slopes - self.effects)
            return

        tastes = _tastes(ranker, knob, shards)

        def fitted(folds: list[int]) -> tuple[Tensor, Tensor]:
            """Tastes count among the effects, since a final fit would find other axes."""
            own = rows.keep(np.isin(rows.reactions.folds, folds))
            slopes, effects = _regress(own, np.column_stack((features.double().cpu().numpy(), tastes)))
            return features.new_tensor(slopes[:2]), features.new_tensor(effects + tastes @ slopes[2:])

        for fold, costs in enumerate(self.costs):
            slopes, effects = fitted([other for other in VALIDATION_FOLDS if other != fold])
            costs.copy_(-features @ slopes - effects)
        self.slopes, self.effects = fitted([*VALIDATION_FOLDS, TEST_FOLD])


def _tastes(ranker: Ranker, knob: float, shards: Shards) -> Floats:
    """Place each item on the main axes along which users' scores of it vary. Items near each other share quality."""
    users = max(min(_TASTE_USERS, _TASTE_SCORES // ranker.size), _TASTES)
    scores = torch.cat([block.cpu() for _, block in sampled_scores(ranker, knob, shards, users)])
    scores = scores - scores.mean(0)
    scores = F.normalize(scores - scores.mean(1, keepdim=True), dim=0)
    axes = torch.linalg.eigh(scores @ scores.T).eigenvectors[:, -_TASTES:]
    return np.asarray(scores.T @ axes, dtype=float)


def _scored(ranker: Ranker, knob: float, shards: Shards) -> _Rows | None:
    """Score the reactions of known users to known items. None if there are none."""
    blocks, scores, size = [], [], ranker.size
    for shard in shards:
        if shard.reactions is None:
            continue
        known = shard.reactions.keep(shard.reactions.items.values < size)
        for rows in user_blocks(np.flatnonzero(shard.train.lengths * known.items.lengths), shard.train, size):
            blocks.append(own := known.take(rows))
            every = ranker.all_scores(ranker.encode(shard.users[rows], shard.train.take(rows)), knob)
            scores.append((every[own.items.rows, own.items.values] - every.mean(1)[own.items.rows]).cpu().numpy())
    if not blocks:
        return None
    columns = (np.concatenate([getattr(own, name) for own in blocks]) for name in ("liked", "propensities", "folds"))
    return _Rows(
        Reactions(Ragged.concat([own.items for own in blocks]), *columns), np.concatenate(scores).astype(float)
    )


def _regress(rows: _Rows, features: Floats) -> tuple[Floats, Floats]:
    """Give the slopes of the (items, features) columns and each item's own effect, both in units of the score.

    The features after the first two are tastes.
    """
    liked, items, size = rows.reactions.liked, rows.reactions.items.values, len(features)
    if not 0 < liked.sum() < len(liked):
        return np.zeros(features.shape[1]), np.zeros(size)
    rates = rows.reactions.user_rates(float(liked.mean()))
    columns = np.column_stack((rows.scores, features[items], np.log(rates / (1 - rates))))
    scales = columns.std(0) + 1e-6
    x = np.column_stack(((columns - columns.mean(0)) / scales, np.ones(len(liked))))
    ridge = np.array([_RIDGE] * 3 + [_TASTE_RIDGE] * (features.shape[1] - 2) + [_RIDGE, 0])
    weights = np.append(np.zeros(columns.shape[1]), np.log(liked.mean() / (1 - liked.mean())))
    effects, variance = np.zeros(size), 0.0

    def chances() -> Floats:
        return np.asarray(0.5 + 0.5 * np.tanh((x @ weights + effects[items]) / 2))

    for step in range(_STEPS):
        p = chances()
        change = np.linalg.solve((x.T * (p * (1 - p))) @ x + np.diag(ridge), x.T @ (liked - p) - ridge * weights)
        weights += change / max(np.abs(change).max(), 1)
        if step >= _BEFORE_ITEMS:
            p = chances()
            gradient, curvature = np.bincount(items, liked - p, size), np.bincount(items, p * (1 - p), size)
            # By the method of moments: what the items' errors hold beyond the noise of their labels.
            variance = variance or max(
                (gradient @ gradient - curvature.sum()) / (curvature @ curvature), _LEAST_VARIANCE
            )
            effects += np.clip((gradient - effects / variance) / (curvature + 1 / variance), -1, 1)
    per_score = max(weights[0], _LEAST_SLOPE) / scales[0]
    return (weights[:-1] / scales)[1:-1] / per_score, effects / per_score
