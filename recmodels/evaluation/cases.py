"""Who is asked what: histories, targets and sampled negatives of one shard, and who is left out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tailwise.recmodels.data.dataset import Part, Shard
from tailwise.recmodels.data.dislikes import standing
from tailwise.recmodels.data.groups import popularity_groups
from tailwise.recmodels.data.query import ExcludeSeen, user_blocks
from tailwise.recmodels.data.ragged import Bools, Floats, Ints, Ragged
from tailwise.recmodels.data.reactions import Traffic
from tailwise.recmodels.data.sampling import UnseenItems, fixed_uniform
from tailwise.recmodels.evaluation.bias import exposure_metrics
from tailwise.recmodels.settings.evaluation import EvaluateSettings, MetricWeighting

UNRANKED = 1 << 30
"""The rank of a target that no list holds."""


@dataclass(frozen=True)
class UserBlock:
    """Some users of a shard, with all that a model may know of them."""

    rows: Ints
    """Their rows in the shard."""
    numbers: Ints
    """Their numbers in the dataset, by which two models' results are paired."""
    users: Ints
    """The same, with -1 for a user whom training never met."""
    histories: Ragged
    hidden: Ragged
    """The items that their lists may not hold."""
    known_items: int
    """The items from this number on are cold."""
    mixed: bool = field(default=False, kw_only=True)
    """Whether a few of the hidden items may come back as repeats."""


@dataclass(frozen=True)
class Cases(UserBlock):
    """A block of users, each with a history and at least one target. Only targets can be cold items."""

    targets: Ragged
    negatives: Ints
    has_negatives: Ints
    weights: Floats | float = 1.0
    """How much each user counts in a measurement's accuracy."""

    @property
    def warm(self) -> Bools:
        """Whether the model knows each of ``targets.values``."""
        return self.targets.values < self.known_items


def ranks_in(lists: Ragged, items: Ragged) -> Ints:
    """Find the rank of each user's items in their list."""
    listed = np.full((len(lists), int(lists.lengths.max(initial=1))), -1)
    listed[lists.rows, lists.places] = lists.values
    hits = listed[items.rows] == items.values[:, None]
    return np.where(hits.any(1), hits.argmax(1) + 1, UNRANKED)


@dataclass(frozen=True)
class HeldOut:
    """The validation or the test part of a dataset, with the rules by which models are measured on it.

    They depend on no model and no seed, so all models meet the same cases.
    """

    part: Part
    settings: EvaluateSettings
    exclude_seen: ExcludeSeen
    counts: Floats
    """Events per item in this part and those before it. They weigh metrics; no model may see them."""
    training_counts: Floats
    """Training events per item that the model knows. The items after those are cold."""
    traffic: Traffic | None = None
    """None for a dataset with no random traffic."""
    starts: int | None = None
    """Under the time split, the Unix time at which the part starts."""
    live_hours: float | None = None
    """Events that come so long after that are no targets, as the lists would have been replaced."""

    @property
    def known_items(self) -> int:
        return len(self.training_counts)

    @cached_property
    def groups(self) -> Ints:
        """Each known item's index in ``GROUPS``."""
        return popularity_groups(self.training_counts, self.settings.head_share, self.settings.tail_share)

    def bias(self, exposure: Ints) -> dict[str, float]:
        """Give the bias metrics of lists that hold each item so often. They leave cold items out."""
        return exposure_metrics(exposure[: self.known_items], self.training_counts, self.groups)

    def weights(self, items: Ints, weighting: MetricWeighting) -> Floats:
        if weighting == "none":
            return np.ones(len(items))
        floored: Floats = np.maximum(self.counts[items], self.settings.weight_floor)
        return floored**-self.settings.weight_exponent

    def sampled(self, share: float) -> "HeldOut":
        """Keep only this share of the users."""
        return replace(self, settings=replace(self.settings, user_share=self.settings.user_share * share))

    def in_sample(self, shard: Shard) -> Ints:
        return np.flatnonzero(fixed_uniform(shard.users, 0, 1)[:, 0] < self.settings.user_share)

    def inside(self, shard: Shard) -> Bools:
        """Mark the events of the part, as far as lists are live."""
        inside: Bools = shard.parts == self.part
        if self.starts is None or self.live_hours is None or shard.times is None:
            return inside
        return inside & (shard.times < self.starts + 3600 * self.live_hours)

    def histories(self, shard: Shard) -> Ragged:
        """Give the events of each user that a model is shown, those of cold items too."""
        return shard.events.keep(self._roles(shard)[0])

    def dislikes(self, shard: Shard) -> Ragged:
        """Give the dislikes that stand when lists are made for the part. None of them may give a target away."""
        own = shard.dislikes
        if self.starts is None or own.times is None:
            own = own.without(shard.items.keep(shard.parts >= self.part)) if len(own.values) else own
        else:
            own = own.keep(own.times < self.starts)
        return standing(own, shard.events.keep(shard.parts < self.part))

    def cases(self, shard: Shard, room: int = 1) -> Iterator[Cases]:
        """Find a shard's histories and targets. A user's earlier targets never enter the history of later ones."""
        shown, asked = self._roles(shard)
        histories, targets = self._known(shard.events.keep(shown)), self._targets(shard, shown, asked)
        hidden = histories if self.exclude_seen else histories.tail(0)
        outside = UnseenItems(self._known(shard.items.keep(shard.parts <= self.part)), self.known_items)
        known, sample = shard.known_users, self.in_sample(shard)
        evaluated = sample[(histories.lengths[sample] > 0) & (targets.lengths[sample] > 0)]
        for rows in user_blocks(evaluated, histories, self.known_items, room):
            negatives = outside.draw(rows, fixed_uniform(shard.users[rows], self.part.value, self.settings.negatives))
            yield Cases(
                rows,
                shard.users[rows],
                known[rows],
                histories.take(rows),
                hidden.take(rows),
                self.known_items,
                targets.take(rows),
                negatives,
                np.minimum(outside.sizes[rows], 1),
                mixed=self.exclude_seen == "mostly",
            )

    def census(self, shard: Shard) -> Counter[tuple[str, str]]:
        """How many ``users`` and ``events`` of the sample fall under each heading. docs/evaluation.md lists them."""
        shown, asked = self._roles(shard)
        events, sample = shard.items, self.in_sample(shard)
        in_part, histories = events.count(self.inside(shard)), events.keep(shown)
        targets, active = self._targets(shard, shown, asked), in_part > 0
        no_history = active & (histories.lengths == 0)
        cold_history = active & ~no_history & (self._known(histories).lengths == 0)
        with_history = active & ~no_history & ~cold_history
        evaluated, questions = with_history & (targets.lengths > 0), events.count(asked)
        users = {"evaluated": evaluated, "new": evaluated & (events.count(shard.parts < self.part) == 0)}
        users |= {"inactive": ~active, "no_history": no_history, "cold_history": cold_history}
        users |= {"repeats": with_history & ~evaluated}
        taken = {"evaluated": evaluated * targets.lengths, "cold": evaluated * targets.count(self._cold(targets))}
        taken |= {"as_history": with_history * (in_part - questions), "no_history": no_history * in_part}
        taken |= {"cold_history": cold_history * in_part, "repeats": with_history * (questions - targets.lengths)}
        kinds = {"users": users, "events": taken}
        return Counter({(kind, why): int(each[sample].sum()) for kind in kinds for why, each in kinds[kind].items()})

    def _roles(self, shard: Shard) -> tuple[Bools, Bools]:
        """Which events the model is shown, and which it is asked for."""
        shown = shard.parts < (self.part if self.settings.validation_in_history else Part.VALIDATION)
        asked = self.inside(shard)
        own = shard.items.keep(asked)
        new = shard.items.count(shard.parts < self.part) == 0
        given = np.zeros_like(own.lengths)
        if self.settings.targets == "next":
            given = own.lengths - 1
        elif self.settings.new_users:
            given = new * first_halves(own.lengths)
        if not self.settings.new_users:
            given[new] = 0
        shown[np.flatnonzero(asked)[own.places < given[own.rows]]] = True
        return shown, asked & ~shown

    def _targets(self, shard: Shard, shown: Bools, asked: Bools) -> Ragged:
        """A model that may not repeat an item is not asked for it."""
        targets = shard.items.keep(asked).distinct()
        return targets.without(shard.items.keep(shown)) if self.exclude_seen is True else targets

    def _known(self, items: Ragged) -> Ragged:
        return items.keep(~self._cold(items)) if self.known_items < len(self.counts) else items

    def _cold(self, items: Ragged) -> Bools:
        return items.values >= self.known_items


def first_halves(lengths: Ints) -> Ints:
    """Give how many of their events newcomers show. At least one is left to be asked for."""
    return np.minimum((lengths + 1) // 2, lengths - 1)
