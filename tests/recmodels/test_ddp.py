import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tailwise.recmodels.models import store
from tailwise.recmodels.models.model import USER_TABLE
from tailwise.recmodels.settings.evaluation import Selection
from tests.recmodels import toys
from tests.recmodels.ddp_worker import results


@pytest.fixture(scope="module")
def alone():
    return results(0, 1)


@pytest.fixture(scope="module", params=[2, pytest.param(4, marks=pytest.mark.slow)])
def group(request, tmp_path_factory):
    """Each rank's results. The data has three uneven shards, so one of four workers has none of its own."""
    folder, workers = tmp_path_factory.mktemp("ddp"), request.param
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-m", "tests.recmodels.ddp_worker"]
    processes = [
        subprocess.Popen([*command, str(rank), str(workers), folder], env=environment, cwd=Path(__file__).parents[2])
        for rank in range(workers)
    ]
    try:
        assert [process.wait(300) for process in processes] == [0] * workers
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in range(workers)]


def test_workers_give_the_gradients_of_one_worker_on_the_joined_batch(group, alone):
    for worker in group:
        expected = {case: alone["gradients"][case] for case in worker["gradients"]}
        torch.testing.assert_close(worker["gradients"], expected, atol=1e-5, rtol=1e-4)


def test_workers_agree_on_the_weights_and_on_validation(group):
    for worker in group[1:]:
        torch.testing.assert_close(worker["weights"], group[0]["weights"], atol=0, rtol=0)
        assert worker["validation"] == group[0]["validation"]


def test_the_batch_size_is_global_so_the_model_is_as_good(group, alone):
    assert group[0]["steps"] == alone["steps"]
    assert group[0]["losses"][-1] == pytest.approx(alone["losses"][-1], rel=0.15)
    assert max(group[0]["validation"]) > 0.85 * max(alone["validation"])


@pytest.mark.parametrize("mapped_from", [1, 1000])
def test_each_worker_holds_its_own_users_and_the_stored_model_has_them_all(group, monkeypatch, mapped_from):
    monkeypatch.setattr(store, "_MAPPED_USERS", mapped_from)
    model = store.load_model(Path(group[0]["folder"]) / "model").model
    stored = model.state_dict()
    assert sorted(torch.cat([worker["own"]["users"] for worker in group]).tolist()) == list(range(toys.USERS))
    assert model.users == len(stored[USER_TABLE]) == toys.USERS + 1
    for own in (worker["own"] for worker in group):
        expected = stored | {USER_TABLE: stored[USER_TABLE][own["users"]]}
        torch.testing.assert_close(own["weights"], expected, atol=0, rtol=0)


def test_workers_with_their_own_users_resume_exactly_or_all_refuse(group):
    for own in (worker["own"] for worker in group):
        torch.testing.assert_close(own["resumed"], own["weights"], atol=0, rtol=0)
        assert own["epochs_from_damaged"] == 0


def test_a_shared_out_user_table_learns_as_well_as_a_whole_one(group):
    whole = toys.trainer(toys.model(backbone="mf", method="none"), updates="rows", select=Selection(weighting="none"))
    assert group[0]["own"]["validation"] > 0.85 * max(whole.run_epoch().validation for _ in range(30))
