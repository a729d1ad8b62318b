"""Training the sources with DCR and IID, within a budget of work. From one cut to the next, training goes on."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.data.dataset import Popularity, Shard
from tailwise.recmodels.data.ragged import Ints, Ragged
from tailwise.recmodels.data.sampling import fixed_uniform
from tailwise.recmodels.evaluation.cases import HeldOut
from tailwise.recmodels.retrieval.past import Past
from tailwise.recmodels.retrieval.vectors import ITEM_TABLE, Sequential
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.settings.two_stage import TwoStageSettings
from tailwise.recmodels.training.trainer import Trainer, seeded_model

T = TypeVar("T")

FEWEST_EVENTS = 5000
"""With fewer events that follow another of their user's, there is too little to learn a sequence from."""
_WORK_PER_MINUTE = 3_000_000
"""Events that each model is shown, over all cuts, in a minute of two cores."""
_MINUTES, _PER_EVENTS = 0.5, 100_000
"""The default budget, which grows with the root of the events."""
_FIRST_SHARE = 0.55
"""Of the work, for the first cut. The later cuts and the fits that follow them share the rest."""
_FEWEST_EPOCHS, _MOST_EPOCHS = 5, 30
"""At the first cut. The sample is as small as it must be for the fewest."""
_TAIL = 201
"""Of a user's events, in a sample."""
_POSITIONS, _RATE = 2000, 0.008
_SETTLING = 0.4
"""The share of that rate in the first cut's last epoch, and at later cuts."""


class SequentialTraining:
    """Trains one sequential source at each cut in turn."""

    def __init__(
        self, settings: TwoStageSettings, train: TrainSettings, seed: int, held_out: HeldOut, cuts: int
    ) -> None:
        self._settings, self._train, self._seed, self._held_out = settings, train, seed, held_out
        self._later_share = min((1 - _FIRST_SHARE) / (cuts + 2), _FIRST_SHARE / _FEWEST_EPOCHS)
        self._weights: dict[str, Tensor] = {}
        self._items, self._epochs = np.arange(0), 0

    def fit(self, source: Sequential, past: Past, popularity: Popularity, items: Ints) -> None:
        """Train a source's head on the past. ``items`` name its items in the same way at every cut."""
        (sample, epochs), device = self._plan(past), source.shares.device
        counts = np.bincount(sample.values, minlength=past.size).astype(float) if len(sample) else past.counts
        model = seeded_model(source.settings, 1, popularity.at(counts), self._seed).to(device)
        self._go_on(dict(model.head.named_parameters()), items)
        if len(sample):
            windows = np.minimum(sample.lengths - 1, source.settings.max_len).mean()
            size = round(min(_POSITIONS, len(sample.values) / 20) / windows) + 1
            train = replace(self._train, batch_size=self._own("batch_size", size))
            whole = Ragged(sample.values, sample.offsets)
            shard = Shard(np.zeros(len(sample), np.int64), whole, np.zeros_like(sample.values), worth=sample.worth)
            trainer = Trainer(model, [shard], self._held_out, train, self._seed)
            for number in range(epochs):
                self._epochs += 1
                torch.manual_seed(int(np.random.SeedSequence([self._seed, self._epochs]).generate_state(1)[0]))
                settling = self._weights or number == epochs - 1
                trainer.optimiser.learning_rate = self._own("learning_rate", _RATE) * (_SETTLING if settling else 1)
                trainer.train(trainer.stream.epoch(self._epochs, device))
        self._weights, self._items = {name: own.detach() for name, own in model.head.named_parameters()}, items
        source.head.load_state_dict(model.head.state_dict())

    def _plan(self, past: Past) -> tuple[Ragged, int]:
        """Give the histories to learn from, which are those of the users who were active last, and the epochs."""
        settings = self._settings
        minutes = settings.minutes or _MINUTES * np.sqrt(np.clip(past.counts.sum() / _PER_EVENTS, 1, 10))
        first = _FIRST_SHARE * minutes * _WORK_PER_MINUTE
        work = first * (self._later_share / _FIRST_SHARE if self._weights else 1)
        most = min(first / _FEWEST_EPOCHS, work, settings.sample_events)
        sample = past.picked(lambda block: _latest(block.events, most), lambda own: _latest(Ragged.concat(own), most))
        longest = min(_MOST_EPOCHS, self._train.epochs) * work / first
        return sample, max(1, round(min(work / max(len(sample.values), 1), longest)))

    def _own(self, key: str, ours: T) -> T:
        """Give the user's value of a ``train`` key, or else ours."""
        given: T = getattr(self._train, key)
        return ours if given == getattr(TrainSettings, key) else given

    @torch.no_grad()
    def _go_on(self, parameters: dict[str, torch.nn.Parameter], items: Ints) -> None:
        for name, weights in self._weights.items():
            if name == ITEM_TABLE:
                _, ours, theirs = np.intersect1d(items, self._items, return_indices=True)
                parameters[name][ours] = weights[theirs]
            else:
                parameters[name].copy_(weights)


def _latest(events: Ragged, most: float) -> Ragged:
    """Keep about so many events, of the users with a sequence who were active last."""
    rows = np.flatnonzero(events.lengths > 1)
    if events.lengths[rows].sum() > most:
        events = events.tail(_TAIL)
        idle = fixed_uniform(rows, 3, 1)[:, 0]
        idle = idle if events.times is None else idle - events.times[events.offsets[rows + 1] - 1]
        rows = rows[np.argsort(idle, kind="stable")]
        rows = np.sort(rows[np.cumsum(events.lengths[rows]) - events.lengths[rows] < most])
    return events.take(rows)
