"""Two releases that are live at once, the log of what they served, and what is joined to that."""

import shutil
import time

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tailwise
from tailwise.jobs.analysis.audit import audit_served
from tailwise.jobs.cli.summaries import describe
from tailwise.jobs.lake.arms import is_challenged
from tailwise.jobs.lake.releases import releases
from tailwise.jobs.operations.clean import clean
from tailwise.jobs.operations.publish import publish, roll_back
from tailwise.jobs.operations.recommend import recommend
from tailwise.jobs.preparation.ingest import ingest
from tailwise.jobs.run import run
from tailwise.jobs.serving.live import block
from tailwise.pipelines.served import hash_point
from tests.jobs import shop
from tests.jobs.service import asked, caught_up, serving
from tests.jobs.test_events import LOG, SETTINGS, post, rows_of, until_logged

OTHER = {"model.itemknn.neighbours": 5, "gate.accuracy_loss": None, "gate.bias_rise": None}
USERS = [f"u{n}" for n in range(200)]


@pytest.fixture(scope="module")
def tested(context_of, tmp_path_factory):
    """A lake whose two releases both explore, of which the second is a challenger for half of the users."""
    folder = tmp_path_factory.mktemp("tested")
    LOG.write_csv(folder / "log.csv")
    context = context_of(folder / "lake").updated(SETTINGS | {"recommend.explore": 0.2})
    first = dict(run(context, str(folder / "log.csv"), publishes=True))["publish"]
    second = dict(run(context.updated(OTHER | {"gate.share": 0.5}), None, publishes=True))["publish"]
    assert (first["status"], second["status"], second["current"]) == ("current", "challenger", first["run_id"])
    return folder / "lake", first["run_id"], second["run_id"]


@pytest.fixture
def context(tested, context_of, tmp_path):
    return context_of(shutil.copytree(tested[0], tmp_path / "lake")).updated(SETTINGS)


def statuses(context):
    return [(row["status"], row["test"]) for row in releases(context.lake)]


def test_a_user_keeps_their_arm_in_a_test_and_the_next_test_draws_anew(spark):
    users = [*shop.ODD, "é", *map(str, range(4000))]
    first, second = (np.array([is_challenged(user, test, 0.3) for user in users]) for test in (2, 3))
    assert (first.mean(), (first & second).mean()) == pytest.approx((0.3, 0.09), abs=0.02)
    points = spark.createDataFrame([[user] for user in users], "user_id string").select(hash_point(2)).collect()
    assert [point < 0.3 for (point,) in points] == first.tolist()


def test_each_user_gets_their_arms_lists_and_audit_finds_a_planted_gain_in_the_log_alone(context, tested):
    _, current, challenger = tested
    tables, answers = {key: shop.listed(context.lake, "recommendations", key) for key in tested[1:]}, {}
    with serving(context.lake.root) as client:
        assert client.get("/health").json()["challenger"] == {
            "release": 2,
            "run_id": challenger,
            "test": 2,
            "share": 0.5,
        }
        for n, user in enumerate(USERS):
            answers[user] = answer = client.post("/recommend", json={"user_id": user}).json()
            challenged, items = is_challenged(user, 2, 0.5), [each["item_id"] for each in answer["items"]]
            assert (answer["run_id"], answer["release"]) == ((challenger, 2) if challenged else (current, 1))
            assert items == tables[answer["run_id"]][user]
            post(client, user, *items[: 1 + n % 2 + challenged], list_id=answer["list_id"])
            post(client, user, "past")
        assert client.post("/recommend", json={"history": ["fad"]}).json()["run_id"] == current
        served = until_logged(context, 201)
    assert dict(served.drop_nulls("user_id").select("user_id", "list_id").rows()) == {
        user: answer["list_id"] for user, answer in answers.items()
    }
    results = dict(audit_served(context))
    arms, verdict = results["audit"]["arms"], results["audit"]["verdict"]
    for arm, challenged in zip(arms, (False, True), strict=True):
        own = [1 + n % 2 + challenged for n, user in enumerate(USERS) if is_challenged(user, 2, 0.5) == challenged]
        outcomes = [arm["figures"][f"outcome:{name}"]["value"] for name in ("reactions", "events")]
        assert (arm["users"], *outcomes) == pytest.approx((len(own), np.mean(own), np.mean(own) + 1))
    assert (verdict["test"], verdict["winner"]) == (2, "challenger")
    assert list(describe("audit", results, context.config))[-1].endswith("The challenger release wins.")


@pytest.mark.slow
def test_a_test_goes_on_through_blocks_nights_and_cleaning_until_it_is_ended(context, tested):
    _, current, challenger = tested
    user = next(user for user in USERS if is_challenged(user, 2, 0.5))
    with serving(context.lake.root) as client:

        def answering():
            caught_up(client)
            return client.post("/recommend", json={"user_id": user}).json()["run_id"]

        block(context, [item := asked(client, user_id=user)[0]])
        assert item not in asked(client, user_id=user)
        for run_id in (current, challenger):
            assert {
                (len(own), item in own) for own in shop.listed(context.lake, "recommendations", run_id).values()
            } == {(10, False)}
        recommend(context.updated(OTHER | {"recommend.k": 4}), challenger)
        newer = dict(run(context.changed("model.itemknn.neighbours=70"), None, publishes=True))["publish"]["run_id"]
        clean(context.changed("clean.keep_runs=0"))
        assert statuses(context) == [("replaced", None), ("tested", 2), ("challenger", 2), ("current", None)]
        assert (answering(), len(asked(client, user_id=user))) == (challenger, 4)
        assert publish(context.changed("gate.share=0"))["status"] == "tested"
        assert answering() == newer
        publish(context.updated(OTHER | {"gate.share": 0.999}), challenger)
        assert (statuses(context)[-1], answering()) == (("challenger", 5), challenger)
        assert roll_back(context) == {"release": 4, "run_id": newer, "withdrawn": challenger}
        assert answering() == newer
        publish(context.updated(OTHER | {"gate.share": 0.5}), challenger)
        publish(context.updated(OTHER), challenger)
        assert (statuses(context)[-2:], answering()) == ([("tested", 6), ("current", None)], challenger)


def test_what_cannot_be_tested_is_refused(context, tested):
    with pytest.raises(tailwise.InputError, match="cannot be tested with other settings"):
        publish(context.changed("gate.share=0.5", "recommend.k=3"), tested[1])
    with pytest.raises(tailwise.InputError, match="holds no served lists"):
        dict(audit_served(context))
    roll_back(context)
    with pytest.raises(tailwise.InputError, match="no challenger is live"):
        publish(context.changed("gate.share=0"))


def propensities(context, run_id):
    rows = rows_of(context, "recommendations", run_id=run_id)
    drawn = pl.when("explored").then(pl.col("probability") / 0.2)
    return rows.select("user_id", "item_id", "rank", propensity=drawn)


def test_impressions_that_come_late_are_joined_to_the_lists_that_they_showed(context, tested, tmp_path):
    arms = zip(tested[1:], (False, True), strict=True)
    shown = pl.concat(
        propensities(context, run_id).filter(
            pl.col("user_id").is_in([u for u in USERS if is_challenged(u, 2, 0.5) == own])
        )
        for run_id, own in arms
    )
    with serving(context.lake.root) as client:
        list_ids = {user: client.post("/recommend", json={"user_id": user}).json()["list_id"] for user in USERS[:50]}
        until_logged(context, 50)
    then = time.time()
    publish(context.changed("gate.share=0"))
    recommend(context.changed("recommend.explore=0.5"), tested[1])
    # Those with a list's id have a clock that is far ahead.
    named = pl.col("user_id").replace_strict(list_ids, default=None)
    log = shown.select(
        "user_id", "item_id", list_id=named, time=pl.when(named.is_null()).then(then).otherwise(then + 10**5)
    )
    log.write_csv(tmp_path / "shown.csv")
    assert ingest(context, str(tmp_path / "shown.csv"), impressions=True)["logged"] == shown["propensity"].count() > 300
    joined = rows_of(context, "impressions").select(shown.columns)
    assert_frame_equal(joined, shown, check_row_order=False)


@pytest.mark.slow
def test_explored_slots_that_were_served_become_random_traffic_with_no_impressions(context):
    explored = liked = 0
    with serving(context.lake.root) as client:
        for n, user in enumerate(USERS):
            first, answer = (client.post("/recommend", json={"user_id": user}).json() for _ in range(2))
            drawn = [each["item_id"] for each in answer["items"] if each["score"] is None]
            # So long ago that only the list's id ties the event to it.
            post(client, user, *drawn[: n % 2], list_id=first["list_id"], time=int(time.time()) - 60)
            explored, liked = explored + len(drawn), liked + len(drawn[: n % 2])
        until_logged(context, 400)
    traffic = dict(run(context, None))["shards"]["traffic"]
    parts = traffic["validation"], traffic["test"]
    assert (sum(part["rows"] for part in parts) + traffic["unknown"], liked > 50) == (explored, True)
    assert liked - traffic["unknown"] <= sum(part["likes"] for part in parts) <= liked
