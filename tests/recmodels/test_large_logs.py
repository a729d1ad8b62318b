"""The default model on a log that is read a few shards at a time, by one worker or by several."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tailwise.recmodels.compute import group
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.fitting import log, prices
from tailwise.recmodels.fitting.returning import return_chances
from tailwise.recmodels.fitting.spreading import spread
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.retrieval import links
from tailwise.recmodels.retrieval.neighbours import Follows, Lately, Neighbours
from tailwise.recmodels.retrieval.past import Past
from tailwise.recmodels.retrieval.trend import Trend
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.settings.two_stage import TwoStageSettings
from tests.recmodels import toys
from tests.recmodels.markets import SIZE, USERS, fitted, markets, share_of_hot

LINKED = (Neighbours, Follows, Lately)


def tables(kinds, shared):
    """Fit sources to the whole log, or to this worker's share of three like blocks."""
    events, none = markets(), np.arange(0)
    blocks = [(events.take(rows), none) for rows in np.array_split(np.arange(USERS), 3)]
    past = Past(events, SIZE, 0.1, none, blocks[group.rank() :: group.size()] if shared else None)
    sources = [kind(toys.popularity(past.counts)) for kind in kinds]
    for source in sources:
        source.fit(past)
    return [source.state_dict() for source in sources]


def in_pieces(patch):
    patch.setattr(log, "AT_ONCE", 25_000)
    patch.setattr(links, "_CELLS", 50_000)


def assert_same_links(ours, theirs):
    """Among links of one weight, any may come first. A block's weights have a mean of 1, which differs a little."""
    torch.testing.assert_close(ours["weights"], theirs["weights"], rtol=0.05, atol=1e-4)
    assert (ours["others"][:, :1] == theirs["others"][:, :3]).any(1).float().mean() > 0.95


def test_sources_learn_from_blocks_what_they_do_from_the_whole(monkeypatch):
    in_pieces(monkeypatch)
    (trend, *linked), (same, *alike) = (tables((Trend, *LINKED), shared) for shared in (True, False))
    torch.testing.assert_close(trend, same, atol=1e-4, rtol=1e-4)
    for ours, theirs in zip(linked, alike, strict=True):
        assert_same_links(ours, theirs)


def test_neighbours_are_the_cosines_of_the_damped_cells():
    past = Past(Ragged.from_lists([[0, 1], [0, 1, 2, 3], [2, 4]]), 6, np.inf, np.arange(0))  # no event has aged
    (source := Neighbours(toys.popularity(past.counts))).fit(past)
    cells = np.array([[1, 1, 0, 0, 0], [1, 1, 1, 1, 0], [0, 0, 1, 0, 1]]) / np.sqrt([[2], [4], [2]])
    cells = np.sqrt(cells / (cells.sum(0) * (1 + 3 / (cells > 0).sum(0))))
    np.testing.assert_allclose(source.similarities(torch.arange(5))[:, :5], cells.T @ cells * (1 - np.eye(5)), 1e-5)


def test_what_follows_is_weighed_by_its_distance_and_stays_within_a_user():
    past = Past(Ragged.from_lists([[0, 1, 2, 1], [3, 0]]), 4, np.inf, np.arange(0))
    (source := Follows(toys.popularity(past.counts))).fit(past)
    sums = np.array([[0, 4 / 3, 1 / 2, 0], [0, 1 / 2, 1, 0], [0, 1, 0, 0], [1, 0, 0, 0]])
    expected = sums / (sums.sum(1, keepdims=True) + 3) * (1 - np.eye(4))
    np.testing.assert_allclose(source.similarities(torch.arange(4)), expected, 1e-5)


def test_each_market_gets_its_own_trend_although_no_more_than_a_few_shards_are_ever_held(monkeypatch):
    in_pieces(monkeypatch)
    held, of = [], log.Users.of
    monkeypatch.setattr(log.Users, "of", lambda shards: held.append(len(shards)) or of(shards))
    model, whole = fitted(TwoStageSettings(sources=("lately",)))
    assert (model.names, max(held)) == (["trend", "lately"], 2)
    assert model.trend.table[:, -2].exp().min() >= 1
    assert model.last_time() == whole.train.times.max()
    assert share_of_hot(model, whole) > 0.7 > 0.3 > share_of_hot(*fitted(TwoStageSettings(sources=())))


def test_two_workers_divide_the_log_and_end_with_one_workers_model(tmp_path, monkeypatch):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-m", "tests.recmodels.test_large_logs", str(tmp_path)]
    workers = [subprocess.Popen([*command, rank], env=environment, cwd=Path(__file__).parents[2]) for rank in "01"]
    try:
        assert [worker.wait(200) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    in_pieces(monkeypatch)
    for ours, theirs in zip(first["tables"], tables(LINKED, True), strict=True):
        assert_same_links(ours, theirs)
    assert first["hot"].item() == pytest.approx(share_of_hot(*fitted(TwoStageSettings(minutes=0.01))), abs=0.05)


@pytest.mark.parametrize(("items", "users"), [(10, 100), (3000, 300), (10**6, 600)])
def test_prices_ask_more_users_for_more_items_and_those_stand_for_all(monkeypatch, items, users):
    monkeypatch.setattr(log, "AT_ONCE", 10_000)
    monkeypatch.setattr(prices, "_FEWEST_USERS", 100)
    monkeypatch.setattr(prices, "_MOST_USERS", 600)
    whole = fitted(TwoStageSettings(sources=()))[1]
    shards, span = [whole.take(np.arange(at, USERS, 16)) for at in range(16)], np.ptp(whole.train.times) / 10
    groups = [weights for _, weights in prices.returning_users(shards, items, span)]
    assert max(map(len, groups)) < USERS / 4
    assert np.count_nonzero(np.concatenate(groups)) == pytest.approx(users, rel=0.2)
    assert np.concatenate(groups).sum() == pytest.approx(return_chances(whole.train, span).sum(), rel=0.25)


def test_a_few_judges_of_many_items_spread_as_far_as_the_guard_allows(monkeypatch):
    head, whole = fitted(TwoStageSettings(sources=("lately",)))
    settings = ModelSettings(backbone="two_stage", method="none", reranker="prices")
    model = RankingModel(settings, 0, toys.popularity(np.bincount(whole.train.values, minlength=SIZE)))
    model.head.load_state_dict(head.state_dict())
    prices.fit_prices(model.eval(), [whole], True, None)
    few, held_out, train = [whole.take(np.arange(300))], toys.protocol(items=SIZE), TrainSettings(guard=1)
    knobs = [spread(model, few, share, held_out, None, train, 0)[0].knob for share in (1, 300 / USERS)]
    assert knobs[0] < knobs[1] == max(settings.knobs)


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(sys.argv[2])
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    in_pieces(pytest.MonkeyPatch())
    model, whole = fitted(TwoStageSettings(minutes=0.01))
    found = {"tables": tables(LINKED, True), "model": model.state_dict()}
    torch.save(found | {"hot": torch.tensor(share_of_hot(model, whole))}, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()
