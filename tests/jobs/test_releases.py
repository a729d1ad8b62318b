"""A release never changes, and stock, blocks and forgotten users lie over it. Only the public names are used."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from deltalake import DeltaTable

import tailwise
from tests.jobs.service import asked, caught_up, serving, stalled, started, until
from tests.jobs.store import as_lists, catalogue, events, number

LOG = events().with_columns(pl.col("user").str.replace("u", "") + ".0")
"""Its users' ids have been floats."""
MODEL = {"model.backbone": "itemknn", "shards.at_least": 1}
LISTS = {"rules.available": "in_stock", "recommend.caps": {"brand=b0": 0.1}, "recommend.max_exposure": 45}
pytestmark = pytest.mark.slow
KILLED = """
import os, signal, sys
import tailwise
from tailwise.jobs.serving import writing
writing.commit_parts = writing.prepare = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
tailwise.open(sys.argv[1]).block(sys.argv[2])
"""


@pytest.fixture(scope="module")
def published(spark, tmp_path_factory):
    home = tmp_path_factory.mktemp("released")
    LOG.write_csv(home / "log.csv")
    lake = tailwise.open(home / "lake", MODEL | LISTS, spark=spark)
    assert lake.run(home / "log.csv", items=catalogue(), publish=True)["publish"]["status"] == "current"
    return home / "lake"


@pytest.fixture
def root(published, tmp_path):
    return shutil.copytree(published, tmp_path / "lake")


@pytest.fixture
def lake(root, spark):
    """Opened without the settings of its lists."""
    return tailwise.open(root, MODEL, spark=spark)


def table(lake):
    return as_lists(lake.recommendations())


def places(lake):
    return Counter(item for items in table(lake).values() for item in items)


def statuses(lake):
    return [row["status"] for row in lake.status()["releases"]]


def test_new_settings_make_a_release_that_keeps_the_others_and_a_rollback_undoes_it(lake, tmp_path):
    before = table(lake)
    assert (lake.recommend()["rows"], statuses(lake)) == (2400, ["current"])
    (tmp_path / "block").write_text("i4")
    lake.with_settings({"recommend.k": 12, "recommend.block": tmp_path / "block"}).recommend()
    listed = places(lake)
    assert (listed.total(), listed["i4"], max(listed.values())) == (2880, 0, 45)
    assert all(number(item) % 11 != 1 for item in listed)
    assert sum(count for item, count in listed.items() if number(item) // 4 % 7 == 0) <= 288
    assert statuses(lake) == ["replaced", "current"]

    (tmp_path / "block").unlink()
    lake.with_settings({"recommend.k": 5}).recommend()
    lake.rollback()
    assert places(lake) == listed
    lake.rollback()
    assert (table(lake), statuses(lake)) == (before, ["current", "rolled_back", "rolled_back"])


def test_evaluate_and_the_gate_measure_the_lists_that_ship(lake):
    def ndcg():
        return lake.evaluate()["headline"]["test"]["model"]["accuracy"]

    before = ndcg()
    lake.block([f"i{n}" for n in range(24)])
    assert ndcg() < 0.8 * before
    other = lake.with_settings(LISTS | {"model.itemknn.neighbours": 30, "gate.least_accuracy": 0.8 * before})
    assert other.run(publish=True)["publish"]["status"] == "refused"


@pytest.mark.parametrize("days", [20, 300])
def test_one_users_wrong_clock_does_not_change_what_others_are_offered(days):
    """Each ten days have ten items of their own."""
    rng = np.random.default_rng(0)
    times = rng.integers(100 * 86_400, size=8000)
    items = times // 864_000 * 10 + rng.integers(10, size=8000)
    log = pl.DataFrame({"user": np.arange(8000) % 400, "item": items, "time": 10**9 + times})
    ahead = log.head(120).with_columns(user=0, item=pl.col("item") % 10, time=10**9 + (100 + days) * 86_400)
    trend = {
        "model.backbone": "itemknn",
        "model.blend": {"trend": 5.0, "trend_days": 1},
        "exclude_seen": False,
        "ray.cpus": 1,
    }
    for rows in (log, pl.concat([log, ahead.cast(log.schema).with_columns(pl.col("time") + pl.int_range(120))])):
        assert (tailwise.fit(rows, trend).recommend_all(k=5)["item_id"] >= 90).mean() > 0.9


def test_the_first_releases_lake_is_served(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.gz"), tmp_path)
    with serving(next(tmp_path.rglob("tailwise.json")).parent) as client:
        assert len(asked(client, user_id="nobody")) == 10


def test_lists_that_the_gate_refuses_never_reach_the_table(lake):
    before = table(lake)
    with pytest.raises(tailwise.JobError, match=r"gate\.least_accuracy"):
        lake.with_settings({"recommend.k": 3, "gate.least_accuracy": 0.99}).recommend()
    assert (table(lake), statuses(lake)) == (before, ["current", "refused"])


def test_force_excuses_a_model_only_from_the_checks_that_it_failed(lake):
    other = lake.with_settings(LISTS | {"model.itemknn.neighbours": 30, "gate.worst_bias": 0.1})
    assert other.run(publish=True)["publish"]["status"] == "refused"
    other.publish(force=True)
    assert other.with_settings({"recommend.k": 4}).recommend()["rows"] == 960
    with pytest.raises(tailwise.JobError, match=r"gate\.least_accuracy") as refusal:
        other.with_settings({"recommend.k": 3, "gate.least_accuracy": 0.99}).recommend()
    assert "worst_bias" not in str(refusal.value)


def test_a_service_never_takes_up_a_first_release_that_the_gate_refuses(spark, tmp_path):
    lake = tailwise.open(tmp_path / "lake", MODEL, spark=spark)
    first = lake.run(LOG)["train"]["run_id"]
    with serving(tmp_path / "lake") as client:
        other = lake.with_settings({"model.itemknn.neighbours": 30, "gate.least_accuracy": 0.99})
        assert other.run(publish=True)["publish"]["status"] == "refused"
        assert client.post("/recommend", json={"user_id": "2.0"}).json()["run_id"] == first


def test_a_new_model_without_the_stock_rule_is_refused_unless_that_is_asked_for(lake):
    other = lake.with_settings({"model.itemknn.neighbours": 30})
    refusal = other.run(publish=True)["publish"]
    (failed,) = (check["check"] for check in refusal["checks"] if not check["passed"])
    assert "the current release has rules.available (in_stock)" in failed
    assert other.with_settings({"rules.available": None}).run(publish=True)["publish"]["status"] == "current"


def test_stock_wins_over_a_cap_which_is_named_as_unmet_and_a_mostly_empty_store_is_refused(lake):
    gone = [f"i{n}" for n in range(50)]
    lake.ingest_items(pl.DataFrame({"sku": gone, "in_stock": False}))
    assert (places(lake).total(), places(lake).keys() & gone) == (2400, set())
    assert "against its cap of 45" in str(lake.block("i60")["unmet"])
    assert (places(lake)["i60"], lake.publish()["status"]) == (0, "current")
    refusal = lake.with_settings(LISTS | {"model.itemknn.neighbours": 30}).run(publish=True)["publish"]
    assert "most of the catalogue is sold out" in str([check for check in refusal["checks"] if not check["passed"]])


def test_a_rewrite_that_is_killed_leaves_the_release_serving_under_blocks_and_forgetting(lake, root):
    before, model = table(lake), lake.recommender()
    item = before["2.0"][0]
    with serving(root) as client:
        assert subprocess.run([sys.executable, "-c", KILLED, root, item]).returncode == -signal.SIGKILL
        assert item not in [*places(lake), *asked(client, user_id="2.0"), *dict(model.recommend([], k=80))]
        assert table(lake)["2.0"] == before["2.0"][1:]
        until(lambda: "written again" in client.get("/health").json()["behind"])
        with serving(root) as later:
            assert (len(listed := asked(later, user_id="2.0")), item in listed) == (10, False)
        lake.forget("3.0")
        assert asked(client, user_id="3.0") == asked(client, user_id="nobody") != before["3.0"]
        lake.block()
        caught_up(client)
        assert asked(client, user_id="2.0") == table(lake)["2.0"]


def test_a_user_who_is_forgotten_twice_is_gone_at_once(lake, root):
    lake.forget("3.0")
    again = LOG.filter(user="3.0").with_columns(time=pl.int_range(9) + int(time.time()) + 60)
    listing = lake.with_settings(LISTS)
    listing.run(again)
    listing.publish(force=True)
    with serving(root) as client:
        assert asked(client, user_id="3.0") == table(lake)["3.0"]
        lake.forget("3.0")
        assert asked(client, user_id="3.0") == asked(client, user_id="nobody")


def test_a_forgotten_user_stays_out_of_given_scores(spark, tmp_path):
    lake, log = tailwise.open(tmp_path / "lake", {"rerank.strength": 0.1}, spark=spark), events(users=30)
    scores = events(users=30, seed=1).select("user", "item", score=pl.int_range(len(log)))
    lake.rerank(log, scores, publish=True)
    lake.forget("u3")
    found = lake.rerank(log, scores.with_columns(pl.col("score") * 2), publish=True)
    assert "u3" not in {*lake.table("given_scores")["user_id"].to_pylist(), *table(lake)}
    assert (found["given"]["forgotten"], found["publish"]["status"], len(table(lake))) == (9, "current", 29)


def aged(root, days):
    """Move all that a lake has done so far into the past."""
    seconds = int(86_400 * days)

    def earlier(found):
        return f"{found[1]}{int(found[2]) - 1000 * seconds}"

    steps = DeltaTable(root / "steps")
    steps.update({"finished_at": f"finished_at - INTERVAL '{seconds} seconds'"})
    for file in (file for file in root.rglob("*") if file.is_file()):
        then = file.stat().st_mtime - seconds
        if file.parent.name == "_delta_log" and file.suffix == ".json":
            file.write_text(
                re.sub(r'("(?:timestamp|deletionTimestamp|modificationTime)": ?)(\d+)', earlier, file.read_text())
            )
        os.utime(file, (then, then))
    for checksum in root.glob("*/_delta_log/.*.json.crc"):
        checksum.unlink()


def traces(root, user):
    """Find the files that hold an id, in Delta's logs too."""
    files = [file for file in root.rglob("*") if file.is_file() and file.suffix in (".parquet", ".json", ".crc")]
    texts = (
        str(pl.read_parquet(file).to_dicts()) if file.suffix == ".parquet" else str(file.read_bytes()) for file in files
    )
    whole = re.compile(rf"(?<![\w.]){re.escape(user)}\\*['\"]")
    return {str(file.relative_to(root)) for file, text in zip(files, texts, strict=True) if whole.search(text)}


@pytest.mark.parametrize(("user", "days", "command"), [("99.0", 7.1, "clean"), (99.0, 29, "run")])
def test_a_forgotten_users_rows_leave_the_disk_with_no_setting_and_nothing_else_does(lake, root, user, days, command):
    found, lists = lake.forget([user, "typo"]), table(lake)  # the greatest id, which Delta's statistics quote
    assert found["rows"].get("events") == 9
    assert {name.split("/")[0] for name in traces(root, "99.0")} >= {"events", "sequences", "recommendations"}
    aged(root, days)
    getattr(lake, command)()
    assert (traces(root, "99.0"), found.get("not_found")) == (set(), ["typo"])
    run = lake.status()["runs"][0]
    for name, version in run["versions"].items():
        assert DeltaTable(root / name, version=version).to_pyarrow_table().num_rows
    assert (len(lake.table("events")), table(lake)) == (len(LOG) - 9, lists)
    assert len(lake.recommender(run["run_id"]).recommend(["i0"])) == 10


def test_clean_keeps_as_much_history_as_is_set(lake, root):
    (keeping := lake.with_settings({"clean.history_hours": 720})).clean()
    version = DeltaTable(root / "recommendations").version()
    aged(root, 25)
    lake.block("i4")
    aged(root, 10)
    DeltaTable(root / "recommendations").create_checkpoint()  # as Delta does every so many commits
    keeping.clean()
    assert DeltaTable(root / "recommendations", version=version).to_pyarrow_table().num_rows == 2400
    for file in (root / "recommendations/_delta_log").iterdir():  # a checkpoint's times cannot be aged
        if "checkpoint" in file.name and not file.name.startswith(f"{version:020}"):
            file.unlink()
    aged(root, 21)
    keeping.clean()
    assert len(list((root / "recommendations").glob("run_id=*/*.parquet"))) == 1


@pytest.fixture(scope="module")
def client(published, tmp_path_factory):
    with serving(root := shutil.copytree(published, tmp_path_factory.mktemp("served") / "lake")) as client:
        client.root = root
        yield client


def test_a_request_fails_alone(client):
    bodies = [{"history": ["i0"], "worth": [1e-50 if n % 4 == 0 else 1]} for n in range(120)]
    with ThreadPoolExecutor(8) as pool:
        codes = list(pool.map(lambda body: client.post("/recommend", json=body).status_code, bodies))
    assert codes == [422, 200, 200, 200] * 30


def test_a_whole_number_finds_its_user_and_an_answer_says_when_it_is_the_fallback(client):
    answers = [client.post("/recommend", json={"user_id": user}).json() for user in (7, "7.0", 7777)]
    assert answers[0].pop("list_id") != answers[1].pop("list_id")
    assert answers[0] == answers[1]
    assert [answer["fallback"] for answer in answers] == [False, False, True]
    assert asked(client, user_id=7, block=["other"]) == asked(client, user_id="7.0", block=["other"])


def test_a_stalled_lake_is_named_and_the_last_known_blocks_hold(client):
    lake = tailwise.open(client.root)
    lake.block(item := asked(client, user_id="2.0")[0])
    assert item not in asked(client, user_id="2.0")
    with stalled(next(file for file in map(client.root.joinpath, ("live.json", "blocks.json")) if file.exists())):
        assert (len(listed := asked(client, user_id="2.0", k=12)), item in listed) == (12, False)
        until(lambda: "has not answered" in str(client.get("/health").json()["problem"]), 20)
    caught_up(client)


def test_with_no_token_only_loopback_and_its_names_are_served(client, published):
    assert [client.get("/health", headers={"Host": host}).status_code for host in ("shop.example", "localhost:1")] == [
        400,
        200,
    ]
    with started(published, "host=192.0.2.1") as server:  # an address for documentation, which no machine has
        assert ("TAILWISE_TOKEN" in server.stderr.read(), server.wait()) == (True, 2)


def test_the_service_is_fit_for_a_proxy(published):
    with serving(published, "root_path=/lists", token="sesame") as client:
        assert "/lists/openapi.json" in client.get("/docs").text
        assert "Content-Type" in client.post("/recommend", content=json.dumps({"k": 3})).json()["detail"]
        with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=20) as line:
            for pause in (6, 0):
                line.sendall(b"GET /health HTTP/1.1\r\nHost: shop.example\r\n\r\n")
                answer = b""
                while not answer.endswith(b"}"):
                    answer += (piece := line.recv(4096))
                    assert piece
                assert answer.startswith(b"HTTP/1.1 200")
                time.sleep(pause)
            line.sendall(b"POST /recommend HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\n{")
            time.sleep(0.2)
            client.server.terminate()
            assert client.server.wait(30) in (0, -signal.SIGTERM)
