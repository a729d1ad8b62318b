"""Who is asked what: histories, targets and sampled negatives of one shard."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tailwise.recmodels.data.dataset import Part, Shard
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.data.sampling import Outside, fixed_uniform
from tailwise.recmodels.evaluation.ranker import Ranker, user_blocks
from tailwise.recmodels.heads.base import Encoded
from tailwise.recmodels.settings import Candidates, EvaluateSettings, MetricWeighting


@dataclass(frozen=True)
class Cases:
    """A block of users, each with a history and at least one target."""

    rows: Ints
    """Their rows in the shard."""
    users: Ints
    """-1 for a user whom training never met."""
    histories: Ragged
    hidden: Ragged
    targets: Ragged
    negatives: Ints
    has_negatives: Ints

    def ranks(
        self, ranker: Ranker, users: Encoded, candidates: Candidates, knobs: Sequence[float], limit: int | None
    ) -> Ints:
        """(knobs, targets) ranks, exact up to ``limit``."""
        if candidates == "full":
            return ranker.full_ranks(users, self.targets, self.hidden, knobs, limit)
        return ranker.sampled_ranks(users, self.targets, self.negatives, self.has_negatives, knobs)


@dataclass(frozen=True)
class Protocol:
    """The rules of one held-out part. They depend on no model and no seed, so all models meet the same cases."""

    part: Part
    settings: EvaluateSettings
    exclude_seen: bool
    counts: Floats
    """Events per item in this part and those before it. They weigh metrics; no model may see them."""

    def weights(self, items: Ints, weighting: MetricWeighting) -> Floats:
        if weighting == "none":
            return np.ones(len(items))
        floored: Floats = np.maximum(self.counts[items], self.settings.weight_floor)
        return floored**-self.settings.weight_exponent

    def sampled(self, share: float) -> "Protocol":
        """With only this share of the users."""
        return replace(self, settings=replace(self.settings, user_share=self.settings.user_share * share))

    def in_sample(self, shard: Shard) -> Ints:
        return np.flatnonzero(fixed_uniform(shard.users, 0, 1)[:, 0] < self.settings.user_share)

    def cases(self, shard: Shard) -> Iterator[Cases]:
        """All of a user's targets share one history: earlier ones never enter the history of later ones."""
        shown_below = self.part if self.settings.validation_in_history else Part.VALIDATION
        histories = shard.items.keep(shard.parts < shown_below)
        targets = shard.items.keep(shard.parts == self.part).distinct()
        hidden = histories if self.exclude_seen else histories.tail(0)
        targets = targets.without(hidden)  # a model that may not repeat an item is not asked for it
        outside = Outside(shard.items.keep(shard.parts <= self.part), len(self.counts))
        known = shard.known_users
        sample = self.in_sample(shard)
        for rows in user_blocks(sample[(histories.lengths[sample] > 0) & (targets.lengths[sample] > 0)], histories):
            negatives = outside.draw(rows, fixed_uniform(shard.users[rows], self.part.value, self.settings.negatives))
            yield Cases(
                rows,
                known[rows],
                histories.take(rows),
                hidden.take(rows),
                targets.take(rows),
                negatives,
                np.minimum(outside.sizes[rows], 1),
            )
