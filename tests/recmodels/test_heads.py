"""The other heads' losses and inference rules against cases worked by hand."""

from dataclasses import replace
from math import exp, log

import numpy as np
import pytest
import torch

from tailwise.recmodels.batching.samplers import SamplerInput
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.debiasing.heads.dice import MarginSampler, distance_correlation
from tailwise.recmodels.settings.methods import DICESettings, MACRSettings, PDSettings, RecentSettings
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.training.trainer import seeded_model
from tests.recmodels import toys
from tests.recmodels.toys import sigmoid, softplus

TIMED = replace(
    toys.shard([[0, 0, 0, 0, 1, 0, 1, 1, 1, 1, 2]], parts=[[0] * 10 + [2]]),
    times=np.array([0, 1, 2, 3, 4, 15, 16, 17, 18, 19, 500]),
)
"""Item 0 leads 4 to 1 in the first half of the training period, and item 1 in the second."""


def two_items(method, counts=(4, 16), **settings):
    """Their matches are 2 and -1."""
    return toys.factorised([[1.0]], [[2.0], [-1]], counts, method=method, **settings)


@torch.no_grad()
def test_macr():
    model = two_items("macr", macr=MACRSettings(alpha=0.1, beta=0.01))
    model.head.item_effect.weight.fill_(0.5)
    model.head.user_effect.weight.fill_(3)
    gates = sigmoid(1) * sigmoid(3), sigmoid(-0.5) * sigmoid(3)
    main = softplus(-2 * gates[0]) + softplus(-gates[1])
    expected = main + 0.1 * (softplus(-1) + softplus(-0.5)) + 0.01 * (softplus(-3) + softplus(3))
    assert model(toys.pair(), 1).item() == pytest.approx(expected)
    assert toys.scores(model, 40) == pytest.approx([-38 * gates[0], -41 * gates[1]])


@torch.no_grad()
def test_biastower():
    model = two_items("biastower")
    for layer in model.head.item_bias[::2]:
        layer.weight.fill_(2)  # biases 8 and 0
    assert model(toys.pair(), 1).item() == pytest.approx(softplus(-10) + softplus(-1))
    assert toys.scores(model) == [2, -1]


def test_the_bias_tower_learns_popularity():
    trainer = toys.trainer(toys.model(backbone="mf", method="biastower"), weight_decay=1e-3)
    for _ in range(30):
        trainer.run_epoch()
    head = trainer.model.head
    biases = head.item_bias(head.tables.items.weight)[:, 0].detach()
    assert np.corrcoef(biases, trainer.model.counts.log1p())[0, 1] > 0.7


@pytest.mark.parametrize(
    ("chance", "main"), [(0, (softplus(-2) + softplus(-1)) / 0.9), (1, (softplus(-3) + softplus(1)) / 0.1)]
)
@torch.no_grad()
def test_cause(chance, main):
    model = two_items("cause")
    model.head.treatment.weight.copy_(torch.tensor([[3.0], [1]]))
    model.head.chances.fill_(chance)
    assert model(toys.pair(), 1).item() == pytest.approx(main + 0.01 * (1 + 4) / 2)
    assert toys.scores(model) == [2, -1]


def test_causes_sample_is_flat_over_items():
    counts = [3000, 9000, 18_000]
    head = toys.factorised([[1.0]], [[1.0]] * 3, counts, method="cause").head
    sampled = [head.treated(torch.arange(n), torch.full((n,), item)).sum().item() for item, n in enumerate(counts)]
    assert sampled == pytest.approx([1000] * 3, rel=0.1)


def test_pd_takes_each_events_stage_and_pda_a_forecast():
    settings = {"counts": [5, 5, 0], "pd": PDSettings(gamma=0.5, stages=2, trend=0.5)}
    pd, pda = (toys.factorised([[1.0]], [[2.0], [-1], [0]], method=name, **settings) for name in ("pd", "pda"))
    for model in (pd, pda):
        model.head.observe([TIMED])
        assert model(toys.pair(times=torch.tensor([3])), 1).item() == pytest.approx(softplus(exp(-1) / 2 - 3))
        assert model(toys.pair(times=torch.tensor([16])), 1).item() == pytest.approx(softplus(exp(-1) - 3 / 2))
    assert toys.scores(pd) == [2, -1, 0]
    assert toys.scores(pda) == pytest.approx([3 / 2, exp(-1), 1 / 2])


def test_pd_with_a_logit_and_no_times():
    model = two_items("pd", loss="bce", pd=PDSettings(gamma=0.5))
    assert model(toys.pair(), 1).item() == pytest.approx(softplus(-2 - log(1 / 2)) + softplus(-1))


@pytest.mark.parametrize(("counts", "causes"), [([4, 16], softplus(-3) + softplus(-2)), ([16, 4], softplus(2))])
def test_dice(counts, causes):
    # The positive leads by 3 in interest, and trails by 2 in conformity.
    model = toys.factorised([[1.0, 2]], [[2.0, 0], [-1, 1]], counts, method="dice", width=1)
    alike = 1 + 0  # two items are always in line, and one user has no distances
    assert model(toys.pair(), 1).item() == pytest.approx(softplus(-1) + 0.1 * causes + 0.01 * alike, abs=1e-5)
    assert model(toys.pair(epoch=3), 1).item() == pytest.approx(softplus(-1) + 0.081 * causes + 0.01, abs=1e-5)
    assert toys.scores(model) == [2, 1]


def test_distance_correlation():
    torch.manual_seed(0)
    x = torch.randn(250, 2)
    assert distance_correlation(x, 3 * x.flip(1) + 1).item() == pytest.approx(1, abs=1e-3)
    assert distance_correlation(x, torch.randn(250, 2)) < 0.25


@pytest.mark.parametrize(
    ("pool", "epoch", "expected"),
    [(2, 1, {0, 1, 6, 7}), (2, 2, {0, 1, 5, 6, 7}), (3, 2, {5, 6, 7}), (9, 1, {0, 1, 3, 5, 6, 7})],
)
def test_dices_sampler(pool, epoch, expected):
    counts = np.array([1.0, 2, 4, 6, 10, 18, 30, 40])
    settings = ModelSettings(dice=DICESettings(margin=10, pool=pool, decay=0.5))
    sampler = MarginSampler(SamplerInput(settings, counts, Ragged.from_lists([[4, 2]]), epoch))
    assert set(sampler.draw(np.array([0]), np.array([4]), 300, np.random.default_rng(0))[0]) == expected


def control(method, counts, shard=TIMED, seed=0):
    model = seeded_model(ModelSettings(method=method, recent=RecentSettings(0.3)), 1, toys.popularity(counts), seed)
    model.head.observe([shard])
    return model


def order(model, **more):
    return np.argsort(toys.scores(model, **more))[::-1].tolist()


def test_controls():
    assert order(control("most_popular", [6, 5, 9])) == [2, 0, 1]
    assert order(control("least_popular", [6, 5, 9])) == [1, 0, 2]
    assert order(control("recent_popular", [6, 5, 9])) == [1, 0, 2]
    assert order(control("recent_popular", [6, 5, 9], replace(TIMED, times=None))) == [1, 2, 0]


def test_the_random_control_differs_by_history_and_seed_and_is_fair_to_items():
    model = control("random", np.arange(1, 21))
    assert order(model) != order(control("random", np.arange(1, 21), seed=1))
    firsts = [order(model, history=(a, b, b))[0] for a in range(20) for b in range(20)]
    assert 5 < min(np.bincount(firsts, minlength=20)) < max(np.bincount(firsts)) < 45
