"""A shop of many markets, each with its own users, items and trend, and the default model fitted to it."""

from dataclasses import replace

import numpy as np

from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.fitting.two_stage import TwoStageFit
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.ranking.two_stage import TwoStage
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings
from tests.recmodels import toys

MARKETS, EACH, USERS, LENGTH = 60, 100, 9000, 12
SIZE = MARKETS * EACH


def markets():
    """Users keep to one market. In its last third, five items of each take off. Item n is of market n % MARKETS."""
    rng = np.random.default_rng(0)
    times = np.sort(rng.integers(10**7, size=(USERS, LENGTH)), axis=1)
    places = np.where((times > 7e6) & (rng.random(times.shape) < 0.5), rng.integers(5, size=times.shape), 0)
    places = np.where(places > 0, places, rng.integers(5, EACH, size=times.shape))
    items = places * MARKETS + np.arange(USERS)[:, None] % MARKETS
    return Ragged(items.ravel(), LENGTH * np.arange(USERS + 1), times.ravel())


def fitted(settings, device="cpu"):
    events = markets()
    parts = np.searchsorted([8e6, 9e6], events.times).reshape(USERS, LENGTH)
    whole = replace(toys.shard(events.values.reshape(USERS, LENGTH).tolist(), parts.tolist()), times=events.times)
    shards = [whole.take(rows) for rows in np.array_split(np.arange(USERS), 9)]
    popularity = toys.popularity(np.bincount(whole.train.values, minlength=SIZE))
    model = TwoStage(ModelSettings(), 0, popularity).to(device)
    TwoStageFit(settings, TrainSettings(), 0).fit(model, popularity, shards, np.arange(SIZE), toys.protocol(items=SIZE))
    return model, whole


def share_of_hot(model, whole):
    """How many of the top threes' places go to the items that have taken off in their user's own market."""
    histories, ranker = whole.train.take(np.arange(USERS - 300, USERS)), Ranker(model)
    lists = ranker.top(ranker.encode(np.full(300, -1), histories), histories, 3, 0.0).items
    return np.mean((lists.values < 5 * MARKETS) & (lists.values % MARKETS == lists.rows % MARKETS))
