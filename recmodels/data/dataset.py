"""What models read of a dataset: shards of sequences, and a few numbers per item."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from tailwise.recmodels.data.ragged import Floats, Ints, Ragged


class Part(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


@dataclass(frozen=True, eq=False)
class Shard:
    """Some users with all their events, oldest first."""

    users: Ints
    items: Ragged
    parts: Ints
    """The ``Part`` of each of ``items.values``."""
    times: Ints | None = None
    """Likewise their Unix times in seconds, if the log has any."""

    @cached_property
    def train(self) -> Ragged:
        return self.items.keep(self.parts == Part.TRAIN)

    @property
    def train_times(self) -> Ints | None:
        return None if self.times is None else self.times[self.parts == Part.TRAIN]

    @property
    def known_users(self) -> Ints:
        """``users``, with -1 for those whom training never met."""
        return np.where(self.train.lengths > 0, self.users, -1)


Shards = Sequence[Shard]
"""May load a shard only when it is asked for."""


@dataclass(frozen=True)
class Popularity:
    """All that a model may know of popularity. One value per item, from training events only."""

    count: Floats
    positive: Floats
    """θ⁺ of DCR Eq. 25."""
    negative: Floats
    """θ⁻ of DCR Eq. 25."""
    ips: Floats
    ips_c: Floats
    ips_cn: Floats
