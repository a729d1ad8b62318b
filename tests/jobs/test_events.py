"""Events that are posted to real services: in the next list, in the trend, and exactly once in the lake."""

import shutil
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import polars as pl
import pytest

import tailwise
from tailwise.jobs.journal.entries import Book
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.preparation.collecting import collect
from tailwise.jobs.run import run
from tests.jobs.service import asked, caught_up, redis_server, serving, until
from tests.jobs.shop import ODD
from tests.jobs.test_placements import LOG as OLD_LOG

NOW = int(time.time())
LOG = OLD_LOG.with_columns(pl.col("time") + (NOW - 3600 - OLD_LOG["time"].max()))
SETTINGS = {"model.backbone": "itemknn", "ray.cpus": 1, "shards.at_least": 1, "gate.popular_loss": None}


@pytest.fixture(scope="module")
def trained(context_of, tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    LOG.with_columns(rating=5).write_csv(folder / "log.csv")
    dict(run(context_of(folder / "lake").updated(SETTINGS), str(folder / "log.csv")))
    return folder / "lake"


@pytest.fixture
def context(trained, context_of, tmp_path):
    return context_of(shutil.copytree(trained, tmp_path / "lake")).updated(SETTINGS)


@pytest.fixture(scope="module")
def client(trained, tmp_path_factory):
    with serving(shutil.copytree(trained, tmp_path_factory.mktemp("served") / "lake")) as client:
        yield client


def post(client, user, *items, **more):
    events = [{"user_id": user, "item_id": item, **more} for item in items]
    assert client.post("/events", json={"events": events}).raise_for_status().json() == {"accepted": len(items)}


def rows_of(context, table, **equal):
    return pl.DataFrame(context.lake.read(table, **equal))


def posted(context):
    events = rows_of(context, "events").filter(pl.col("source").str.contains("posted"))
    return sorted(events.select("user_id", "item_id").rows())


def until_logged(context, lists):
    """Take the journal until the lake has so many lists. The service writes them a moment after it answers."""

    def enough():
        list(collect(context))
        return len(context.lake.records("served")) >= lists

    until(enough)
    return rows_of(context, "served")


def test_an_event_changes_its_users_next_list_and_nobody_elses(client):
    before, other = asked(client, user_id="u3"), asked(client, user_id="u4")
    post(client, "u3", before[0])
    post(client, "u3", before[1], type="Dislike")
    history = [*LOG.filter(user="u3")["item"], before[0]]
    assert asked(client, user_id="u3") == asked(client, history=history, block=[before[1]]) != before
    assert not {*before[:2]} & {*asked(client, user_id="u3", exclude_seen=True, k=80)}
    assert asked(client, user_id="u4") == other
    assert client.post("/recommend", json={"user_id": "newcomer"}).json()["fallback"]
    post(client, "newcomer", "pasta4", "no such item")
    assert asked(client, user_id="newcomer", placement="bought_together")[0] == "sauce4"
    assert not client.post("/recommend", json={"user_id": "newcomer"}).json()["fallback"]


def test_one_star_is_a_dislike_by_the_lakes_scale_whatever_else_its_request_holds(client):
    before = asked(client, user_id="u5", exclude_seen=False, k=80)
    post(client, "u5", before[0], rating=1)
    assert asked(client, user_id="u5", exclude_seen=False, k=80)[:10] == before[1:11]


def test_many_users_make_a_trend_and_one_user_does_not(client):
    assert asked(client, placement="trending")[0] == "fad"
    post(client, "a bot", *["pasta1"] * 1000)
    crowd = [{"user_id": f"visitor{n}", "item_id": "sauce2"} for n in range(300)]
    client.post("/events", json={"events": crowd}).raise_for_status()
    until(lambda: asked(client, placement="trending")[0] == "sauce2")
    assert asked(client, placement="trending")[1] == "fad"


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"user_id": " "}, "events.1.user_id"),
        ({"user_id": "undefined"}, "no placeholder"),
        ({"item_id": "x" * 3000}, "2,048 characters"),
        ({"item_id": "a\x00b"}, "plain text"),
        ({"item_id": 1.5}, "events.1.item_id"),
        ({"time": 12}, "between 1980 and an hour from now"),
        ({"time": NOW + 10**6}, "between 1980 and an hour from now"),
        ({"time": "yesterday"}, "events.1.time"),
        ({"item_id": "1.2E+10"}, "rounded by a spreadsheet"),
        ({"weight": 1e300}, "events.1.weight"),
        ({"rating": 1e9}, "events.1.rating"),
        ({"colour": "red"}, "events.1.colour"),
    ],
)
def test_a_request_with_a_bad_event_stores_none(client, wrong, cause):
    good = {"user_id": "careless", "item_id": "pasta1"}
    answer = client.post("/events", json={"events": [good, good | wrong]})
    assert (answer.status_code, cause in answer.json()["detail"]) == (422, True)
    assert client.post("/recommend", json={"user_id": "careless"}).json()["fallback"]


def test_a_web_page_of_another_origin_cannot_post_to_a_service_with_no_token(client):
    body = {"events": [{"user_id": "visitor", "item_id": "pasta1"}]}
    assert client.post("/events", json=body, headers={"Origin": "https://shop.example"}).status_code == 400
    assert client.post("/recommend", json={"user_id": "visitor"}).json()["fallback"]
    assert client.post("/events", json=body, headers={"Origin": "http://localhost:8000"}).status_code == 200


def test_a_user_id_that_cannot_be_logged_is_refused_and_the_log_goes_on(client):
    for user in (b'"\\ud800"', b'"%s"' % (b"x" * 3000)):
        body = {"content": b'{"user_id": %s}' % user, "headers": {"content-type": "application/json"}}
        assert client.post("/recommend", **body).status_code == 422
    assert client.get("/health").json()["problem"] is None


def test_size_and_rate_are_limited_and_a_service_without_a_journal_still_lists(context):
    one = {"user_id": "u1", "item_id": "fad"}
    with serving(context.lake.root, "events_per_second=10") as client:
        assert "at most 1000" in client.post("/events", json={"events": [one] * 1001}).json()["detail"]
        post(client, "u1", *["fad"] * 200)
        refused = client.post("/events", json={"events": [one]})
        assert (refused.status_code, 10 < int(refused.headers["Retry-After"]) <= 20) == (429, True)
    shutil.rmtree(context.lake.root / "journal")
    (context.lake.root / "journal").touch()  # so that nothing can be written there
    with serving(context.lake.root) as client:
        assert (len(asked(client, user_id="u1")), client.get("/health").json()["problem"]) == (10, None)
        refused = client.post("/events", json={"events": [one]})
        assert (refused.status_code, "serve.journal" in refused.json()["detail"]) == (501, True)


@pytest.mark.parametrize("store", [pytest.param("sqlite", marks=pytest.mark.slow), "redis"])
def test_services_agree_and_what_they_acknowledged_reaches_the_lake_once(context, store, tmp_path, monkeypatch):
    with ExitStack() as stack:
        place = stack.enter_context(redis_server(tmp_path)) if store == "redis" else "null"
        context, settings = context.changed(f"serve.journal={place}"), f"journal={place}"
        second = stack.enter_context(serving(context.lake.root, settings))
        with serving(context.lake.root, settings) as first:
            for user in ("new", *ODD):
                post(first, user, "pasta4", "pasta4")
            post(first, "u1", "fad", time=NOW - 5, type="buy")
            listed = asked(first, user_id="new")
        post(second, "u1", "fad", time=datetime.fromtimestamp(NOW - 5, UTC).isoformat(), type="buy")  # sent again
        assert asked(second, user_id="new") == listed != asked(second, user_id="a stranger")
        wanted = sorted([("u1", "fad"), *[(user, "pasta4") for user in ("new", *ODD)] * 2])

        def die(*_):
            raise KeyboardInterrupt

        for owner, name in ((LakeStore, "finish"), (Book, "remove")):  # after the events' commit, and after the lists'
            with monkeypatch.context() as patch:
                patch.setattr(owner, name, die)
                with pytest.raises(KeyboardInterrupt):
                    until_logged(context, 1)
            assert posted(context) == wanted
        assert asked(second, user_id="new") == listed  # as the release has not learned them yet
        post(second, "new", "sauce9")
        assert dict(run(context, None))["journal"]["events"] == 1
        assert posted(context) == sorted([*wanted, ("new", "sauce9")])
        caught_up(second)
        by_history, by_id = {"history": ["pasta4", "pasta4", "sauce9"]}, {"user_id": "new"}
        scores = [
            second.post("/score", json=own | {"items": ["sauce4"]}).json()["items"] for own in (by_history, by_id)
        ]
        assert scores[0] == scores[1]
        served = until_logged(context, 3).filter(pl.col("user_id").is_in(["new", "a stranger"]))
        assert served["list_id"].is_unique().all()


@pytest.mark.slow
def test_a_service_goes_on_while_redis_is_away_and_so_does_the_night(context, tmp_path):
    with ExitStack() as stack:
        with redis_server(tmp_path) as url:
            client = stack.enter_context(serving(context.lake.root, f"journal={url}"))
            post(client, "new", "pasta4")
            listed = asked(client, user_id="new")
        context = context.changed(f"serve.journal={url}")
        assert asked(client, user_id="new") == asked(client, user_id="a stranger")
        assert client.post("/events", json={"events": [{"user_id": "new", "item_id": "fad"}]}).status_code == 503
        assert "the journal fails: Redis" in client.get("/health").json()["problem"]
        assert "Redis" in dict(run(context, None))["journal"]["problem"]
        with redis_server(tmp_path, int(url.split(":")[2].removesuffix("/0"))):
            until(lambda: client.get("/health").json()["problem"] is None)
            assert asked(client, user_id="new") == listed
            assert len(until_logged(context, 4)) == 4
            assert posted(context) == [("new", "pasta4")]


@pytest.mark.slow
def test_an_event_that_the_log_has_too_counts_once_whichever_comes_first(context, tmp_path):
    def deliver(name, *rows):
        pl.DataFrame(list(rows), ["user", "item", "time"], orient="row").write_csv(tmp_path / name)
        return dict(run(context, str(tmp_path / name)))

    with serving(context.lake.root) as client:
        post(client, "new", "pasta1", "pasta2", "pasta2", list_id="abc", type="buy")
        now = int(time.time())
    assert deliver("first.csv", ("new", "pasta1", now - 2))["journal"] == {"events": 2, "duplicates": 1, "lists": 0}
    deliver("second.csv", ("new", "pasta2", now + 1), ("new", "pasta3", now))
    own = rows_of(context, "events", user_id="new").sort("item_id")
    assert own.select("item_id", "list_id").rows() == [("pasta1", None), *[("pasta2", "abc")] * 2, ("pasta3", None)]
    assert posted(context) == [("new", "pasta2")]


@pytest.mark.slow
def test_a_log_without_times_takes_posted_events_in_their_order(context_of, tmp_path):
    LOG.drop("time").write_csv(log := tmp_path / "log.csv")
    dict(run(context := context_of(tmp_path / "lake").updated(SETTINGS), str(log)))
    with serving(context.lake.root) as client:
        for night in (1, 2):
            post(client, "new", "pasta4", "sauce4")
            listed = asked(client, user_id="new")
            assert listed == asked(client, history=["pasta4", "sauce4"] * night)
            dict(run(context, None))
            caught_up(client)
            assert (
                rows_of(context, "events", user_id="new").sort("position")["item_id"].to_list()
                == ["pasta4", "sauce4"] * night
            )


@pytest.mark.slow
def test_a_night_that_has_begun_is_not_undone_by_new_events(context, spark):
    lake = tailwise.open(context.lake.root, SETTINGS, spark=spark)
    with serving(context.lake.root) as client:
        post(client, "new", "pasta1")
        prepared = lake.prepare()
        post(client, "new", "pasta2")
    night = dict(run(context, None))
    assert (night["popularity"], "journal" in night) == (prepared["popularity"], False)
    assert dict(run(context, None))["journal"]["events"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("told", [True, False])
def test_forgetting_reaches_the_journal_even_if_only_the_service_knows_where_that_is(context, spark, tmp_path, told):
    place = {"serve.journal": str(tmp_path / "elsewhere")}

    def on_disk():
        return any(b"secret-user" in file.read_bytes() for file in (tmp_path / "elsewhere").rglob("*.sqlite*"))

    with serving(context.lake.root, f"journal={tmp_path / 'elsewhere'}") as client:
        for user in ("secret-user", "other"):
            post(client, user, "pasta4")
            asked(client, user_id=user)
        until_logged(context.updated(place), 2)
        post(client, "secret-user", "pasta5")
        assert on_disk()
        tailwise.open(context.lake.root, place if told else {}, spark=spark).forget("secret-user")
        until(lambda: not on_disk(), 0 if told else 30)
        caught_up(client)
        assert client.post("/recommend", json={"user_id": "secret-user"}).json()["fallback"]
    assert rows_of(context, "served")["user_id"].to_list() == ["other"]
    list(collect(context.updated(place)))
    assert posted(context) == [("other", "pasta4")]
