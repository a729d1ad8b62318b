import numpy as np
import pytest
import torch

from tailwise.recmodels.backbones.tower import Tower
from tailwise.recmodels.data.layout import Layout
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.layers import Dropout
from tailwise.recmodels.settings import ModelSettings
from tests.recmodels.toys import CPU


def padded_sasrec(net, items, histories, length):
    """The authors' model as they wrote it: padded on the left, with masked keys."""
    ids = torch.tensor([[0] * (length - len(h)) + h for h in histories])
    real = torch.tensor([[False] * (length - len(h)) + [True] * len(h) for h in histories])
    allowed = torch.ones(length, length).tril().bool() & real[:, None, None, :]
    x = items[ids] * net.scale + net.positions.flip(0)
    for block in net.blocks:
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
    histories = [rng.integers(0, 30, n).tolist() for n in [1, 40, *rng.integers(1, 40, 30)]]
    tower = Tower(ModelSettings(width=8, heads=heads, max_len=40, dropout=0 if fused else 0.5), None)
    items = torch.randn(30, 8, requires_grad=True)
    layout = Layout.of(Ragged.from_lists(histories), CPU)
    assert len(layout.buckets) > 1

    ours, theirs = tower(items, None, layout), padded_sasrec(tower.encoder, items, histories, 40)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    probe = torch.randn_like(ours)
    gradients = [torch.autograd.grad((out * probe).sum(), [items, *tower.parameters()]) for out in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("training", [False, True])
def test_no_later_item_and_no_other_user_changes_an_output(training):
    tower = Tower(ModelSettings(width=8), None).train(training)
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
