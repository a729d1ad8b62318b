import numpy as np
import pytest
import torch

from tailwise.recmodels.debiasing.regularisers import IID, explained
from tailwise.recmodels.settings.methods import IIDSettings, PIDSettings
from tailwise.recmodels.settings.model import ModelSettings
from tests.recmodels import toys
from tests.recmodels.toys import softplus


def trained_table(**settings):
    trainer = toys.trainer(toys.model(backbone="mf", width=6, **settings))
    for epoch in range(1, 41):
        trainer.train(trainer.stream.epoch(epoch, toys.CPU))
    return trainer.model.head.tables.items.weight.detach(), trainer.model.counts


def r_squared(columns, counts):
    fitted = np.column_stack((columns, np.ones(len(counts))))
    return 1 - np.linalg.lstsq(fitted, counts.numpy())[1][0] / (len(counts) * counts.numpy().var())


def test_iid_loss():
    iid = IID(ModelSettings(iid=IIDSettings(orthogonality=0.2, neutrality=0.3)))
    table = torch.tensor([[2.0, 1], [1, 0], [0, 1]])  # VᵀV = [[5, 2], [2, 2]]; correlations -1 and 0
    loss = iid(table, torch.tensor([1.0, 2, 3]), torch.tensor(10.0))
    assert loss.item() == pytest.approx(0.2 * (16 + 4 + 4 + 1) / 4 + 0.3 * 0.5 + 0.5 * 10)


def test_iid_with_equal_counts_has_no_correlation():
    assert IID.terms(torch.randn(3, 4), torch.full((3,), 2.0))[1] == 0


def test_iid_lowers_both_of_its_terms_and_the_correlation_by_its_own_weight():
    base, both, first = (
        IID.terms(*trained_table(method="iid", iid=IIDSettings(*weights))) for weights in ((0, 0), (0.1, 0.5), (0.1, 0))
    )
    assert both[0] < base[0] / 10
    assert both[1] < min(base[1], first[1]) / 10


def test_pid_trains_with_popularity_in_the_last_column_and_ranks_without_it():
    model = toys.factorised([[1.0, 2]], [[1.0, 9], [0, 9], [2, 9]], [1, 2, 3], method="pid")
    rank_loss = softplus(-(1 + 2 / 3)) + softplus(0 + 2 * 2 / 3)
    assert model(toys.pair(), 1).item() == pytest.approx(0.2 * 0.5**2 + 0.8 * rank_loss)  # (1, 0, 2) has S = 0.5
    assert toys.scores(model) == [1, 0, 2]


@torch.no_grad()
def test_pid_as_released_rewards_a_good_probe():
    model = toys.factorised([[1.0, 2]], [[1.0, 9], [0, 9], [2, 9]], [1, 2, 4], method="pid_released", loss="bpr")
    model.head.probe.weight.fill_(1)
    assert model(toys.pair(), 1).item() == pytest.approx(0.8 * (softplus(1 - 1.5) + 0.75**2 + 0.5**2))


def test_pids_term_is_r_squared():
    columns, counts = torch.randn(50, 4), torch.rand(50)
    assert explained(columns, counts).item() == pytest.approx(r_squared(columns, counts), abs=1e-4)


def test_after_pid_the_free_columns_no_longer_predict_popularity():
    assert r_squared(*trained_table(method="none")) > 0.3
    table, counts = trained_table(method="pid", pid=PIDSettings(0.5))
    assert r_squared(table[:, :-1], counts) < 0.02
