"""The gate's decisions, from made-up lists."""

import json

import numpy as np
import pyarrow as pa
import pytest

from tailwise.jobs.config import load_config
from tailwise.jobs.config.operations import GateSettings
from tailwise.jobs.evaluation.list_samples import ListSample, likeness
from tailwise.jobs.operations.gating.accuracy import only_the_knob_differs
from tailwise.jobs.operations.gating.decision import Rival, decision
from tailwise.jobs.operations.gating.lists import judged
from tailwise.recmodels.data.attributes import TEXTS, Attributes, Column
from tailwise.recmodels.data.query import Query
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.evaluation.intervals import ratio_of
from tailwise.recmodels.policy.filter import Filter
from tailwise.recmodels.settings.rules import RuleSettings


def failures(new, popular=0.05, releases=(), users=2000, items=500, popularity=100, alike=None, **settings):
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
    checks = decision(GateSettings(**settings), own, rival(popular), earlier, alike)
    return [(check.get("setting"), check.get("against")) for check in checks if not check["passed"]]


def test_a_first_model_must_not_be_surely_worse_than_the_bestsellers():
    assert failures(0.0155, popular=0.14) == [("popular_loss", None)]
    assert failures(0.0155, popular=0.14, popular_loss=None) == failures(0.14, popular=0.14) == []


def test_a_handful_of_items_fails_unless_it_clearly_beats_the_bestsellers():
    assert (len(failures(0.0510, items=43)), failures(0.2, items=43)) == (1, [])


def test_a_loss_that_may_be_noise_passes_and_the_same_loss_on_many_users_fails():
    assert failures(0.25, releases=[0.3], users=40) == []
    assert failures(0.25, releases=[0.3]) == [("accuracy_loss", "r0.3")]


def test_the_luckiest_of_like_releases_is_no_baseline_unless_it_was_the_last_one():
    releases, alike = [0.27, 0.3, 0.275], [["r0.27", "r0.3", "r0.275"]]
    assert failures(0.268, releases=releases, alike=alike) == []
    assert failures(0.25, releases=releases, alike=alike) == [("accuracy_loss", "r0.275")]
    assert failures(0.268, releases=releases, alike=[*alike, ["r0.3"]]) == [("accuracy_loss", "r0.3")]


def test_small_losses_cannot_add_up():
    assert failures(0.384, releases=[0.4]) == []
    assert failures(0.369, releases=[0.4, 0.384]) == [("accuracy_loss", "r0.4")]


@pytest.mark.parametrize(("old", "popular"), [(0.0155, 0.12), (0, 0)])
def test_a_broken_or_stale_release_does_not_hold_a_better_model_back_by_its_bias(old, popular):
    assert failures(0.127, popular, [old], popularity=300) == []
    assert failures(0.127, popular, [old, 0.125], popularity=300) == [("bias_rise", "r0.125")]


def test_a_release_is_measured_at_tonights_penalty_only_if_its_settings_are_the_same():
    def run(knob, *settings):
        config = load_config(settings=["model.backbone=als", "model.reranker=penalty", *settings])
        return {"knob": knob, "config": json.dumps(config.portable())}

    tonight = run(0.1), run(0.4), run(0.1, "train.guard=0.01"), run(0.0, "model.fixed_knob=0")
    assert [only_the_knob_differs(each, run(0.4)) for each in tonight] == [True, False, False, False]
    assert not only_the_knob_differs(*(run(knob, "model.reranker=centring") for knob in (0.1, 0.4)))


def test_the_served_model_may_list_other_items_only_if_they_sell():
    def passes(items, buyers):
        ours = ListSample(Ragged.from_lists(items), pa.array(list("abcdefghijkl")), np.array(buyers, float))
        used, places = np.unique(ours.users.values, return_inverse=True)
        ours = ListSample(Ragged(places, ours.users.offsets), ours.item_ids.take(used), ours.buyers[used])
        theirs = ListSample(Ragged.from_lists([[0, 1], [2, 3], [4, 5]]), pa.array(list("abcdef")), np.full(6, 50.0))
        return judged("the evaluated model", likeness(ours, theirs), binds=True)["passed"]

    others = [[6, 7], [8, 9], [10, 11]]
    assert (passes(others, [50] * 6 + [40] * 6), passes(others, [50] * 6 + [2] * 6)) == (True, False)
    assert (passes([[0, 1], [2, 3], [4, 6]], [20] * 12), passes([[0]] * 3, [45] * 12)) == (True, False)


def test_rows_that_break_a_rule_are_counted():
    columns = {"stock": ["1", "1", "1", "0"], "brand": ["x", "x", "y", "y"]}
    described = {name: Column("category", pa.array([[each] for each in own], TEXTS)) for name, own in columns.items()}
    rules = Filter(
        RuleSettings(available="stock", most_per={"brand": 1}), Attributes(pa.array(list("abcd")), described)
    )
    query = Query(np.array([-1]), Ragged.from_lists([[]]), Attributes(pa.array(["u"])))
    assert [rules.breaches(query, Ragged.from_lists([own])) for own in ([0, 2], [0, 1], [0, 3], [2, 2])] == [0, 1, 1, 2]
