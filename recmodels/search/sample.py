"""The users on whom a search runs: all of a small log, and a random share of a large one."""

from dataclasses import dataclass, replace

import numpy as np

from tailwise.recmodels.data.dataset import Part, Popularity, Shard, Shards, cold_last
from tailwise.recmodels.data.sampling import fixed_uniform
from tailwise.recmodels.evaluation.cases import HeldOut


@dataclass(frozen=True)
class Sample:
    """The part of a log on which a search runs. Items are numbered anew, since fewer users know fewer of them."""

    shards: list[Shard]
    popularity: Popularity
    held_out: HeldOut
    """Of validation."""
    whole_catalogue: int
    """How many items the chosen model will have to hold."""

    @classmethod
    def of(cls, shards: Shards, popularity: Popularity, held_out: HeldOut, most_events: int) -> "Sample":
        """Shards hold users in the order of a hash, so the first few are a random sample, and only they are read."""
        taken, left = [], most_events
        for shard in shards:
            share = left / max(len(shard.parts), 1)
            taken.append(shard.take(np.flatnonzero(fixed_uniform(shard.users, 3, 2)[:, 1] < share)))
            if (left := left - len(shard.parts)) <= 0:
                break
        size = len(held_out.counts)
        items = np.concatenate([shard.items.values for shard in taken])
        parts = np.concatenate([shard.parts for shard in taken])
        counts, so_far = (np.bincount(items[parts <= part], minlength=size) for part in (Part.TRAIN, Part.VALIDATION))
        order, known = cold_last(counts), int(np.count_nonzero(counts))
        training_counts = counts[order[:known]].astype(float)
        return cls(
            [shard.renumbered(np.argsort(order)) for shard in taken],
            replace(popularity.take(order[:known]), count=training_counts),
            replace(held_out, counts=so_far[order].astype(float), training_counts=training_counts),
            len(popularity.count),
        )

    @property
    def events(self) -> int:
        return sum(len(shard.parts) for shard in self.shards)

    @property
    def items(self) -> int:
        return len(self.popularity.count)
