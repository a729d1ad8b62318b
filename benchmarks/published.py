"""SASRec and HSTU on the unfiltered ML-1M: ``python -m benchmarks.published RATINGS DEVICE [MODEL ...]``.

Each user's last event is the test, and the one before chooses the epoch. All unseen items are ranked. Like
``benchmarks.gpu``, it needs only torch, NumPy and PyArrow.
"""

import sys
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq

from benchmarks.ours import model_and_protocol
from tailwise.recmodels.data.dataset import Part, Shard
from tailwise.recmodels.data.ragged import Ragged, offsets_of
from tailwise.recmodels.evaluation.measure import measure
from tailwise.recmodels.evaluation.subjects import Scored
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.training.progress import best_epoch, epoch_words
from tailwise.recmodels.training.trainer import Trainer

_PLAIN = Selection(weighting="none")
_SOFTMAX = ModelSettings(
    method="none", loss="corrected_softmax", sampler="mixed", negatives=512, matching="cosine", temperature=0.07
)
_TRAIN = TrainSettings(epochs=40, patience=5, decay_patience=3, learning_rate=0.003, batch_size=64, select=_PLAIN)
MODELS = {
    "sasrec": (replace(_SOFTMAX, width=96, max_len=200), _TRAIN),
    "hstu": (replace(_SOFTMAX, backbone="hstu", width=64, blocks=3, max_len=200, time_gaps=True), _TRAIN),
}


def shard_of(ratings: str) -> Shard:
    """Events of one second keep the order of the file."""
    rows = pq.read_table(ratings).sort_by([("user_id", "ascending"), ("timestamp", "ascending")])
    users, items = (np.unique(rows[name], return_inverse=True)[1] for name in ("user_id", "item_id"))
    events = Ragged(items, offsets_of(np.bincount(users)))
    times = rows["timestamp"].to_numpy().astype(np.int64)
    return Shard(np.arange(len(events)), events, np.maximum(Part.TEST - events.ages, 0), times)


def main(ratings: str, device: str, *names: str) -> None:
    shard = shard_of(ratings)
    for name in names or MODELS:
        settings, train = MODELS[name]
        model, validation = model_and_protocol([shard], shard.items.values.max() + 1, settings)
        trainer = Trainer(model.to(device), [shard], validation, replace(train, device=device), 0)
        while not trainer.finished:
            print(name, epoch_words(trainer.run_epoch()), file=sys.stderr, flush=True)
        model.load_state_dict(trainer.best_weights)
        test = measure(Scored(model.ranker()), replace(validation, part=Part.TEST), [shard], _PLAIN).accuracy["none"][0]
        best, seconds = best_epoch(trainer.curve), sum(epoch.seconds for epoch in trainer.curve)
        figures = f"{best.validation:.4f} | {test.value:.4f} ± {1.96 * test.error:.4f}"
        print(f"| {name} | {figures} | {best.epoch} of {len(trainer.curve)} | {seconds:,.0f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
