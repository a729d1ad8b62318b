import numpy as np
import pytest

from tailwise.recmodels.evaluation.sweep import Sweep
from tailwise.recmodels.evaluation.tally import Evaluator, Key
from tailwise.recmodels.ranking import ranker as ranking
from tailwise.recmodels.settings.evaluation import Selection
from tests.recmodels import toys


@pytest.mark.parametrize("method", ["dcr", "macr", "penalty", "xquad"])
def test_one_pass_gives_what_an_evaluation_at_each_knob_does(method, monkeypatch):
    monkeypatch.setattr(ranking, "ITEM_BLOCK", 25)
    model, (shard,), protocol = toys.model(method=method), toys.tastes(()), toys.protocol(ks=(5,))
    sweep, counts = Sweep(protocol, Selection(k=5), (0, 0.3, 1)), model.popularity.count
    points = sweep.points(*sweep.shard(shard, model.ranker()), counts)
    assert len({point["average_popularity"] for point in points}) > 1
    evaluator = Evaluator(protocol, counts)
    for point in points:
        tally, per_user = evaluator.shard(shard, model.ranker(), point.pop("knob"))
        metrics = {key: value for key, value, _ in evaluator.metrics(tally)}
        expected = {name: metrics[Key("full", name, "all", "ndcg", 5)] for name in ("none", "ipw")}
        expected |= {name: metrics[Key("full", "none", "all", name, 5)] for name in point.keys() - expected.keys()}
        assert point == pytest.approx(expected)
        for name in ("average_popularity", "tail_share"):
            assert np.mean(per_user[0][name]) == pytest.approx(point[name])
