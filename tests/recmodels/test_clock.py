"""No wrong clock and no single user sets the present, or what sells now."""

import numpy as np
import pytest

from tailwise.recmodels.data.clock import DAY, horizon, present
from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.ragged import Ragged, offsets_of
from tailwise.recmodels.retrieval.past import Past
from tailwise.recmodels.retrieval.trend import SCALES, Trend
from tailwise.recmodels.sources.interactions import Interactions
from tailwise.recmodels.sources.trend import trend
from tests.recmodels import toys

END, ITEMS = 100 * DAY, 120
HOT = set(range(90, 100))
"""Each ten days have ten items of their own, and these are the last."""


def log(users=0, events=0, ahead=0.0):
    """Add users who each take the items from 100 on so often, at a time after the end."""
    rng = np.random.default_rng(0)
    times = np.sort(rng.integers(END, size=(400, 20)), 1).ravel()
    items = times // (10 * DAY) * 10 + rng.integers(10, size=len(times))
    others = np.tile(np.arange(events), users)
    lengths = np.append(np.full(400, 20), np.full(users, events)).astype(np.int64)
    return Ragged(
        np.append(items, 100 + others % 5), offsets_of(lengths), np.append(times, END + int(ahead * DAY) + others)
    )


SPOILT = [(1, 120, 300), (1, 120, 20), (12, 30, 300), (1, 3000, 0)]


@pytest.mark.parametrize("others", SPOILT)
def test_the_present_stays_at_the_logs_end(others):
    assert END - DAY < present(log(*others)) <= END


def test_a_clean_log_has_no_strays_and_a_log_that_goes_on_after_a_pause_moves_on():
    assert horizon(log()) > END
    assert present(log(60, 5, 30)) > END + 29 * DAY


@pytest.mark.parametrize("others", SPOILT)
def test_a_named_models_trend_is_that_of_the_crowd(others):
    events = log(*others)
    shard = Shard(np.arange(len(events)), events, np.zeros(len(events.values), np.int64), events.times)
    assert set(trend(Interactions([shard], ITEMS), 3).topk(10).indices.tolist()) == HOT


@pytest.mark.parametrize("others", SPOILT)
def test_the_default_models_trend_is_that_of_the_crowd_at_every_short_scale(others):
    past = Past(log(*others), ITEMS, 0.1, np.arange(0))
    (source := Trend(toys.popularity(past.counts))).fit(past)
    for scale in range(2, SCALES):
        assert set(source.table[:, scale].topk(5).indices.tolist()) <= HOT, scale
