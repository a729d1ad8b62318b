"""The validation users who judge every candidate."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.compute.topk import largest
from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.ragged import Floats, Ragged
from tailwise.recmodels.data.sampling import fixed_uniform
from tailwise.recmodels.evaluation.cases import Cases
from tailwise.recmodels.evaluation.intervals import Estimate, ratio_of
from tailwise.recmodels.evaluation.measure import measure
from tailwise.recmodels.evaluation.subjects import Listed
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.search.sample import Sample
from tailwise.recmodels.settings.evaluation import Selection

FIGURE = Selection("ndcg", 10, "full", "none")
"""What every candidate is judged by."""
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
    """How one way to rank does on the panel."""

    ndcg: Estimate
    gini: float
    items: int
    """How many distinct ones the lists hold."""


class Panel:
    """The validation users on whom a search compares its candidates.

    Targets include repeats unless ``exclude_seen``, so that lists with and without them are judged alike.
    """

    def __init__(self, sample: Sample, exclude_seen: bool, device: torch.device) -> None:
        self.items, self.device = sample.items, device
        self._held_out, everyone = replace(sample.held_out, exclude_seen=exclude_seen), _joined(sample.shards)
        rows = np.concatenate([np.arange(0), *(cases.rows for cases in self._held_out.cases(everyone))])
        draws = fixed_uniform(everyone.users[rows], 3, 3)[:, 2] + (everyone.known_users[rows] < 0)
        size = int(np.clip(_KEPT_SCORES // self.items, *_USERS))
        self._shard = everyone.take(rows[np.argsort(draws)[:size]])
        newcomer = min(1, _NEWCOMERS / max(int((self._shard.known_users < 0).sum()), 1))
        self.blocks: list[Cases] = [
            replace(cases, numbers=cases.rows, weights=np.where(cases.users < 0, newcomer, 1.0))
            for cases in self._held_out.cases(self._shard)
        ]
        weights = np.concatenate([np.zeros(0), *(cases.weights for cases in self.blocks)])
        self.weights: Floats = weights / max(weights.sum(), 1e-12)
        """Of the users of all blocks in turn. They add up to 1."""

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
        """Judge finished lists, given for each block in turn."""
        lists = iter(by_block)
        subject = Listed(lambda block, k: next(lists))
        found = measure(subject, self._held_out, [self._shard], FIGURE, cases_of=lambda _: self.blocks)
        (exposure,) = found.exposure
        gini = self._held_out.bias(exposure).get("gini", 0.0)
        return Outcome(found.accuracy["none"][0], gini, int(np.count_nonzero(exposure)))

    def mean(self, by_user: Floats) -> Estimate:
        """Estimate the mean of a value that each user has."""
        return ratio_of(self.weights * by_user, self.weights)

    def cells(self, items: Ragged) -> tuple[Tensor, Tensor]:
        """An index into a block's scores."""
        return torch.tensor(items.rows, device=self.device), torch.tensor(items.values, device=self.device)

    def _lists(self, scores: Scores, number: int, hide_seen: bool, offsets: list[Tensor]) -> Iterator[Ragged]:
        own, seen = scores(number), self.cells(self.blocks[number].histories)
        for offset in offsets:
            shifted = own + offset
            if hide_seen:
                shifted[seen] = -torch.inf
            best, items = largest(shifted, FIGURE.k)
            lists = Ragged(items.cpu().numpy().ravel(), np.arange(len(items) + 1) * items.shape[1])
            yield lists.keep(best.isfinite().cpu().numpy().ravel())


def _joined(shards: list[Shard]) -> Shard:
    events = Ragged.concat([shard.events for shard in shards])
    users, parts = (np.concatenate([getattr(shard, name) for shard in shards]) for name in ("users", "parts"))
    return Shard(users, Ragged(events.values, events.offsets), parts, events.times, worth=events.worth)
