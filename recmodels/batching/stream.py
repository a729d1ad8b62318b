"""One worker's share of an epoch.

Each epoch lays the shards end to end in a fresh order and gives every worker an equal stretch of the examples. A
worker reads only the shards under its stretch, a few at a time, and cuts it into the same number of steps as every
other worker. So neither uneven shards nor having more workers than shards can leave one waiting.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from tailwise.recmodels.batching.batcher import Batcher
from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.batching.examples import Replay
from tailwise.recmodels.data.dataset import Shards
from tailwise.recmodels.data.ragged import Floats, Ints, offsets_of
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings


@dataclass(frozen=True)
class BatchStream:
    """The batches that one worker trains on, epoch by epoch."""

    shards: Shards
    sizes: Ints
    """Examples in each shard."""
    model: ModelSettings
    counts: Floats
    settings: TrainSettings
    seed: int
    rank: int = 0
    workers: int = 1
    own_shards: bool = False
    """Whether each worker keeps to the same shards in every epoch, as it holds their users' rows."""
    replay: Replay | None = None

    @property
    def steps(self) -> int:
        return -(-int(self.sizes.sum()) // self.settings.batch_size)

    def epoch(self, epoch: int, device: torch.device) -> Iterator[Batch]:
        """Exactly ``steps`` batches."""
        rng = np.random.default_rng([self.seed, epoch, 1 + self.rank])
        for shards, share, steps in self._windows(epoch):
            held = [self.shards[int(shard)] for shard in shards]
            batcher = Batcher(held, self.model, self.counts, epoch)
            chosen = batcher.examples
            if self.replay:  # two workers that divide a shard must draw alike from it
                draws = (np.random.default_rng([self.seed, epoch, 0, 1 + shard]) for shard in shards)
                chosen = chosen[np.concatenate([*map(self.replay.chosen, (shard.train for shard in held), draws)])]
            for examples in np.array_split(rng.permutation(chosen[share]), steps):
                yield batcher.batch(np.sort(examples), rng, device)

    def _windows(self, epoch: int) -> Iterator[tuple[Ints, slice, int]]:
        """Shards to hold together, this worker's slice of their examples, and the steps to cut it into."""
        order = np.random.default_rng([self.seed, epoch, 0]).permutation(np.flatnonzero(self.sizes))
        any_shard, order = order[:1], order[order % self.workers == self.rank] if self.own_shards else order
        edges = offsets_of(self.sizes[order])
        start, stop = (int(edges[-1]) * rank // self.workers for rank in (self.rank, self.rank + 1))
        start, stop = (0, int(edges[-1])) if self.own_shards else (start, stop)
        if start == stop:
            yield any_shard, slice(0), self.steps
            return
        first = int(np.searchsorted(edges, start, side="right")) - 1
        end = int(np.searchsorted(edges, stop, side="left"))
        last, steps_done = first, 0
        while last < end:
            last = min(last + self.settings.shuffle_shards, end)
            reached = min(int(edges[last]), stop)
            steps = self.steps * (reached - start) // (stop - start) - steps_done
            if steps:  # otherwise these shards hold less than a batch, and wait for the next ones
                yield order[first:last], slice(max(start - edges[first], 0), reached - edges[first]), steps
                first, steps_done = last, steps_done + steps
