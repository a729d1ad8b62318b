"""The validation figure, for every value of the knob from one pass of scores."""

import time
from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np
import torch

from tailwise.recmodels import group
from tailwise.recmodels.data.dataset import Shard, Shards
from tailwise.recmodels.data.ragged import Floats
from tailwise.recmodels.evaluation.accuracy import sums_by_knob
from tailwise.recmodels.evaluation.cases import Cases, Protocol
from tailwise.recmodels.evaluation.ranker import NotFiniteError
from tailwise.recmodels.model import Model
from tailwise.recmodels.settings import Selection
from tailwise.recmodels.training.progress import Epoch


class Validation:
    def __init__(self, protocol: Protocol, select: Selection) -> None:
        self._protocol, self._select = protocol, select
        self._cases: WeakKeyDictionary[Shard, list[Cases]] = WeakKeyDictionary()
        """Kept for as long as their shard is."""

    def sums(self, model: Model, shards: Iterable[Shard]) -> Floats:
        """The weighted sum of the metric per knob, then the sum of weights. Workers add these before dividing."""
        select, ranker, knobs = self._select, model.ranker(), len(model.settings.knobs)
        sums = np.zeros(knobs + 1)
        for shard in shards:
            if shard not in self._cases:
                self._cases[shard] = list(self._protocol.cases(shard))
            for cases in self._cases[shard]:
                users = ranker.encode(cases.users, cases.histories)
                ranks = cases.ranks(ranker, users, select.candidates, model.settings.knobs, select.k)
                weights = self._protocol.weights(cases.targets.values, select.weighting)
                sums += sums_by_knob(ranks, cases.targets, weights, select.metric, select.k)
        return sums

    def epoch(self, model: Model, shards: Shards, number: int, loss: float | None, started: float) -> Epoch:
        """Validate on all workers, each of which gets the same figures."""
        device, trained = model.counts.device, time.perf_counter()
        try:
            own = self.sums(model, group.own(shards))
        except NotFiniteError:  # the other workers are waiting for this one's sums, and must stop with it
            own = np.full(len(model.settings.knobs) + 1, np.nan)
        *sums, weight = group.summed(torch.as_tensor(own, device=device)).tolist()
        if np.isnan(weight):
            raise NotFiniteError(f"the model is not finite after the last step of epoch {number}")
        by_knob = [total / weight for total in sums] if weight else []
        knob = model.settings.knobs[int(np.argmax(by_knob)) if by_knob else 0]
        now = time.perf_counter()
        return Epoch(number, loss, max(by_knob, default=None), knob, by_knob, now - started, now - trained)
