"""Each loss and inference rule against a case worked by hand."""

from math import exp, log

import numpy as np
import pytest
import torch

from tailwise.recmodels.data.batches import Batch
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.evaluation.ranker import Ranker
from tailwise.recmodels.losses import bce, bpr
from tailwise.recmodels.model import Model
from tailwise.recmodels.regularisers.iid import IID
from tailwise.recmodels.settings import DCRSettings, IIDSettings, ModelSettings
from tests.recmodels import toys

ONE = torch.tensor(1.0)
BATCH = Batch.of(np.array([0]), np.array([[0, 1]]), np.array([1]), None, toys.CPU)
"""User 0, with item 0 as the positive and item 1 as the negative."""


def softplus(x):
    return log(1 + exp(x))


def sigmoid(x):
    return 1 / (1 + exp(-x))


def test_bce():
    scores = torch.tensor([[log(3), 0.0, -log(3)]])  # σ = 3/4, 1/2, 1/4
    assert bce(scores).item() == pytest.approx(-log(3 / 4) - log(1 / 2) - log(3 / 4))
    assert bce(scores, torch.tensor([[2.0, 3, 0]])).item() == pytest.approx(-2 * log(3 / 4) - 3 * log(1 / 2))


def test_bpr():
    scores = torch.tensor([[1 + log(3), 1.0, 1 + log(3)]])
    assert bpr(scores).item() == pytest.approx((-log(3 / 4) - log(1 / 2)) / 2)
    assert bpr(scores, torch.tensor([[4.0, 9, 9]])).item() == pytest.approx(2 * (-log(3 / 4) - log(1 / 2)))


@pytest.mark.parametrize(
    ("weighting", "positive", "negative"),
    [("none", 1, 1), ("ips", 16, 16), ("ips_c", 4 / 3, 4 / 3), ("ips_cn", 1, 1), ("ipw", 4, 2)],
)
def test_weightings(weighting, positive, negative):
    settings = ModelSettings(backbone="mf", method="none", weighting=weighting, width=1)
    model = Model(settings, 1, toys.popularity([1, 12, 16]))
    model.load_state_dict({"head.user_table": torch.ones(1, 1), "head.item_table": torch.tensor([[2.0], [1], [0]])})
    assert model(BATCH, ONE).item() == pytest.approx(positive * softplus(-2) + negative * softplus(1))


def set_outputs(network, outputs):
    """Make a two-layer network give ``outputs[i]`` for the i-th unit vector."""
    network[0].weight.copy_(torch.eye(*network[0].weight.shape))
    network[2].weight.zero_()[:, : len(outputs)] = torch.tensor(outputs).T


@torch.no_grad()
def worked_dcr(attention=0.0, item=0.0, user=0.0):
    """Item 0 has s_int = 2 and s_con = -1; item 1 has 0 and 3. The three logits are as given, for item 0."""
    dcr = DCRSettings(alpha=0.1, beta=0.01, gamma=0.5)
    model = Model(ModelSettings(backbone="mf", width=2, dcr=dcr), 1, toys.popularity([4, 12, 16]))
    head = model.head
    head.item_table.copy_(torch.tensor([[1.0, 0], [0, 1], [1, 1]]))
    head.user_table.copy_(torch.tensor([[1.0, 0]]))
    set_outputs(head.user_interest, [[1.0, 0]])
    set_outputs(head.user_conformity, [[0.6, 0.8]])  # cosine 0.6
    set_outputs(head.item_interest, [[2.0, 0], [0, 1]])
    set_outputs(head.item_popularity, [[-0.6, -0.8], [5, 0]])  # cosines -0.6 and 0
    head.attend_out.weight.zero_()
    head.attend_out.bias.fill_(attention)
    head.item_effect.weight.copy_(torch.tensor([[0, item / -0.8]]))  # item 1's logit stays 0
    head.user_effect.weight.copy_(torch.tensor([[user / 0.6, 0]]))
    return model


def dcr_score(model, c):
    ranker = Ranker(model.head)
    return ranker.scores(ranker.encode(np.array([0]), Ragged.from_lists([[2]])), np.array([[0]]), c).item()


def test_dcr_inference():
    assert dcr_score(worked_dcr(), c=0) == pytest.approx(0.125)
    assert dcr_score(worked_dcr(), c=30) == pytest.approx(-7.375)
    m = 3 / 4 * 2 + 1 / 4 * -1
    assert dcr_score(worked_dcr(log(3), 1, -1), c=2) == pytest.approx((m - 2) * sigmoid(1) * sigmoid(-1))


def test_dcr_loss():
    positive = (3 / 4 * 2 + 1 / 4 * -1) * sigmoid(-1) * sigmoid(1)
    negative = (3 / 4 * 0 + 1 / 4 * 3) * sigmoid(-1) * sigmoid(0)
    main = softplus(-positive) + softplus(negative)
    interest = softplus(-2) / (4 / 16) ** 0.5 + softplus(0) / (1 - 12 / 16) ** 0.5
    conformity = softplus(1) + softplus(3)
    item = softplus(-1) + softplus(0)
    overlap = 0.6 + (0.6 + 0) / 2
    expected = main + 0.1 * (interest + conformity) + 0.01 * item + 0.5 * overlap
    assert worked_dcr(log(3), 1, -1)(BATCH, ONE).item() == pytest.approx(expected)


@torch.no_grad()
def test_dcr_attention_is_one_mlp_over_the_four_vectors():
    head = toys.model(backbone="mf").head
    items = head.encode_items()
    users = head.encode_users(torch.tensor([3]), Ragged.from_lists([[1]]), items)
    e_i, e_u = head.item_table[5], head.user_table[3]
    v, p, r_int, r_con = (
        head.item_interest(e_i),
        head.item_popularity(e_i),
        head.user_interest(e_u),
        head.user_conformity(e_u),
    )
    first = torch.cat((head.attend_item.weight, head.attend_user.weight), dim=1)
    w = head.attend_out((first @ torch.cat((v, p, r_int, r_con))).relu()).sigmoid()
    expected = (w * (r_int @ v) + (1 - w) * (r_con @ p)) * head.item_effect(p).sigmoid()
    assert head.match(users.vectors, items.vectors)[0, 5].item() == pytest.approx(expected.item(), rel=1e-4)


def test_iid_loss():
    iid = IID(ModelSettings(iid=IIDSettings(orthogonality=0.2, neutrality=0.3)), toys.popularity([1, 2, 3]))
    table = torch.tensor([[2.0, 1], [1, 0], [0, 1]])  # VᵀV = [[5, 2], [2, 2]]; correlations -1 and 0
    assert iid(table, torch.tensor(10.0)).item() == pytest.approx(0.2 * (16 + 4 + 4 + 1) / 4 + 0.3 * 0.5 + 0.5 * 10)


@pytest.mark.parametrize("term", [0, 1])
def test_each_iid_term_has_a_gradient_that_lowers_it(term):
    model = toys.model(method="iid")
    table = model.head.item_table
    before = model.regulariser.terms(table)[term]
    assert model.regulariser.terms(table - 0.1 * torch.autograd.grad(before, table)[0])[term] < before


def test_iid_with_equal_counts_has_no_correlation():
    assert IID(ModelSettings(), toys.popularity([2, 2, 2])).terms(torch.randn(3, 4))[1] == 0
