"""Judging a model by reactions to random traffic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tailwise.recmodels.data.dataset import Part, Shard
from tailwise.recmodels.data.query import user_blocks
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.data.reactions import TEST_FOLD, VALIDATION_FOLDS, Reactions, Traffic
from tailwise.recmodels.evaluation.accuracy import Accuracy
from tailwise.recmodels.evaluation.cases import HeldOut, UserBlock
from tailwise.recmodels.evaluation.intervals import Means
from tailwise.recmodels.evaluation.off_policy import OffPolicy
from tailwise.recmodels.evaluation.subjects import Judged, Scored, Subject
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.settings.evaluation import AccuracyMetric

SHOWN_METRICS: tuple[AccuracyMetric, ...] = ("ndcg", "recall", "precision")
_DEPTHS = 8
"""Past this many depths a rank weighs nothing, so it need not be exact."""


@dataclass(frozen=True)
class Shown(UserBlock):
    """A block of users, each with a history and at least one reaction to random traffic."""

    reactions: Reactions
    user_rates: Floats
    """For each reaction, its user's like rate on their others."""
    traffic: Traffic

    @property
    def limit(self) -> int:
        """The last rank that counts in the smoothed like rate."""
        return int(_DEPTHS * self.traffic.depth)

    def count_smoothed(self, likes: Means, ranks: Ints) -> None:
        """Add the reactions to a like rate in which near misses count too, as few shown items are in a top list.

        A user's own leniency is taken off their labels.
        """
        reactions, traffic = self.reactions, self.traffic
        weights = np.exp(-ranks / traffic.depth) * (ranks <= self.limit) / reactions.propensities
        likes.count(self.numbers[reactions.items.rows], reactions.liked - self.user_rates + traffic.like_rate, weights)


def folds_of(part: Part) -> Sequence[int]:
    return VALIDATION_FOLDS if part == Part.VALIDATION else (TEST_FOLD,)


def judged_by_fold(model: RankingModel, part: Part, ranker: Ranker) -> Judged:
    """Pair a part's folds of reactions with rankers that they can judge. ``ranker`` is the model's usual one."""
    if model.costs is not None and model.costs.cross_fitted:
        return [((fold,), model.ranker(fold)) for fold in folds_of(part)]
    return [(folds_of(part), ranker)]


def shown(held_out: HeldOut, shard: Shard, folds: Sequence[int]) -> Iterator[Shown]:
    """Give a shard's reactions in these folds of the held-out part. A history is the events before that part."""
    if shard.reactions is None or held_out.traffic is None:
        return
    of_part = shard.reactions.keep(np.isin(shard.reactions.folds, folds_of(held_out.part)))
    wanted = np.isin(of_part.folds, folds)
    reactions, rates = of_part.keep(wanted), of_part.user_rates(held_out.traffic.like_rate)[wanted]
    places = Ragged(np.arange(len(rates)), reactions.items.offsets)
    histories = shard.events.keep((shard.parts < held_out.part) & (shard.items.values < held_out.known_items))
    for rows in user_blocks(np.flatnonzero(histories.lengths * places.lengths), histories, held_out.known_items):
        history = histories.take(rows)
        yield Shown(
            rows,
            shard.users[rows],
            shard.known_users[rows],
            history,
            history if held_out.exclude_seen else history.tail(0),
            held_out.known_items,
            reactions.take(rows),
            rates[places.take(rows).values],
            held_out.traffic,
        )


def count_smoothed_likes(likes: Means, held_out: HeldOut, shard: Shard, judged: Judged, knobs: Sequence[float]) -> None:
    """Add a shard to the like rate near the top of the lists, at each knob."""
    for folds, ranker in judged:
        for block in shown(held_out, shard, folds):
            answer = Scored(ranker, knobs).answer(block, block.limit)
            block.count_smoothed(likes, answer.ranks(block.reactions.items, block.limit))


@dataclass
class LikeMeasurement:
    """What reactions to random traffic say of one model's lists, as sums that shards add."""

    smoothed: Means = field(default_factory=Means.empty)
    lists: dict[int, OffPolicy] = field(default_factory=dict)
    """For each list length."""
    among_shown: dict[tuple[str, int | None], Floats] = field(default_factory=dict)
    """For each metric and k, its sum over users and their number."""

    def __add__(self, other: "LikeMeasurement") -> "LikeMeasurement":
        lists = self.lists | {k: own + self.lists.get(k, OffPolicy()) for k, own in other.lists.items()}
        among = self.among_shown | {key: own + self.among_shown.get(key, 0) for key, own in other.among_shown.items()}
        return LikeMeasurement(self.smoothed + other.smoothed, lists, among)


def measure_likes(subject: Subject, held_out: HeldOut, shard: Shard, item_effects: Floats) -> LikeMeasurement:
    """Measure a subject at one knob. The reward model is a user's like rate plus the item's effect on validation.

    The lists give the like rates. The smoothed rate and the order among shown items look far down, so they are the
    ranker's: lists with none behind them have a smoothed rate of their own places, and no such order.
    """
    found, ks = LikeMeasurement(), held_out.settings.ks
    for block in shown(held_out, shard, folds_of(held_out.part)):
        answer, reactions = subject.answer(block, max(ks)), block.reactions
        (top,), (ranks,), rows = (
            answer.lists,
            (answer.scored or answer).ranks(reactions.items, None),
            reactions.items.rows,
        )
        block.count_smoothed(found.smoothed, ranks)
        for k in ks:
            lists = top.keep((top.places < k) & (top.values >= 0))
            lengths = np.maximum(lists.lengths, 1)[rows]
            weights = np.isin(reactions.items.pairs, lists.pairs) / lengths / reactions.propensities
            of_list = np.bincount(lists.rows, item_effects[lists.values], len(lists))[rows] / lengths
            models = (block.user_rates + each for each in (item_effects[reactions.items.values], of_list))
            found.lists.setdefault(k, OffPolicy()).count(block.numbers[rows], reactions.liked, weights, *models)
        for key, sums in among_shown(reactions, ranks, ks).items() if answer.scored else ():
            found.among_shown[key] = sums + found.among_shown.get(key, 0)
    return found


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
