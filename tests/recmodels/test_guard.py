import numpy as np

from tailwise.recmodels.evaluation.intervals import Estimate
from tailwise.recmodels.settings.methods import MACRSettings
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.training.progress import Epoch, best_epoch, finished
from tailwise.recmodels.training.validation import choose_knob
from tests.recmodels import toys

KNOBS = (0, 1, 2, 3)


def chosen(selected, plain, floor, errors=(0, 0, 0, 0)):
    plain = [Estimate(value, np.array([error])) for value, error in zip(plain, errors, strict=True)]
    return choose_knob(toys.EPOCH, KNOBS, list(map(Estimate, selected)), plain, floor and 1.0, least=floor or 0).knob


def test_the_best_weighted_knob_wins_among_those_within_the_budget():
    found = [chosen([1, 3, 2, 9], [0.2, 0.195, 0.191, 0.1], floor) for floor in (None, 0.19, 0.199, 0.5)]
    assert found == [3, 1, 0, 0]


def test_a_knob_that_passes_by_luck_is_not_chosen():
    assert chosen([1, 2, 3, 4], [0.2, 0.2, 0.2, 0.2], 0.19, [0, 0.005, 0.02, 0.03]) == 1
    assert chosen([1, 2, 3, 4], [0.2, 0.2, 0.1, 0.2], 0.19) == 1


def test_an_epoch_that_lists_rare_items_blindly_gives_way_once_the_model_has_learned():
    points = [(0.9, 0.01), (0.2, 0.1), (0.1, 0.102), (0.95, 0.05), (0.1, 0.1)]
    floors = 0.95 * np.maximum.accumulate([plain for _, plain in points])
    curve = [Epoch(n + 1, 0, w, 0, [], 0, plain=p, floor=floors[n]) for n, (w, p) in enumerate(points)]
    assert best_epoch(curve).epoch == 2
    assert [finished(curve[:n], TrainSettings(patience=2)) for n in (4, 5)] == [False, True]


def test_training_keeps_to_the_guard_where_the_weighted_metric_alone_would_not():
    kept = {}
    for guard in (0.05, None):
        trainer = toys.trainer(toys.model(backbone="mf"), guard=guard)
        trainer.validation._held_out = toys.protocol(weight_floor=1, weight_exponent=3)
        kept[guard] = best_epoch([trainer.run_epoch() for _ in range(15)])
    assert kept[0.05].plain >= kept[0.05].floor > kept[None].plain


def test_macrs_item_gate_rises_with_popularity():
    correlations = {}
    for alpha in (MACRSettings.alpha, 0.001):
        trainer = toys.trainer(toys.model(backbone="mf", method="macr", macr=MACRSettings(alpha=alpha)))
        correlations[alpha] = [trainer.run_epoch() for _ in range(20)][-1].gate_correlation
    assert correlations[MACRSettings.alpha] > 0.6 > correlations[0.001]
