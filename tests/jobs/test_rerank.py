"""Debiasing another system's scores."""

import polars as pl
import pytest

import tailwise
from tailwise.jobs.lake.releases import live_run
from tailwise.jobs.operations.forget import forget
from tailwise.jobs.rerank import rerank
from tests.jobs.store import as_lists, events, number

LOG, LATER = events(), events(seed=1).with_columns(pl.col("item").replace("i79", "i500"))
COUNTS = dict(LOG["item"].value_counts().iter_rows())


def scores():
    """A system that knows each user's colour, and is too fond of bestsellers. It knows one more user and item."""
    rows = [
        (f"u{user}", item, count * (3.0 if number(item) % 4 == user % 4 else 1) + number(item) / 1000)
        for user in [*range(1, 240), 999]
        for item, count in (COUNTS | {"i500": 20}).items()
        if count > 5
    ]
    return pl.DataFrame(rows, ["user", "item", "score"], orient="row")


def popularity(lists):
    return pl.DataFrame(lists)["item_id"].replace_strict(COUNTS, default=0).mean()


def test_any_scale_of_scores_gives_the_same_lists_of_the_systems_own_candidates():
    given, settings = scores(), {"rerank.strength": 0.8}
    lists = tailwise.rerank(LOG, given, settings).recommend_all()
    ranks = given.select("user", "item", position=pl.col("score").rank(descending=True).over("user"))
    for other in (given.with_columns(-1e9 / pl.col("score")), ranks, pl.concat([given, given.with_columns(score=0.0)])):
        assert tailwise.rerank(LOG, other, settings).recommend_all().equals(lists)
    pairs = lists.rename({"user_id": "user", "item_id": "item"})
    assert set(pairs.join(given, on=["user", "item"], how="anti")["user"]) == {"u0"}  # who has no scores
    assert pairs.join(LOG, on=["user", "item"], how="semi").is_empty()
    plain = tailwise.rerank(LOG, given, {"rerank.strength": 0}).recommend_all(100)
    assert as_lists(plain)["u999"] == given.filter(user="u999").sort("score", descending=True)["item"].to_list()
    assert popularity(lists) < 0.8 * popularity(plain.filter(pl.col("rank") <= 10))


def test_later_events_choose_within_the_budget():
    model = tailwise.rerank(LOG, scores(), {"compare.budget": 0.1}, later=LATER)
    base = tailwise.rerank(LOG, scores(), {"rerank.strength": 0}, later=LATER)
    assert model.verdict[0].startswith("Use ")
    ndcg = [
        each.metrics.filter(split="validation", candidates="full", weighting="none", group="all", metric="ndcg", k=10)
        for each in (base, model)
    ]
    assert ndcg[1]["value"].item() >= 0.9 * ndcg[0]["value"].item() > 0
    assert popularity(model.recommend_all()) < popularity(base.recommend_all())


def test_the_rule_and_the_methods_that_are_named_choose():
    by_likes = tailwise.rerank(LOG, scores(), {"compare.rule": "likes", "compare.methods": ["penalty"]}, later=LATER)
    assert by_likes.verdict[1] == "Test confirms the gain."
    assert "items hit by +" in by_likes.verdict[0]
    strict = tailwise.rerank(LOG, scores(), {"compare.least_gain": 0.99, "compare.methods": ["xquad"]}, later=LATER)
    assert strict.verdict[1] == "Keep the scores as they are, or raise compare.budget."
    assert strict.recommend_all().equals(
        tailwise.rerank(LOG, scores(), {"rerank.strength": 0}, later=LATER).recommend_all()
    )


@pytest.mark.parametrize(
    ("given", "settings", "cause"),
    [
        (scores(), {}, "give later events"),
        (scores(), {"model.backbone": "als", "rerank.strength": 1}, "trains nothing"),
        (scores(), {"model.width": 8, "split.kind": "time", "rerank.strength": 1}, r"split\.kind, model\.width"),
        (scores(), {"model.xquad.pool": 90, "rerank.strength": 1}, r"model\.xquad\.pool can be at most"),
        (scores(), {"recommend.users": "all", "rerank.strength": 1}, r"tailwise\.rerank cannot take recommend\.users"),
        (scores().rename({"score": "x"}), {"rerank.strength": 1}, r"rerank\.score"),
        (scores().rename({"user": "x"}), {"rerank.strength": 1}, r"rerank\.user"),
        (scores().with_columns(score=float("nan")), {"rerank.strength": 1}, "no row has a score"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(given, settings, cause):
    with pytest.raises(tailwise.InputError, match=cause):
        tailwise.rerank(LOG, given, settings)


@pytest.mark.slow
def test_a_lake_chooses_as_a_frame_does_and_publishes_reports_and_forgets(context_of, tmp_path):
    files = {name: str(tmp_path / f"{name}.csv") for name in ("log", "scores", "later")}
    for file, frame in zip(files.values(), (LOG, scores(), LATER), strict=True):
        frame.write_csv(file)
    settings = "compare.budget=0.1", "compare.methods=penalty", "gate.popular_loss=null", "shards.at_least=2"
    context = context_of(tmp_path / "lake", *settings, "recommend.max_exposure=60")
    found = dict(rerank(context, *files.values(), publishes=True, out=tmp_path / "report.html"))
    model = tailwise.rerank(LOG, scores(), {"compare.budget": 0.1, "compare.methods": ["penalty"]}, later=LATER)
    assert found["compare"]["verdict"][0].partition(":")[0] == model.verdict[0].partition(":")[0]
    assert "Use penalty" in (tmp_path / "report.html").read_text()
    assert (found["publish"]["status"], found["recommend"]["unmet"]) == ("current", [])
    lake = tailwise.open(tmp_path / "lake")
    rows = pl.DataFrame(lake.recommendations())
    assert rows["item_id"].value_counts()["count"].max() == 60
    assert (rows["user_id"].n_unique(), len(rows), "i500" in rows["item_id"]) == (241, 2410, True)

    assert lake.recommender().recommend([], "u999") != lake.recommender().recommend([], "stranger")
    assert forget(context, ["u999"])["rows"].keys() == {"given_scores", "recommendations", "placements"}
    assert lake.recommender().recommend([], "u999") == lake.recommender().recommend([], "stranger")

    unmeasured = dict(rerank(context.changed("rerank.strength=1"), files["log"], files["scores"], publishes=True))
    assert live_run(context.lake) == unmeasured["recommend"]["run_id"] != found["recommend"]["run_id"]
