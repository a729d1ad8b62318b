from collections import Counter

import numpy as np
import pytest
import torch

from tailwise.recmodels.batching.stream import BatchStream
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.data.sampling import UnseenItems, fixed_uniform
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings
from tests.recmodels import toys
from tests.recmodels.toys import CPU, lists


def test_ragged_operations():
    rows = Ragged.from_lists([[5, 1, 5], [], [2]])
    assert lists(rows.take(np.array([2, 0]))) == [[2], [5, 1, 5]]
    assert lists(rows.tail(2)) == [[1, 5], [], [2]]
    assert lists(rows.distinct()) == [[1, 5], [], [2]]
    assert lists(rows.without(Ragged.from_lists([[5], [2], [1]]))) == [[1], [], [2]]
    assert lists(Ragged.concat([rows, rows.tail(0)])) == [[5, 1, 5], [], [2], [], [], []]


def test_negatives_are_uniform_over_exactly_the_items_outside_the_history():
    outside = UnseenItems(Ragged.from_lists([[0, 3, 3, 9], [], [8, 1]]), 10)
    evenly = np.tile((np.arange(280) + 0.5) / 280, (3, 1))
    first, second, third = map(Counter, outside.draw(np.arange(3), evenly).tolist())
    assert first == dict.fromkeys([1, 2, 4, 5, 6, 7, 8], 40)
    assert second == dict.fromkeys(range(10), 28)
    assert third == dict.fromkeys([0, 2, 3, 4, 5, 6, 7, 9], 35)


def test_a_user_who_has_seen_the_whole_catalogue_ends_sampling_and_does_not_count():
    batch = toys.batch([list(range(10)), [1, 2]], 10, backbone="mf", negatives=3)
    assert batch.live.tolist() == [0] * 10 + [1] * 2
    assert batch.items.max() < 10


def test_negatives_avoid_the_whole_history_and_not_only_the_window():
    batch = toys.batch([list(range(9))], 10, max_len=2, windows="last", negatives=50)
    candidates = batch.items[batch.candidates]
    assert batch.items[batch.layout.items[batch.layout.real]].tolist() == [6, 7]
    assert candidates[:, 0].tolist() == [7, 8]
    assert candidates[:, 1:].unique().tolist() == [9]


def test_every_event_after_a_users_first_is_a_target_once_however_long_the_history():
    batch = toys.batch([list(range(8)), [8], [9, 10]], 11, max_len=3)
    pairs = batch.items[torch.stack((batch.layout.items[batch.layout.real], batch.candidates[:, 0]), 1)]
    assert sorted(pairs.tolist()) == [[item, item + 1] for item in (*range(7), 9)]
    assert batch.users.tolist() == [0] * 7 + [2]
    assert max(length for _, length in batch.layout.buckets) == 3


def test_fresh_negatives_are_uniform_outside_the_history_too():
    drawn = UnseenItems(Ragged.from_lists([[0, 3, 9], [8, 1]]), 10).sample(
        np.arange(2), 28_000, np.random.default_rng(0)
    )
    assert Counter(drawn[0].tolist()) == pytest.approx(dict.fromkeys([1, 2, 4, 5, 6, 7, 8], 4000), rel=0.06)
    assert Counter(drawn[1].tolist()) == pytest.approx(dict.fromkeys([0, 2, 3, 4, 5, 6, 7, 9], 3500), rel=0.06)


@pytest.mark.parametrize(
    ("sampler", "chances"), [("popularity", [0.1, 0.2, 0.3, 0.4]), ("mixed", [0.175, 0.225, 0.275, 0.325])]
)
def test_shared_negatives_come_with_the_chances_that_the_loss_corrects_for(sampler, chances):
    batch = toys.batch([[0, 1]], 4, loss="sampled_softmax", sampler=sampler, negatives=40_000)
    assert batch.log_q.exp().tolist() == pytest.approx(chances)
    assert (batch.shared.bincount() / 40_000).tolist() == pytest.approx(chances, abs=0.01)
    assert toys.batch([[0, 1]], 4, loss="sampled_softmax", sampler=sampler, log_q=False).log_q is None


def test_fixed_draws_depend_on_the_key_and_the_stream_alone():
    many = fixed_uniform(np.arange(2000), 1, 50)
    assert np.array_equal(many[[7, 3]], fixed_uniform(np.array([7, 3]), 1, 50))
    assert abs(np.corrcoef(many.ravel(), fixed_uniform(np.arange(2000), 2, 50).ravel())[0, 1]) < 0.02
    assert np.histogram(many, 10, (0, 1))[0] == pytest.approx([10_000] * 10, rel=0.05)


class Watched(list):
    def __init__(self, shards):
        super().__init__(shards)
        self.read = set()

    def __getitem__(self, index):
        self.read.add(index)
        return super().__getitem__(index)


def stream(shards, rank, workers, **settings):
    sizes = np.array([len(shard.train.values) for shard in shards])
    return BatchStream(
        shards, sizes, ModelSettings(backbone="mf"), np.ones(toys.ITEMS), TrainSettings(**settings), 0, rank, workers
    )


def examples(batch):
    pairs = zip(batch.users.tolist(), batch.items[batch.candidates[:, 0]].tolist(), strict=True)
    return [pair for pair, live in zip(pairs, batch.live, strict=True) if live]


@pytest.mark.parametrize("workers", [1, 2, 7])
@pytest.mark.parametrize(("batch_size", "held"), [(4, 8), (50, 1), (400, 1), (10_000, 2)])
def test_workers_take_equal_steps_and_every_example_once_with_uneven_shards(workers, batch_size, held):
    shards = toys.tastes(cuts=(1, 3, 100))
    epochs = [
        list(stream(shards, r, workers, batch_size=batch_size, shuffle_shards=held).epoch(1, CPU))
        for r in range(workers)
    ]
    whole = toys.tastes(())[0].train
    assert {len(epoch) for epoch in epochs} == {-(-len(whole.values) // batch_size)}
    taken = sorted(pair for epoch in epochs for batch in epoch for pair in examples(batch))
    assert taken == sorted(zip(whole.rows.tolist(), whole.values.tolist(), strict=True))


def test_more_workers_than_examples():
    epochs = [list(stream([toys.shard([[1, 2]])], rank, 5).epoch(1, CPU)) for rank in range(5)]
    assert [len(epoch) for epoch in epochs] == [1] * 5
    assert sorted(pair for (batch,) in epochs for pair in examples(batch)) == [(0, 1), (0, 2)]


def test_a_worker_reads_only_its_share_and_a_new_one_each_epoch():
    shares = []
    for epoch in (1, 2):
        shards = Watched(toys.tastes(cuts=range(10, 120, 10)))
        list(stream(shards, 0, 4).epoch(epoch, CPU))
        shares.append(shards.read)
    assert all(3 <= len(share) <= 4 for share in shares)
    assert shares[0] != shares[1]
