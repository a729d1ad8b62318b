"""compare, tune and report on one small lake, with real Ray, and the report in a real browser."""

import json
import shutil
import struct
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from tensorboardX.proto.event_pb2 import Event

from tailwise.jobs.analysis.compare import compare
from tailwise.jobs.analysis.report import report
from tailwise.jobs.analysis.tune import tune
from tailwise.jobs.analysis.tuning.worker import reports
from tailwise.jobs.cli.summaries import describe
from tailwise.jobs.config import load_config
from tailwise.jobs.engines.pool import Engines
from tailwise.jobs.errors import JobError
from tailwise.jobs.evaluation.evaluate import evaluate, figure
from tailwise.jobs.lake import ids, runs
from tailwise.jobs.preparation.dataset import Dataset
from tailwise.jobs.preparation.ingest import ingest
from tailwise.jobs.training.lookup import latest_inputs
from tailwise.jobs.training.train import train_many
from tests.recmodels import toys

MARKUP = "<script>document.title='run'</script><img src=x>&amp;{{7*7}}"
TOO_MANY = 1 << 40
SETTINGS = ["model.backbone=mf", "model.width=8", "train.epochs=8", "train.learning_rate=0.03", "shards.at_least=2"]
SETTINGS += ["compare.methods=[dcr]", "compare.seeds=2", "compare.accuracy.k=7", "compare.budget=0.3"]


@pytest.fixture(scope="module")
def context(context_of, tmp_path_factory):
    """With engines of its own, so that Ray ends with this module."""
    folder = tmp_path_factory.mktemp("studies")
    histories = enumerate(toys.lists(toys.tastes(())[0].items))
    rows = [f"{MARKUP}{user}\t{MARKUP}{item}\n" for user, items in histories for item in items]
    (folder / "log.tsv").write_text("user\titem\n" + "".join(rows))
    shared = context_of(folder / "lake", *SETTINGS)
    ingest(shared, str(folder / "log.tsv"))
    dataset = Dataset(shared)
    dataset.popularity(), dataset.propensities(), dataset.shards()
    with Engines(shared.config) as engines:
        yield replace(shared, engines=engines)


def changed(context, *settings):
    return replace(context, config=context.config.changed(*settings))


def last(job, context):
    results = json.loads(json.dumps(dict(job(context)), allow_nan=False))
    assert list(describe(job.__name__, results, context.config))
    return results[job.__name__]


@pytest.fixture(scope="module")
def compared(context):
    return last(compare, context)


def test_the_winner_has_most_items_hit_of_all_points_within_the_budget(compared):
    entries = {entry["name"]: entry for entry in compared["entries"]}
    assert list(entries) == ["base", "dcr", "penalty", "most_popular", "least_popular"]
    least = 0.7 * entries["base"]["chosen"]["none"]
    shipped = 0.7 * entries["base"]["chosen"]["first_seed"]
    points = [point for entry in entries.values() for point in entry["points"]]
    within = [point for point in points if point["none"] >= least and point["first_seed"] >= shipped]
    most, chosen = max(within, key=lambda point: point["items_hit"]), entries[compared["winner"]]["chosen"]
    assert chosen in within
    assert chosen["items_hit"] == most["items_hit"] > entries["base"]["chosen"]["items_hit"]
    assert not entries["most_popular"]["qualifies"]
    change = entries["least_popular"]["test"]["average_popularity"]["change"]
    assert change["low"] < change["value"] < change["high"] < 0
    assert compared["users"]["effective"] < compared["users"]["evaluated"] == toys.USERS


def test_the_written_config_names_the_very_run_that_was_tested(context, compared):
    winner = next(entry for entry in compared["entries"] if entry["name"] == compared["winner"])
    own = replace(context, config=load_config(file=Path(compared["config"])))
    result = evaluate(own)
    assert result["run_id"] == winner["run_ids"][0]
    assert runs.find_run(context.lake, result["run_id"])["knob"] == winner["chosen"]["knob"]
    assert figure(result, "test", "full", "none", "ndcg", 7) == winner["test"]["none"]["by_seed"][0]


def test_intervals_from_users_agree_with_the_metrics_table(compared):
    base = compared["entries"][0]["test"]
    for entry in compared["entries"]:
        for name, found in entry["test"].items():
            assert found["change"]["value"] == pytest.approx(found["mean"] / base[name]["mean"] - 1)


def test_another_rule_trains_and_sweeps_nothing_again_and_nothing_may_qualify(context, compared):
    def work():
        learned = [row for row in context.lake.records("runs") if row["epochs"] > 1]
        return {str(row) for row in (*learned, *context.lake.records("steps", job="sweep"))}

    before = work()
    result = last(compare, changed(context, "compare.least_gain=0.99"))
    assert (result["winner"], result["config"], work()) == (None, None, before)
    assert result["verdict"][0].startswith("Nothing qualifies")
    assert last(compare, context) == compared


@pytest.mark.parametrize(
    ("settings", "workers", "cause"),
    [
        ("train.learning_rate=1.0e+30", 1, "not finite"),
        (f"model.negatives={TOO_MANY}", 1, "ran out of memory"),
        pytest.param(f"model.negatives={TOO_MANY}", 2, "its workers failed", marks=pytest.mark.slow),
    ],
)
def test_one_run_that_fails_does_not_cost_the_others(context, settings, workers, cause):
    base = context.config.changed("model.method=none", f"train.workers={workers}", f"seed={len(cause)}")
    configs = [base.changed(settings), base]
    with pytest.raises(JobError, match=cause):
        train_many(context, configs)
    rows = [runs.find_run(context.lake, ids.run_id(config, context.dataset_id())) for config in configs]
    assert [row["status"] for row in rows] == ["failed", "done"]


def test_a_run_is_scored_on_the_device_that_is_there(context, compared):
    base = changed(context, "model.method=none", "seed=1")  # the report needs the first seed's figures
    on_gpu = evaluate(changed(base, "train.device=cuda", "evaluate.ks=[3]"))
    assert on_gpu["run_id"] == compared["entries"][0]["run_ids"][1]
    assert figure(on_gpu, "test", "full", "none", "ndcg", 3) > 0


def test_curves_reach_tensorboard_and_mlflow(context, tmp_path):
    store = f"sqlite:///{tmp_path}/mlflow.db"
    tracked = changed(context, "seed=9", f"track.tensorboard={tmp_path}/board", f"track.mlflow={store}")
    (run_id,) = train_many(tracked, [tracked.config])
    card = json.loads((context.lake.model(run_id) / "model.json").read_text())
    losses = [epoch["loss"] for epoch in card["curve"]]
    assert "sqlite" not in json.dumps(card)

    records, events = next(tmp_path.glob(f"board/*{run_id}/*")).read_bytes(), []
    while records:
        (size,) = struct.unpack_from("Q", records)
        events, records = [*events, Event.FromString(records[12 : 12 + size])], records[16 + size :]
    assert [v.simple_value for e in events for v in e.summary.value if v.tag == "loss"] == pytest.approx(losses)

    from mlflow import MlflowClient  # only now, with its telemetry switched off

    client = MlflowClient(store)
    (run,) = client.search_runs([client.get_experiment_by_name("tailwise").experiment_id])
    assert (run.info.status, run.data.params["seed"]) == ("FINISHED", "9")
    assert [metric.value for metric in client.get_metric_history(run.info.run_id, "loss")] == losses


@pytest.mark.slow
def test_a_grid_gives_a_sensitivity_table_and_a_config_that_trains_to_its_figure(context):
    result = last(tune, changed(context, "tune.search=grid", "tune.space.model.dcr.beta=[0.02, 2, 1.0e+38]"))
    best, second, failed = result["trials"]
    assert best["validation"] == max(best["by_knob"].values()) > second["validation"]
    assert "not finite" in failed["error"]
    (run_id,) = train_many(context, [load_config(file=Path(result["config"]))])
    assert runs.find_run(context.lake, run_id)["validation"] == pytest.approx(best["validation"], rel=1e-3)


@pytest.mark.slow
def test_a_trial_that_runs_out_of_memory_does_not_end_the_search(context):
    space = f"tune.space.model.negatives=[{TOO_MANY}, 8]"
    best, failed = last(tune, changed(context, "model.method=none", "tune.search=grid", space))["trials"]
    assert (best["settings"], failed["error"]) == ({"model.negatives": 8}, "it ran out of memory")


@pytest.mark.slow
def test_optuna_stops_poor_trials_and_a_longer_search_keeps_those_that_it_has(context):
    space = "tune.space.train.learning_rate={low: 0.0001, high: 0.1, log: true}"
    short = changed(context, "model.method=none", space, "tune.grace=2", "tune.trials=6")
    first = last(tune, short)["trials"]
    assert min(trial["epochs"] for trial in first) < first[0]["epochs"] == 8
    curves = context.lake.tuning / "curves"
    whole = {file: file.read_text() for file in curves.glob("*.json") if len(json.loads(file.read_text())) == 8}

    second = last(tune, changed(short, "tune.trials=8"))["trials"]
    rates = [{trial["settings"]["train.learning_rate"] for trial in trials} for trials in (first, second)]
    assert rates[0] < rates[1]
    assert len(rates[1]) == 8
    assert whole == {file: file.read_text() for file in whole}  # a second training would have other timings


def test_a_trial_that_is_cut_off_goes_on_to_the_curve_of_one_that_was_not(context):
    run = latest_inputs(changed(context, "seed=4", "train.epochs=4"))
    whole = [report["latest"]["loss"] for report in reports(replace(run, run_id="undisturbed"), 1)]
    with closing(reports(run, 1)) as cut_off:
        next(cut_off), next(cut_off)
    assert max((context.lake.tuning / "checkpoints" / run.run_id).iterdir()).name == "epoch-000002"
    resumed = list(reports(run, 1))
    assert [(report["fresh"], report["latest"]["loss"]) for report in resumed] == list(
        zip([0, 0, 1, 1], whole, strict=True)
    )


@pytest.mark.parametrize("of_one_run", [False, True])
def test_the_report_works_offline_and_shows_ids_as_text(context, compared, tmp_path, of_one_run):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium on the PATH")
    file = tmp_path / "report.html"
    which = (
        {"run_id": compared["entries"][1]["run_ids"][0]} if of_one_run else {"comparison_id": compared["comparison_id"]}
    )
    verdict = report(context, file, **which)["verdict"]
    assert verdict[0].startswith("Against the base on test, dcr") if of_one_run else verdict == compared["verdict"]

    asked, complaints = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        page = browser.new_page(viewport={"width": 400, "height": 800}, offline=True)
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(file.as_uri())
        assert (asked, complaints, page.title()) == ([file.as_uri()], [], "Tailwise report")
        assert page.inner_text("h1").startswith("How dcr" if of_one_run else "Switch from the base model")
        assert page.inner_text("#verdict") == " ".join(verdict)
        assert page.locator("script").count() == 0
        assert {text.rstrip("0123456789") for text in page.locator("bdi").all_inner_texts()} == {MARKUP}
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        assert len(widths) >= 6
        assert min(widths) > 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        browser.close()
