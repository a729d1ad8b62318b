"""Two nights of a shop, and what is done to its lake afterwards. Each test works on a copy."""

import shutil

import numpy as np
import onnxruntime
import pyarrow.parquet as pq
import pytest
from safetensors.torch import load_file

from tailwise.jobs.cli.summaries import describe
from tailwise.jobs.evaluation.evaluate import figure
from tailwise.jobs.lake import runs
from tailwise.jobs.lake.catalogue import INPUTS, TABLES
from tailwise.jobs.lake.releases import live_run
from tailwise.jobs.operations.clean import clean
from tailwise.jobs.operations.forget import forget
from tailwise.jobs.operations.publish import publish, roll_back
from tailwise.jobs.operations.recommend import recommend
from tailwise.jobs.operations.status import status
from tailwise.jobs.preparation.ingest import ingest
from tailwise.jobs.run import run
from tailwise.jobs.serving.candidates import score_candidates
from tailwise.jobs.serving.export import export
from tailwise.jobs.training.train import train
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.recommender import Recommender
from tests.jobs import shop
from tests.jobs.processes import Command

pytestmark = pytest.mark.slow
SECOND = [
    "train.warm_start=true",
    "train.refit=true",
    "recommend.similar=3",
    "gate.bias_rise=1",
    "gate.accuracy_loss=1",
    "gate.least_accuracy=0",
    "gate.worst_bias=1000",
]
EVERYTHING = [row for day in range(3) for row in shop.rows(day)]


@pytest.fixture(scope="module")
def nights(context_of, tmp_path_factory):
    home, results = tmp_path_factory.mktemp("shop"), []
    for days, settings in (((0, 1), []), ((2,), SECOND)):
        for day in days:
            shop.write(home / "log" / f"{day}.csv", [*shop.rows(day), (shop.ODD[0], "", 1), ("u77", "", 1)])
        context, found = context_of(home / "lake", *shop.SMALL, *settings), {}
        for job, found[job] in run(context, str(home / "log"), publishes=True):
            assert list(describe(job, found, context.config))
        results.append(found)
    return home, *results


@pytest.fixture
def tonight(nights, context_of, tmp_path):
    shutil.copytree(nights[0] / "lake", tmp_path / "lake")
    return lambda *settings: context_of(tmp_path / "lake", *shop.SMALL, *SECOND, *settings)


def history(user):
    return [item for who, item, _ in EVERYTHING if who == user]


def test_the_second_night_starts_warm_and_serves_a_refit(nights, tonight):
    _, first, second = nights
    lake, ids = tonight().lake, [first["train"]["run_id"], second["train"]["run_id"], second["refit"]["run_id"]]
    found = status(lake)
    lineage = [(row["run_id"], row["starts_from"], row["refit_of"]) for row in found["runs"]]
    assert lineage == [(ids[0], None, None), (ids[1], ids[0], None), (ids[2], ids[0], ids[1])]
    assert (found["events"], found["current"], lake.model(live_run(lake))) == (900, ids[2], lake.model(ids[2]))
    assert [row["status"] for row in found["releases"]] == ["replaced", "current"]
    assert (second["refit"]["epochs"], second["refit"]["knob"]) == (
        second["train"]["best_epoch"],
        second["train"]["knob"],
    )
    assert Recommender(lake.model(ids[2])).stored.model.popularity.count.sum() == 900
    assert list(describe("status", {"status": found}, tonight().config))
    with pytest.raises(InputError, match="has learned from events that this run holds out"):
        train(tonight(f"train.warm_start='{ids[2]}'"))


def test_the_gate_measures_what_evaluate_does(nights):
    second = nights[2]
    wanted = [figure(second["evaluate"], "test", "full", "none", name, 10) for name in ("ndcg", "average_popularity")]
    values = {check["setting"]: check["value"] for check in second["publish"]["checks"] if "setting" in check}
    assert [values["least_accuracy"], values["worst_bias"]] == pytest.approx(wanted)


def test_a_worse_model_is_refused_and_a_forced_one_can_be_rolled_back(nights, tonight):
    current = nights[2]["refit"]["run_id"]
    worse = tonight("model.method=least_popular", "train.refit=false", "recommend.similar=0", "gate.accuracy_loss=0.05")
    lake, run_id = worse.lake, train(worse)["run_id"]
    refusal = publish(worse)
    assert (refusal["status"], live_run(lake)) == ("refused", current)
    passed = {check.get("setting"): check["passed"] for check in refusal["checks"]}
    assert (passed["accuracy_loss"], passed["bias_rise"]) == (False, True)
    assert not lake.records("recommendations", run_id=run_id)
    assert Command("publish", "--lake", lake.root, "--run", run_id).end()[0] == 3

    assert publish(worse, force=True)["status"] == "current"
    assert (live_run(lake), bool(lake.records("recommendations", run_id=run_id))) == (run_id, True)
    assert roll_back(worse)["run_id"] == live_run(lake) == current
    assert publish(worse.changed("gate.accuracy_loss=null"))["checks"][-1]["check"] == "this run was rolled back"
    assert roll_back(worse)["run_id"] == nights[1]["train"]["run_id"]
    with pytest.raises(InputError, match="no earlier release"):
        roll_back(worse)
    for version in range(lake.version("releases") + 1):
        assert len(lake.read("releases", version, status="current")) == 1


def test_a_warm_start_passes_over_a_release_that_was_rolled_back(nights, tonight, tmp_path):
    context = tonight("train.refit=false")
    roll_back(context)
    found = dict(run(context, shop.write(tmp_path / "3.csv", shop.rows(3))))
    assert found["train"]["starts_from"] == nights[1]["train"]["run_id"]


def test_a_run_changes_live_lists_only_if_it_publishes_and_lifts_no_block(nights, tonight, tmp_path):
    lake, run_id = tonight().lake, nights[2]["refit"]["run_id"]
    (tmp_path / "block").write_text(item := lake.records("recommendations", run_id=run_id)[0]["item_id"])
    recommend(tonight(f"recommend.block={tmp_path}/block"))
    for publishes, longest in ((False, 10), (True, 3)):
        dict(run(tonight("recommend.k=3"), None, publishes=publishes))
        rows = lake.records("recommendations", run_id=run_id)
        assert max(row["rank"] for row in rows) == longest
        assert item not in {row["item_id"] for row in rows}


def test_lists_honour_allow_and_block_and_reach_users_newer_than_the_model(nights, tonight, tmp_path):
    run_id, allowed = nights[1]["train"]["run_id"], [shop.name("i", item) for item in range(30)]
    (tmp_path / "allow").write_text("\ufeff" + "\r\n".join([*allowed, "", "never seen"]))
    (tmp_path / "block").write_text("\n".join(allowed[:2]))
    context = tonight(f"recommend.allow={tmp_path}/allow", f"recommend.block={tmp_path}/block", "recommend.users=all")
    assert recommend(context, run_id)["allow"] == {"known": 30, "ids": 31}
    lake, model = context.lake, Recommender(context.lake.model(run_id))
    lists = shop.listed(lake, "recommendations", run_id)
    assert lists.keys() == {user for user, *_ in EVERYTHING} > {user for user, *_ in EVERYTHING[:600]}
    only = {"allow": allowed, "block": allowed[:2]}
    for user, items in lists.items():
        assert items == [item for item, _ in model.recommend(history(user), user, **only)]
        assert set(items) <= set(allowed[2:])
    assert shop.listed(lake, "fallback", run_id) == {None: [item for item, _ in model.recommend([], **only)]}
    similar = shop.listed(lake, "similar_items", run_id, "item_id", "similar_item_id")
    assert similar["i5"] == [item for item, _ in model.similar("i5", 3, **only)]

    (tmp_path / "block").write_text("i5")
    recommend(context, run_id)
    assert not lake.records("recommendations", run_id=run_id, item_id="i5")


def test_given_pairs_get_the_models_scores(nights, tonight, tmp_path):
    items, context = ["i9", shop.ODD[0], "unknown", "i30"], tonight()
    pairs = [(user, item) for user in (shop.ODD[0], "u9", "stranger") for item in items]
    result = score_candidates(context, shop.write(tmp_path / "pairs.csv", pairs + pairs[:1], ("user_id", "item_id")))
    assert (result["run_id"], result["rows"], result["unscored"]) == (nights[2]["refit"]["run_id"], 12, 3)
    model, rows = Recommender(context.lake.model(result["run_id"])), context.lake.records("scores")
    for user, ranked in shop.listed(context.lake, "scores", result["run_id"]).items():
        wanted = model.score(history(user), ranked, user)
        stored = {row["item_id"]: row["score"] for row in rows if row["user_id"] == user}
        assert [stored[item] for item in ranked] == pytest.approx(wanted, abs=1e-5)
        assert wanted == [*sorted(wanted[:3], reverse=True), None]


def test_the_export_is_of_the_current_model_and_its_id_maps_fit(tonight, tmp_path):
    context, out = tonight(), tmp_path / "onnx"
    export(context, out)
    ids, users = pq.read_table(out / "items.parquet")["item_id"].to_pylist(), pq.read_table(out / "users.parquet")
    (user,) = [row["user_index"] for row in users.to_pylist() if row["user_id"] == "u9"]
    given = {"history": np.array([ids.index("i9")]), "user": np.array([user]), "items": np.arange(len(ids))}
    (scores,) = onnxruntime.InferenceSession(out / "model.onnx").run(None, given)
    assert scores == pytest.approx(
        Recommender(context.lake.model(live_run(context.lake))).score(["i9"], ids, "u9"), abs=1e-4
    )
    with pytest.raises(InputError, match="overwrites nothing"):
        export(context, out)


def pinned(lake):
    rows = lake.records("runs")
    return {(row["run_id"], name): len(lake.read(name, row[f"{name}_version"])) for row in rows for name in INPUTS}


def test_clean_joins_files_and_keeps_every_pinned_version(nights, tonight):
    context = tonight("clean.history_hours=0")
    lake, before, dataset = context.lake, pinned(context.lake), context.dataset_id()
    sizes = {name: len(lake.records(name)) for name in TABLES}
    (orphan := lake.root / "events" / "part-of-a-killed-write.parquet").write_bytes(b"PAR1")
    result = clean(context)
    assert result["after"]["files"] < result["before"]["files"]
    assert (len(lake.table("events").file_uris()), orphan.exists(), result["removed_runs"]) == (1, False, [])
    assert (pinned(lake), {name: len(lake.records(name)) for name in TABLES}) == (before, sizes)
    assert context.dataset_id() == dataset


def test_a_forgotten_user_leaves_every_table_and_in_the_end_history(nights, tonight, tmp_path):
    context, user, old = (
        tonight("clean.history_hours=0", "clean.keep_runs=0"),
        shop.ODD[0],
        nights[1]["train"]["run_id"],
    )
    lake = context.lake
    (index,) = [row["user_index"] for row in lake.records("users", user_id=user)]
    result = forget(context, [user, "u7"])
    assert result["rows"].keys() == {
        "events",
        "users",
        "sequences",
        "user_metrics",
        "recommendations",
        "placements",
        "rejects",
    }
    left = 900 - len(history(user) + history("u7"))
    assert len(lake.records("events")) == sum(row["count"] for row in lake.records("daily_counts")) == left
    assert {row["raw"] for row in lake.records("rejects")} == {'"u77","","1"'}
    assert not load_file(lake.model(old) / "weights.safetensors")["head.tables.users.weight"][index].any()

    def holders():
        files = [file for file in lake.root.rglob("*.parquet") if "_delta_log" not in file.parts]
        return {file.relative_to(lake.root).parts[0] for file in files if "OR 1=1" in str(users_in(file))}

    def users_in(file):
        table = pq.ParquetFile(file).read()
        return [table[name].to_pylist() for name in ("user_id", "raw") if name in table.column_names]

    recommend(context.changed("recommend.k=2"), old)
    assert user not in shop.listed(lake, "recommendations", old)
    assert "events" in holders()
    assert old in clean(context)["runs_from_before_forgetting"]
    assert holders() == set()

    again = ingest(context, shop.write(tmp_path / "again.csv", shop.rows(0)))
    assert (again["events"], again["forgotten"] > 0) == (0, True)
    for seed in (0, 1):
        afresh = context.changed(f"seed={seed}", "train.refit=false", "train.warm_start=false")
        assert dict(run(afresh, str(nights[0] / "log"), publishes=True))["publish"]["status"] == "current"
    result = clean(context)
    assert (len(result["removed_runs"]), result["runs_from_before_forgetting"], holders()) == (3, [], set())
    assert runs.find_run(lake, old) is None
    assert not lake.model(old).exists()
    assert {row["run_id"] for row in lake.records("recommendations")} <= {row["run_id"] for row in lake.records("runs")}
    assert pinned(lake)
