"""DCR by itself under a sampled softmax, along its c, beside the same SASRec under the penalty."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

import tailwise
from benchmarks.chooser.bench import heading, row

_SHARED = {"loss": "sampled_softmax", "sampler": "mixed", "negatives": 128, "matching": "cosine", "temperature": 0.1}
_SHARED |= {"backbone": "sasrec", "width": 48, "blocks": 1, "max_len": 20, "windows": "last"}
_TRAIN = {"epochs": 12, "learning_rate": 0.005, "refit": False, "select": {"weighting": "none"}}
_MODELS = {
    "DCR, not centred": {"method": "dcr", "dcr": {"centred": False, "c": [0]}},
    "DCR": {"method": "dcr", "dcr": {"c": [0, 1, 2, 3, 5, 7, 10, 15]}},
    "The penalty": {"method": "penalty", "penalty": {"tau": [0, 0.1, 0.2, 0.3, 0.5, 0.8]}},
}


def table(data: Path, develop: bool) -> Iterator[str]:
    """The figures are of validation: each user's last event but one in ML-1M."""
    events = pl.read_parquet(data / "ml-1m-timed/ratings.parquet", columns=["user_id", "item_id", "timestamp"])
    yield heading("Model", "Knob", "NDCG@10", "Items hit", "Hits outside the head", "Gini")
    for name, own in _MODELS.items():
        model = tailwise.fit(events, {"model": _SHARED | own, "train": _TRAIN, "split.kind": "leave_one_out"})
        for point in model.tradeoff.iter_rows(named=True):
            figures = "{knob:g}|{ndcg:.4f}|{items_hit:.0f}|{hits_outside_head:.0f}|{gini:.3f}".format(**point)
            yield row(name, *figures.split("|"))
