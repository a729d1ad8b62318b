"""How far a two-stage model's lists are spread: as far as neither discoveries nor repeats lose more than the guard."""

import time
from dataclasses import replace

import numpy as np

from tailwise.recmodels.data.dataset import Shards
from tailwise.recmodels.evaluation.cases import HeldOut
from tailwise.recmodels.evaluation.intervals import Means
from tailwise.recmodels.evaluation.jobs import measure_jobs
from tailwise.recmodels.evaluation.subjects import Scored
from tailwise.recmodels.fitting.account import Spreading
from tailwise.recmodels.fitting.cuts import newcomer_weight
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.selection.select import Aim, Guard, select
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.training.progress import Epoch

_USERS = 6000
"""About so many validation users judge."""


def judges_of(held_out: HeldOut, shards: Shards, train: TrainSettings) -> tuple[HeldOut, float]:
    """Give a large enough sample of a part's users, and the weight of those who are new in it."""
    active = np.zeros(2)
    for shard in shards:
        asked = shard.items.count(held_out.inside(shard)) > 0
        active += np.bincount(shard.known_users[asked] < 0, minlength=2)
    share = min(1, _USERS / max(active.sum(), 1), train.validation_share)
    return held_out.sampled(share), newcomer_weight(*(share * active))


def spread(
    model: RankingModel, shards: Shards, held_out: HeldOut, train: TrainSettings, started: float
) -> tuple[Epoch, Spreading | None]:
    """Choose the knob with the lowest Gini that the guards allow, or with an unweighted ``select`` the most accurate.

    Nor may a job fall below its simple rival, if it is above that with no spreading.
    """
    knobs, (held_out, newcomer) = sorted(model.settings.knobs, key=abs), judges_of(held_out, shards, train)
    found = measure_jobs(Scored(model.ranker(), knobs), held_out, shards, newcomer)
    epoch = Epoch(1, None, None, knobs[0], [], time.perf_counter() - started)
    if not found.lists.weights[0]:
        return epoch, None

    def guard(means: Means) -> Guard[int]:
        rival = means[len(knobs)].value if len(means.weights) > len(knobs) else 0.0
        loss, least = 1.0 if train.guard is None else train.guard, rival if rival < means[0].value else 0.0
        return Guard(means.__getitem__, means[0], loss, errors=1, least=least * (loss < 1), along_knob=True)

    allowed = list(range(len(knobs)))
    for means in (found.discoveries, found.repeats, found.lists):
        allowed = guard(means).allowed(allowed)
    ginis = [held_out.bias(exposure).get("gini", 0.0) for exposure in found.exposure]
    at = select(allowed, Aim(lambda at: found.lists[at] if train.select.weighting == "none" else -ginis[at])) or 0
    jobs = {"discoveries": found.discoveries, "repeats": found.repeats}
    account = Spreading(
        changes={job: own[at].value / own[0].value - 1 for job, own in jobs.items() if own[0].value},
        items=[int(np.count_nonzero(found.exposure[each])) for each in (0, at)],
        gini=[ginis[0], ginis[at]],
    )
    by_knob = [found.lists[knobs.index(knob)].value for knob in model.settings.knobs]
    chosen = found.lists[at].value
    return replace(epoch, knob=knobs[at], validation=chosen, plain=chosen, by_knob=by_knob), account
