"""Batches from the shards that are in memory."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.batching.examples import Examples, MaskedItems, NextItems, SingleEvents
from tailwise.recmodels.batching.layout import Layout
from tailwise.recmodels.batching.samplers import SamplerInput, SharedNegatives, Uniform
from tailwise.recmodels.compute.devices import to_device
from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.ragged import Floats, Ints, Ragged
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.registry import BACKBONES, LOSSES, resolve


def examples_of(settings: ModelSettings) -> Examples:
    if not settings.sequential:
        return SingleEvents()
    if BACKBONES[settings.backbone].masked:
        return MaskedItems(settings.max_len, settings.windows == "all", settings.mask_share)
    return NextItems(settings.max_len, settings.windows == "all")


class Batcher:
    """Turns the examples of some shards into batches of tensors, with sampled negatives."""

    def __init__(self, shards: Sequence[Shard], settings: ModelSettings, counts: Floats, epoch: int) -> None:
        self._train = Ragged.concat([shard.train for shard in shards])
        self._users = np.concatenate([shard.users for shard in shards])
        self._times, worth = self._train.times, self._train.worth
        self._worth = None if worth is None or not len(worth) else (worth / worth.mean()).astype(np.float32)
        self._kind, self._epoch = examples_of(settings), epoch
        self.examples = self._kind.of(self._train)

        skipped = [shard.skipped for shard in shards if shard.skipped is not None]
        source = SamplerInput(settings, counts, self._train, epoch, Ragged.concat(skipped) if skipped else None)
        loss = LOSSES[settings.parts.loss]
        negatives = settings.negatives or loss.negatives
        self._own, self._own_negatives = resolve(settings.parts.sampler)(source), 1 if loss.shared else negatives
        self._shared: SharedNegatives | None = resolve(loss.shared)(source, negatives) if loss.shared else None
        self._deals = settings.parts.loss == "sampled_softmax" and type(self._own) is Uniform
        self._local = np.zeros(len(counts), dtype=np.int64)

    def batch(self, examples: Ints, rng: np.random.Generator, device: torch.device) -> Batch:
        """Make a batch. With no examples it counts for nothing, but its worker must still take the step."""
        at = self._kind.positions(self._train, examples if len(examples) else self.examples[:1], rng)
        positives = self._train.values[at.events]
        candidates = np.column_stack((positives, self._own.draw(at.rows, positives, self._own_negatives, rng)))
        shared, log_q = (self._shared.draw(rng), self._shared.log_q) if self._shared else (None, None)
        dealt = self._shared.dealt(candidates, rng) if self._shared and self._deals else None
        histories = at.histories
        items = self._number(candidates, shared, None if histories is None else histories.values)
        local = self._local
        layout = None
        if histories is not None:
            layout = Layout.of(replace(histories, values=local[histories.values]), device, at.masked)
        live = np.minimum(self._own.outside.sizes[at.rows], min(len(examples), 1))
        shares = self._own.shares(at.rows, self._own_negatives) if isinstance(self._own, Uniform) else None
        return Batch(
            items=to_device(items, device),
            users=to_device(self._users[at.rows], device),
            candidates=to_device(local[candidates], device),
            live=to_device(live.astype(np.float32), device),
            layout=layout,
            shared=None if shared is None else to_device(local[shared], device),
            log_q=None if log_q is None else to_device(log_q[items], device),
            times=None if self._times is None else to_device(self._times[at.events], device),
            epoch=self._epoch,
            shares=None if shares is None else to_device(shares.astype(np.float32), device),
            worth=None if self._worth is None else to_device(self._worth[at.events], device),
            dealt=None if dealt is None else to_device(local[dealt], device),
        )

    def _number(self, *touched: Ints | None) -> Ints:
        """The distinct items, rising, with each one's place among them left in ``_local``. Marking beats sorting."""
        marks = np.zeros(len(self._local), dtype=bool)
        for some in touched:
            if some is not None:
                marks[some] = True
        items = np.flatnonzero(marks)
        self._local[items] = np.arange(len(items))
        return items
