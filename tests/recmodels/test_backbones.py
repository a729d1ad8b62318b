from dataclasses import replace

import numpy as np
import pytest
import torch

from tailwise.recmodels.backbones.tower import Tower
from tailwise.recmodels.batching.layout import Layout
from tailwise.recmodels.compute.layers import Dropout
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.registry import BACKBONES
from tests.recmodels import toys
from tests.recmodels.toys import CPU

SEQUENTIAL = [name for name, backbone in BACKBONES.items() if backbone.encoder and not backbone.masked]


def padded_sasrec(net, items, histories, length):
    """The authors' model as they wrote it: padded on the left, with masked keys."""
    ids = torch.tensor([[0] * (length - len(h)) + h for h in histories])
    real = torch.tensor([[False] * (length - len(h)) + [True] * len(h) for h in histories])
    allowed = torch.ones(length, length).tril().bool() & real[:, None, None, :]
    x = items[ids] * net.scale + net.positions.flip(0)
    for block in [*net.blocks, net.top]:
        normed = block.attention_norm(x)
        q, k, v = (
            t.unflatten(2, (block.heads, -1)).transpose(1, 2)
            for t in (block.query(normed), block.key(x), block.value(x))
        )
        weights = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(~allowed, -1e9).softmax(-1)
        f = block.feed_norm(normed + (weights @ v).transpose(1, 2).flatten(2))
        x = f + block.feed_out(block.feed_in(f).relu())
    return net.norm(x)[real]


@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("fused", [True, False])
def test_ragged_outputs_and_gradients_equal_padded_ones(heads, fused, monkeypatch):
    if not fused:  # take the path for dropout, but drop nothing
        monkeypatch.setattr(Dropout, "forward", lambda self, x: x)
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    histories = [rng.integers(0, 30, n).tolist() for n in [1, 130, *rng.integers(1, 130, 30)]]
    tower = Tower(ModelSettings(width=8, heads=heads, max_len=130, dropout=0 if fused else 0.5), None)
    items = torch.randn(30, 8, requires_grad=True)
    layout = Layout.of(Ragged.from_lists(histories), CPU)
    assert len(layout.buckets) > 1

    ours, theirs = tower(items, None, layout), padded_sasrec(tower.encoder, items, histories, 130)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    probe = torch.randn_like(ours)
    gradients = [torch.autograd.grad((out * probe).sum(), [items, *tower.parameters()]) for out in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("backbone", SEQUENTIAL)
@pytest.mark.parametrize("training", [False, True])
def test_no_later_item_and_no_other_user_changes_an_output(backbone, training):
    tower = Tower(ModelSettings(backbone=backbone, width=8), None).train(training)
    items = torch.randn(20, 8)

    def outputs(histories):
        torch.manual_seed(1)
        return tower(items, None, Layout.of(Ragged.from_lists(histories), CPU))

    before, after = outputs([[1, 2, 3, 4, 5], [6, 7]]), outputs([[1, 2, 3, 14, 15], [16, 17]])
    assert torch.equal(before[:3], after[:3])
    assert not torch.allclose(before[3], after[3])


def test_dropout_keeps_its_share_and_the_mean():
    torch.manual_seed(0)
    out = Dropout(0.2)(torch.ones(1001, 333))
    assert (out == 0).float().mean() == pytest.approx(0.2, abs=0.005)
    assert out.mean() == pytest.approx(1, abs=0.005)
    assert Dropout(0.2).eval()(torch.ones(9)).tolist() == [1] * 9


@pytest.mark.parametrize("backbone", SEQUENTIAL)
def test_a_history_is_encoded_alike_alone_in_a_batch_and_for_ranking(backbone):
    rng = np.random.default_rng(0)
    histories = [rng.integers(0, 30, n).tolist() for n in rng.integers(1, 50, 25)]
    tower, items = Tower(ModelSettings(backbone=backbone, width=8, heads=2), None).eval(), torch.randn(30, 8)
    alone = [tower(items, None, Layout.of(Ragged.from_lists([history]), CPU)) for history in histories]
    batch = Ragged.from_lists(histories)
    close = {"atol": 1e-4, "rtol": 1e-4}
    torch.testing.assert_close(tower(items, None, Layout.of(batch, CPU)), torch.cat(alone), **close)
    torch.testing.assert_close(tower.latest(items, None, None, batch), torch.stack([a[-1] for a in alone]), **close)


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_gru4rec_has_the_states_and_gradients_of_torchs_gru(as_on_a_gpu):
    net = Tower(ModelSettings(backbone="gru4rec", width=8), None).encoder.eval()
    if as_on_a_gpu:
        net._stepped = net.fused
    gru = torch.nn.GRU(8, 8, 2, bias=False)
    gru.load_state_dict(
        {f"{n}_l{layer}": p for layer, cell in enumerate(net.cells) for n, p in cell.named_parameters()}
    )
    lengths = [3, 120, 1, 6]
    layout = Layout.of(Ragged.from_lists([range(length) for length in lengths]), CPU)
    assert len(layout.buckets) > 1
    x, pull = torch.randn(len(layout.items), 8, requires_grad=True), torch.randn(sum(lengths), 8)
    ours = net(x, layout)[layout.real]
    torchs = net.out(torch.cat([gru(history)[0] for history in x[layout.real].split(lengths)]))
    torch.testing.assert_close(ours, torchs)
    found = torch.autograd.grad(ours, [x, *net.cells.parameters()], pull)
    torch.testing.assert_close(found, torch.autograd.grad(torchs, [x, *gru.parameters()], pull), atol=1e-4, rtol=1e-4)


def test_nextitnets_taps_are_a_dilated_causal_convolution():
    layer, x = Tower(ModelSettings(backbone="nextitnet", width=8), None).encoder.first[1], torch.randn(20, 8)
    kernel = layer.taps.weight.view(8, 3, 8).mT
    convolved = torch.conv1d(torch.cat((torch.zeros(8, 8), x)).T, kernel, layer.taps.bias, dilation=4).T
    torch.testing.assert_close(layer(x, Layout.of(Ragged.from_lists([range(20)]), CPU)), layer.norm(convolved).relu())


def test_bert4rec_reads_both_sides_of_a_hidden_item_but_not_the_item_nor_another_user():
    tower, items = Tower(ModelSettings(backbone="bert4rec", width=8), None).eval(), torch.randn(20, 8)

    def state(*histories):
        ragged = Ragged.from_lists(histories)
        return tower(items, None, Layout.of(ragged, CPU, ragged.places == 1))[0]

    alone = state([1, 2, 3])
    torch.testing.assert_close(state([1, 12, 3], [4, 5, 6, 7, 8]), alone)
    assert not any(torch.allclose(state(other), alone, atol=1e-3) for other in ([11, 2, 3], [1, 2, 13]))
    torch.testing.assert_close(tower.latest(items, None, None, Ragged.from_lists([[1], [4, 5, 6]]))[0], state([1, 19]))


def test_bert4rec_is_asked_for_the_items_that_it_hides_and_always_for_the_newest():
    batch = toys.batch([list(range(40)), [40, 41]], 50, backbone="bert4rec", mask_share=0.25)
    hidden = batch.items[batch.layout.items[batch.layout.masked]]
    assert torch.equal(hidden, batch.items[batch.candidates[:, 0]])
    assert {39, 41} <= set(hidden.tolist())
    assert 5 < len(hidden) < 20


def test_hstu_learns_what_only_the_time_gaps_tell():
    # Each user takes 0 and 1. After a quick pair comes item 2, and after a slow one item 3.
    slow = np.arange(64) % 2
    shard = toys.shard([[0, 1, 2 + late] for late in slow], [[0, 0, 0]] * 64)
    shard = replace(shard, times=np.array([[0, 10 ** (1 + 5 * late), 10**7] for late in slow]).ravel())
    model = toys.model(backbone="hstu", method="none", loss="softmax", time_gaps=True, dropout=0)
    trainer = toys.trainer(model, shards=[shard], learning_rate=0.005)
    torch.manual_seed(0)  # which histories lose their times
    for epoch in range(1, 120):
        trainer.train(trainer.stream.epoch(epoch, CPU))
    ranker, histories = model.ranker(), Ragged.from_lists([[0, 1], [0, 1]])
    timed = ranker.encode(np.arange(2), replace(histories, times=np.array([500, 510, 500, 10**6])))
    assert toys.lists(ranker.top(timed, histories, 1, 0).items) == [[2], [3]]
    untimed = ranker.top(ranker.encode(np.arange(2), histories), histories, 2, 0)
    assert set(untimed.items.values) == {2, 3}


def test_lightgcn_averages_over_training_edges_only():
    model = toys.factorised([[1.0], [2]], [[3.0], [5], [7]], [2, 1, 0], backbone="lightgcn", method="none", blocks=1)
    model.head.observe([toys.shard([[0, 1, 2], [0, 0]], parts=[[0, 0, 2], [0, 0]])])
    root = 2**0.5
    user = (1 + 3 / 2 + 5 / root) / 2
    assert toys.scores(model) == pytest.approx(
        [user * (3 + 1 / 2 + 2 / root) / 2, user * (5 + 1 / root) / 2, user * 3.5]
    )
