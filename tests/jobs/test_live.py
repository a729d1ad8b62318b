"""A lake with a catalogue: its tables, Python and HTTP give the same lists, through blocks, releases and rollbacks."""

import asyncio
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import polars as pl
import pytest
from deltalake.exceptions import DeltaError

import tailwise
from tailwise.jobs.evaluation.evaluate import evaluate, figure
from tailwise.jobs.lake.announcement import announce
from tailwise.jobs.lake.releases import live_run
from tailwise.jobs.operations.forget import forget
from tailwise.jobs.operations.publish import publish, roll_back
from tailwise.jobs.operations.recommend import recommend
from tailwise.jobs.run import run
from tailwise.jobs.serving.candidates import score_candidates
from tailwise.jobs.serving.live import block, describe_live
from tailwise.jobs.serving.service.batching import Batches
from tests.jobs.service import asked, caught_up, serving
from tests.jobs.store import RULES, SOLD, as_lists, catalogue, check_rules, events, number, people

LOG = events().with_columns(event=pl.lit("view"), spent=pl.col("time") % 3 + 1)
SETTINGS = RULES | {"model.backbone": "itemknn", "shards.at_least": 3, "input.weight": "spent"}
SETTINGS |= {"worth.by_type": {"view": 2}, "recommend.similar": 2}


@pytest.fixture(scope="module")
def context(context_of, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    for name, frame in {"log": LOG, "items": catalogue(), "users": people()}.items():
        frame.write_csv(folder / f"{name}.csv")
    context = context_of(folder / "lake").updated(SETTINGS)
    tables = {name: str(folder / f"{name}.csv") for name in ("items", "users")}
    assert dict(run(context, str(folder / "log.csv"), publishes=True, **tables))["publish"]["status"] == "current"
    return context


@pytest.fixture(scope="module")
def client(context):
    with serving(context.lake.root, "max_bytes=5000", token="sesame") as client:
        yield client


def table(context):
    return as_lists(tailwise.open(context.lake.root).recommendations())


def until_serving(client, run_id):
    caught_up(client)
    assert client.get("/health").json()["run_id"] == run_id


def test_http_filters_boosts_and_pages_as_python_does(context, client):
    model, history = tailwise.open(context.lake.root).recommender(), ["i2", "i6"]
    options = {"filter": {"brand": ["b1", "B2"]}, "boost": [{"filter": {"title": "A red thing, no. 8"}, "by": 1e6}]}
    pages = [asked(client, history=history, k=6, page=page, **options) for page in (1, 2)]
    assert pages == [list(dict(model.recommend(history, k=6, page=page, **options))) for page in (1, 2)]
    assert (pages[0][0], len({*pages[0], *pages[1]})) == ("i8", 12)
    assert {number(item) // 4 % 7 for page in pages for item in page} == {1, 2}
    like = asked(client, "/similar", item_id="i2", k=2, page=2, **options)
    assert like == list(dict(model.similar("i2", 4, **options)))[2:] != []
    by_id = [asked(client, user_id="u2", page=page) for page in (1, 2, 3)]
    assert (by_id[0], len({item for page in by_id for item in page})) == (table(context)["u2"], 30)
    for body, cause in (
        ({"filter": {"colour": "red"}}, "names the column 'colour'"),
        ({"filter": {"brand": {"like": "b%"}}}, "takes a value, a list of values, or min, max and not"),
        ({"filter": {"brand": [["b1"]]}}, "takes text and numbers"),
        ({"boost": [{"filter": {}, "by": 0}]}, "`by` must be a number"),
        ({"k": 500, "page": 3}, "k times the page may be at most 1,000"),
    ):
        answer = client.post("/recommend", json={"user_id": "u2", **body})
        assert (answer.status_code, cause in answer.json()["detail"]) == (422, True)


def test_http_explains_a_list_only_if_asked(context, client):
    plain, told = (client.post("/recommend", json={"user_id": "u2", "explain": on}).json() for on in (False, True))
    assert {tuple(item) for item in plain["items"]} == {("item_id", "score", "title")}
    assert [{name: item[name] for name in plain["items"][0]} for item in told["items"]] == plain["items"]
    had = catalogue().filter(pl.col("sku").is_in(LOG.filter(user="u2")["item"].implode()))["title"]
    reasons = {item["reason"] for item in told["items"]} - {None, "you took it before"}
    assert set() < reasons <= {f"because you took {title}" for title in had}


def test_tables_frames_python_and_http_give_the_same_lists(context, client):
    lists = table(context)
    check_rules(lists, LOG)
    assert lists == as_lists(tailwise.fit(LOG, SETTINGS, items=catalogue(), users=people()).recommend_all())
    model = tailwise.open(context.lake.root).recommender()
    for user in ("u1", "u2", "u7", "u241"):
        own = LOG.filter(user=user).sort("time")
        history, worth = own["item"].to_list(), (own["spent"] + 1).log(2).to_list()
        assert [item for item, _ in model.recommend(history, user, worth=worth)] == lists[user]
        assert asked(client, user_id=user) == asked(client, user_id=user, block=[]) == lists[user]
        country = people().filter(user=user)["country"].item()
        assert asked(client, history=history, worth=worth, attributes={"country": country}) == lists[user]
    bodies = [{"user_id": f"u{n}", "block": []} for n in range(200, 244)]
    with ThreadPoolExecutor(8) as pool:  # which the service answers in batches
        assert list(pool.map(lambda body: asked(client, **body), bodies)) == [lists[body["user_id"]] for body in bodies]
    new = f"i{SOLD}"
    similar = [row["similar_item_id"] for row in context.lake.records("similar_items", item_id=new)]
    assert sorted(asked(client, "/similar", item_id=new, k=2)) == sorted(similar) != []
    scored = client.post("/score", json={"history": ["i0"], "items": [new, "other"]}).json()["items"]
    assert [item["score"] for item in scored] == [model.score(["i0"], [new])[0], None]
    assert scored[0]["title"] == "A red thing, no. 80"


def test_candidates_that_a_user_may_not_see_have_no_score(context, tmp_path):
    (tmp_path / "pairs.csv").write_text("user,item\nu1,i5\nu2,i5\nu2,i1\nu2,i83\n")
    score_candidates(context, str(tmp_path / "pairs.csv"))
    scored = {(row["user_id"], row["item_id"]) for row in context.lake.records("scores") if row["score"] is not None}
    assert scored == {("u2", "i5"), ("u2", "i83")}


def test_the_service_refuses_bad_requests_with_their_causes(client):
    for route in ("/recommend", "/score", "/similar"):
        assert client.post(route, json={}, headers={"Authorization": "Bearer other"}).status_code == 401
    assert client.get("/metrics", headers={"Authorization": ""}).status_code == 401
    assert client.get("/health", headers={"Authorization": ""}).json()["problem"] is None
    large = json.dumps({"history": ["i1"] * 1000}).encode()
    assert client.post("/recommend", content=large).status_code == 413
    assert client.post("/recommend", content=iter([large[:4000], large[4000:]])).status_code == 413
    for body, cause in {
        '{"k": 0}': "k:",
        '{"k": 5000}': "serve.max_k",
        '{"user": 1}': "user: Extra",
        '{"history": ["i1"], "worth": [NaN]}': "worth.0",
        '{"history": ["i1"], "times": [1, 2]}': "1 items but 2 times",
        '{"attributes": {"age": 3}}': "they have country",
        "{": "JSON",
    }.items():
        answer = client.post("/recommend", content=body, headers={"Content-Type": "application/json"})
        assert (answer.status_code, cause in answer.json()["detail"]) == (422, True), answer.text
    assert 'route="/recommend",status="413"} 2.0' in client.get("/metrics").text
    assert {"/recommend", "/score", "/similar", "/health"} <= client.get("/openapi.json").json()["paths"].keys()


def test_a_request_on_which_the_model_fails_does_not_fail_its_batch(context):
    model, batches = tailwise.open(context.lake.root).recommender(), Batches()
    good = model.asker(["i0"], worth=[1])
    bad = replace(good, histories=replace(good.histories, worth=good.histories.worth * float("nan")))

    async def together():
        asking = (batches.recommend(model, query, {}) for query in (good, bad, good))
        return await asyncio.gather(*asking, return_exceptions=True)

    first, failure, last = asyncio.run(together())
    assert first == last == model.recommend(["i0"], worth=[1])
    assert isinstance(failure, Exception)


def test_a_block_holds_through_runs_releases_and_rollbacks_and_no_request_fails(context, client):
    before, lake = table(context), tailwise.open(context.lake.root)
    first, item, model, done = lake.default_run(), before["u2"][0], lake.recommender(), threading.Event()

    def is_listed():
        lists = table(context)
        check_rules(lists, LOG)
        places = [*lists.values(), asked(client, user_id="u2"), dict(model.recommend([], "u2", 80, allow=[item]))]
        return [any(item in own for own in places[:-2]), *(item in own for own in places[-2:])]

    def keep_asking():
        answered = set()
        while not done.wait(0.02):
            answered.add(client.post("/recommend", json={"user_id": "u2", "k": 12}).raise_for_status().json()["run_id"])
        return answered

    with ThreadPoolExecutor(1) as pool:
        answered = pool.submit(keep_asking)
        try:
            other = context.changed("model.itemknn.neighbours=30")
            second = dict(run(other, None))["recommend"]["run_id"]
            assert block(context, [item, "typo"])["unknown"] == ["typo"]
            assert is_listed() == [False] * 3
            dict(run(context, None, publishes=True))
            assert is_listed() == [False] * 3
            publish(other, second, force=True)
            until_serving(client, second)
            assert is_listed() == [False] * 3
            roll_back(context)
            until_serving(client, first)
            assert is_listed() == [False] * 3
        finally:
            done.set()
        assert answered.result() == {first, second}
    block(context, [item, "typo"], lift=True)
    assert table(context) == before
    assert model.recommend([], "u2", allow=[item])
    with pytest.raises(tailwise.InputError, match="is not blocked"):
        block(context, [item], lift=True)


def test_a_stock_feed_changes_the_live_lists_under_their_own_rules(context, context_of, tmp_path):
    item = table(context)["u2"][0]
    for stock, listed in (("0", False), ("12", True)):
        (tmp_path / "stock.csv").write_text(f"sku;in_stock\n{item};{stock}\n")
        found = dict(describe_live(context_of(context.lake.root), str(tmp_path / "stock.csv"), "item"))
        assert (found["items"]["new"], item in table(context)["u2"]) == (0, listed)
        check_rules(table(context), LOG)
    again = dict(describe_live(context, str(tmp_path / "stock.csv"), "item"))
    assert again == {"items": found["items"]}


def test_rules_floors_caps_and_exploring_publish_together_and_what_is_measured_is_what_ships(context, client):
    def measured(result, metric):
        return figure(result, "test", "full", "none", metric, 10)

    lake, plain = tailwise.open(context.lake.root), evaluate(context)
    own = pl.DataFrame(lake.table("user_metrics", run_id=plain["run_id"], split="test", candidates="full"))
    model, events = tailwise.Recommender(context.lake.model(plain["run_id"]), final=False), LOG.sort("time")
    test_from = context.popularity_of(context.dataset_id())["test_from"]
    checked = 0
    for user, hit in own.filter(k=10, weighting="none").select("user_id", "hit_rate").iter_rows():
        history, later = (
            events.filter(when, user=user) for when in (pl.col("time") < test_from, pl.col("time") >= test_from)
        )
        if len(history):
            listed = dict(model.recommend(history["item"], user, worth=(history["spent"] + 1).log(2).to_list()))
            assert hit == bool(listed.keys() & set(later["item"]) - set(history["item"]))
            checked += 1
    assert checked > 100

    settings = (
        "model.itemknn.neighbours=60",
        "recommend.min_exposure=18",
        "recommend.caps.head=0.5",
        "recommend.explore=0.1",
    )
    results = dict(run(context.changed(*settings), None, publishes=True))
    run_id, lists = results["publish"]["current"], table(context)
    check_rules(lists, LOG)
    assert (results["publish"]["status"], results["recommend"]["unmet"]) == ("current", [])
    assert results["recommend"]["explored"] == pytest.approx(244, rel=0.2)
    assert min(Counter(item for items in lists.values() for item in items).values()) >= 18
    until_serving(client, run_id)
    assert {user: asked(client, user_id=user) for user in lists} == lists

    shipped = results["evaluate"]
    assert measured(shipped, "gini") < 0.9 * measured(plain, "gini")
    assert measured(shipped, "ndcg") < measured(plain, "ndcg")
    assert measured(lake.evaluate(run_id), "ndcg") == measured(shipped, "ndcg")
    gated = {check["value"] for check in results["publish"]["checks"] if check.get("setting") == "popular_loss"}
    assert list(gated) == pytest.approx([measured(shipped, "ndcg")])
    roll_back(context)


@pytest.mark.slow
def test_floors_and_caps_hold_over_all_shards_and_a_refusal_leaves_the_lists(context):
    limits = context.changed("recommend.min_exposure=8", "recommend.max_exposure=60", "recommend.floors.new=0.08")
    found = recommend(limits)
    check_rules(lists := table(context), LOG)
    places = Counter(number(item) for items in lists.values() for item in items)
    assert (found["unmet"], len(places), min(places.values()) >= 8, max(places.values())) == ([], 80, True, 60)
    assert sum(count for n, count in places.items() if n >= SOLD) >= 0.08 * 2440
    assert found["exposure"]["position_gini"] > found["exposure"]["gini"] > 0
    with pytest.raises(tailwise.InputError, match="needs 3,200 places"):
        recommend(context.changed("recommend.min_exposure=40"))
    assert table(context) == lists
    block(context, ["i0"])
    assert max(Counter(item for items in table(context).values() for item in items).values()) == 60
    roll_back(context)


def test_live_lists_keep_their_settings_through_a_rewrite_that_dies(context, context_of):
    run_id = recommend(context.changed("recommend.k=3"))["run_id"]
    obstacle = context.lake.root / "fallback" / "_delta_log" / f"{context.lake.version('fallback') + 1:020}.json"
    obstacle.write_text("{no commit")
    with pytest.raises(DeltaError):
        block(context_of(context.lake.root), ["i1"])
    obstacle.unlink()
    assert not announce(context.lake)["in_step"]
    assert live_run(context.lake) == run_id
    block(context_of(context.lake.root), ["i1"])
    assert {(len(items), "i1" in items) for items in table(context).values()} == {(3, False)}


def test_a_forgotten_users_attributes_are_gone_and_stay_out(context):
    forget(context, ["u241"])
    assert dict(describe_live(context, str(context.lake.root.parent / "users.csv"), "user"))["users"]["forgotten"] == 1
    files = list(context.lake.root.glob("models/*/listing/users.parquet"))
    assert len(files) == 3
    for ids in (
        *(pl.read_parquet(file)["id"] for file in files),
        context.lake.read("user_attributes")["user_id"].to_pylist(),
    ):
        assert "u240" in ids
        assert "u241" not in ids
