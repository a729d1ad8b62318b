"""How far a two-stage model's lists are spread: as far as discoveries, repeats and likes keep to the guard."""

import time
from dataclasses import replace

import numpy as np

from tailwise.recmodels.data.dataset import Shards
from tailwise.recmodels.data.query import JOBS, K
from tailwise.recmodels.evaluation.cases import HeldOut
from tailwise.recmodels.evaluation.hits import hit_metrics
from tailwise.recmodels.evaluation.intervals import z_score
from tailwise.recmodels.evaluation.jobs import Jobs, measure_jobs
from tailwise.recmodels.evaluation.subjects import Scored
from tailwise.recmodels.fitting.account import Spreading
from tailwise.recmodels.fitting.cuts import newcomer_weight
from tailwise.recmodels.fitting.like_rates import LikeRates
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.selection.select import Aim, Guard, select
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.training.progress import Epoch

_USERS = 6000
"""About so many validation users judge."""
_MOST_LONE_HITS = 0.25
"""Where more of a sample's hits are their item's only one, its items hit count little but its hits. Among all users
many of those items would be hit again, so the sample would choose too weak a knob."""


def judges_of(held_out: HeldOut, shards: Shards, train: TrainSettings) -> tuple[HeldOut, float]:
    """Give a large enough sample of a part's users, and the weight of those who are new in it."""
    active = np.zeros(2)
    for shard in shards:
        asked = shard.items.count(held_out.inside(shard)) > 0
        active += np.bincount(shard.known_users[asked] < 0, minlength=2)
    share = min(1, _USERS / max(active.sum(), 1), train.validation_share)
    return held_out.sampled(share), newcomer_weight(*(share * active))


def spread(
    model: RankingModel,
    shards: Shards,
    share: float,
    held_out: HeldOut,
    likes: LikeRates | None,
    train: TrainSettings,
    started: float,
) -> tuple[Epoch, Spreading | None]:
    """Choose the knob at which most items get a hit, of those that the guards allow, and among equals by Gini.

    The shards hold this ``share`` of all users. If the judges are too few of those for the catalogue, the strongest
    allowed knob wins. So it does in a log of what was shown, where a hit tells more of the system that showed it.
    With an unweighted ``select``, the most accurate wins.
    """
    knobs, (held_out, newcomer) = sorted(model.settings.knobs, key=abs), judges_of(held_out, shards, train)
    sampled = share * held_out.settings.user_share < 1
    found = measure_jobs(Scored(model.ranker(), knobs), held_out, shards, newcomer)
    epoch = Epoch(1, None, None, knobs[0], [], time.perf_counter() - started)
    if not found.lists.weights[0]:
        return epoch, None
    curve = [_point(found, held_out, likes, at) | {"knob": knob} for at, knob in enumerate(knobs)]
    allowed = _allowed(found, held_out, likes, train.guard, model.settings.parts.reranker == "prices")
    aim = Aim[int](found.hits.items_hit, tie_break=lambda at: -curve[at]["gini"], errors=z_score())
    if train.select.weighting == "none":
        aim = Aim(found.lists.__getitem__)
    elif (likes and likes.of_shown) or (sampled and found.hits.lone_share() > _MOST_LONE_HITS):
        aim = Aim(float)
    at = select(allowed, aim) or 0
    before, after = curve[0], curve[at]
    account = Spreading(
        changes={job: after[job] / before[job] - 1 for job in JOBS if before.get(job)},
        items=[int(np.count_nonzero(found.exposure[each])) for each in (0, at)],
        gini=[before["gini"], after["gini"]],
        items_hit=[int(before["items_hit"]), int(after["items_hit"])],
        curve=curve,
    )
    if likes:
        account["likes"] = [before["likes"], after["likes"]]
    by_knob, chosen = [found.lists[knobs.index(knob)].value for knob in model.settings.knobs], after["accuracy"]
    return replace(epoch, knob=knobs[at], validation=chosen, plain=chosen, by_knob=by_knob), account


def _point(found: Jobs, held_out: HeldOut, likes: LikeRates | None, at: int) -> dict[str, float]:
    means = {"accuracy": found.lists, "discoveries": found.discoveries, "repeats": found.repeats}
    point = {name: own[at].value for name, own in means.items() if own.weights[at]}
    point |= hit_metrics(found.hits.counts[at], held_out.groups)
    point["gini"] = held_out.bias(found.exposure[at]).get("gini", 0.0)
    return point | ({"likes": likes.of_lists(found.exposure[at])} if likes else {})


def _allowed(found: Jobs, held_out: HeldOut, likes: LikeRates | None, loss: float | None, priced: bool) -> list[int]:
    """Give the places of the knobs at which each job, the lists and their like rate keep to the guard."""
    knobs, by_likes = len(found.expected), bool(likes and likes.of_shown)
    allowed = list(range(knobs))
    if loss is None or loss == 1:
        return allowed
    for means in (found.discoveries, found.repeats, found.lists):
        # No job may fall below its simple rival. Where likes are the better evidence, only a sure loss counts.
        rival = means[knobs].value if len(means.weights) > knobs and not by_likes else 0.0
        errors, least = -z_score() if by_likes else 1, rival if rival < means[0].value else 0.0
        allowed = Guard(means.__getitem__, means[0], loss, errors, least, along_knob=True).allowed(allowed)
    if priced and not by_likes:
        # One span's hits can flatter a knob, as on news. The model's own chances are a second opinion.
        allowed = Guard[int](lambda at: found.expected[at], found.expected[0], loss).allowed(allowed)
    if likes and allowed:
        rates = {at: likes.of_lists(found.exposure[at]) for at in allowed}
        bestsellers = float(likes.rates[np.argsort(-held_out.training_counts, kind="stable")[:K]].mean())
        least = min((1 - loss) * bestsellers, max(rates.values())) if by_likes else 0.0
        allowed = Guard(rates.__getitem__, rates[allowed[0]], loss, least=least).allowed(allowed)
    return allowed
