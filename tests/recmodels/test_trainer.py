import pytest
import torch

from tailwise.recmodels.evaluation.ranker import NotFiniteError
from tailwise.recmodels.settings import TrainSettings
from tailwise.recmodels.training.checkpoint import load_checkpoint, save_checkpoint
from tailwise.recmodels.training.progress import Epoch, best_epoch, finished, learning_rate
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
    assert best.validation == best.by_knob[trainer.model.head.knobs.index(best.knob)] == max(best.by_knob)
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
