"""The validation users who judge every candidate, and how sure a difference between two candidates is."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.compute.topk import largest
from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.groups import gini
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.data.sampling import fixed_uniform
from tailwise.recmodels.evaluation.accuracy import Accuracy
from tailwise.recmodels.evaluation.cases import Cases
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.search.sample import Sample

K = 10
_USERS = (1000, 3000)
"""The fewest and the most. In between, there are as many as give ``_KEPT_SCORES``."""
_KEPT_SCORES = 60_000_000
"""Up to this many users × items, a candidate's scores are kept rather than computed again."""
_NEWCOMERS = 25
"""A nightly list is for users who come back. New ones together weigh at most as much as this many of those."""

Scores = Callable[[int], Tensor]
"""From the number of a block of users to its (users, items) scores, which the caller must not change."""


@dataclass(frozen=True)
class Outcome:
    """Of one way to rank."""

    by_user: Floats
    """NDCG@10."""
    weights: Floats
    exposure: Ints

    @property
    def ndcg(self) -> float:
        return float(self.weights @ self.by_user)

    @property
    def gini(self) -> float:
        return gini(*np.unique(self.exposure, return_counts=True))

    def gain(self, over: "Outcome", errors: float) -> float:
        """The gain in NDCG, less this many of its standard errors."""
        return assured_mean(self.by_user - over.by_user, self.weights, errors)


def assured_mean(values: Floats, weights: Floats, errors: float) -> float:
    """The mean under weights that add up to 1, less this many of its standard errors."""
    mean = weights @ values
    return float(mean - errors * np.linalg.norm(weights * (values - mean)))


class Panel:
    """Targets include repeats unless ``exclude_seen``, so that lists with and without them are judged alike."""

    def __init__(self, sample: Sample, exclude_seen: bool, device: torch.device) -> None:
        self.items, self.device = sample.items, device
        protocol = replace(sample.protocol, exclude_seen=exclude_seen)
        everyone = _joined(sample.shards)
        rows = np.concatenate([np.arange(0), *(cases.rows for cases in protocol.cases(everyone))])
        draws = fixed_uniform(everyone.users[rows], 3, 3)[:, 2] + (everyone.known_users[rows] < 0)
        size = int(np.clip(_KEPT_SCORES // self.items, *_USERS))
        self.blocks: list[Cases] = list(protocol.cases(everyone.take(rows[np.argsort(draws)[:size]])))
        new = np.concatenate([np.zeros(0, dtype=bool), *(cases.users < 0 for cases in self.blocks)])
        weights = np.where(new, min(1, _NEWCOMERS / max(new.sum(), 1)), 1.0)
        self.weights: Floats = weights / max(weights.sum(), 1e-12)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def repeat_share(self) -> float:
        """Of the targets, those that their user had taken before."""
        new = sum(len(cases.targets.without(cases.histories).values) for cases in self.blocks)
        return 1 - new / sum(len(cases.targets.values) for cases in self.blocks)

    def scores(self, ranker: Ranker) -> Scores:
        kept: dict[int, Tensor] = {}

        def of_block(number: int) -> Tensor:
            if number in kept:
                return kept[number]
            cases = self.blocks[number]
            found = ranker.all_scores(ranker.encode(cases.users, cases.histories), 0.0)
            return kept.setdefault(number, found) if len(self) * self.items <= _KEPT_SCORES else found

        return of_block

    def outcome(self, scores: Scores, hide_seen: bool) -> Outcome:
        return self.outcomes(scores, hide_seen, [torch.zeros(self.items, device=self.device)])[0]

    def outcomes(self, scores: Scores, hide_seen: bool, offsets: list[Tensor]) -> list[Outcome]:
        """Judge the lists with each of the (items,) offsets added to the scores in turn."""
        by_block = [list(self._lists(scores, number, hide_seen, offsets)) for number in range(len(self.blocks))]
        return [self.of_lists(lists) for lists in zip(*by_block, strict=True)]

    def of_lists(self, by_block: Iterable[Ragged]) -> Outcome:
        by_user, exposure = [], np.zeros(self.items, dtype=np.int64)
        for cases, lists in zip(self.blocks, by_block, strict=True):
            ranks = Ragged(cases.ranks_in(lists), cases.targets.offsets)
            by_user.append(Accuracy.of(ranks, np.ones(len(ranks.values))).at("ndcg", K))
            exposure += np.bincount(lists.values, minlength=self.items)
        return Outcome(np.concatenate(by_user), self.weights, exposure)

    def cells(self, items: Ragged) -> tuple[Tensor, Tensor]:
        """An index into a block's scores."""
        return torch.tensor(items.rows, device=self.device), torch.tensor(items.values, device=self.device)

    def _lists(self, scores: Scores, number: int, hide_seen: bool, offsets: list[Tensor]) -> Iterator[Ragged]:
        own, seen = scores(number), self.cells(self.blocks[number].histories)
        for offset in offsets:
            shifted = own + offset
            if hide_seen:
                shifted[seen] = -torch.inf
            best, items = largest(shifted, K)
            lists = Ragged(items.cpu().numpy().ravel(), np.arange(len(items) + 1) * items.shape[1])
            yield lists.keep(best.isfinite().cpu().numpy().ravel())


def _joined(shards: list[Shard]) -> Shard:
    events = Ragged.concat([shard.events for shard in shards])
    users, parts = (np.concatenate([getattr(shard, name) for shard in shards]) for name in ("users", "parts"))
    return Shard(users, Ragged(events.values, events.offsets), parts, events.times, worth=events.worth)
