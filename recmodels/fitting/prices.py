"""The fit of a two-stage model's prices, on the lists of the users who are likely to come back."""

from dataclasses import replace

import numpy as np
import torch

from tailwise.recmodels.data.dataset import Shards
from tailwise.recmodels.data.query import ExcludeSeen, K, user_blocks
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.data.sampling import fixed_uniform
from tailwise.recmodels.fitting.like_rates import LikeRates
from tailwise.recmodels.fitting.returning import return_chances
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.policy.demand import Block, Unseen, spreading_prices
from tailwise.recmodels.policy.rerankers.prices import ItemPrices, PricedRanker
from tailwise.recmodels.ranking.two_stage import TwoStage

_USERS = 20_000
"""Of more, a sample stands for all. A user is drawn by their chance of coming back."""
_CANDIDATES, _REPEATS = 160, 40
"""A user's likeliest, which are all that prices can bring into a list."""
_ALIKE = 0.2
"""Items sell alike if the logarithms of their recent sales round to the same multiple of this."""
_LIKES = 2.0
"""At a strength of 1, a chance is multiplied by the item's like rate to this power. Where the log records what was
shown, it is also divided by how often the item was, since an earlier system chose that."""


def fit_prices(
    model: RankingModel, shards: Shards, share: float, exclude_seen: ExcludeSeen, likes: LikeRates | None
) -> None:
    """Set a model's prices, by some shards that hold this ``share`` of all users."""
    head, costs = model.head, model.costs
    assert isinstance(head, TwoStage)
    assert isinstance(costs, ItemPrices)
    given = torch.zeros(head.size)
    if likes is not None:
        unliked = likes.of_shown * np.log1p(likes.answers) - _LIKES * np.log(likes.rates)
        given = torch.tensor(unliked - unliked.mean()).float()
        if likes.of_shown:
            costs.liked.copy_(torch.tensor(likes.rates).topk(len(costs.liked)).indices)
    ranker = model.ranker()
    assert isinstance(ranker, PricedRanker)
    events, span = Ragged.concat([shard.train for shard in shards]), float(head.clock[1])
    chances = return_chances(events, span)
    drawn = np.minimum(chances * _USERS / chances.sum(), 1) if len(events) > _USERS else np.ones(len(events))
    users = np.flatnonzero((fixed_uniform(np.arange(len(events)), 3, 1)[:, 0] < drawn) & (chances > 0))
    blocks: list[Block] = []
    for rows in user_blocks(users, events):
        histories = events.take(rows)
        scores = ranker.encode(np.full(len(rows), -1), histories)
        if exclude_seen == "mostly":
            own = ranker.mixed_shortlist(scores, histories, K, K)
        else:
            own = ranker.shortlist(scores, histories if exclude_seen else histories.tail(0), K)
        own = replace(
            own, candidates=own.candidates.best(_CANDIDATES), repeats=own.repeats and own.repeats.best(_REPEATS)
        )
        blocks.append((own, torch.tensor(chances[rows] / drawn[rows]).float()))
    alike = (head.selling_now().cpu() / _ALIKE).round().unique(return_inverse=True)[1]
    unseen = Unseen(1 / share - 1, alike) if share < 1 else None
    costs.costs.copy_(spreading_prices(blocks, given, unseen))
