"""The gate's decisions, from made-up lists of hits."""

import numpy as np
import pytest

from tailwise.jobs.config.operations import GateSettings
from tailwise.jobs.operations.gating.decision import Rival, decision
from tailwise.recmodels.evaluation.intervals import ratio_of


def failures(new, popular=0.05, releases=(), users=2000, items=500, popularity=100, **settings):
    """The checks that fail, where each model hits with its own chance. Releases have an average popularity of 100."""
    draws = np.random.default_rng(0).random(users)

    def accuracy(chance):
        return ratio_of((draws < chance).astype(float), np.ones(users))

    def figures(chance, **others):
        sizes = {"items": 500, "catalogue": 1000, "slots": 10 * users}
        return {"accuracy": accuracy(chance).value, "average_popularity": 100} | sizes | others

    def rival(chance):
        change, over_popular = accuracy(new) - accuracy(chance), accuracy(chance) - accuracy(popular)
        return Rival(figures=figures(chance), change=change.interval(), over_popular=over_popular.interval())

    own, earlier = (
        figures(new, items=items, average_popularity=popularity),
        {f"r{each}": rival(each) for each in releases},
    )
    checks = decision(GateSettings(**settings), own, rival(popular), earlier)
    return [(check.get("setting"), check.get("against")) for check in checks if not check["passed"]]


def test_a_first_model_must_not_be_surely_worse_than_the_bestsellers():
    assert failures(0.0155, popular=0.14) == [("popular_loss", None)]
    assert failures(0.0155, popular=0.14, popular_loss=None) == failures(0.14, popular=0.14) == []


def test_a_handful_of_items_fails_unless_it_clearly_beats_the_bestsellers():
    assert (len(failures(0.0510, items=43)), failures(0.2, items=43)) == (1, [])


def test_a_loss_that_may_be_noise_passes_and_the_same_loss_on_many_users_fails():
    assert failures(0.25, releases=[0.3], users=40) == []
    assert failures(0.25, releases=[0.3]) == [("accuracy_loss", "r0.3")]


def test_small_losses_cannot_add_up():
    assert failures(0.384, releases=[0.4]) == []
    assert failures(0.369, releases=[0.4, 0.384]) == [("accuracy_loss", "r0.4")]


@pytest.mark.parametrize(("old", "popular"), [(0.0155, 0.12), (0, 0)])
def test_a_broken_or_stale_release_does_not_hold_a_better_model_back_by_its_bias(old, popular):
    assert failures(0.127, popular, [old], popularity=300) == []
    assert failures(0.127, popular, [old, 0.125], popularity=300) == [("bias_rise", "r0.125")]
