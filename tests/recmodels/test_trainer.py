import numpy as np
import pytest
import torch

from tailwise.recmodels.evaluation.ranker import NotFiniteError
from tailwise.recmodels.registry import BACKBONES
from tailwise.recmodels.settings import ModelSettings, TrainSettings
from tailwise.recmodels.training.checkpoint import load_checkpoint, save_checkpoint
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
    save_checkpoint(finish(toys.trainer(toys.model(), epochs=2)), tmp_path)
    resumed = toys.trainer(toys.model(seed=9), epochs=4)
    load_checkpoint(resumed, tmp_path)
    straight = finish(toys.trainer(toys.model(), epochs=4))
    assert same_weights(finish(resumed), straight)
    torch.testing.assert_close(resumed.best_weights, straight.best_weights, rtol=0, atol=0)


def test_training_stops_early_and_keeps_the_best_epoch_and_its_knob():
    trainer = finish(toys.trainer(toys.model(), epochs=200, patience=2))
    best = best_epoch(trainer.curve)
    assert len(trainer.curve) == best.epoch + 2
    assert best.validation == best.by_knob[trainer.model.settings.knobs.index(best.knob)] == max(best.by_knob)
    at_best = finish(toys.trainer(toys.model(), epochs=best.epoch))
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


def test_updating_by_rows_moves_the_touched_rows_as_a_dense_step_does_and_no_others():
    batch = toys.batch([[0, 1, 2]], toys.ITEMS, backbone="mf")
    tables = {}
    for updates in ("dense", "rows"):
        trainer = toys.trainer(toys.model(backbone="mf", method="none"), updates=updates, weight_decay=0.1)
        tables["start"] = trainer.model.head.tables.items.weight.clone()
        trainer.train([batch])
        tables[updates] = trainer.model.head.tables.items.weight
    torch.testing.assert_close(tables["rows"][batch.items], tables["dense"][batch.items])
    assert (tables["rows"] != tables["start"]).any(1).nonzero()[:, 0].tolist() == batch.items.tolist()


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
