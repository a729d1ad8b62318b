"""Later nights of the default model, which count the trends again and keep the rest of the last full fit."""

import pandas as pd
import pytest
import torch

from tailwise.jobs.evaluation.evaluate import figure
from tailwise.jobs.operations.forget import forget
from tailwise.jobs.run import run
from tailwise.recmodels.models.store import load_model
from tests.jobs import arrivals

pytestmark = pytest.mark.slow
EVENTS = pd.DataFrame(arrivals.events(users=1500, repeats=0.3), columns=["user", "item", "time"])


def test_a_night_with_few_new_events_tops_up_the_last_full_fit_until_that_is_stale_or_an_event_goes(
    context_of, tmp_path, monkeypatch
):
    monkeypatch.setattr("tailwise.jobs.training.warm_start.LARGE_LOG", 1000)
    context, done = context_of(tmp_path / "lake", "auto.minutes=0.01"), []
    (tmp_path / "log").mkdir()

    def night(percent, *settings):
        rows = EVENTS[sum(done) : len(EVENTS) * percent // 100]
        rows.to_csv(tmp_path / "log" / f"{len(done)}.csv", index=False)
        done.append(len(rows))
        return dict(run(context.changed(*settings), str(tmp_path / "log")))

    first, second, third, fourth = map(night, (90, 91, 92, 93))
    base = first["train"]["run_id"]
    assert [own["train"]["starts_from"] for own in (first, second, third, fourth)] == [None, base, base, None]
    assert third["train"]["account"] == first["train"]["account"] | {"topped_up": True}
    assert third["train"]["knob"] == first["train"]["knob"]
    for stage in ("", "fresh", "final"):
        before, after = (load_model(context.lake.model(own["train"]["run_id"]) / stage) for own in (first, third))
        known = torch.tensor(after.indices_of(before.item_ids))
        ours, theirs = after.model.head, before.model.head
        assert len(after.item_ids) > len(known)
        assert ours.last_time() > theirs.last_time()
        assert ours.similarities(known)[:, known].equal(theirs.similarities(torch.arange(len(known))))
        assert after.model.costs.costs[known].equal(before.model.costs.costs)
        assert not ours.trend.table[known].equal(theirs.trend.table)
    assert ours.last_time() == EVENTS.time[: sum(done[:3])].max()
    topped, full = (figure(own["evaluate"], "test", "full", "none", "ndcg", 10) for own in (third, fourth))
    assert topped > 0.85 * full > 0

    assert night(94, "train.warm_start=false")["train"]["starts_from"] is None
    forget(context, [EVENTS.user[5000]])
    assert night(95)["train"]["starts_from"] is None
