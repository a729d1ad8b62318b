"""What users have stored keeps working, and gives the answers that it gave. Only what the manual shows is used here.

The archives of ``stored`` hold a lake, a saved model and their answers: see ``stored/write.py``. Never make them anew.
"""

import json
import re
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import httpx
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from deltalake import DeltaTable

import tailwise
from tailwise.jobs.lake.releases import newest
from tests.jobs.stored.write import HISTORIES, ITEMS, model_answers

HERE, TAILWISE = Path(__file__).parent, Path(sys.executable).with_name("tailwise")
SAVED = ["default", "dcr", "catalogue", "rerank"]
FROZEN = [*SAVED, "index"]
LAKES = [*FROZEN, "format-1"]
TRAINED = ["default", "dcr", "catalogue", "format-1"]
"""Those whose models have learned something: ``index`` has one training event for each item."""
FORMAT_1 = {"model.width": 8, "model.max_len": 10, "train.epochs": 4, "train.learning_rate": 0.01, "evaluate.ks": [10]}
FORMAT_1 |= {"model.backbone": "mf", "model.method": "iid"}
FORMAT_1 |= {"model.windows": "last", "model.normalise_weights": False, "model.macr.alpha": 0.001}  # see CHANGELOG.md
FORMAT_1 |= {"train.catalogue": "all", "train.guard": None, "train.refit": False, "evaluate.new_users": False}
SHAPED = ["catalogue", "index"]
"""Those with rules, floors or exploring, which the release that stored them left out of its metrics."""
ONE_CORE = {"ray.cpus": 1}
MEASURED = {"score", "value", "probability"}


def lakes(names=LAKES, fast=()):
    marked = [pytest.param(name, marks=() if name in fast else pytest.mark.slow) for name in names]
    return pytest.mark.parametrize("stored", marked, indirect=True)


@dataclass
class Stored:
    """An unpacked archive, with the settings and the answers of its live run."""

    name: str
    folder: Path
    settings: dict
    answers: dict

    @property
    def root(self):
        return self.folder / "lake"

    @property
    def run(self):
        return self.answers["run_id"]

    @property
    def lists(self):
        return by_user(self.answers["tables"]["recommendations"])

    def open(self, settings=None):
        return tailwise.open(self.root, ONE_CORE).with_settings(settings or {})

    def rows(self, table, run=None):
        rows = DeltaTable(self.root / table).to_pyarrow_dataset().to_table().to_pylist()
        return rows if run is None else [row for row in rows if row.pop("run_id") == run]

    def histories(self):
        found = {}
        for row in sorted(self.rows("events"), key=lambda row: (row["event_time"] or 0, row["position"])):
            found.setdefault(row["user_id"], []).append(row["item_id"])
        return found

    def command(self, *arguments):
        line = [TAILWISE, *arguments, "--lake", self.root, "--set", "ray.cpus=1", "--json"]
        done = subprocess.run(line, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)[arguments[0]]

    def assert_as_frozen(self, measured=False):
        for table, rows in self.answers["tables"].items():
            assert_same_rows(self.rows(table, self.run), rows)
        if measured and self.name in SHAPED:
            assert_same_metrics(self.rows("metrics", self.run), self)
        else:
            assert_same_rows(self.rows("metrics", self.run), self.answers["metrics"])


@pytest.fixture
def stored(request, tmp_path):
    name = request.param
    with tarfile.open(HERE / (f"stored/{name}.tar.xz" if name in FROZEN else f"{name}.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    if name in FROZEN:
        answers = json.loads((tmp_path / "answers.json").read_text())
        return Stored(name, tmp_path, answers["settings"], answers["lake"] | {"model": answers.get("model")})
    own = Stored(name, tmp_path, FORMAT_1, {"run_id": "b2c78aab2e7d641e"})  # it has no release; these lists are newest
    own.answers["tables"] = {"recommendations": own.rows("recommendations", own.run)}
    own.answers["metrics"] = own.rows("metrics", own.run)
    return own


def by_user(rows):
    found = {}
    for row in sorted(rows, key=lambda row: row["rank"]):
        found.setdefault(row["user_id"], []).append((row["item_id"], row["score"]))
    return found


def close(value):
    """Within another processor's rounding."""
    if isinstance(value, list):
        return [close(each) for each in value]
    return None if value is None else pytest.approx(value, rel=1e-4, abs=1e-5, nan_ok=True)


def assert_same_list(found, frozen):
    """Items whose scores were exactly equal may come in another order."""
    ties = [(score, item) for (_, score), (item, _) in zip(frozen, found, strict=True)]
    assert [sorted(own) for _, own in groupby(ties, itemgetter(0))] == [
        sorted((score, item) for item, score in own) for _, own in groupby(frozen, itemgetter(1))
    ]
    assert [score for _, score in found] == close([score for _, score in frozen])


def assert_same_rows(found, frozen):
    """In any order, and in the columns that the frozen rows have, as a release may add others."""
    columns = list(frozen[0]) if frozen else []
    names = [name for name in columns if name not in MEASURED]
    found, frozen = (sorted(rows, key=lambda row: [str(row[name]) for name in names]) for rows in (found, frozen))
    assert [[row[name] for name in names] for row in found] == [[row[name] for name in names] for row in frozen]
    for name in MEASURED.intersection(columns):
        assert [row[name] for row in found] == close([row[name] for row in frozen])


def assert_same_metrics(found, stored):
    """A release may measure more than an earlier one did. Where a policy shapes the lists, only the ranking's stay."""
    frozen = stored.answers["metrics"]
    if stored.name in SHAPED:
        frozen = [row for row in frozen if row["candidates"] == "sampled" or row["metric"] == "pru"]
        assert frozen
    names = ("split", "candidates", "weighting", "group", "metric", "k")
    wanted = {tuple(row[name] for name in names) for row in frozen}
    assert_same_rows([row for row in found if tuple(row[name] for name in names) in wanted], frozen)


@contextmanager
def served(stored):
    line = [TAILWISE, "serve", "--lake", stored.root, "--set", "serve.port=0"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (address := re.search(r"http://127\.0\.0\.1:\d+", said)):
                said += (more := process.stderr.readline())
                assert more, said
            with httpx.Client(base_url=address[0], timeout=60, trust_env=False) as client:
                yield client
        finally:
            process.terminate()


@pytest.mark.parametrize("stored", SAVED, indirect=True)
def test_a_saved_model_gives_its_lists_and_so_does_a_new_copy_of_it(stored):
    frozen, model = stored.answers["model"], tailwise.load(stored.folder / "model")
    model.save(stored.folder / "copy")
    for found in model_answers(model), model_answers(tailwise.load(stored.folder / "copy")):
        for name in ("all", "wider", "users", "histories", "similar", "metrics"):
            assert_same_rows(found[name], frozen[name])
        assert found["tradeoff"] == close(frozen["tradeoff"])
        for name in ("knob", "settings", "verdict", "warnings"):
            assert found[name] == frozen[name]
    assert "NDCG@10" in repr(model)


@lakes(fast=LAKES)
def test_a_lake_shows_its_runs_lists_and_metrics(stored):
    lake = stored.open()
    status = lake.status()
    assert (lake.default_run(), status["current"]) == (stored.run, stored.run if stored.name in FROZEN else None)
    assert {row["run_id"]: row["status"] for row in status["runs"]} == {
        row["run_id"]: "done" for row in stored.rows("runs")
    }
    assert status["events"] == len(stored.rows("events"))
    assert by_user(lake.recommendations().to_pylist()) == stored.lists
    stored.assert_as_frozen()
    assert_same_metrics(lake.evaluate(stored.run)["metrics"], stored)


@lakes(FROZEN, fast=FROZEN)
def test_a_lakes_model_gives_its_answers_in_python(stored):
    frozen, histories = stored.answers, stored.histories()
    for model in stored.open().recommender(), tailwise.Recommender(stored.root / "models" / stored.run):
        for user, items in frozen["users"].items():
            assert_same_list(model.recommend(histories.get(user, []), user_id=user), items)
        for name, items in frozen["histories"].items():
            assert_same_list(model.recommend(HISTORIES[name]), items)
        for item, items in frozen["similar"].items():
            assert_same_list(model.similar(item, k=5), items)
        assert model.score(HISTORIES["some"], ITEMS, user_id="u17") == close(frozen["scores"])


@lakes(["default", "dcr", "format-1"], fast=LAKES)
def test_every_run_with_lists_gives_them_again_in_python(stored):
    lake, histories = stored.open(), stored.histories()
    for run in {row["run_id"] for row in stored.rows("recommendations")}:
        model = lake.recommender(run)
        for user, items in by_user(stored.rows("recommendations", run)).items():
            assert_same_list(model.recommend(histories[user], user_id=user), items)


@lakes(fast=LAKES)
def test_lists_and_metrics_that_are_made_again_are_the_same(stored):
    """Other settings come first, or the jobs would find their work done."""
    other = stored.open({"recommend.k": 2, "evaluate.ks": [3], "recommend.min_exposure": 0})
    other.recommend(stored.run)
    other.evaluate(stored.run)
    assert {row["rank"] for row in stored.rows("recommendations", stored.run)} == {1, 2}
    assert {row["k"] for row in stored.rows("metrics", stored.run)} - {None} == {3}
    stored.open().rollback() if other.status()["releases"] else stored.open().recommend(stored.run)
    stored.open().evaluate(stored.run)
    for table, rows in stored.answers["tables"].items():
        assert_same_rows(stored.rows(table, stored.run), rows)
    assert_same_metrics(stored.rows("metrics", stored.run), stored)


@lakes([*TRAINED, "index"], fast=LAKES)
def test_the_settings_that_made_a_run_find_it_done(stored):
    lake, runs = stored.open(stored.settings), stored.rows("runs")
    assert lake.train()["run_id"] == lake.evaluate()["run_id"] == lake.recommend()["run_id"] == stored.run
    assert stored.rows("runs") == runs
    assert_same_rows(stored.rows("recommendations", stored.run), stored.answers["tables"]["recommendations"])


@lakes(fast=["default", "format-1"])
def test_the_service_gives_the_same_answers(stored):
    def ask(route, **request):
        answer = client.post(route, json=request).raise_for_status().json()
        assert answer["run_id"] == stored.run
        return [(row["item_id"], row["score"]) for row in answer["items"]]

    frozen, histories = stored.answers, stored.histories()
    with served(stored) as client:
        health = client.get("/health").json()
        assert health.pop("release") == (newest(stored.open().status()["releases"], "current") or {}).get("release")
        assert health == {"run_id": stored.run, "challenger": None, "version": 0, "behind": None, "problem": None}
        for user, items in stored.lists.items():
            assert_same_list(ask("/recommend", user_id=user), items)
        for user, items in frozen.get("users", stored.lists).items():  # a block takes the request to the model
            assert_same_list(ask("/recommend", user_id=user, k=10, block=["unknown"]), items)
            assert_same_list(ask("/recommend", user_id=user, k=10, history=histories.get(user, [])), items)
        if stored.name in FROZEN:
            for name, items in frozen["histories"].items():
                assert_same_list(ask("/recommend", history=HISTORIES[name], k=10), items)
            for item, items in frozen["similar"].items():
                assert_same_list(ask("/similar", item_id=item, k=5), items)
            scores = ask("/score", history=HISTORIES["some"], items=ITEMS, user_id="u17")
            assert [score for _, score in scores] == close(frozen["scores"])


@lakes(fast=["catalogue", "format-1"])
def test_a_block_holds_until_it_is_lifted(stored):
    lake, (user, ((item, _), *_)) = stored.open(), min(stored.lists.items())
    earlier = {"i1"} if stored.name == "catalogue" else set()
    assert lake.block([item])["blocked"].keys() == earlier | {item}
    listed = {row["item_id"] for row in stored.rows("recommendations", stored.run)}
    listed |= {each for each, _ in lake.recommender().recommend(stored.histories()[user], user_id=user)}
    assert len(listed) > 10
    assert listed.isdisjoint(earlier | {item})
    assert lake.block([item], lift=True)["blocked"].keys() == earlier
    stored.assert_as_frozen()


@lakes(["dcr"], fast=LAKES)
def test_a_rollback_brings_back_the_earlier_release_and_the_later_can_be_published_again(stored):
    lake, earlier = stored.open(), min(stored.rows("releases"), key=lambda row: row["release"])["run_id"]
    lists = by_user(stored.rows("recommendations", earlier))
    assert lake.rollback()["run_id"] == lake.default_run() == earlier != stored.run
    assert by_user(lake.recommendations().to_pylist()) == lists
    assert lake.publish(stored.run, force=True)["current"] == stored.run
    stored.assert_as_frozen()


@lakes(fast=["dcr"])
def test_cleaning_changes_no_answer(stored):
    lake = stored.open({"clean.history_hours": 0})
    result = lake.clean()
    assert (result["removed_runs"], result["after"] != result["before"]) == ([], True)
    stored.assert_as_frozen()
    lake.with_settings({"evaluate.ks": [3, 5, 10, 20]}).evaluate(stored.run)
    assert_same_metrics(stored.rows("metrics", stored.run), stored)


@lakes()
def test_a_report_is_written(stored):
    lake, page = stored.open(), stored.folder / "report.html"
    for run in [stored.run, None] if stored.name in ("dcr", "rerank") else [stored.run]:  # those hold a comparison
        lake.report(page, run)
        assert "NDCG@10" in page.read_text()
        page.unlink()


@lakes(TRAINED)
def test_item_vectors_are_diagnosed(stored):
    tables = stored.open().diagnose(stored.run)["vectors"]
    assert len(tables) == (2 if stored.name == "dcr" else 1)
    assert all(0 < table["r_squared"] <= 1 for table in tables.values())


@lakes([*TRAINED, "index"])
def test_an_export_gives_the_models_scores(stored):
    lake, out = stored.open(), stored.folder / "onnx"
    assert lake.export(out, None if stored.name in FROZEN else stored.run)["run_id"] == stored.run
    ids = pd.read_parquet(out / "items.parquet").item_id.to_numpy()
    inputs = {"history": np.array([7, 3, 11]), "user": np.array([-1]), "items": np.arange(20)}
    session = onnxruntime.InferenceSession(out / "model.onnx")
    (scores,) = session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})
    wanted = lake.recommender().score(list(ids[inputs["history"]]), list(ids[inputs["items"]]))
    assert scores.tolist() == pytest.approx(wanted, abs=1e-3)


@lakes(["catalogue", "format-1"])
def test_the_commands_work_as_the_methods_do(stored):
    assert stored.command("status") == json.loads(json.dumps(stored.open().status()))
    assert_same_metrics(stored.command("evaluate", "--run", stored.run)["metrics"], stored)
    assert stored.command("recommend", "--run", stored.run)["run_id"] == stored.run
    assert stored.command("publish", "--run", stored.run, "--force")["current"] == stored.run
    assert stored.command("clean")["removed_runs"] == []
    stored.assert_as_frozen(measured=True)


@lakes(["format-1"])
def test_the_doctor_finds_nothing_wrong(stored):
    checks = stored.command("doctor")["checks"]
    assert [name for name, check in checks.items() if not check["passed"]] == []


@lakes(TRAINED)
def test_a_comparison_finds_the_stored_dataset(stored):
    dataset = next(row["dataset_id"] for row in stored.rows("runs") if row["run_id"] == stored.run)
    settings = {"compare.methods": ["dcr" if stored.name == "dcr" else "penalty"], "compare.seeds": 1}
    result = stored.open(stored.settings).with_settings(settings).compare()
    assert result["verdict"]
    assert result["dataset_id"] == dataset
    stored.assert_as_frozen(measured=True)


@pytest.mark.usefixtures("spark")
@lakes()
def test_a_user_is_forgotten_and_the_others_keep_their_lists(stored):
    lake, lists, histories = stored.open(), stored.lists, stored.histories()
    user, other, *_ = sorted(lists)
    before = lake.recommender().recommend(histories[other], user_id=other)
    assert lake.forget([user])["users"] == 1
    for table in ("events", "users", "sequences", "recommendations", "user_metrics"):
        assert user not in {row["user_id"] for row in stored.rows(table)}
    del lists[user]
    assert by_user(stored.rows("recommendations", stored.run)) == lists
    model = lake.recommender()
    assert_same_list(model.recommend(histories[other], user_id=other), before)
    assert model.recommend(histories[user], user_id=user) == model.recommend(histories[user], user_id="stranger")


@pytest.mark.usefixtures("spark")
@lakes([*TRAINED, "rerank"])
def test_another_night_is_published_and_rolled_back(stored):
    events = pd.DataFrame(stored.rows("events")).sort_values("position")
    night = events[["user_id", "item_id", "event_time", *["label"] * (stored.name == "format-1")]].tail(40)
    night = night.assign(
        user_id=night.user_id.to_numpy()[::-1], event_time=events.event_time.max() + timedelta(hours=1)
    )
    night.to_csv(log := stored.folder / "night.csv", index=False)
    lake = stored.open({"model.backbone": "itemknn"} if stored.name == "rerank" else stored.settings)
    if stored.name == "format-1":
        lake.publish(stored.run, force=True)
    run = lake.run(log)["train"]["run_id"]
    models = {row["run_id"]: row["model"] for row in lake.status()["runs"]}
    assert run != stored.run
    assert models[run] == models[stored.run] or stored.name == "rerank"
    assert lake.publish(run, force=True)["current"] == run
    assert lake.rollback()["run_id"] == lake.default_run() == stored.run
    stored.assert_as_frozen()


@pytest.mark.usefixtures("spark")
@lakes()
def test_given_pairs_are_scored_as_the_lists_had_them(stored):
    listed = [row for row in stored.answers["tables"]["recommendations"] if row["score"] is not None]
    pairs = pd.DataFrame(listed)[["user_id", "item_id"]]
    assert stored.open().score(pairs, stored.run)["rows"] == len(listed)
    scores = {(row["user_id"], row["item_id"]): row["score"] for row in stored.rows("scores", stored.run)}
    assert [scores[row["user_id"], row["item_id"]] for row in listed] == close([row["score"] for row in listed])


@pytest.mark.usefixtures("spark")
@lakes(TRAINED)
def test_a_run_is_refitted_and_keeps_its_own_lists(stored):
    lake = stored.open()
    found = lake.refit(stored.run)
    assert found["refit_of"] == stored.run != found["run_id"]
    assert lake.recommend(found["run_id"])["users"] == len(stored.lists)
    stored.assert_as_frozen()


@lakes(["catalogue", "format-1"])
def test_a_search_of_settings_starts_from_the_stored_dataset(stored):
    key = "model.als.ridge" if stored.name == "catalogue" else "model.width"
    datasets = stored.rows("item_popularity")
    result = stored.open(stored.settings).with_settings({"tune": {"search": "grid", "space": {key: [3, 8]}}}).tune()
    assert sorted(trial["settings"][key] for trial in result["trials"] if "error" not in trial) == [3, 8]
    assert stored.rows("item_popularity") == datasets
    stored.assert_as_frozen()


@pytest.mark.usefixtures("spark")
@lakes()
def test_the_stored_lists_are_audited_and_a_stored_delivery_is_withdrawn(stored):
    lake, events = stored.open(), pd.DataFrame(stored.rows("events"))[["user_id", "item_id"]]
    (arm,) = lake.audit(events, lake.recommendations())["arms"]
    assert (arm["users"], arm["rows"]) == (len(stored.lists), sum(map(len, stored.lists.values())))
    last = lake.withdraw()["deliveries"][-1]
    assert lake.withdraw(last["id"])["withdrawn"] == [last]
    assert lake.status()["events"] == len(events) - last["events"] < len(events)
    stored.assert_as_frozen()
