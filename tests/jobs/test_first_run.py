"""A first run with no settings, judged on events that it never saw, and what follows it in the same lake."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

from tailwise.jobs.analysis.compare import compare
from tailwise.jobs.analysis.report import report
from tailwise.jobs.analysis.tune import tune
from tailwise.jobs.cli.summaries import describe
from tailwise.jobs.config import load_config
from tailwise.jobs.engines.pool import Engines
from tailwise.jobs.evaluation.evaluate import evaluate
from tailwise.jobs.lake.releases import live_run
from tailwise.jobs.operations.forget import forget
from tailwise.jobs.operations.publish import publish
from tailwise.jobs.operations.recommend import recommend
from tailwise.jobs.run import run
from tailwise.jobs.serving.export import export
from tailwise.jobs.training.train import train
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.recommender import Recommender
from tests.jobs import arrivals, shop

EVENTS = arrivals.events()
GIVEN, HIDDEN = EVENTS[: len(EVENTS) * 9 // 10], EVENTS[len(EVENTS) * 9 // 10 :]
HISTORIES = arrivals.by_user(GIVEN)


@pytest.fixture(scope="module")
def context_in(context_of):
    """With engines of its own, so that Ray ends with this module."""
    with Engines(context_of(".", "spark.memory=1g").config) as own:
        yield lambda *arguments: replace(context_of(*arguments), engines=own)


@pytest.fixture(scope="module")
def first(context_in, tmp_path_factory):
    home = tmp_path_factory.mktemp("first")
    context = context_in(home / "lake", "auto.minutes=0.03")
    return context.lake, dict(run(context, shop.write(home / "log.csv", GIVEN), publishes=True))


@pytest.fixture
def later(first, context_in, tmp_path):
    shutil.copytree(first[0].root, tmp_path / "lake")
    return lambda *settings: context_in(tmp_path / "lake", *settings)


def printed(results, config):
    with (console := Console(width=500, markup=False)).capture() as captured:
        for job in results:
            console.print(*describe(job, json.loads(json.dumps(results, allow_nan=False)), config), sep="\n")
    return captured.get()


def test_the_lists_are_far_better_than_the_bestsellers_and_spread_over_the_catalogue(first):
    lake, results = first
    lists, counts = shop.listed(lake, "recommendations", results["train"]["run_id"]), Counter(row[1] for row in GIVEN)
    wanted = {user: set(items) for user, items in arrivals.by_user(HIDDEN).items() if user in HISTORIES}
    bestsellers = {user: [i for i, _ in counts.most_common() if i not in HISTORIES[user]][:10] for user in wanted}
    ours, theirs = (np.mean([len(wanted[u] & set(each[u])) for u in wanted]) for each in (lists, bestsellers))
    assert ours > max(4 * theirs, 1)
    assert len({item for items in lists.values() for item in items}) > len(counts) / 4
    assert not results["evaluate"]["warnings"]


def test_each_fit_knows_the_events_before_those_that_judge_it_and_the_served_one_all(first):
    lake, results = first
    folder, training = lake.model(results["train"]["run_id"]), GIVEN[: results["popularity"]["train"]]
    evaluated, served = Recommender(folder, final=False), Recommender(lake.model(live_run(lake)))
    fresh = Recommender(folder / "fresh"), GIVEN[: -results["popularity"]["test"]]
    for model, rows in ((evaluated, training), fresh, (served, GIVEN)):
        counts = dict(zip(model.stored.item_ids.to_pylist(), model.stored.model.popularity.count, strict=True))
        assert counts == Counter(item for _, item, _ in rows)
    times = arrivals.by_user((user, time, item) for user, item, time in GIVEN)
    for row in lake.records("recommendations", run_id=folder.name)[::300]:
        user = row["user_id"]
        assert served.score(HISTORIES[user], [row["item_id"]], user, times[user]) == [
            pytest.approx(row["score"], abs=1e-3)
        ]


def test_it_says_what_it_tried_where_it_cut_and_whom_it_left_out(first, later):
    _, results = first
    dataset, census = results["popularity"], results["evaluate"]["census"]["test"]
    cuts = [GIVEN[at][2] for at in (0, dataset["train"], dataset["train"] + dataset["validation"], -1)]
    assert [dataset[key] for key in ("first_time", "validation_from", "test_from", "last_time")] == cuts
    assert sum(census["events"].values()) - census["events"]["cold"] == dataset["test"]
    assert sum(census["users"].values()) - census["users"]["new"] == dataset["users"]
    assert min(census["users"]["new"], census["events"]["cold"]) > 0
    text = printed(results, later().config)
    for words in (
        "SASRec with DCR: ",
        "SASRec with IID: ",
        "stay live for",
        "what sells now",
        "never recommends",
        "test from 2024-0",
        "cold items",
        "bestsellers",
    ):
        assert words in text


def test_each_later_command_finds_the_choice_without_searching(first, later):
    run_id = first[1]["train"]["run_id"]
    assert [job(later())["run_id"] for job in (train, evaluate, recommend, publish)] == [run_id] * 4
    assert dict(run(later(), None))["auto"]["searched"] is False


def test_a_collapse_is_warned_of_and_refused(later):
    broken = later("model.backbone=itemknn", "model.reranker=penalty", "model.fixed_knob=-50", "train.refit=false")
    results = dict(run(broken, None, publishes=True))
    assert "Warning: all test lists together hold only" in printed(results, broken.config)
    failed = [check["check"] for check in results["publish"]["checks"] if not check["passed"]]
    assert (results["publish"]["status"], "gate.accuracy_loss" in failed[0]) == ("refused", True)


def test_a_split_that_leaves_nothing_to_measure_stops_before_training(later):
    context = later("split.test_from=2099-01-01", "model.backbone=als")
    with pytest.raises(InputError, match=r"no user to measure on test, which has 0 events.*split\.test_from"):
        dict(run(context, None))
    assert not context.lake.records("runs", dataset_id=context.dataset_id())


@pytest.mark.slow
def test_the_next_night_reuses_the_choice_until_told_to_search_again(first, later, tmp_path):
    night = dict(run(later(), shop.write(tmp_path / "more.csv", HIDDEN[:200]), publishes=True))
    assert (night["auto"]["searched"], night["auto"]["settings"]) == (False, first[1]["auto"]["settings"])
    assert {check["against"] for check in night["publish"]["checks"] if "against" in check} == {
        first[1]["train"]["run_id"]
    }
    again = later("auto.search_again=true", "auto.minutes=0.05", "auto.sample_events=4000", "exclude_seen=false")
    found = dict(run(again, None))
    assert (found["auto"]["searched"], found["auto"]["settings"]["exclude_seen"]) == (True, False)
    assert found["auto"]["settings"]["model"]["two_stage"] == {"minutes": 0.05, "sample_events": 4000}
    assert evaluate(later())["run_id"] == found["train"]["run_id"] != night["train"]["run_id"]
    assert dict(run(again, None))["auto"]["searched"] is False


@pytest.mark.slow
@pytest.mark.parametrize("backbone", [None, "als", "ease", "itemknn"])
def test_every_command_works_with_the_choice_and_with_each_simple_backbone(later, tmp_path, backbone):
    context = later(*([f"model.backbone={backbone}"] if backbone else []), "compare.seeds=1", "compare.budget=0.2")
    compared = dict(compare(context, None, tmp_path / "best.yaml"))["compare"]
    assert {entry["name"] for entry in compared["entries"]} >= {"base", "xquad", "penalty", "most_popular"}
    assert compared["winner"].endswith(("xquad", "penalty") if backbone else "prices")
    assert report(context, tmp_path / "report.html")["verdict"] == compared["verdict"]
    tuned = dict(tune(context.changed("tune.trials=2", "train.epochs=2"), None, tmp_path / "tuned.yaml"))["tune"]
    assert [trial["validation"] > 0 for trial in tuned["trials"]] == [True, True]

    served = context.changed("recommend.similar=3", *(["model.method=penalty"] if backbone else []))
    run_id = dict(run(served, None, publishes=not backbone))["train"]["run_id"]  # the choice is current already
    assert publish(served, force=True)["current"] == run_id
    current = Recommender(served.lake.model(live_run(served.lake))).stored.model.settings
    assert load_config(file=tmp_path / "best.yaml").model.backbone == current.backbone
    similar = shop.listed(served.lake, "similar_items", run_id, "item_id", "similar_item_id")
    assert np.mean([int(a[1:]) % 8 == int(b[1:]) % 8 for a, others in similar.items() for b in others]) > 0.5
    assert export(served, tmp_path / "onnx")["run_id"] == run_id
    user = GIVEN[-1][0]
    forget(served, [user])
    assert user not in shop.listed(served.lake, "recommendations", run_id)


@pytest.mark.slow
def test_a_forgotten_user_leaves_the_final_fit_too(later):
    context, user = later("model.backbone=mf", "model.method=none", "train.epochs=1"), GIVEN[-1][0]
    folder = context.lake.model(train(context)["run_id"])
    assert Recommender(folder).user_rows([user])[0] >= 0
    assert forget(context, [user])["models"] == 1
    assert Recommender(folder).user_rows([user])[0] == -1


@pytest.mark.slow
def test_a_session_log_needs_no_settings_and_ease_refuses_a_catalogue_that_would_not_fit(context_in, tmp_path):
    sessions = [(f"{user}-{time // shop.DAY}", item, time) for user, item, time in arrivals.events(3000)]
    context = context_in(tmp_path / "lake", "auto.minutes=0.1")
    census = dict(run(context, shop.write(tmp_path / "log.csv", sessions)))["evaluate"]["census"]["test"]["users"]
    assert census["evaluated"] >= census["new"] > 100

    wide = [(f"u{n % 5000}", f"i{n if n % 2 else n % 100}", shop.START + n) for n in range(1_000_000)]
    context = context_in(tmp_path / "wide", "model.backbone=ease", "exclude_seen=false")
    with pytest.raises(InputError, match=r"EASE needs 4,00\d\.\d GB for 500,050 items.*model\.backbone=als"):
        dict(run(context, shop.write(tmp_path / "wide.csv", wide)))


@pytest.mark.slow
def test_two_workers_train_the_default_through_ray_train_and_lose_no_accuracy(first, later):
    results = dict(run(later("train.workers=2"), None))
    alone, together = (each["evaluate"]["headline"]["test"]["model"]["accuracy"] for each in (first[1], results))
    assert results["train"]["run_id"] != first[1]["train"]["run_id"]
    assert together == pytest.approx(alone, rel=0.1)
