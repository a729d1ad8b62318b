"""Random traffic through a real lake: given as a log, or collected by exploring lists."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from tailwise.jobs.analysis.compare import compare
from tailwise.jobs.analysis.report import report
from tailwise.jobs.cli.summaries import describe
from tailwise.jobs.config import load_config
from tailwise.jobs.evaluation.evaluate import figure
from tailwise.jobs.lake import LakeStore, Step
from tailwise.jobs.operations.clean import clean
from tailwise.jobs.operations.forget import forget
from tailwise.jobs.operations.status import status
from tailwise.jobs.preparation.ingest import ingest
from tailwise.jobs.preparation.prepare import prepare
from tailwise.jobs.preparation.simulate import simulate
from tailwise.jobs.preparation.world import World, events_of, numbers
from tailwise.jobs.run import run
from tailwise.jobs.training.resolving import resolve_config
from tailwise.jobs.training.train import train
from tailwise.pipelines import reactions, schemas
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.settings import FilterSettings, TrafficSettings
from tests.jobs import shop

WORLD = ["simulate.kind=world", "simulate.users=1500", "simulate.items=150", "world.days=15", "world.merit=-0.3"]
WORLD += ["world.random_share=0.15", "shards.at_least=2", "evaluate.ks=[10]"]
CHOICE = {"model": {"backbone": "ease", "reranker": "penalty", "fixed_knob": 0.1}, "exclude_seen": True}


def words(results, config):
    return "\n".join(str(piece) for job in results for piece in describe(job, results, config, full=False))


def pairs(table):
    return set(zip(table["user_id"].to_pylist(), table["item_id"].to_pylist(), strict=True))


@pytest.fixture(scope="module")
def first_night(context_of, tmp_path_factory):
    """A run that names no model, in a lake whose search has chosen EASE with the penalty."""
    folder = tmp_path_factory.mktemp("world")
    context = context_of(folder / "lake", *WORLD, "recommend.explore=0.3", f"track.prometheus={folder}/night.prom")
    log = simulate(context.config, context.engines, context.terminal, folder / "world")["log"]
    context.lake.create()
    context.lake.finish("auto", "earlier", Step({}, {"settings": CHOICE}))
    return context, dict(run(context, log, publishes=True, random=str(folder / "world" / "random")))


def lived(context):
    world = World(context.config.simulate, context.config.world, context.config.seed)
    return world, world.history()


def true_like_rate_of_bestsellers(context):
    """Of the ten items with the most training events that each user has not taken."""
    items = context.lake.read("item_popularity").sort_by([("count", "descending"), ("item_id", "ascending")])
    chances, ranked, events = lived(context)[0].like_chances(), numbers(items["item_id"]), context.lake.read("events")
    unseen = np.ones(chances.shape, dtype=bool)
    unseen[numbers(events["user_id"]), numbers(events["item_id"])] = False
    listed = unseen[:, ranked] & (unseen[:, ranked].cumsum(axis=1) <= 10)
    return chances[:, ranked][listed].mean() * np.mean(np.arange(1, 11) ** -0.5)


def test_no_event_of_a_reaction_is_learned_from_and_every_row_is_accounted_for(first_night):
    context, results = first_night
    shown, traffic = context.lake.read("random_impressions"), results["shards"]["traffic"]
    assert len(shown) == traffic["validation"]["rows"] + traffic["test"]["rows"] + traffic["unknown"]
    ids = context.lake.read("item_popularity").sort_by("item_index")["item_id"].to_pylist()
    at_random = pairs(shown)
    held = [
        (part == schemas.AT_RANDOM, (row["user_id"], ids[item]) in at_random)
        for row in context.lake.records("sequences")
        for item, part in zip(row["items"], row["parts"], strict=True)
    ]
    assert set(held) == {(True, True), (False, False)}
    dataset = results["popularity"]
    assert dataset["at_random"] == held.count((True, True))
    assert sum(dataset[part] for part in ("train", "validation", "test", "at_random")) == len(held)
    assert dataset["held_out_from"] == dataset["validation_from"]


def test_traffic_chooses_and_its_estimate_holds_the_truth(first_night):
    context, results = first_night
    assert (results["auto"]["model"], results["train"]["by_likes"]) == ("ease/quality", True)
    assert results["train"]["knob"] > 0
    assert results["publish"]["status"] == "current"
    lists = context.lake.read("recommendations").filter(~pc.field("explored"))
    chances = lived(context)[0].like_chances()[numbers(lists["user_id"]), numbers(lists["item_id"])]
    truth, likes = chances.mean() * np.mean(np.arange(1, 11) ** -0.5), results["evaluate"]["likes"]
    found = likes["model"]["dr"]
    assert found["low"] < truth < found["high"]
    assert 0.75 * (found["high"] - found["low"]) < truth  # three standard errors, so the interval says something
    assert truth > 1.5 * true_like_rate_of_bestsellers(context)
    assert figure(results["evaluate"], "test", "full", "snips", "like_rate", 10) == likes["model"]["snips"]["value"]
    assert figure(results["evaluate"], "test", "shown", "none", "auc", None) > 0.6
    assert "test needs about" in words(results, context.config)


@pytest.mark.slow
def test_traffic_chooses_for_the_default_model_too(first_night, tmp_path):
    shutil.copytree(first_night[0].lake.root, tmp_path / "lake")
    context = replace(first_night[0], lake=LakeStore.at(tmp_path / "lake"))
    results = dict(run(context.changed("auto.search_again=true", "auto.minutes=0.05"), None, publishes=True))
    assert (results["auto"]["model"], results["train"]["by_likes"]) == ("two_stage/quality", True)
    lists = context.lake.read("recommendations", run_id=results["train"]["run_id"]).filter(~pc.field("explored"))
    chances = lived(context)[0].like_chances()[numbers(lists["user_id"]), numbers(lists["item_id"])]
    assert chances.mean() * np.mean(np.arange(1, 11) ** -0.5) > 1.5 * true_like_rate_of_bestsellers(context)
    assert "SASRec with DCR" in words(results, context.config)


def test_the_log_chooses_if_it_is_named_as_the_evidence(first_night):
    context, results = first_night
    same_model = context.changed("model.backbone=ease", "model.reranker=quality", "train.evidence=log")
    by_log = train(same_model, final=False)
    assert (by_log["by_likes"], results["train"]["by_likes"]) == (False, True)
    assert by_log["knob"] < results["train"]["knob"]  # the log holds the bias that the item term takes out
    assert resolve_config(context.changed("train.evidence=log")).config.model.title == "ease/penalty"


def test_compare_goes_by_likes_across_backbones_and_the_report_says_so(first_night, tmp_path):
    context = first_night[0].changed("compare.methods=[quality, itemknn/centring]", "compare.seeds=1")
    results = dict(compare(context))
    result = results["compare"]
    entries = {entry["name"]: entry for entry in result["entries"]}
    assert list(entries)[:3] == ["base", "quality", "itemknn/centring"]
    points = [point for entry in entries.values() for point in entry["points"]]
    chosen, top = entries[result["winner"]]["chosen"], max(points, key=lambda point: point["likes"])
    assert chosen["likes"] - entries["base"]["chosen"]["likes"] > 1.96 * chosen["likes_error"]
    assert chosen == top or chosen["ipw"] > top["ipw"]  # only the log may prefer another, among level like rates
    assert chosen["likes"] >= top["likes"] - top["likes_error"] - chosen["likes_error"]
    assert "Random traffic made this choice." in words(results, context.config)

    titles = shop.write(
        tmp_path / "items.csv", [(f"item-{n}", f"<b>Lamp {n}</b>") for n in range(150)], ("SKU", "Title")
    )
    report(context, tmp_path / "report.html", items=tmp_path / titles)
    page = (tmp_path / "report.html").read_text()
    assert f"<h1>Switch from the base model to {result['winner']}" in page
    assert "The log runs from 1 January 2025 to 15 January 2025." in page
    assert ("&lt;b&gt;Lamp" in page, "<b>Lamp" in page, "<bdi>item-" in page) == (True, False, False)
    prices = shop.write(tmp_path / "x.csv", [("item-1", 2.5)], ("sku", "price"))
    with pytest.raises(InputError, match="looks like the title"):
        report(context, tmp_path / "report.html", items=tmp_path / prices)


@pytest.mark.slow
def test_tomorrows_impressions_join_the_explored_rows_and_the_nights_are_kept(first_night, tmp_path):
    context, first = first_night
    lists, (world, _) = context.lake.read("recommendations"), lived(context)
    assert first["recommend"]["explored"] == lists["score"].null_count == pytest.approx(0.3 * len(lists), rel=0.1)
    assert not pairs(lists) & pairs(context.lake.read("events"))
    shown = world.answer(lists)
    pq.write_table(shown.drop_columns(["label", "rank"]), tmp_path / "shown.parquet")
    pq.write_table(events_of(shown), tmp_path / "taken.parquet")
    second = dict(run(context, str(tmp_path / "taken.parquet"), impressions=str(tmp_path / "shown.parquet")))

    joined = context.lake.read("impressions").join(lists, ["user_id", "item_id"], right_suffix="_listed")
    assert joined["rank"].equals(joined["rank_listed"])
    assert joined["propensity"].is_valid().equals(joined["explored"])
    explored = joined.filter(pc.field("explored"))
    assert explored["propensity"].to_numpy() == pytest.approx(explored["probability"].to_numpy() / 0.3)
    assert second["impressions"]["logged"] == len(explored)
    likes = [
        sum(each["shards"]["traffic"][part]["likes"] for part in ("validation", "test")) for each in (first, second)
    ]
    assert likes[1] - likes[0] == pytest.approx(len(pairs(explored) & pairs(events_of(shown))), rel=0.15)
    assert second["propensities"]["position_decay"] == pytest.approx(0.5, abs=0.15)

    clean(context.changed("clean.keep_runs=0"))
    nights = status(context.lake)["nights"]
    assert [night["run_id"] for night in nights] == [each["train"]["run_id"] for each in (first, second)]
    assert nights[1]["accuracy"] == second["evaluate"]["headline"]["test"]["model"]["accuracy"]
    assert nights[1]["seconds"].keys() >= {"ingest", "popularity", "shards", "evaluate", "recommend"}
    gauges = dict(line.split() for line in context.config.track.prometheus.read_text().splitlines() if line[0] != "#")
    assert float(gauges["tailwise_like_rate"]) == second["evaluate"]["likes"]["model"]["dr"]["value"]
    assert float(gauges['tailwise_duration_seconds{step="shards"}']) == nights[1]["seconds"]["shards"]

    user = explored["user_id"][0].as_py()
    assert forget(context, [user])["rows"].keys() >= {"impressions", "random_impressions", "sequences"}


@pytest.mark.slow
def test_logged_propensities_and_skipped_items(context_of, tmp_path):
    context = context_of(tmp_path / "lake", *shop.SMALL, "traffic.negatives=true", "traffic.test_share=0")
    events = shop.rows(0)
    user, item, time = events[0]
    others = sorted({row[1] for row in events[:200]} - {row[1] for row in events if row[0] == user})
    rows = [
        (user, others[0], time, 1, 0.25, 1),
        (user, others[1], time, 0, "NA", "top"),
        (user, others[2], time, 0, 25, 3),
    ]
    rows += [(user, others[3], time + shop.DAY, 0, "", 1), (user, item, time, 0, "", 2)]
    shown = shop.write(tmp_path / "shown.csv", rows, ("user", "item", "time", "click", "propensity_score", "position"))
    results = dict(prepare(context, shop.write(tmp_path / "log.csv", events), shown))
    assert results["impressions"]["reasons"] == {"propensity is no probability": 1}
    ids = context.lake.read("item_popularity").sort_by("item_index")["item_id"].to_pylist()
    (row,) = context.lake.records("sequences", user_id=user)
    assert ([ids[n] for n in row["shown"]], row["liked"], row["propensities"]) == ([others[0]], [True], [0.25])
    assert [ids[n] for n in row["skipped"]] == [others[1]]  # not the one after training, nor the one that was taken
    assert "too thin to choose by" in words(results, context.config)
    assert not train(context.changed("model.method=feedback_dr", "train.epochs=2"))["by_likes"]
    assert train(context.changed("train.evidence=random", "train.epochs=1"), final=False)["by_likes"]  # however thin

    plain = context_of(tmp_path / "plain", *shop.SMALL)
    list(prepare(plain, str(tmp_path / "log.csv")))
    for setting, advice in (
        ("model.method=quality", "ingest --random"),
        ("model.method=feedback", "traffic.negatives"),
        ("train.evidence=random", "train.evidence=random.*ingest --random"),
    ):
        with pytest.raises(InputError, match=advice):
            train(plain.changed(setting))
    with pytest.raises(InputError, match=r"input\.rank is 'slot'"):
        ingest(plain.changed("input.rank=slot"), shown, random=True)


def test_what_counts_as_a_like_and_how_much_is_held_out(spark):
    def frame(rows):
        columns = "user_id string, item_id string, hour int, label boolean, rating double"
        return spark.createDataFrame(rows, columns).selectExpr("*", "timestamp_seconds(3600 * hour) AS event_time")

    def found(shown, taken, rules=None, **settings):
        settings = TrafficSettings(**{"max_held_out": 1} | settings)
        return reactions.reactions(
            None, frame(shown), None, frame(taken), rules or FilterSettings(), settings, 0
        ).collect()

    taken = [
        ("u", item, hour, None, None) for item, hour in (("soon", 30), ("late", 40), ("before", 5), ("denied", 11))
    ]
    shown = [("u", item, 10, None, None) for item in ("soon", "late", "before", "never")]
    shown += [
        ("u", "denied", 10, False, None),
        ("u", "good", 10, None, 4.0),
        ("u", "poor", 10, True, 2.0),
        ("u", "said", 10, True, None),
    ]
    rows = found(shown, taken, FilterSettings(min_rating=4))
    assert ({row.item_id for row in rows if row.liked}, {row.propensity for row in rows}) == (
        {"soon", "good", "said"},
        {1 / 8},
    )
    for hours, liked in ((19, set()), (20, {"soon"}), (30, {"soon", "late"})):
        assert {row.item_id for row in found(shown[:4], taken, window_hours=hours) if row.liked} == liked
    with pytest.raises(InputError, match=r"filter\.min_rating"):
        found(shown, taken)
    everything = [(f"u{n % 50}", f"i{n}", 0, True, None) for n in range(1000)]
    assert len(found(everything, everything, max_held_out=0.2)) == pytest.approx(200, rel=0.25)

    def in_both_parts(rows):
        in_test = {row.user_id for row in rows if row.fold == schemas.FOLDS}
        return len(in_test), len(in_test & {row.user_id for row in rows if row.fold < schemas.FOLDS})

    by_user, by_row = (found(everything, everything, split_by=way, test_share=0.5) for way in ("user", "row"))
    assert (in_both_parts(by_user), in_both_parts(by_row)) == ((pytest.approx(25, abs=10), 0), (50, 50))
    assert sum(row.fold == schemas.FOLDS for row in by_row) == pytest.approx(500, abs=50)


def test_a_world_has_the_merit_the_drift_and_the_arrivals_that_it_is_given():
    def world(*settings):
        config = load_config(settings=["simulate.users=300", "simulate.items=200", "world.days=10", *settings])
        found = World(config.simulate, config.world, 0)
        return found, found.like_chances(), found.history()

    for merit in (0, 0.9):
        found, _, shown = world(f"world.merit={merit}")
        exposure = np.bincount(numbers(shown["item_id"]), minlength=200)
        assert np.corrcoef(np.log1p(exposure), found.quality)[0, 1] == pytest.approx(merit, abs=0.25)
    found, before, shown = world("world.drift=0.2", "world.arrivals=0.5")
    assert np.corrcoef(before.ravel(), found.like_chances().ravel())[0, 1] < 0.7
    days = shown["event_time"].cast(pa.int64()).to_numpy() // (86_400 * 10**6)
    for kind, arrives in (("item", found.item_arrives), ("user", found.user_arrives)):
        assert arrives.max() > 5
        assert (arrives[numbers(shown[f"{kind}_id"])] <= days - days.min()).all()


def test_a_table_whose_pieces_read_the_lake_is_written_on_one_core(tmp_path):
    program = f"""
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from concurrent.futures import ThreadPoolExecutor
from tailwise.jobs.lake import LakeStore, Step
lake = LakeStore.at({str(tmp_path)!r})
lake.finish("job", "key", Step({{}}, {{}}))
def pieces():
    print(len(ThreadPoolExecutor().submit(lake.records, "steps").result()))
    yield from ()
lake.replace("metrics", pieces(), run_id="run")
"""
    assert subprocess.check_output([sys.executable, "-c", program], timeout=120, text=True) == "1\n"
