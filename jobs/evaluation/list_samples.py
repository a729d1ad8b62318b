"""Some users' lists by any of a lake's models, and how alike two models' lists are."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tailwise.jobs.serving.parts import LakePart
from tailwise.recmodels.data.attributes import indices_in
from tailwise.recmodels.data.clock import DAY, present, trusted_times
from tailwise.recmodels.data.ragged import Bools, Floats, Ragged

_USERS = 2000
_FEWEST_EVENTS = 500
"""What has sold of late is told from at least so many of a shard's events."""


@dataclass(frozen=True)
class ListSample:
    """The lists of a shard's first users."""

    users: Ragged
    """For each, the places of their items in ``item_ids``."""
    item_ids: pa.Array
    buyers: Floats
    """How many of the shard's users have taken each of those of late."""


@dataclass(frozen=True)
class Likeness:
    """One model's lists against another's."""

    overlap: float
    """The share of its slots whose item the other lists for the same user."""
    items: float
    sales: float
    """Its distinct items, and the mean recent buyers of a slot's item, each over the other's."""


def sample_of(part: LakePart, run_id: str, final: bool) -> ListSample:
    """List by a run's final fit, or else by the fit that test has measured. Nothing is drawn at random."""
    data = part.data.at(final=True) if final else part.data.at(fresh=True)
    part = LakePart(data, replace(part.listing, model_id=run_id), part.index)
    query, catalogue = replace(part.query, exploring=None), part.recommender.catalogue
    lists, events = part.recommender.lists(query.take(np.arange(min(len(query), _USERS)))).items, part.shard[0].events
    hours = data.config.train.live_hours
    taken = events.keep(_of_late(events, hours)).renumbered(part.loaded.numbers).distinct()
    listed, places = np.unique(lists.values, return_inverse=True)
    buyers = np.bincount(taken.values, minlength=len(catalogue))[listed].astype(float)
    return ListSample(Ragged(places, lists.offsets), catalogue.ids.take(listed), buyers)


def likeness(ours: ListSample, theirs: ListSample) -> Likeness:
    shared = ours.users.renumbered(indices_in(ours.item_ids, theirs.item_ids))
    same = len(shared.values) - len(shared.without(theirs.users).values)
    own, other = ((1 + each.buyers[each.users.values].sum()) / (1 + len(each.users.values)) for each in (ours, theirs))
    return Likeness(
        same / max(len(ours.users.values), 1), len(ours.item_ids) / max(len(theirs.item_ids), 1), own / other
    )


def _of_late(events: Ragged, live_hours: float | None) -> Bools:
    """Mark the events of the last live span or month, which are at most the newest tenth. Without times, all."""
    if events.times is None or len(events.times) <= _FEWEST_EVENTS:
        return np.full(len(events.values), True)
    times = trusted_times(events)
    ordered, start = np.sort(times), present(events) - (3600 * live_hours if live_hours else 30 * DAY)
    return np.asarray(times >= min(max(start, ordered[len(times) * 9 // 10]), ordered[-_FEWEST_EVENTS]))
