"""The fit of a two-stage model's prices, on the lists of the users who are likely to come back."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from tailwise.recmodels.data.dataset import Shards
from tailwise.recmodels.data.query import ExcludeSeen, K, user_blocks
from tailwise.recmodels.data.ragged import Floats, Ragged
from tailwise.recmodels.data.sampling import fixed_uniform
from tailwise.recmodels.fitting.like_rates import LikeRates
from tailwise.recmodels.fitting.log import first_shards
from tailwise.recmodels.fitting.returning import return_chances
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.policy.demand import Block, spreading_prices
from tailwise.recmodels.policy.rerankers.prices import ItemPrices, PricedRanker
from tailwise.recmodels.policy.shortlists import MixedShortlist
from tailwise.recmodels.ranking.two_stage import TwoStage

_FEWEST_USERS, _MOST_USERS = 20_000, 500_000
"""Of more users, a sample stands for all. Within these limits its lists have a slot for each item: with fewer, most
items would look unlisted, and all of those would get one price."""
_DRAWN_AMONG = 5
"""Each is drawn from among so many, by their chance of coming back."""
_CANDIDATES, _REPEATS = 160, 40
"""A user's likeliest, which are all that prices can bring into a list."""
_LIKES = 2.0
"""At a strength of 1, a chance is multiplied by the item's like rate to this power. Where the log records what was
shown, it is also divided by how often the item was, since an earlier system chose that."""


def fit_prices(model: RankingModel, shards: Shards, exclude_seen: ExcludeSeen, likes: LikeRates | None) -> None:
    """Set a model's prices."""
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
    blocks: list[Block] = []
    for events, weights in returning_users(shards, head.size, float(head.clock[1])):
        for rows in user_blocks(np.flatnonzero(weights), events):
            blocks.append((_shortlist(ranker, events.take(rows), exclude_seen), torch.tensor(weights[rows]).float()))
    costs.costs.copy_(spreading_prices(blocks, given))


def returning_users(shards: Shards, items: int, span: float) -> Iterator[tuple[Ragged, Floats]]:
    """Give groups of users' events, and for how many who come back each user stands: 0 for one who is not drawn."""
    first, wanted = first_shards(shards), min(max(items // K, _FEWEST_USERS), _MOST_USERS)
    per_shard = max(sum(len(shard.users) for shard in first) / len(first), 1)
    read = range(min(max(math.ceil(_DRAWN_AMONG * wanted / per_shard), len(first)), len(shards)))
    for own in (read[start : start + len(first)] for start in read[:: len(first)]):
        events, quota = Ragged.concat([shards[index].train for index in own]), wanted * len(own) / len(read)
        chances = return_chances(events, span)
        likely = np.minimum(chances * quota / chances.sum(), 1) if len(events) > quota else np.ones(len(events))
        drawn = fixed_uniform(np.arange(len(events)), 3, 1)[:, 0] < likely
        yield events, np.divide(chances, likely * len(read) / len(shards), out=np.zeros(len(events)), where=drawn)


def _shortlist(ranker: PricedRanker, histories: Ragged, exclude_seen: ExcludeSeen) -> MixedShortlist:
    scores = ranker.encode(np.full(len(histories), -1), histories)
    if exclude_seen == "mostly":
        own = ranker.mixed_shortlist(scores, histories, K, K)
    else:
        own = ranker.shortlist(scores, histories if exclude_seen else histories.tail(0), K)
    return replace(own, candidates=own.candidates.best(_CANDIDATES), repeats=own.repeats and own.repeats.best(_REPEATS))
