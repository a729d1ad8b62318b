"""DCR's loss and inference rule against a case worked by hand."""

from dataclasses import replace
from math import log

import numpy as np
import pytest
import torch

from benchmarks.ours import trainer_of
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.settings.methods import DCRSettings
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings
from tests.recmodels import toys
from tests.recmodels.toys import sigmoid, softplus


def set_outputs(network, outputs):
    """Make a two-layer network give ``outputs[i]`` for the i-th unit vector."""
    network[0].weight.copy_(torch.eye(*network[0].weight.shape))
    network[2].weight.zero_()[:, : len(outputs)] = torch.tensor(outputs).T


@torch.no_grad()
def worked_dcr(attention=0.0, item=0.0, user=0.0, method="dcr"):
    """Item 0 has s_int = 2 and s_con = -1; item 1 has 0 and 3. The three logits are as given, for item 0."""
    dcr = DCRSettings(alpha=0.1, beta=0.01, gamma=0.5)
    model = toys.factorised([[1.0, 0]], [[1.0, 0], [0, 1], [1, 1]], [4, 12, 16], method=method, dcr=dcr)
    head = model.head
    set_outputs(head.user_interest, [[1.0, 0]])
    set_outputs(head.user_conformity, [[0.6, 0.8]])  # cosine 0.6
    set_outputs(head.item_interest, [[2.0, 0], [0, 1]])
    set_outputs(head.item_popularity, [[-0.6, -0.8], [5, 0]])  # cosines -0.6 and 0
    if head.attention:
        head.attention.out.weight.zero_()
        head.attention.out.bias.fill_(attention)
    head.item_effect.weight.copy_(torch.tensor([[0, item / -0.8]]))  # item 1's logit stays 0
    head.user_effect.weight.copy_(torch.tensor([[user / 0.6, 0]]))
    return model


def dcr_score(model, c):
    return toys.scores(model, c)[0]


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
    assert worked_dcr(log(3), 1, -1)(toys.pair(), 1).item() == pytest.approx(expected)


@torch.no_grad()
def test_dcr_attention_is_one_mlp_over_the_four_vectors():
    head = toys.model(backbone="mf").head
    items = head.encode_items()
    users = head.encode_users(torch.tensor([3]), Ragged.from_lists([[1]]), items)
    e_i, e_u = head.tables.items.weight[5], head.tables.users.weight[3]
    v, p, r_int, r_con = (
        head.item_interest(e_i),
        head.item_popularity(e_i),
        head.user_interest(e_u),
        head.user_conformity(e_u),
    )
    first = torch.cat((head.attention.item_part.weight, head.attention.user_part.weight), dim=1)
    w = head.attention.out((first @ torch.cat((v, p, r_int, r_con))).relu()).sigmoid()
    expected = (w * (r_int @ v) + (1 - w) * (r_con @ p)) * head.item_effect(p).sigmoid()
    assert head.match(users.vectors, items.vectors)[0, 5].item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize(
    ("method", "positive", "negative", "alpha"),
    [("dcr_var0", 2, 0, 0.1), ("dcr_var1", 1, 3, 0), ("dcr_var2", 1, 3, 0.1)],
)
def test_ablations(method, positive, negative, alpha):
    model = worked_dcr(method=method)
    matches = softplus(-2) * 2 + softplus(0) * 2 + softplus(1) + softplus(3)
    expected = softplus(-positive / 4) + softplus(negative / 4) + alpha * matches + 0.01 * 2 * log(2) + 0.5 * 0.9
    assert model(toys.pair(), 1).item() == pytest.approx(expected)
    assert toys.scores(model, 3)[:2] == pytest.approx([(positive - 3) / 4, (negative - 3) / 4])


def test_under_a_softmax_the_items_share_no_offset_and_training_does_not_stall():
    rng = np.random.default_rng(0)
    chances = 1 / np.arange(2, 52)
    histories = [(20 * rng.choice(50, 12, False, chances / chances.sum()) + user % 20).tolist() for user in range(1500)]
    found = []
    for centred in (False, True):
        dcr = DCRSettings(c=(0,), centred=centred)
        settings = ModelSettings(loss="sampled_softmax", sampler="mixed", negatives=32, matching="cosine", dcr=dcr)
        settings = replace(settings, width=16, blocks=1, max_len=10, temperature=0.1)
        train = TrainSettings(learning_rate=0.01, select=Selection(weighting="none"))
        trainer = trainer_of([toys.shard(histories)], 1000, settings, train)
        found.append([trainer.run_epoch().validation for _ in range(3)][-1])
    assert found[1] > 2 * found[0]
