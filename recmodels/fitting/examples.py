"""The rows that a ranker learns from: candidates with their features, and whether each was a hit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.data.query import DISCOVERIES, JOBS, REPEATS, user_blocks
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged, best_first, offsets_of
from tailwise.recmodels.evaluation.intervals import Estimate, ratio_of
from tailwise.recmodels.fitting.cuts import Questions
from tailwise.recmodels.ranking.ranked import Ranked
from tailwise.recmodels.ranking.two_stage import BITS, TwoStage, columns_of
from tailwise.recmodels.sources.base import Excluded

_DRAWN = 4
"""Items at random for each user. They teach the ranker what to say of a pair that no source names."""
_MISSES = 48
"""How many of a user's misses are kept for training. They stand for the others."""
_REFUSAL, _ALL_REFUSALS = 20, 5
"""A refusal counts as up to so many misses, and all together as so many for each hit: a usual no says little."""


@dataclass(frozen=True)
class Examples:
    """One job's candidates for some users. The arrays but ``weights`` and ``wanted`` have a value for each."""

    rows: Ints
    """Rising."""
    features: Tensor
    """In half precision."""
    gains: Floats
    """The worth of a hit, 0 for a miss, and -1 for a miss to which the user said no."""
    named_by: Ints
    """A bit for each source that named the candidate."""
    stands_for: Floats
    weights: Floats
    """Each user's."""
    wanted: Ints
    """How many targets each user has, be they candidates or not."""

    @classmethod
    def none(cls, width: int) -> "Examples":
        empty = np.arange(0)
        return cls(empty, torch.zeros(0, width).half(), np.zeros(0), empty, np.zeros(0), np.zeros(0), empty)

    @classmethod
    def concat(cls, parts: Sequence["Examples"]) -> "Examples":
        starts = offsets_of(np.array([len(part.weights) for part in parts]))
        rows = np.concatenate([part.rows + start for part, start in zip(parts, starts, strict=False)])
        names = ("gains", "named_by", "stands_for", "weights", "wanted")
        others = (np.concatenate([getattr(part, name) for part in parts]) for name in names)
        return cls(rows, torch.cat([part.features for part in parts]), *others)

    @cached_property
    def hits(self) -> Bools:
        return self.gains > 0

    @cached_property
    def refusal(self) -> float:
        """Give for how many plain misses a refusal counts."""
        return float(np.clip(_ALL_REFUSALS * self.hits.sum() / max((self.gains < 0).sum(), 1), 1, _REFUSAL))

    def keep(self, marks: Bools) -> "Examples":
        own = self.rows[marks], self.features[torch.from_numpy(marks)], self.gains[marks], self.named_by[marks]
        return Examples(*own, self.stands_for[marks], self.weights, self.wanted)

    def thinned(self, rng: np.random.Generator) -> "Examples":
        """Keep the hits, the refusals and a sample of the other misses."""
        misses = np.bincount(self.rows, self.gains == 0, len(self.weights))
        few = np.where(np.bincount(self.rows, self.hits, len(misses)) > 0, _MISSES, _MISSES / 6)
        chances = np.where(self.gains != 0, 1, np.minimum(few / np.maximum(misses, 1), 1)[self.rows])
        return replace(self, stands_for=1 / chances).keep(rng.random(len(chances)) < chances)

    def of_sources(self, names: Collection[str], among: Collection[str], job: str) -> "Examples":
        """Give the examples that a model with only some of the sources would have had."""
        bits = sum(BITS[name] for name in (*names, "history"))
        own = self.keep((self.named_by & bits > 0) | (self.named_by == 0))
        return replace(own, features=own.features[:, columns_of(names, among, job == REPEATS)])

    def ndcg(self, scores: Floats, k: int) -> Estimate:
        """Measure the lists of the named candidates by these scores, over the users who have a target."""
        named, users = self.named_by > 0, len(self.weights)
        rows, gains = self.rows[named], 1 / np.log2(np.arange(k) + 2)
        ranked = Ragged(best_first(rows, scores[named]), offsets_of(np.bincount(rows, minlength=users)))
        won = self.hits[named][ranked.values] & (ranked.places < k)
        values = np.bincount(rows[won], gains[ranked.places[won]], users) / gains.cumsum()[self.wanted.clip(1, k) - 1]
        weights = self.weights * (self.wanted > 0)
        return ratio_of(weights * values, weights)


@torch.no_grad()
def examples_of(model: TwoStage, questions: Questions, counts: Floats, rng: np.random.Generator) -> dict[str, Examples]:
    """Ask a model's sources for each job's candidates. An item with no event by ``counts`` does not exist yet."""
    device, found, there = model.costs.device, {job: list[Examples]() for job in JOBS}, np.flatnonzero(counts)
    closed = torch.as_tensor(counts == 0, device=device)
    for block in user_blocks(np.arange(len(questions.weights)), questions.histories):
        histories, targets = questions.histories.take(block), questions.targets.take(block)
        scores = model.ranked(torch.full((len(block),), -1, device=device), histories)
        nothing, refused = histories.tail(0), questions.refused.take(block)
        drawn = Ragged(rng.choice(there, _DRAWN * len(block)), _DRAWN * np.arange(len(block) + 1)).without(histories)
        named = {BITS[name]: own for name, own in scores.nominated(Excluded(nothing, closed), 1).items()}
        own, new = scores.own.nominees(Excluded(nothing), 1), targets.without(histories)
        for job, by_bit, wanted in (
            (DISCOVERIES, named | {0: drawn}, new),
            (REPEATS, {BITS["history"]: own}, targets.without(new)),
        ):
            found[job].append(_of_block(scores, job, by_bit, wanted, refused, questions.weights[block]))
    return {job: Examples.concat(parts) for job, parts in found.items()}


def _of_block(
    scores: Ranked, job: str, by_bit: dict[int, Ragged], targets: Ragged, refused: Ragged, weights: Floats
) -> Examples:
    keys, at = np.unique(np.concatenate([own.pairs for own in by_bit.values()]), return_inverse=True)
    bits = np.zeros(len(keys), dtype=np.int64)
    np.bitwise_or.at(bits, at, np.repeat(list(by_bit), [len(own.values) for own in by_bit.values()]))
    rows, items = keys >> 32, keys & 0xFFFFFFFF
    features = scores.features(scores.tensor(rows), scores.tensor(items), job == REPEATS).half().cpu()
    gains = np.where(np.isin(keys, refused.pairs), -1.0, 0.0)
    _, hits, found = np.intersect1d(keys, targets.pairs, True, True)
    gains[hits] = np.asarray(targets.worth)[found]
    return Examples(rows, features, gains, bits, np.ones(len(rows)), weights, targets.lengths)
