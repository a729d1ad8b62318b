"""The validation users who judge every candidate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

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
from tailwise.recmodels.sources.base import Scores, Source
from tailwise.recmodels.sources.scores import Matrix

FIGURE = Selection("ndcg", 10, "full", "none")
"""What every candidate is judged by."""
_USERS = (1000, 3000)
"""The fewest and the most. In between, there are as many as give ``_KEPT_SCORES``."""
_KEPT_SCORES = 60_000_000
"""Up to this many users × items, a candidate's scores are kept rather than computed again."""
_NEWCOMERS = 25
"""A nightly list is for users who come back. New ones together weigh at most as much as this many of those."""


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

    def finished(self, ranker: Ranker) -> Source:
        """Give a model's scores with no debiasing, for use on this panel alone."""
        return _Finished(ranker, keep=len(self) * self.items <= _KEPT_SCORES)

    def outcomes(self, ranker: Ranker, hide_seen: bool = True, knobs: Sequence[float] = (0.0,)) -> list[Outcome]:
        """Judge a ranker's lists at each knob."""
        by_block = [
            ranker.tops(ranker.encode(cases.users, cases.histories), _hidden(cases, hide_seen), FIGURE.k, knobs)
            for cases in self.blocks
        ]
        return [self._of_lists(top.items for top in tops) for tops in zip(*by_block, strict=True)]

    def of_subject(self, subject: Listed, hide_seen: bool) -> Outcome:
        """Judge finished lists, such as the bestsellers."""
        blocks = (replace(cases, hidden=_hidden(cases, hide_seen)) for cases in self.blocks)
        return self._of_lists(subject.lists(block, FIGURE.k) for block in blocks)

    def mean(self, by_user: Floats) -> Estimate:
        """Estimate the mean of a value that each user has."""
        return ratio_of(self.weights * by_user, self.weights)

    def _of_lists(self, by_block: Iterable[Ragged]) -> Outcome:
        lists = iter(by_block)
        subject = Listed(lambda block, k: next(lists))
        found = measure(subject, self._held_out, [self._shard], FIGURE, cases_of=lambda _: self.blocks)
        (exposure,) = found.exposure
        gini = self._held_out.bias(exposure).get("gini", 0.0)
        return Outcome(found.accuracy["none"][0], gini, int(np.count_nonzero(exposure)))


class _Finished(Source):
    """A ranker's scores at a knob of 0. With ``keep``, each of the panel's blocks is scored only once."""

    def __init__(self, ranker: Ranker, keep: bool) -> None:
        super().__init__(ranker.size)
        self.costs, self._ranker, self._keep = torch.zeros_like(ranker.costs), ranker, keep
        self._kept: dict[int, Scores] = {}
        """By the identity of a block's histories, which live as long as the panel."""

    @torch.no_grad()
    def scores(self, users: Tensor, histories: Ragged, lazy: bool = False) -> Scores:
        if id(histories) in self._kept:
            return self._kept[id(histories)]
        found = Matrix(self._ranker.all_scores(self._ranker.source.scores(users, histories), 0.0))
        return self._kept.setdefault(id(histories), found) if self._keep else found


def _hidden(cases: Cases, hide_seen: bool) -> Ragged:
    return cases.histories if hide_seen else cases.histories.tail(0)


def _joined(shards: list[Shard]) -> Shard:
    events = Ragged.concat([shard.events for shard in shards])
    users, parts = (np.concatenate([getattr(shard, name) for shard in shards]) for name in ("users", "parts"))
    return Shard(users, Ragged(events.values, events.offsets), parts, events.times, worth=events.worth)
