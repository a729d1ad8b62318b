"""Validation after an epoch: the figures at every value of the knob, and the choice among them."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import torch

from tailwise.recmodels.compute import group
from tailwise.recmodels.compute.errors import NotFiniteError
from tailwise.recmodels.data.dataset import Part, Shard, Shards
from tailwise.recmodels.evaluation.bias import spearman
from tailwise.recmodels.evaluation.cases import Cases, HeldOut
from tailwise.recmodels.evaluation.intervals import Estimate
from tailwise.recmodels.evaluation.likes import judged_by_fold
from tailwise.recmodels.evaluation.measure import Measurement, measure
from tailwise.recmodels.evaluation.subjects import Scored
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.selection.select import LEAST_COVERAGE, Aim, Guard, select
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.training.progress import Epoch


class Validation:
    """Measures a model on the validation part, and chooses its knob.

    ``guard`` is the share of the best undebiased plain accuracy that a weighted ``select`` may give up.
    """

    def __init__(self, held_out: HeldOut, select: Selection, guard: float | None = None) -> None:
        self._held_out = held_out
        self._by_likes = held_out.traffic is not None and held_out.traffic.chooses
        self._select = replace(select, weighting="ipw") if self._by_likes else select
        self._guard = None if self._select.weighting == "none" else guard
        self._cases: WeakKeyDictionary[Shard, list[Cases]] = WeakKeyDictionary()
        """Kept for as long as their shard is."""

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
        knobs, trained, device = model.settings.knobs, time.perf_counter(), model.counts.device
        found = None
        with suppress(NotFiniteError):  # the other workers are waiting for this one, and must stop with it
            ranker = model.ranker()
            found = self._measure(model, ranker, shards)
        if group.summed(torch.tensor(int(found is None), device=device)) or found is None:
            raise NotFiniteError(f"the model is not finite after the last step of epoch {number}")
        _add_over_workers(found, device)
        gated = model.settings.learns and model.settings.knob
        correlation = spearman(ranker.costs.cpu().numpy(), model.popularity.count) if gated else None
        now = time.perf_counter()
        epoch = Epoch(number, loss, None, knobs[0], [], now - started, now - trained, gate_correlation=correlation)

        likes = found.likes if found.likes and found.likes.weights.any() else None
        if not found.has_cases and not likes:
            return epoch
        return choose_knob(
            epoch,
            knobs,
            selected=found.accuracy[self._select.weighting].estimates(),
            plain=found.accuracy["none"].estimates(),
            loss=self._guard,
            least=max((each.floor or 0.0 for each in earlier), default=0.0),
            likes=likes.estimates() if likes else (),
            listed=np.count_nonzero(found.exposure, axis=1).tolist(),
        )

    def _measure(self, model: RankingModel, ranker: Ranker, shards: Shards) -> Measurement:
        """Measure this worker's shards. Only a choice by likes looks at which items the lists hold."""
        knobs, judged = model.settings.knobs, judged_by_fold(model, Part.VALIDATION, ranker) if self._by_likes else ()
        subject = Scored(ranker, knobs, judged, exact_ties=False)
        exposure = self._by_likes and self._guard is not None and len(knobs) > 1
        return measure(
            subject, self._held_out, group.own(shards), self._select, exposure=exposure, cases_of=self._cases_of
        )

    def _cases_of(self, shard: Shard) -> list[Cases]:
        if shard not in self._cases:
            self._cases[shard] = list(self._held_out.cases(shard))
        return self._cases[shard]


def _add_over_workers(found: Measurement, device: torch.device) -> None:
    arrays = [found.exposure, *(means.sums for means in (*found.accuracy.values(), found.likes) if means)]
    for array in arrays if group.size() > 1 else ():
        if array.size:
            array[...] = group.summed(torch.as_tensor(array, device=device)).cpu().numpy()


def choose_knob(
    epoch: Epoch,
    knobs: Sequence[float],
    selected: Sequence[Estimate],
    plain: Sequence[Estimate],
    loss: float | None,
    least: float = 0.0,
    likes: Sequence[Estimate] = (),
    listed: Sequence[int] = (),
) -> Epoch:
    """Give the epoch the best ``selected`` knob of those that keep plain accuracy, or else the least debiasing.

    Plain accuracy may lie a share ``loss`` below the undebiased figure, and not under ``least``. None is no guard.

    With ``likes``, the best-liked knob wins, and one that is liked significantly more than no debiasing is free of the
    guard. ``listed`` says how many distinct items each knob's lists hold, as narrow lists are not chosen.
    """
    by_strength = sorted(range(len(knobs)), key=lambda at: abs(knobs[at]))
    base, aim = by_strength[0], Aim(selected.__getitem__)

    def liked_more(at: int) -> bool:
        return bool(likes) and likes[at].exceeds(likes[base])

    guard = Guard[int](plain.__getitem__, plain[base], loss or 0.0, errors=1, least=least, along_knob=True)
    if likes:
        aim = Aim(likes.__getitem__, tie_break=lambda at: selected[at].value)
        guard = replace(guard, lifted=liked_more, requires=lambda at: listed[at] >= LEAST_COVERAGE * listed[base])
    best = select(range(len(knobs)), aim) if loss is None else select(by_strength, aim, guard)
    at, by_knob = base if best is None else best, [each.value for each in likes or selected]
    return replace(
        epoch,
        knob=knobs[at],
        validation=by_knob[at],
        by_knob=by_knob,
        plain=plain[at].value,
        standard_error=(plain[at] - plain[base]).error,
        floor=None if loss is None else guard.floor,
        by_likes=bool(likes),
        excused_by=plain[base].value if liked_more(at) else None,
    )
