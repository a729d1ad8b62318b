"""A lake's lists from an index."""

import numpy as np
import polars as pl

from tailwise.jobs.cli.summaries.serving import lists as said
from tailwise.jobs.operations.publish import roll_back
from tailwise.jobs.operations.recommend import recommend
from tailwise.jobs.run import run
from tailwise.jobs.serving.live import block
from tailwise.jobs.serving.service.loaded import LoadedRun

SETTINGS = {"model.backbone": "mf", "model.method": "none", "model.width": 4, "train.epochs": 1, "shards.at_least": 2}
SETTINGS |= {"filter": {"min_user_events": 1, "min_item_events": 1}, "train.refit": False, "recommend.exact_up_to": 0}


def test_a_large_catalogues_lists_come_from_an_index_whose_recall_is_reported(context_of, tmp_path):
    users, items = np.repeat(np.arange(800), 40), np.random.default_rng(0).integers(15_000, size=32_000)
    log = pl.DataFrame({"user": users, "item": items, "time": 1_700_000_000 + np.arange(32_000)})
    log.write_csv(tmp_path / "a.csv")
    (tmp_path / "few.txt").write_text("\n".join(map(str, range(100))))
    context = context_of(tmp_path / "lake").updated(SETTINGS)
    result = dict(run(context, str(tmp_path / "a.csv"), publishes=True))["recommend"]
    assert 0 < result["search"]["probes"] <= result["search"]["cells"] / 4
    assert min(group["value"] for group in result["search"]["recall"].values()) >= 0.95
    assert any("from an index" in line for line in said(result))

    def table():
        return pl.DataFrame(context.lake.read("recommendations"))

    block(context, [blocked := table()["item_id"].mode()[0]])
    indexed = table()
    assert (len(indexed), blocked in indexed["item_id"]) == (8000, False)
    served = LoadedRun(context.lake, result["run_id"])
    assert served.recommender.retriever.finder.probes > 0
    for user in map(str, range(40)):
        own = served.recommender.recommend(served.history(user)[0], user)
        assert list(dict(own)) == indexed.filter(user_id=user).sort("rank")["item_id"].to_list()
    assert "search" not in recommend(context.updated({"recommend.recall": 1}))
    assert LoadedRun(context.lake, result["run_id"]).recommender.retriever.finder is None
    both = table().join(indexed, on=["user_id", "item_id"])
    assert len(both) >= 0.95 * 8000
    np.testing.assert_allclose(both["score"], both["score_right"], atol=1e-6)

    roll_back(context)
    result = recommend(context.updated({"recommend.max_exposure": 400}))
    assert (result["search"]["probes"] > 0, result["unmet"]) == (True, [])
    assert (len(table()), table()["item_id"].value_counts()["count"].max() <= 400) == (8000, True)

    roll_back(context)
    result = recommend(context.updated({"recommend.allow": str(tmp_path / "few.txt")}))
    assert any("every item was scored, as few items may be listed" in line for line in said(result))
