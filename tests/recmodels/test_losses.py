"""Each loss and weighting against a case worked by hand."""

from collections import Counter
from dataclasses import replace
from math import exp, log

import pytest
import torch

from tailwise.recmodels.batching import batches, samplers
from tailwise.recmodels.compute.matching import cosine, dot, match_listed
from tailwise.recmodels.losses.ranking import RankLoss, bce, bpr, gbce, softmax
from tailwise.recmodels.settings.model import ModelSettings
from tests.recmodels import toys
from tests.recmodels.toys import softplus


def test_bce():
    scores = torch.tensor([[log(3), 0.0, -log(3)]])  # σ = 3/4, 1/2, 1/4
    assert bce(scores).item() == pytest.approx(-log(3 / 4) - log(1 / 2) - log(3 / 4))
    assert bce(scores, torch.tensor([[2.0, 3, 0]])).item() == pytest.approx(-2 * log(3 / 4) - 3 * log(1 / 2))


def test_bpr():
    scores = torch.tensor([[1 + log(3), 1.0, 1 + log(3)]])
    assert bpr(scores).item() == pytest.approx((-log(3 / 4) - log(1 / 2)) / 2)
    assert bpr(scores, torch.tensor([[4.0, 9, 9]])).item() == pytest.approx(2 * (-log(3 / 4) - log(1 / 2)))


def test_gbce():
    scores = torch.tensor([[log(3), 0.0, -log(3)]])
    beta = 1 - 0.5 * (1 - 2 / 8)
    assert gbce(scores, items=9, calibration=0.5).item() == pytest.approx((-beta * log(3 / 4) - log(3 / 8)) / 3)
    assert gbce(scores, items=2, calibration=1).item() == pytest.approx(bce(scores).item() / 3)


def test_softmax():
    scores = torch.tensor([[1.0, 2, 5]]).log()
    assert softmax(scores).item() == pytest.approx(log(8))
    assert softmax(scores, torch.tensor([[3.0]])).item() == pytest.approx(3 * log(8))


def three_items(**settings):
    return toys.factorised([[1.0]], [[2.0], [1], [0]], [1, 12, 16], **{"method": "none"} | settings)


def test_full_softmax_counts_every_item_once():
    batch = toys.batch([[0]], 3, backbone="mf", loss="softmax")
    assert three_items(loss="softmax")(batch, 1).item() == pytest.approx(-log(exp(2) / (exp(2) + exp(1) + 1)))


def test_sampled_softmax_corrects_every_score_and_drops_a_negative_that_is_the_positive():
    batch = toys.pair(3, shared=torch.tensor([2, 0, 1]), log_q=torch.tensor([0.2, 0.3, 0.5]).log())
    expected = -log((exp(2) / 0.2) / (exp(2) / 0.2 + exp(1) / 0.3 + 1 / 0.5))
    assert three_items(loss="sampled_softmax")(batch, 1).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("weighting", "positive", "negative"),
    [("none", 1, 1), ("ips", 16, 16), ("ips_c", 4 / 3, 4 / 3), ("ips_cn", 1, 1), ("ipw", 4, 2)],
)
def test_weightings(weighting, positive, negative):
    expected = positive * softplus(-2) + negative * softplus(1)
    assert three_items(weighting=weighting, normalise_weights=False)(toys.pair(), 1).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("ips", 16 * softplus(-1)),
        ("ips_c", 4 / 3 * softplus(-1)),
        ("ips_cn", softplus(-1)),
        ("ipw_bpr", 4 * softplus(-1)),
        ("ipw_bce", 4 * softplus(-2) + 2 * softplus(1)),
    ],
)
def test_weighting_methods_change_the_loss_and_not_the_scores(method, expected):
    model = three_items(method=method, normalise_weights=False)
    assert model(toys.pair(), 1).item() == pytest.approx(expected)
    assert toys.scores(model) == [2, 1, 0]


@pytest.mark.parametrize("weighting", ["ips", "ips_c", "ips_cn", "ipw"])
def test_weights_have_a_mean_of_1_over_the_training_events_and_keep_their_ratios(weighting):
    normalised, raw = (
        toys.model(weighting=weighting, normalise_weights=each).weights.positive for each in (True, False)
    )
    counts = torch.tensor(toys.model().popularity.count).float()
    assert normalised @ counts / counts.sum() == pytest.approx(1)
    torch.testing.assert_close(normalised / normalised[0], raw / raw[0])


def test_cosine_matching():
    assert cosine(torch.tensor([[3.0, 4]]), torch.tensor([[2.0, 0], [0, -5]]), 0.1)[0].tolist() == pytest.approx(
        [6, -8]
    )


def test_the_written_out_gradient_of_listed_dot_products_is_autograds():
    users, items = torch.randn(40, 5, requires_grad=True), torch.randn(300, 5, requires_grad=True)
    listed, probe = torch.randint(280, (40, 3)), torch.randn(40, 3)
    ours, plain = match_listed(dot, users, items, listed), (users[:, None] * items[listed]).sum(-1)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(out, (users, items), probe) for out in (ours, plain)))


@pytest.mark.parametrize("log_q", [None, [-5.0, -1, -2]])
def test_the_corrected_softmax_has_the_gradient_of_its_papers_scaled_term(log_q):
    scores = torch.tensor([[1.0, 0.5, -1]], requires_grad=True)
    batch = toys.pair(3, shared=torch.tensor([1, 2]), log_q=log_q and torch.tensor(log_q))
    loss = RankLoss(ModelSettings(loss="corrected_softmax"), 3)(scores, batch, None)
    chances = torch.tensor(log_q[1:]).exp() if log_q else 1 / 3
    gap = (scores[0, 1:].exp() / chances).mean().log() - scores[0, 0]
    (ours,), (theirs,) = (torch.autograd.grad(each, scores) for each in (loss, gap.detach().sigmoid() * gap))
    assert torch.allclose(ours, theirs)


@pytest.mark.parametrize("method", ["none", "ipw_bce", "macr", "dcr", "biastower"])
def test_a_softmax_in_blocks_has_the_same_gradient_and_keeps_no_scores(method, monkeypatch):
    found = []
    for most in (1 << 25, 7 * toys.ITEMS):
        monkeypatch.setattr(batches, "BLOCK_SCORES", most)
        settings = {"method": "none", "weighting": "ipw"} if method == "ipw_bce" else {"method": method}
        trainer = toys.trainer(toys.model(loss="softmax", dropout=0, **settings))
        batch, kept = next(trainer.stream.epoch(1, toys.CPU)), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, kept=kept: kept.append(x.shape) or x, lambda x: x):
            trainer.backward(batch)
        gradient = torch.cat([parameter.grad.flatten() for parameter in trainer.model.parameters()])
        found.append((gradient, (len(batch.users), toys.ITEMS + 1) in [shape[-2:] for shape in kept]))
    torch.testing.assert_close(found[0][0], found[1][0])
    assert [holds_scores for _, holds_scores in found] == [True, False]


@pytest.mark.parametrize("loss", ["sampled_softmax", "corrected_softmax"])
@pytest.mark.parametrize("settings", [{}, {"matching": "cosine", "sampler": "mixed"}, {"log_q": False}])
def test_a_softmax_from_vectors_is_that_of_their_scores(loss, settings):
    settings = {"backbone": "mf", "method": "none", "loss": loss, "negatives": 40} | settings
    head, batch = toys.model(**settings).head, toys.batch([[1, 2, 3], [3, 50, 59, 7]] * 4, toys.ITEMS, **settings)
    users, items = (torch.randn(len(rows), 5, requires_grad=True) for rows in (batch.users, batch.items))
    weights, found = torch.rand(len(users), 1), []
    assert torch.isin(batch.candidates[:, 0], batch.shared).any()
    for losses in (
        head.rank_loss.of_vectors(head.matcher, users, items, batch, weights),
        head.rank_loss(batch.scores(head.matcher, users, items), batch, weights),
    ):
        found.append((losses, torch.autograd.grad(losses.sum(), (users, items))))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("sampler", ["auto", "uniform", "popularity", "mixed"])
def test_in_a_large_catalogue_each_group_of_positions_has_negatives_of_its_own(monkeypatch, sampler):
    settings = {"backbone": "mf", "method": "none", "loss": "sampled_softmax", "negatives": 6, "sampler": sampler}
    histories = [[1, 2, 3], [3, 50, 59, 7]] * 5
    assert toys.batch(histories, toys.ITEMS, **settings).dealt is None
    monkeypatch.setattr(samplers, "DEALT_FROM", toys.ITEMS)
    head, batch = toys.model(**settings).head, toys.batch(histories, toys.ITEMS, **settings)
    popular = {"auto": 3, "uniform": 0, "popularity": 6, "mixed": 3}[sampler]
    for dealt, own in zip(batch.dealt.tensor_split([popular], 1), batch.candidates.T, strict=True):
        assert Counter(dealt.flatten().tolist()) <= Counter(own.tolist())

    users, items = (torch.randn(len(rows), 5, requires_grad=True) for rows in (batch.users, batch.items))
    groups, expected = torch.arange(len(users)).split(-(-len(users) // len(batch.dealt))), []
    for rows, negatives in zip(groups, batch.dealt, strict=False):
        own = replace(batch, users=batch.users[rows], candidates=batch.candidates[rows], shared=negatives)
        expected.append(head.rank_loss(own.scores(head.matcher, users[rows], items), own, None))
    both = head.rank_loss.of_vectors(head.matcher, users, items, batch, None), torch.cat(expected)
    found = [(losses, torch.autograd.grad(losses.sum(), (users, items))) for losses in both]
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
