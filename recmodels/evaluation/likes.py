"""Judging a model by reactions to random traffic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tailwise.recmodels.data.dataset import Part, Shard
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.data.reactions import TEST_FOLD, VALIDATION_FOLDS, Reactions
from tailwise.recmodels.debiasing.heads.base import Encoded
from tailwise.recmodels.evaluation.accuracy import Accuracy
from tailwise.recmodels.evaluation.cases import UNRANKED, Protocol
from tailwise.recmodels.evaluation.off_policy import OffPolicy
from tailwise.recmodels.evaluation.rates import Rates
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.ranking.ranker import Ranker, user_blocks
from tailwise.recmodels.settings.evaluation import AccuracyMetric

Judged = Sequence[tuple[Sequence[int], Ranker]]
"""Folds of reactions, each group with a ranker that has not learned from them."""
SHOWN_METRICS: tuple[AccuracyMetric, ...] = ("ndcg", "recall", "precision")
_DEPTHS = 8
"""Past this many depths a rank weighs nothing, so it need not be exact."""


@dataclass(frozen=True)
class Shown:
    """A block of users, each with a history and at least one reaction."""

    keys: Ints
    """For each reaction, its user's number."""
    users: Encoded
    hidden: Ragged
    reactions: Reactions
    user_rates: Floats
    """For each reaction, its user's like rate on their others."""

    def ranks(self, ranker: Ranker, knobs: Sequence[float], limit: int | None = None) -> Ints:
        """(knobs, reactions) ranks in the whole catalogue. An item that the model does not know has none."""
        items = self.reactions.items
        warm, ranks = items.values < len(ranker.items.gates), np.full((len(knobs), len(items.values)), UNRANKED)
        if warm.any():
            ranks[:, warm] = ranker.full_ranks(self.users, items.keep(warm), self.hidden, knobs, limit)
        return ranks


def folds_of(part: Part) -> Sequence[int]:
    return VALIDATION_FOLDS if part == Part.VALIDATION else (TEST_FOLD,)


def judged_by_fold(model: RankingModel, part: Part, ranker: Ranker) -> Judged:
    """Pair a part's folds of reactions with rankers that they can judge. ``ranker`` is the model's usual one."""
    if model.costs is not None and model.costs.cross_fitted:
        return [((fold,), model.ranker(fold)) for fold in folds_of(part)]
    return [(folds_of(part), ranker)]


def shown(protocol: Protocol, shard: Shard, ranker: Ranker, folds: Sequence[int]) -> Iterator[Shown]:
    """Give a shard's reactions in these folds of the protocol's part. A history is the events before that part."""
    if shard.reactions is None or protocol.traffic is None:
        return
    of_part = shard.reactions.keep(np.isin(shard.reactions.folds, folds_of(protocol.part)))
    wanted = np.isin(of_part.folds, folds)
    reactions, rates = of_part.keep(wanted), of_part.user_rates(protocol.traffic.like_rate)[wanted]
    places = Ragged(np.arange(len(rates)), reactions.items.offsets)
    histories = shard.events.keep((shard.parts < protocol.part) & (shard.items.values < protocol.known_items))
    for rows in user_blocks(np.flatnonzero(histories.lengths * places.lengths), histories, protocol.known_items):
        own, history = reactions.take(rows), histories.take(rows)
        users, hidden = (
            ranker.encode(shard.known_users[rows], history),
            history if protocol.exclude_seen else history.tail(0),
        )
        yield Shown(shard.users[rows][own.items.rows], users, hidden, own, rates[places.take(rows).values])


def smoothed_likes(protocol: Protocol, shard: Shard, judged: Judged, knobs: Sequence[float]) -> Rates:
    """Estimate the like rate near the top of the lists, at each knob."""
    likes = Rates.empty(len(knobs))
    for folds, ranker in judged if protocol.traffic else ():
        for block in shown(protocol, shard, ranker, folds):
            _count_smoothed(likes, protocol, block, block.ranks(ranker, knobs, _limit(protocol)))
    return likes


def _limit(protocol: Protocol) -> int:
    assert protocol.traffic is not None
    return int(_DEPTHS * protocol.traffic.depth)


def _count_smoothed(likes: Rates, protocol: Protocol, block: Shown, ranks: Ints) -> None:
    """Few shown items are in a top list, so near misses count too. A user's own leniency is taken off their labels."""
    assert protocol.traffic is not None
    weights = np.exp(-ranks / protocol.traffic.depth) * (ranks <= _limit(protocol)) / block.reactions.propensities
    likes.count(block.keys, block.reactions.liked - block.user_rates + protocol.traffic.like_rate, weights)


@dataclass
class LikeTally:
    """Every figure of one model on the test fold, as sums that shards add."""

    smoothed: Rates = field(default_factory=Rates.empty)
    lists: dict[int, OffPolicy] = field(default_factory=dict)
    """For each list length."""
    among_shown: dict[tuple[str, int | None], Floats] = field(default_factory=dict)
    """For each metric and k, its sum over users and their number."""

    def __add__(self, other: "LikeTally") -> "LikeTally":
        lists = self.lists | {k: own + self.lists.get(k, OffPolicy()) for k, own in other.lists.items()}
        among = self.among_shown | {key: own + self.among_shown.get(key, 0) for key, own in other.among_shown.items()}
        return LikeTally(self.smoothed + other.smoothed, lists, among)

    @classmethod
    def of(cls, protocol: Protocol, shard: Shard, ranker: Ranker, knob: float, item_effects: Floats) -> "LikeTally":
        """Tally a shard. The reward model is a user's like rate plus the item's effect, learned on validation."""
        tally, ks = cls(), protocol.settings.ks
        for block in shown(protocol, shard, ranker, folds_of(protocol.part)):
            reactions, (ranks,) = block.reactions, block.ranks(ranker, [knob])
            _count_smoothed(tally.smoothed, protocol, block, ranks)
            top, rows = ranker.top(block.users, block.hidden, max(ks), knob).items, reactions.items.rows
            for k in ks:
                lists = top.keep(top.places < k)
                lengths = np.maximum(lists.lengths, 1)[rows]
                weights = np.isin(reactions.items.pairs, lists.pairs) / lengths / reactions.propensities
                of_list = np.bincount(lists.rows, item_effects[lists.values], len(lists))[rows] / lengths
                models = (block.user_rates + each for each in (item_effects[reactions.items.values], of_list))
                tally.lists.setdefault(k, OffPolicy()).count(block.keys, reactions.liked, weights, *models)
            tally += cls(among_shown=among_shown(reactions, ranks, ks))
        return tally


def among_shown(reactions: Reactions, ranks: Ints | Floats, ks: Sequence[int]) -> dict[tuple[str, int | None], Floats]:
    """Order each user's shown items by ``ranks``, and sum metrics over the users with a like; AUC needs a miss too."""
    items, liked = reactions.items, reactions.liked > 0
    places = np.empty(len(ranks), dtype=np.int64)
    places[np.lexsort((ranks, items.rows))] = items.places + 1
    hits = Ragged(places, items.offsets).keep(liked)
    accuracy, likes, misses = Accuracy.of(hits, np.ones(len(hits.values))), hits.lengths, items.count(~liked)
    found: dict[tuple[str, int | None], Floats] = {
        (metric, k): np.array([accuracy.at(metric, k).sum(), np.count_nonzero(likes)])
        for metric in SHOWN_METRICS
        for k in ks
    }
    both = likes * misses > 0
    wrong = np.bincount(hits.rows, hits.values, len(hits)) - likes * (likes + 1) / 2
    return found | {("auc", None): np.array([(1 - wrong[both] / (likes * misses)[both]).sum(), both.sum()])}
