"""Dealt negatives against shared ones on a large catalogue: ``python -m benchmarks.negatives DATA [SAMPLER …]``.

SASRec trains on Epinions, less the last event of every eighth user, and is judged by those after each epoch.
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.chooser.bench import heading, row
from benchmarks.ours import model_and_protocol, trainer_of
from benchmarks.retrieval import epinions
from tailwise.recmodels.batching import samplers
from tailwise.recmodels.compute.devices import use_threads
from tailwise.recmodels.data.dataset import Part, Shard
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings
from tailwise.recmodels.training.validation import Validation

_EPOCHS = 4


def main(data: Path, chosen: list[str]) -> None:
    use_threads(1)
    rng, listed = np.random.default_rng(0), epinions(data)
    histories = Ragged(listed.values[np.lexsort((rng.random(len(listed.values)), listed.rows))], listed.offsets)
    last = (histories.places == histories.lengths[histories.rows] - 1) & (histories.rows % 8 == 0)
    shard = Shard(np.arange(len(histories)), histories, (last & (histories.places > 0)) * Part.VALIDATION.value)
    settings = TrainSettings(learning_rate=0.003, batch_size=256, select=Selection(weighting="none"))
    print(heading("Sampler", "Negatives", *(f"NDCG@10, epoch {number + 1}" for number in range(_EPOCHS))))
    items = histories.values.max() + 1
    bestsellers, protocol = model_and_protocol([shard], items, ModelSettings(method="most_popular"))
    ndcg = Validation(protocol, settings.select).epoch(bestsellers, [shard], 1, None, 0).validation
    print(row("The bestsellers", "", *[f"{ndcg:.4f}"] * _EPOCHS))
    for sampler in chosen or ("uniform", "popularity", "mixed"):
        for name, samplers.DEALT_FROM in (("shared", sys.maxsize), ("dealt", 0)):
            model = ModelSettings(method="none", loss="sampled_softmax", sampler=sampler)
            trainer = trainer_of([shard], items, model, settings)
            print(row(sampler, name, *(f"{trainer.run_epoch().validation:.4f}" for _ in range(_EPOCHS))), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
