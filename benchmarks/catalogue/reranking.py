"""`tailwise.rerank` on the top 100 of the library implicit's ALS, for Digital Music."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

import tailwise
from benchmarks.catalogue.logs import by_user, last_share, rated, targets
from benchmarks.chooser.bench import heading, row


def table(data: Path, develop: bool) -> Iterator[str]:
    """The later events are the last fifth of each user's. ALS is tuned on the fifth before that."""
    events = rated(data / "digital-music/rating.txt", ",").drop("time")
    log, later = last_share(last_share(events, 0.2)[0] if develop else events, 0.2)
    early, held = last_share(log, 0.2)
    grid = product((32, 128), (10.0, 60.0), (3.0, 15.0))
    best = max(grid, key=lambda knobs: by_user(_als(early, *knobs), targets(early, held), 10)["ndcg"].mean())
    scores = _als(log, *best).drop("rank")
    yield heading("Lists", "Validation NDCG@10", "Its popularity", "Test NDCG@10", "Its popularity", "Its coverage")
    models = {
        "ALS, {} factors, ridge {:g}, confidence {:g}".format(*best): tailwise.rerank(
            log, scores, {"rerank.strength": 0}, later=later
        ),
        "Chosen": (chosen := tailwise.rerank(log, scores, {"compare.bias": "average_popularity"}, later=later)),
    }
    for name, model in models.items():
        rows = model.metrics.filter(candidates="full", weighting="none", group="all", k=10)
        found = {(split, metric): value for split, metric, value in rows.select("split", "metric", "value").iter_rows()}
        cells = [
            f"{found[split, 'ndcg']:.4f} | {found[split, 'average_popularity']:.1f}" for split in ("validation", "test")
        ]
        yield row(name, *cells, f"{found['test', 'coverage']:.0%}")
    yield from ("", *chosen.verdict)


def _als(log: pl.DataFrame, factors: int, ridge: float, confidence: float) -> pl.DataFrame:
    (users, rows), (items, columns) = (
        np.unique(log[name].to_numpy(), return_inverse=True) for name in ("user", "item")
    )
    matrix = csr_matrix((np.ones(len(log), np.float32), (rows, columns)))
    model = AlternatingLeastSquares(factors, ridge, confidence, random_state=0, num_threads=1)
    model.fit(matrix, show_progress=False)
    listed, scores = model.recommend(np.arange(len(users)), matrix, N=100)
    lists = {"user_id": users.repeat(100), "item_id": items[listed.ravel()], "score": scores.ravel()}
    return pl.DataFrame(lists | {"rank": np.tile(np.arange(1, 101), len(users))})
