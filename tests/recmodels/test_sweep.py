import numpy as np
import pytest

from tailwise.recmodels.evaluation.measure import measure
from tailwise.recmodels.evaluation.subjects import Scored
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.sources import base
from tests.recmodels import toys


@pytest.mark.parametrize("method", ["dcr", "macr", "penalty", "xquad"])
def test_one_pass_gives_what_an_evaluation_at_each_knob_does(method, monkeypatch):
    monkeypatch.setattr(base, "ITEM_BLOCK", 25)
    model, (shard,), protocol = toys.model(method=method), toys.tastes(()), toys.protocol(ks=(5,))
    knobs, figure = (0, 0.3, 1), Selection(k=5)
    points = measure(Scored(model.ranker(), knobs), protocol, [shard], figure).points(knobs)
    assert len({point["average_popularity"] for point in points}) > 1
    for point in points:
        found = measure(Scored(model.ranker(), [point.pop("knob")]), protocol, [shard], figure, every_metric=True)
        metrics = {key: value for key, value, _ in found.table.rows(protocol)}
        expected = {name: metrics["full", name, "all", "ndcg", 5] for name in ("none", "ipw")}
        expected |= {name: metrics["full", "none", "all", name, 5] for name in point.keys() - expected.keys()}
        assert point == pytest.approx(expected)
        for name in ("average_popularity", "tail_share"):
            assert np.mean(found.per_user[0][name]) == pytest.approx(point[name])
