from collections import Counter
from dataclasses import replace

import pytest

from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.training.trainer import Trainer
from tests.recmodels import toys

RECENT = 7
SHARDS = [replace(shard, times=shard.items.places) for shard in toys.tastes()]
"""An event's time is its place in its history."""
EVENTS = {
    (user, item): time
    for shard in SHARDS
    for user, item, time in zip(shard.users[shard.train.rows], shard.train.values, shard.train.times, strict=True)
}


def learned(backbone, share, epoch, workers=1):
    """The (user, item) targets of an epoch."""
    settings = TrainSettings(warm_start=True, replay=share, batch_size=16, shuffle_shards=2)
    model = toys.model(backbone=backbone, method="none", max_len=3)
    stream = Trainer(model, SHARDS, toys.protocol(), settings, 0, RECENT).stream
    found = Counter()
    for rank in range(workers):
        for batch in replace(stream, rank=rank, workers=workers).epoch(epoch, toys.CPU):
            live = batch.live > 0
            found.update(zip(batch.users[live].tolist(), batch.items[batch.candidates[live, 0]].tolist(), strict=True))
    assert max(found.values()) == 1
    return set(found)


@pytest.mark.parametrize("backbone", ["mf", "sasrec"])
def test_an_epoch_has_all_recent_events_and_a_fresh_share_of_the_others(backbone):
    new, everything = learned(backbone, 0, 1), learned(backbone, None, 1)
    assert {pair for pair, time in EVENTS.items() if time >= RECENT} <= new
    assert min(EVENTS[pair] for pair in new) == RECENT - 2 * (backbone == "sasrec")  # with the rest of their windows
    first, second = (learned(backbone, 0.25, epoch) for epoch in (1, 2))
    assert new < first & second < first
    assert len(first - new) / len(everything - new) == pytest.approx(0.25, abs=0.04)
    assert learned(backbone, 1, 1) == everything
    assert learned(backbone, 0.25, 1, workers=3) == first


def test_a_replay_needs_a_warm_start():
    with pytest.raises(ValueError, match="set warm_start too"):
        TrainSettings(replay=0.1)
