"""The rule that chooses, on made-up figures."""

import numpy as np
import pytest

from tailwise.recmodels.evaluation.intervals import Estimate
from tailwise.recmodels.selection.select import Aim, Guard, select


def chosen(aims, plain, errors=(0, 0, 0, 0), **rules):
    guard = Guard(lambda at: Estimate(plain[at], np.array([errors[at]])), plain[0], errors=1, **rules)
    return select(range(4), Aim(aims.__getitem__), guard)


def test_the_best_option_wins_among_those_within_the_budget():
    figures = [1, 3, 2, 9], [0.2, 0.195, 0.191, 0.1]
    assert [chosen(*figures, loss=loss) for loss in (1, 0.05, 0.005)] == [3, 1, 0]
    assert chosen(*figures, least=0.5) is None


def test_an_option_that_passes_by_luck_is_not_chosen():
    assert chosen([1, 2, 3, 4], [0.2] * 4, [0, 0.005, 0.02, 0.03], loss=0.05) == 1
    assert [chosen([1, 2, 3, 4], [0.2, 0.2, 0.1, 0.2], along_knob=along) for along in (True, False)] == [1, 3]


def test_better_evidence_lifts_the_floor_but_not_a_requirement():
    figures = [1, 2, 3, 4], [0.2, 0.1, 0.1, 0.1]
    assert chosen(*figures, along_knob=True, lifted=lambda at: at > 1) == 3
    assert chosen(*figures, along_knob=True, lifted=lambda at: at > 1, requires=lambda at: at < 3) == 2


@pytest.mark.parametrize(("error", "winner"), [(0.02, 0), (0.005, 1)])
def test_the_tie_break_decides_within_one_standard_error_of_the_difference(error, winner):
    likes = Estimate(0.39, np.array([error, 1.0])), Estimate(0.4, np.array([0, 1.0]))
    assert select(range(2), Aim(likes.__getitem__, tie_break=lambda at: -at)) == winner
