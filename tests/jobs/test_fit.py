"""``tailwise.fit`` and its model, as a notebook uses them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import tailwise
from tailwise.jobs.evaluation.evaluate import evaluate
from tailwise.jobs.operations.recommend import recommend
from tailwise.jobs.preparation.prepare import prepare
from tailwise.jobs.training.train import train
from tests.jobs import arrivals, shop

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
KNN = {"model.backbone": "itemknn", "model.method": "penalty", "ray.cpus": 1}
NEURAL = {"model.backbone": "sasrec", "model.method": "dcr", "model.width": 8, "train.epochs": 2, "ray.cpus": 1}


@pytest.fixture(scope="module")
def frame():
    users, items, times = zip(*arrivals.events(300, 160, repeats=0.1), strict=True)
    numbers = {"user": [int(user[1:]) for user in users], "item": [int(item[1:]) for item in items]}
    return pd.DataFrame(numbers | {"time": pd.to_datetime(times, unit="s")})


@pytest.fixture(scope="module")
def model(frame):
    return tailwise.fit(frame, KNN)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return tmp_path_factory.mktemp("fit")


def items_of(lists):
    return lists.groupby("user_id").item_id.apply(list).to_dict()


@pytest.mark.parametrize(
    "settings",
    [NEURAL, KNN | {"split.kind": "leave_one_out", "filter.repeats": "last", "filter.min_item_events": 5}],
    ids=["by time", "leave one out"],
)
def test_it_gives_the_counts_splits_metrics_and_lists_of_the_spark_path(frame, lake, context_of, monkeypatch, settings):
    context = context_of(lake / "lake").updated(settings | {"shards.at_least": 3})
    monkeypatch.setattr(context.engines, "_config", context.config)  # one thread on both sides
    if not (log := lake / "log.csv").exists():
        frame.to_csv(log, index=False)
    dataset = dict(prepare(context, str(log)))["popularity"]
    run_id = train(context)["run_id"]
    evaluate(context), recommend(context)

    model = tailwise.fit(frame, settings | {"shards.at_least": 3})
    assert model._card["dataset"].items() <= dataset.items()
    keys = ["split", "candidates", "weighting", "group", "metric", "k"]
    stored = context.lake.read("metrics", run_id=run_id).to_pandas().drop(columns="run_id")
    pd.testing.assert_frame_equal(
        *(each.sort_values(keys, ignore_index=True) for each in (model.metrics, stored)), rtol=1e-6
    )
    ours = items_of(model.recommend_all().astype(str))
    assert ours == shop.listed(context.lake, "recommendations", run_id)


def test_it_starts_no_jvm_and_no_ray_and_importing_the_package_loads_nothing():
    program = f"""
import sys, psutil, tailwise
assert not {{"torch", "pyarrow", "pydantic"}} & sys.modules.keys()
from tailwise.testing import example_events
assert len(tailwise.fit(example_events(), {KNN}).recommend_all(3)) == 480
assert not {{"pyspark", "py4j", "ray"}} & sys.modules.keys() and not psutil.Process().children()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_it_leaves_torchs_threads_and_random_numbers_as_they_were(frame):
    before = torch.get_num_threads(), torch.get_rng_state()
    tailwise.fit(frame, NEURAL | {"ray.cpus": 2, "train.epochs": 1})
    assert torch.get_num_threads() == before[0]
    assert torch.equal(torch.get_rng_state(), before[1])


def test_with_no_settings_it_finds_a_model_whose_settings_make_it_again(frame):
    found = tailwise.fit(frame, {"auto.minutes": 0.05})
    assert found.settings["model"]["backbone"] in repr(found)
    assert tailwise.fit(frame, found.settings).recommend_all().equals(found.recommend_all())


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table], ids=["Polars", "Arrow"])
def test_a_frame_of_another_library_gives_the_same_lists_in_its_own_kind(frame, model, convert):
    lists = tailwise.fit(given := convert(frame), KNN).recommend_all()
    assert type(lists) is type(given)
    assert lists.to_pandas().equals(model.recommend_all())


@pytest.mark.parametrize("kind", ["int32", "float64", "str", "category"])
def test_ids_come_back_in_a_type_that_joins_with_the_frame(frame, model, kind):
    given = frame.astype({"user": kind, "item": kind})
    other = tailwise.fit(given, KNN)
    lists = other.recommend_all()
    assert list(lists) == ["user_id", "rank", "item_id", "score"]
    assert lists.user_id.dtype == (given.user.dtype if kind != "category" else "int64")
    assert set(lists.user_id) == set(given.user)
    assert items_of(lists.astype({"user_id": int, "item_id": int})) == items_of(model.recommend_all())
    assert items_of(other.recommend(given.user[:1])) == {given.user[0]: items_of(lists)[given.user[0]]}


def test_users_histories_and_strangers_get_their_lists(frame, model):
    everyone, own = items_of(model.recommend_all(5)), frame[frame.user == frame.user.iloc[-1]]
    user = int(own.user.iloc[0])
    assert not set(everyone[user]) & set(own.item)
    asked = items_of(model.recommend([user, 10**6], 5))
    assert asked[user] == everyone[user]
    assert len(asked[10**6]) == 5
    assert items_of(model.recommend_histories(own, 5)) == {user: everyone[user]}
    tastes = np.array(items_of(model.recommend_histories({"new": own.item.tolist()}, 5))["new"]) % arrivals.TASTES
    assert (tastes == user % arrivals.TASTES).sum() >= 3
    assert list(model.similar([everyone[user][0]], 3)["rank"]) == [1, 2, 3]


def test_a_call_can_turn_the_knob_and_bar_items(frame, model):
    counts = frame.item.value_counts()
    plain, spread = (model.recommend_all(knob=knob).item_id.map(counts).mean() for knob in (0, 2))
    assert spread < 0.8 * plain
    assert model.recommend_all(knob=model.knob).equals(model.recommend_all())
    best = model.recommend_all().item_id.mode()[0]
    assert best not in set(model.recommend_all(block=[best]).item_id)
    assert set(model.recommend_all(allow=counts.index[:3]).item_id) == set(counts.index[:3])
    assert model.tradeoff.average_popularity.is_monotonic_decreasing
    assert "image/svg" in model._repr_html_()
    with pytest.raises(TypeError, match="no option 'blocked'"):
        model.recommend_all(blocked=[best])
    with pytest.raises(tailwise.InputError, match="knob must be"):
        model.recommend_all(knob=float("nan"))


def test_a_saved_model_is_the_same_and_overwrites_nothing(model, tmp_path):
    model.save(tmp_path / "model")
    again = tailwise.load(tmp_path / "model")
    assert again.recommend_all().equals(model.recommend_all())
    assert again.metrics.equals(model.metrics)
    assert repr(again) == repr(model)
    assert len(tailwise.Recommender(tmp_path / "model").recommend([model.recommend_all().item_id[0]])) == 10
    with pytest.raises(tailwise.InputError, match="overwrites nothing"):
        model.save(tmp_path)
    with pytest.raises(tailwise.InputError, match="holds no model"):
        tailwise.load(tmp_path)


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        (lambda frame: "log.csv", {}, r"tailwise\.open"),
        (lambda frame: pl.from_pandas(frame).lazy(), {}, "collect a lazy one"),
        (lambda frame: frame[:0], {}, "no rows"),
        (lambda frame: frame.drop(columns="item"), {}, "input.item"),
        (lambda frame: frame.assign(time="today"), {}, "column time must hold times"),
        (lambda frame: frame.assign(user=frame.user + 0.5), {}, "column user cannot hold ids"),
        (lambda frame: frame.assign(user=frame.user + 2.0**60), {}, "too large"),
        (lambda frame: frame.assign(item=frame.item.where(frame.index % 3 == 0)), {}, "rows lack a value"),
        (lambda frame: frame, {"split.kind": "per_item"}, "cannot take split.kind=per_item"),
        (lambda frame: frame, {"model.bakbone": "als"}, "backbone"),
        (lambda frame: frame, {"filter.min_rating": 4}, "input.rating"),
    ],
)
def test_bad_input_is_refused_with_its_cause(frame, change, settings, words):
    with pytest.raises(tailwise.InputError, match=words):
        tailwise.fit(change(frame), KNN | settings)


@pytest.mark.parametrize("select", [{"metric": "recall"}, {"k": 20}, {"candidates": "sampled"}])
def test_a_search_refuses_a_figure_that_it_does_not_judge_by(frame, select):
    with pytest.raises(tailwise.InputError, match=r"train\.select"):
        tailwise.fit(frame, {"train.select": select})
