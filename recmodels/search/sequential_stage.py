"""The second stage of a search: sequential models race, and the worse half stops at each round."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from tailwise.recmodels.compute.errors import NotFiniteError
from tailwise.recmodels.search.account import Trial
from tailwise.recmodels.search.candidates import Contender, Deadline
from tailwise.recmodels.search.panel import Panel
from tailwise.recmodels.search.sample import Sample
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.settings.methods import DCRSettings
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.training.trainer import Trainer, seeded_model

_ROUNDS = (0.35, 0.4, 1.0)
"""Each round's share of the time that is left."""
_POSITIONS = 2000
"""In a batch, about."""
_PATIENCE = 8
_SASREC = ModelSettings(
    method="none", loss="sampled_softmax", sampler="mixed", matching="cosine", temperature=0.1, width=64, dropout=0.3
)


def sequential_stage(
    sample: Sample, panel: Panel, train: TrainSettings, deadline: Deadline, seed: int
) -> Iterator[tuple[Trial, Contender | None]]:
    """Race the models under the user's ``train`` settings. Give each trial, and with the winner's its candidate."""
    lengths = np.concatenate([shard.train.lengths for shard in sample.shards])
    if not (lengths > 1).any():
        yield Trial(name="sequential models", ndcg=None, note="no user has two training events"), None
        return
    per_window = np.minimum(lengths[lengths > 1] - 1, _SASREC.max_len).mean()
    ours = {"learning_rate": 0.005, "batch_size": round(_POSITIONS / per_window), "patience": _PATIENCE}
    ours |= {"select": Selection(weighting="none")}
    train = replace(
        train, **{key: own for key, own in ours.items() if getattr(train, key) == getattr(TrainSettings, key)}
    )
    models = [
        _SASREC,
        replace(_SASREC, backbone="hstu", time_gaps=all(shard.times is not None for shard in sample.shards)),
        replace(_SASREC, method="iid"),
        ModelSettings(method="dcr", width=64, dcr=DCRSettings(gamma=0.05, c=(0.0,))),  # which stalls under a softmax
    ]
    everyone = racing = [_Runner(model, train, sample, panel, seed) for model in models]
    for share in _ROUNDS:
        end = deadline.share(share)
        for number, runner in enumerate(racing):
            runner.run(end.share(1 / (len(racing) - number)), deadline)
        racing = sorted(racing, key=lambda runner: -runner.best)[: max(1, len(racing) // 2)]
    for runner in everyone:
        yield runner.trial(), runner.candidate() if runner is racing[0] else None


class _Runner:
    def __init__(self, model: ModelSettings, train: TrainSettings, sample: Sample, panel: Panel, seed: int) -> None:
        self._model = seeded_model(model, 1, sample.popularity, seed).to(panel.device)
        self._trainer = Trainer(self._model, sample.shards, sample.held_out, train, seed)
        self._panel, self._train = panel, train
        self._weights: dict[str, Tensor] = {}
        self.best, self._best_epoch, self._epochs, self._stale = -1.0, 0, 0, 0
        self._look_seconds, self._diverged = 0.0, False

    def run(self, turn: Deadline, deadline: Deadline) -> None:
        """Whole epochs until its turn is over. An epoch that the ``deadline`` cuts short counts for nothing."""
        looked = time.monotonic()
        while turn.left and not self._finished:
            self._epochs += 1
            batches = self._trainer.stream.epoch(self._epochs, self._panel.device)
            try:
                self._trainer.train(takewhile(lambda _: deadline.left, batches))
                if not deadline.left:
                    return
                if time.monotonic() - looked > 2 * self._look_seconds or not turn.left or self._finished:
                    self._look()
                    looked = time.monotonic()
            except NotFiniteError:
                self._diverged = True

    def trial(self) -> Trial:
        name = self._model.settings.title.removesuffix("/none")
        if not self._weights:
            return Trial(
                name=name, ndcg=None, note="its loss was not finite" if self._diverged else "no time for an epoch"
            )
        return Trial(name=name, ndcg=self.best, note=f"epoch {self._best_epoch} of {self._epochs}")

    def candidate(self) -> Contender | None:
        if not self._weights:
            return None
        self._model.load_state_dict(self._weights)
        source = self._panel.finished(self._model.ranker())
        return Contender(self._model.settings, source, replace(self._train, epochs=self._best_epoch))

    @property
    def _finished(self) -> bool:
        return self._diverged or self._epochs >= self._train.epochs or self._stale >= self._train.patience

    @torch.no_grad()
    def _look(self) -> None:
        started = time.monotonic()
        ndcg = self._panel.outcomes(self._model.ranker())[0].ndcg.value
        self._stale += 1
        if ndcg > self.best:
            self.best, self._best_epoch, self._stale = ndcg, self._epochs, 0
            self._weights = {name: value.clone() for name, value in self._model.state_dict().items()}
        self._look_seconds = time.monotonic() - started
