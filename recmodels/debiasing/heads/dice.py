"""DICE (Zheng et al. 2021): separate vectors for interest and conformity, told apart by who is more popular.

The distance correlation is taken over a sample of each worker's batch, and the sampler falls back to uniform when both
pools are too small.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tailwise.recmodels.backbones.tables import Rows
from tailwise.recmodels.backbones.tower import Tower
from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.batching.samplers import SamplerInput
from tailwise.recmodels.compute.layers import lookup
from tailwise.recmodels.compute.matching import matcher
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.ragged import Ints, Ragged
from tailwise.recmodels.data.sampling import UnseenItems
from tailwise.recmodels.debiasing.heads.base import Encoded, Learner
from tailwise.recmodels.settings.model import ModelSettings

_COMPARED_ROWS = 256
"""Distance correlation is quadratic in its rows, so it takes a sample of a batch."""


class DICE(Learner):
    """Ranks by the sum of the two matches."""

    views = 2
    counts: Tensor

    def __init__(self, settings: ModelSettings, users: int, popularity: Popularity) -> None:
        super().__init__(settings, users, popularity)
        self.settings = settings.dice
        self.interest_tower, self.conformity_tower = (Tower(settings, settings.user_table_width) for _ in range(2))
        self.match_interest, self.match_conformity = matcher(settings), matcher(settings)
        self.register_buffer("counts", torch.tensor(popularity.count).float(), persistent=False)

    def loss(self, batch: Batch, rows: Rows, weights: Tensor | None) -> Tensor:
        (v_int, v_con), (e_int, e_con) = rows.items.chunk(2, dim=1), _halves(rows.users)
        r_int, r_con = (
            self.interest_tower(v_int, e_int, batch.layout),
            self.conformity_tower(v_con, e_con, batch.layout),
        )

        def matches(batch: Batch) -> tuple[Tensor, Tensor]:
            return batch.scores(self.match_interest, r_int, v_int), batch.scores(self.match_conformity, r_con, v_con)

        s_int, s_con = matches(batch)
        click = self.rank_loss(s_int + s_con, batch, weights)
        if batch.shared is not None:  # the other two losses are about pairs, from the margin sampler
            s_int, s_con = matches(replace(batch, shared=None))
        lead_int, lead_con = s_int[:, :1] - s_int[:, 1:], s_con[:, :1] - s_con[:, 1:]
        counts = self.counts[batch.items[batch.candidates]]
        rarer = counts[:, :1] < counts[:, 1:]  # the positive won in spite of popularity
        causes = (rarer * F.softplus(-lead_int) + F.softplus(torch.where(rarer, lead_con, -lead_con))).mean(1)
        alike = distance_correlation(v_int, v_con) + distance_correlation(r_int, r_con)
        dice = self.settings
        return click + dice.weight * dice.decay ** (batch.epoch - 1) * causes + dice.discrepancy * alike

    def item_vectors(self) -> dict[str, Tensor]:
        return dict(zip(("interest", "conformity"), self.tables.whole().items.chunk(2, dim=1), strict=True))

    def encode_users(self, users: Tensor, histories: Ragged, items: Encoded) -> Encoded:
        (v_int, v_con), (e_int, e_con) = items.vectors.chunk(2, dim=1), _halves(self.tables.of_users(users))
        r_int = self.interest_tower.latest(v_int, e_int, users >= 0, histories)
        r_con = self.conformity_tower.latest(v_con, e_con, users >= 0, histories)
        return Encoded(torch.cat((r_int, r_con), dim=1), r_int.new_ones(len(users)))

    def match(self, users: Tensor, items: Tensor) -> Tensor:
        (r_int, r_con), (v_int, v_con) = users.chunk(2, dim=-1), items.chunk(2, dim=-1)
        return self.match_interest(r_int, v_int) + self.match_conformity(r_con, v_con)


def _halves(users: Tensor | None) -> tuple[Tensor | None, ...]:
    return (None, None) if users is None else users.chunk(2, dim=1)


def distance_correlation(x: Tensor, y: Tensor) -> Tensor:
    """Székely's measure: 0 for independent rows, 1 where ``y`` is ``x`` turned and scaled."""
    rows = torch.randperm(len(x), device=x.device)[:_COMPARED_ROWS]
    with torch.autocast(x.device.type, enabled=False):
        a, b = (_centred_distances(lookup(points, rows).float()) for points in (x, y))
        scale = ((a * a).mean() * (b * b).mean() + 1e-24).sqrt()
        return ((a * b).mean().clamp(min=0) / scale + 1e-12).sqrt()


def _centred_distances(points: Tensor) -> Tensor:
    products = points @ points.T
    squares = products.diagonal()
    distances = (squares[:, None] + squares - 2 * products).clamp(min=1e-10).sqrt()
    return distances - distances.mean(0) - distances.mean(1, keepdim=True) + distances.mean()


class MarginSampler:
    """PNSM: negatives that are clearly more popular than the positive, or less than half as popular.

    Items are renumbered by count, so that each pool is a range of a user's free items.
    """

    def __init__(self, source: SamplerInput) -> None:
        dice = source.settings.dice
        self._by_count, self._pool = np.argsort(source.counts, kind="stable"), dice.pool
        train, counts = source.train, source.counts
        self.outside = UnseenItems(Ragged(np.argsort(self._by_count)[train.values], train.offsets), len(counts))
        margin, rising = dice.margin * dice.decay ** (source.epoch - 1), counts[self._by_count]
        edges = np.searchsorted(rising, counts / 2), np.searchsorted(rising, counts + margin, side="right")
        self._edges = np.column_stack(edges)

    def draw(self, rows: Ints, positives: Ints, n: int, rng: np.random.Generator) -> Ints:
        """A fair coin picks the pool. One that is too small is passed over, and if both are, any item may come."""
        lower_stop, upper_start = np.hsplit(self.outside.free_below(rows, self._edges[positives]), 2)
        free = self.outside.sizes[rows, None]
        has_lower, has_upper = lower_stop >= self._pool, free - upper_start >= self._pool
        upper = has_upper & (~has_lower | (rng.random((len(rows), n)) < 0.5))
        start, stop = np.where(upper, upper_start, 0), np.where(upper | ~has_lower, free, lower_stop)
        return self._by_count[self.outside.nth(rows, start + (rng.random(start.shape) * (stop - start)).astype(int))]
