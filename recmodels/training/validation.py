"""The validation figures, for every value of the knob from one pass of scores."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import torch

from tailwise.recmodels.compute import group
from tailwise.recmodels.compute.errors import NotFiniteError
from tailwise.recmodels.data.dataset import Part, Shard, Shards
from tailwise.recmodels.data.ragged import Floats
from tailwise.recmodels.evaluation.accuracy import by_knob
from tailwise.recmodels.evaluation.bias import spearman
from tailwise.recmodels.evaluation.cases import Cases, Protocol
from tailwise.recmodels.evaluation.likes import judged_by_fold, smoothed_likes
from tailwise.recmodels.evaluation.rates import Rates
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.training.guard import SUMS, KnobFigures, knob_sums, surely_liked
from tailwise.recmodels.training.progress import Epoch

_MANY_TARGETS = 4
"""Per user. From here on, it is cheaper to look the targets up in a top list than to count the items above each."""


class Validation:
    """``guard`` is the share of the best undebiased plain accuracy that a weighted ``select`` may give up."""

    def __init__(self, protocol: Protocol, select: Selection, guard: float | None = None) -> None:
        self._protocol, self._select = protocol, select
        self._by_likes = protocol.traffic is not None and protocol.traffic.chooses
        if self._by_likes:
            self._select = replace(select, weighting="ipw")
        self._guard = None if self._select.weighting == "none" else guard
        self._cases: WeakKeyDictionary[Shard, list[Cases]] = WeakKeyDictionary()
        """Kept for as long as their shard is."""

    def sums(self, model: RankingModel, shards: Iterable[Shard]) -> Floats:
        """The weighted sum of the metric per knob, then the sum of weights. Workers add these before dividing."""
        selected, _, _, weight, _ = self._sums(model.ranker(), model.settings.knobs, shards)
        return np.append(selected, weight[0])

    def epoch(
        self,
        model: RankingModel,
        shards: Shards,
        number: int,
        loss: float | None,
        started: float,
        earlier: Sequence[Epoch] = (),
    ) -> Epoch:
        """Validate on all workers, each of which gets the same figures. ``earlier`` epochs set the guard's floor."""
        knobs, trained = model.settings.knobs, time.perf_counter()
        likes = Rates.empty(len(knobs))
        try:
            ranker = model.ranker()
            own = self._sums(ranker, knobs, group.own(shards))
            if self._by_likes:
                judged = judged_by_fold(model, Part.VALIDATION, ranker)
                likes = sum((smoothed_likes(self._protocol, each, judged, knobs) for each in group.own(shards)), likes)
        except NotFiniteError:  # the other workers are waiting for this one's sums, and must stop with it
            own = np.full((SUMS, len(knobs)), np.nan)
        sums = group.summed(torch.as_tensor(own, device=model.counts.device)).cpu().numpy()
        if np.isnan(sums).any():
            raise NotFiniteError(f"the model is not finite after the last step of epoch {number}")
        if self._by_likes:
            likes = Rates(group.summed(torch.as_tensor(likes.sums, device=model.counts.device)).cpu().numpy())
        gated = model.settings.learns and model.settings.knob
        correlation = spearman(ranker.items.gates.cpu().numpy(), model.popularity.count) if gated else None
        now, figures = time.perf_counter(), KnobFigures.of(sums, knobs)
        if by_likes := bool(likes.weights.any()):
            figures = figures or KnobFigures(knobs, *np.zeros((3, len(knobs))))  # the log may hold nothing out
        if figures is None:
            return Epoch(number, loss, None, knobs[0], [], now - started, now - trained, gate_correlation=correlation)
        floor = None
        if self._guard is not None:
            floor = max([(1 - self._guard) * figures.undebiased, *(epoch.floor or 0 for epoch in earlier)])
        if by_likes:
            listed = None if floor is None or len(knobs) == 1 else self._listed(ranker, knobs, group.own(shards))
            at = figures.best_liked(likes, floor, listed)
        else:
            at = figures.choice(floor)
        chooser = likes.values if by_likes else figures.selected
        return Epoch(
            number,
            loss,
            validation=float(chooser[at]),
            knob=knobs[at],
            by_knob=chooser.tolist(),
            seconds=now - started,
            validation_seconds=now - trained,
            plain=float(figures.plain[at]),
            standard_error=float(figures.errors[at]),
            floor=floor,
            gate_correlation=correlation,
            by_likes=by_likes,
            excused_by=figures.undebiased if at in surely_liked(likes, knobs) else None,
        )

    def _cases_of(self, shard: Shard) -> list[Cases]:
        if shard not in self._cases:
            self._cases[shard] = list(self._protocol.cases(shard))
        return self._cases[shard]

    def _listed(self, ranker: Ranker, knobs: Sequence[float], shards: Iterable[Shard]) -> Floats:
        """Count the distinct items in all workers' lists, at each knob."""
        listed = ranker.items.gates.new_zeros(len(knobs), len(ranker.items.gates))
        for cases in (cases for shard in shards for cases in self._cases_of(shard)):
            tops = ranker.tops(ranker.encode(cases.users, cases.histories), cases.hidden, self._select.k, knobs)
            for own, top in zip(listed, tops, strict=True):
                own[top.items.values] = 1
        return np.asarray((group.summed(listed) > 0).sum(1).cpu(), dtype=float)

    def _sums(self, ranker: Ranker, knobs: Sequence[float], shards: Iterable[Shard]) -> Floats:
        select, sums = self._select, np.zeros((SUMS, len(knobs)))
        for shard in shards:
            for cases in self._cases_of(shard):
                users, targets = ranker.encode(cases.users, cases.histories), cases.targets
                if select.candidates == "full" and users.direct is not None and targets.lengths.mean() > _MANY_TARGETS:
                    tops = ranker.tops(users, cases.hidden, select.k, knobs)
                    ranks = np.stack([cases.ranks_in(top.items) for top in tops])
                else:
                    ranks = cases.ranks(ranker, users, select.candidates, knobs, select.k)
                weights = self._protocol.weights(targets.values, select.weighting)
                plain, _ = by_knob(ranks, targets, np.ones_like(weights), select.metric, select.k)
                sums += knob_sums(*by_knob(ranks, targets, weights, select.metric, select.k), plain, knobs)
        return sums
