"""Who is compared, who wins, and how sure that is."""

import numpy as np
import pytest

from tailwise.jobs.analysis.comparison.candidates import DatasetScale, candidates
from tailwise.jobs.analysis.comparison.choice import BudgetRule, LikesRule
from tailwise.jobs.analysis.comparison.sweeps import Setting, settings_of
from tailwise.jobs.analysis.comparison.verdict import advice, weak_base
from tailwise.jobs.analysis.tuning.space import listed_points, space_of
from tailwise.jobs.config import load_config
from tailwise.jobs.config.analysis import CompareSettings
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.evaluation.intervals import Estimate, effective_size, seeds_p


def field(*settings):
    return {candidate.name: candidate for candidate in candidates(load_config(settings=settings))}


def figures(knob, accuracy, popularity):
    spread = {"average_popularity": popularity, "tail_share": knob, "items_hit": 200 - popularity}
    return {"knob": knob, "none": accuracy, "ipw": 1 - accuracy} | spread


def point(knob, accuracy, popularity, first_seed=0):
    return Setting.from_point(figures(knob, accuracy, popularity) | {"first_seed": first_seed})


BASE = point(0, 0.200, 100)


def test_the_base_and_the_controls_are_always_there():
    found = field("compare.methods=[penalty, dice+iid+xquad, ipw, ipw_bpr]", "model.loss=gbce", "seed=5")
    assert {name: (each.role, each.configs[0].model.parts.loss) for name, each in found.items()} == {
        "base": ("base", "gbce"),
        "dice + iid + xquad": ("method", "gbce"),
        "ipw": ("method", "gbce"),
        "ipw_bpr": ("method", "bpr"),
        "penalty": ("control", "gbce"),
        "most_popular": ("control", "gbce"),
        "least_popular": ("control", "gbce"),
    }
    assert [[config.seed for config in found[name].configs] for name in ("penalty", "most_popular")] == [[5, 6, 7], [5]]
    assert list(field("model.method=pid"))[:6] == ["base", "pid", "dcr", "macr", "iid", "xquad"]


@pytest.mark.parametrize("name", ["dcrr", "dcr+macr", "dcr+penalty+xquad", "dcr+"])
def test_a_method_that_is_none_is_refused(name):
    with pytest.raises(InputError, match=r"compare\.methods"):
        field(f"compare.methods=[{name}]")


def test_the_least_biased_point_within_the_budget_wins():
    points = [BASE, point(1, 0.205, 90), point(2, 0.1985, 70), point(3, 0.1975, 40), point(4, 0.1, 10)]
    assert BudgetRule(CompareSettings(), BASE).best(points).knob == 2
    assert BudgetRule(CompareSettings(budget=0.02), BASE).best(points).knob == 3
    assert BudgetRule(CompareSettings(budget=0), BASE).best(points).knob == 1
    assert BudgetRule(CompareSettings(bias="average_popularity"), BASE).best(points).knob == 2
    assert BudgetRule(CompareSettings(bias="tail_share"), BASE).best(points).knob == 2
    assert BudgetRule(CompareSettings(rule="least_bias", accuracy={"weighting": "ipw"}), BASE).best(points).knob == 4


def test_a_trifling_gain_does_not_qualify_and_the_nearest_miss_is_kept():
    rule, points = (
        BudgetRule(CompareSettings(), BASE),
        [BASE, point(1, 0.2, 99.5), point(2, 0.19, 70), point(3, 0.1, 10)],
    )
    assert not any(map(rule.qualifies, points))
    assert rule.best(points).knob == 2
    assert advice(rule, points[2], None)[1][0].startswith("Nothing qualifies")


@pytest.mark.parametrize(("accuracy", "warnings"), [(0.1, 0), (0.3, 1)])
def test_a_base_below_the_bestseller_list_is_pointed_out(accuracy, warnings):
    entries = [{"name": "most_popular", "chosen": figures(0, accuracy, 500)}]
    assert len(weak_base(BudgetRule(CompareSettings(), BASE), entries)) == warnings


def test_seeds_are_averaged_at_each_knob():
    seeds = [(figures(0.1, 0.2, 10), [0.06, 0]), (figures(0.1, 0.4, 30), [0, 0.08])]
    (mean,) = settings_of([{"points": [own], "influence": {"none": [shares]}} for own, shares in seeds], "none")
    expected = figures(0.1, 0.3, 20) | {"first_seed": 0.2, "none_error": 0.05, "ipw_error": 0, "items_hit_error": 0}
    assert mean.point(BASE) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [(-0.005, 0.02, "Test confirms"), (-0.03, 0.01, "cannot rule out"), (-0.05, -0.02, "says that it does not")],
)
def test_the_verdict_says_whether_test_bears_the_budget_out(low, high, words):
    test = {
        "none": {"change": {"value": (low + high) / 2, "low": low, "high": high}},
        "items_hit": {"change": {"value": 0.3, "low": 0.29, "high": 0.31}},
    }
    winner = {"name": "penalty", "role": "control", "knob_name": "tau", "chosen": {"knob": 0.5}, "test": test}
    stands, said = advice(BudgetRule(CompareSettings(), BASE), point(0.5, 0.2, 70), winner)
    assert stands == (high > -0.01) == said[0].startswith("Use penalty with tau = 0.5") != said[0].startswith("Keep")
    assert "changes items hit by +30.0% (+29.0% to" in said[0]
    assert words in said[1]
    assert not stands or "control" in said[2]


def test_the_budget_holds_for_the_seed_that_ships_too():
    rule = BudgetRule(CompareSettings(), point(0, 0.2, 100, first_seed=0.21))
    assert [rule.qualifies(point(1, 0.2, 50, first_seed=own)) for own in (0.209, 0.2)] == [True, False]


@pytest.mark.parametrize("job", ["discoveries", "repeats"])
def test_neither_job_may_lose_more_than_the_budget_or_the_guard(job):
    def with_jobs(popularity, kept):
        own = figures(1, 0.2, popularity) | {"discoveries": 0.1, "repeats": 0.1} | {job: 0.1 * kept}
        return Setting.from_point(own | {"items_hit_error": 1})

    for rule in (
        BudgetRule(CompareSettings(budget=0.1), with_jobs(100, 1)),
        LikesRule(CompareSettings(), with_jobs(100, 1)),
    ):
        assert [rule.qualifies(with_jobs(50, kept)) for kept in (0.95, 0.85)] == [True, False]


def measured(knob, plain, sold, likes=None, error=0.001):
    paired = {"none": plain, "items_hit": sold, "ipw": plain * sold} | ({} if likes is None else {"likes": likes})
    return Setting.from_point({"knob": knob, "coverage": 1} | paired | {f"{name}_error": error for name in paired})


def test_on_the_log_alone_the_point_with_most_items_hit_within_the_guard_wins_if_it_is_sure():
    base = measured(0, 0.2, 0.02, error=0)
    points = [
        base,
        measured(1, 0.24, 0.03),
        measured(2, 0.185, 0.04),
        measured(3, 0.1805, 0.05),
        measured(4, 0.05, 0.06),
    ]
    assert LikesRule(CompareSettings(), base).best(points).knob == 2
    assert LikesRule(CompareSettings(liked_by="ipw"), base).best([*points, measured(5, 0.3, 0.035)]).knob == 5
    assert LikesRule(CompareSettings(liked_by="none"), base).best(points).knob == 1
    assert not LikesRule(CompareSettings(), base).qualifies(measured(1, 0.2, 0.0215))
    assert not LikesRule(CompareSettings(), base).qualifies(measured(0, 0.2, 0.02001, error=0))


def test_random_traffic_outweighs_the_log_where_it_is_sure():
    base = measured(0, 0.2, 0.02, 0.3, error=0)
    rule, far = LikesRule(CompareSettings(), base), measured(3, 0.05, 0.01, 0.4)
    leaning, against, unsure_and_far = (
        measured(1, 0.2, 0.04, 0.301),
        measured(2, 0.2, 0.09, 0.29),
        measured(3, 0.05, 0.01, 0.301),
    )
    assert list(map(rule.qualifies, (far, leaning, against, unsure_and_far))) == [True, True, False, False]
    assert rule.best([base, leaning, against, far]) is far
    assert LikesRule(CompareSettings(traffic_lifts_guard=False), base).best([base, leaning, far]) is leaning


@pytest.mark.parametrize(("error", "knob"), [(0.02, 1), (0.005, 2)])
def test_the_log_decides_among_like_rates_that_are_level(error, knob):
    points = [measured(1, 0.2, 0.05, 0.39), measured(2, 0.2, 0.03, 0.4)]
    points[0].figures["likes"] = Estimate(0.39, np.array([0.001 + error]))
    assert LikesRule(CompareSettings(), measured(0, 0.2, 0.02, 0.3, error=0)).best(points).knob == knob


@pytest.mark.parametrize(
    ("gain", "cost", "start"),
    [(0.3, -0.05, "Use"), (-0.01, -0.05, "Use"), (-0.3, 0.1, "Keep the base"), (0.3, -0.2, "Keep the base")],
)
def test_the_base_is_kept_when_test_contradicts_the_choice(gain, cost, start):
    changes = {"items_hit": gain, "none": cost, "gini": -0.3}
    test = {name: {"change": {"value": mid, "low": mid - 0.05, "high": mid + 0.05}} for name, mid in changes.items()}
    rule = LikesRule(CompareSettings(), measured(0, 0.2, 0.02, error=0))
    best = measured(7, 0.2, 0.04)
    stands, said = advice(rule, best, {"name": "dcr", "knob_name": "c", "chosen": {"knob": 7}, "test": test})
    assert (stands, said[0][: len(start)]) == (start == "Use", start)
    assert advice(rule, best, None)[1][0].startswith("Keep the base")


def test_other_backbones_join_by_default_unless_a_key_of_the_first_rule_is_given():
    def names(dataset, *settings):
        return [each.name for each in candidates(load_config(settings=["model.backbone=als", *settings]), dataset)][
            1:-3
        ]

    assert names(DatasetScale(20_000, 1)) == ["xquad", "allocation", "centring", "itemknn/centring"]
    assert names(DatasetScale(100, 1, traffic=True))[-2:] == ["ease/centring", "ease/quality"]
    assert names(DatasetScale(100, 1, traffic=True), "compare.budget=0.01") == ["xquad"]
    assert names(DatasetScale(), "compare.methods=[gru4rec/dcr, ease/none]") == ["gru4rec/dcr", "ease/none"]


def test_one_seed_has_no_p():
    assert seeds_p([0.1], [0.2]) is None


def test_the_t_test_and_the_effective_size_by_hand():
    # The differences 1, 2, 3 give t = 2√3 on two degrees of freedom, where p = 1 - t / √(t² + 2).
    assert seeds_p([10, 20, 30], [11, 22, 33]) == pytest.approx(1 - (12 / 14) ** 0.5)
    assert effective_size(np.array([1, 1, 2.0])) == pytest.approx(16 / 6)


def test_a_sensitivity_search_moves_one_key_at_a_time():
    config = load_config("dcr-sensitivity")
    points, centre = listed_points(config, space_of(config)), (0.02, 0.02, 0.05)
    assert sorted(sum(a != b for a, b in zip(p.values(), centre, strict=True)) for p in points) == [0] + [1] * 14


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["tune.space.seed=[1,2]"], "seed cannot be searched"),
        (["tune.space.train.select.k=[1,2]"], "cannot be searched"),
        (["tune.space.model.dropuot=[0.1]"], "did you mean model.dropout"),
        (["tune.space.model.dropout={low: 0, high: 2}"], "model.dropout"),
        (["tune.search=grid"], "list the values of train.learning_rate"),
        (["model.method=random"], "learns nothing"),
    ],
)
def test_a_bad_space_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        space_of(load_config(settings=settings))
