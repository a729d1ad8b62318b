import numpy as np
import pytest
import torch

from tailwise.jobs.training.worker import FolderCheckpoints
from tailwise.recmodels.compute.errors import NotFiniteError
from tailwise.recmodels.debiasing.regularisers import IID
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.registry import BACKBONES
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.training.checkpoint import load_checkpoint
from tailwise.recmodels.training.optimiser import LARGE_TABLE
from tailwise.recmodels.training.progress import Epoch, best_epoch, finished, learning_rate
from tailwise.recmodels.training.trainer import seeded_model
from tests.recmodels import toys


def finish(trainer):
    while not trainer.finished:
        trainer.run_epoch()
    return trainer


def same_weights(one, other):
    return all(torch.equal(a, b) for a, b in zip(one.model.parameters(), other.model.parameters(), strict=True))


def curve(*figures):
    return [Epoch(number, 0.0, figure, 0.0, [], 0.0) for number, figure in enumerate(figures, start=1)]


def test_the_seed_decides_the_weights():
    first, again, other = (finish(toys.trainer(toys.model(seed), seed, epochs=2)) for seed in (1, 1, 2))
    assert same_weights(first, again)
    assert not same_weights(first, other)


def test_a_resumed_training_gives_the_same_weights(tmp_path):
    toys.save_checkpoint(finish(toys.trainer(toys.model(), epochs=2)), tmp_path)
    resumed = toys.trainer(toys.model(seed=9), epochs=4)
    load_checkpoint(resumed, tmp_path)
    straight = finish(toys.trainer(toys.model(), epochs=4))
    assert same_weights(finish(resumed), straight)
    torch.testing.assert_close(resumed.best_weights, straight.best_weights, rtol=0, atol=0)


def test_training_stops_early_and_keeps_the_best_epoch_and_its_knob():
    trainer = finish(toys.trainer(toys.model(), epochs=200, patience=2, guard=None))
    best = best_epoch(trainer.curve)
    assert len(trainer.curve) == best.epoch + 2
    assert best.validation == best.by_knob[trainer.model.settings.knobs.index(best.knob)] == max(best.by_knob)
    at_best = finish(toys.trainer(toys.model(), epochs=best.epoch, guard=None))
    torch.testing.assert_close(trainer.best_weights, dict(at_best.model.state_dict()), rtol=0, atol=0)


def test_decisions_follow_the_curve():
    settings = TrainSettings(epochs=9, patience=3, decay_patience=2, learning_rate=1)
    assert best_epoch(curve(0.1, 0.3, 0.3)).epoch == 2
    assert not finished(curve(0.1, 0.3, 0.3, 0.2), settings)
    assert finished(curve(0.1, 0.3, 0.3, 0.2, 0.1), settings)
    assert learning_rate(curve(0.3, 0.2), settings) == 1
    assert learning_rate(curve(0.3, 0.2, 0.2, 0.4, 0.1), settings) == 0.1


def test_without_validation_every_epoch_runs_and_the_last_is_kept():
    trainer = finish(toys.trainer(toys.model(), shards=[toys.shard([[1, 2], [3, 4]])], epochs=3, patience=1))
    best = best_epoch(trainer.curve)
    assert (best.epoch, best.validation, best.knob) == (3, None, 0)


def test_a_loss_that_is_not_finite_stops_training_and_names_the_step():
    trainer = toys.trainer(toys.model(backbone="mf", method="none"), learning_rate=1e30)
    with pytest.raises(NotFiniteError, match="step 2 of epoch 1"):
        trainer.run_epoch()
    assert not trainer.best_weights


def test_adam_is_torchs():
    ours, theirs = (toys.trainer(toys.model(backbone="mf"), weight_decay=0.01) for _ in range(2))
    reference = torch.optim.Adam(theirs.model.parameters(), 0.01, (0.9, 0.98), weight_decay=0.01)
    for batch in ours.stream.epoch(1, toys.CPU):
        for trainer, optimiser in ((ours, ours.optimiser), (theirs, reference)):
            trainer.backward(batch)
            optimiser.step()
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict(), atol=1e-4, rtol=1e-3)


def test_updating_by_rows_moves_the_touched_rows_and_no_others():
    batch = toys.batch([[0, 1, 2]], toys.ITEMS, backbone="mf")
    trainer = toys.trainer(toys.model(backbone="mf", method="none"), updates="rows", weight_decay=0.1)
    start = trainer.model.head.tables.items.weight.clone()
    trainer.train([batch])
    assert (trainer.model.head.tables.items.weight != start).any(1).nonzero()[:, 0].tolist() == batch.items.tolist()


@pytest.mark.parametrize("every", [1, 7, 150])
def test_a_row_moves_as_far_by_rows_as_under_dense_adam_however_seldom_it_is_touched(every):
    moved = {}
    for updates in ("dense", "rows"):
        trainer = toys.trainer(toys.model(backbone="mf", method="none"), updates=updates)
        tables = trainer.model.head.tables
        start = tables.items.weight[0, 0].item()
        for step in range(1, 701):
            trainer.optimiser.zero_grad()
            touched = torch.tensor([0 if 300 <= step <= 600 and step % every == 0 else 1])
            sum(part.sum() for part in tables(touched, touched)).backward()
            trainer.optimiser.exchange_rows()
            trainer.optimiser.step()
        moved[updates] = tables.items.weight[0, 0].item() - start
    assert moved["rows"] == pytest.approx(moved["dense"], rel=0.2)


def test_iids_sample_of_a_large_table_has_the_whole_tables_optimum():
    settings, terms = ModelSettings(method="iid", width=8), {}
    model = seeded_model(settings, 1, toys.popularity(np.arange(1, LARGE_TABLE + 1)), 0)
    torch.nn.init.orthogonal_(model.head.tables.items.weight)
    model.regulariser = lambda items, counts, loss: IID.terms(items, counts)[0]
    for updates in ("dense", "rows"):
        terms[updates] = toys.trainer(model, updates=updates).backward(toys.batch([[0, 1, 2]], LARGE_TABLE))
    assert max(terms.values()) < 0.001  # a sample that is not rescaled gives 0.1


def test_iid_touches_a_bounded_sample_of_a_large_table():
    model = seeded_model(ModelSettings(method="iid", width=8), 1, toys.popularity(np.arange(1, LARGE_TABLE + 1)), 0)
    toys.trainer(model).backward(toys.batch([[0, 1, 2]], LARGE_TABLE))
    assert 3000 < len(model.head.tables.items.weight.grad.values()) < 5000


@pytest.mark.parametrize("backbone", BACKBONES)
def test_bfloat16_follows_float32(backbone):
    full, half = (
        toys.trainer(toys.model(backbone=backbone, dropout=0), precision=precision).run_epoch().loss
        for precision in ("float32", "bfloat16")
    )
    assert half != full
    assert half == pytest.approx(full, rel=0.02)


def test_a_checkpoint_that_a_thread_writes_holds_the_state_of_its_own_epoch(tmp_path):
    trainer, checkpoints = toys.trainer(toys.model()), FolderCheckpoints(tmp_path)
    trainer.run_epoch()
    checkpoints.save(trainer, behind=True)
    second = trainer.run_epoch()
    checkpoints.save(trainer)
    resumed = toys.trainer(toys.model())
    load_checkpoint(resumed, tmp_path / "epoch-000001")
    assert resumed.run_epoch().loss == second.loss
