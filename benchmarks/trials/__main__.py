"""``python -m benchmarks.trials DATA``: each method's weighted NDCG@10 where it keeps 95% of its base's plain NDCG."""

import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.trials import methods
from tailwise.jobs.config import load_config
from tailwise.jobs.preparation.frames import as_frame, read_events
from tailwise.jobs.preparation.in_memory import MemoryData, dataset_of
from tailwise.jobs.training.learning import Learning, untrained
from tailwise.plugins import Plain
from tailwise.recmodels.compute.devices import use_threads
from tailwise.recmodels.data.dataset import Part
from tailwise.recmodels.data.ragged import Floats
from tailwise.recmodels.evaluation.accuracy import by_knob
from tailwise.recmodels.evaluation.cases import ranks_in
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.training.trainer import Trainer

LOGS = {"ML-100K": ("ml-100k/u.data", "\t"), "Digital Music": ("digital-music/rating.txt", ",")}
_SEEDS, _KEPT = 3, 0.95
_SHARED = ["model.backbone=mf", "model.method=none", "model.width=32", "split.kind=leave_one_out", "shards.at_least=1"]
_SHARED += ["train.batch_size=2048", "train.learning_rate=0.01", "train.epochs=40", "train.patience=6"]
_SHARED += ["train.select.weighting=none"]
_SOFTMAX = "model.loss=sampled_softmax", "model.negatives=128", "model.matching=cosine", "model.temperature=0.15"
FAMILIES = {
    "BPR": (
        ("model.loss=bpr", "model.negatives=2", "train.weight_decay=1.0e-5"),
        {"TTEN": methods.tten, "calibrated popularity": methods.calibrated, "centring": methods.centring},
        {"ReSN": [methods.resn(weight) for weight in (0.003, 0.03)]},
    ),
    "softmax": (
        (*_SOFTMAX, "model.sampler=mixed"),
        {"centring": methods.centring},
        {"BC loss": [methods.BCLoss], "corrected logQ": [methods.CorrectedLogQ]},
    ),
}
"""For each loss: its settings, the re-rankers of its base, and the heads that stand in for that."""


def fitted(data: MemoryData, head: type[Plain]) -> RankingModel:
    def run_epochs(trainer: Trainer) -> None:
        while not trainer.finished:
            trainer.run_epoch()

    model = untrained(data)
    torch.manual_seed(data.config.seed)
    model.head = head(model.settings, model.users, model.popularity)
    Learning(data.config).fit(data, model, data.open_shards(), run_epochs)
    return model.eval()


def measured(data: MemoryData, lister: methods.Lister) -> Floats:
    """Give (knobs, validation and test, plain and weighted) NDCG."""
    sums = []
    for protocol in map(data.protocol, (Part.VALIDATION, Part.TEST)):
        total = 0
        for cases in (cases for shard in data.open_shards() for cases in protocol.cases(shard)):
            ranks = np.stack([ranks_in(lists, cases.targets) for lists in lister(cases)])
            weights = (protocol.weights(cases.targets.values, weighting) for weighting in ("none", "ipw"))
            by_user = (by_knob(ranks, cases.targets, each, "ndcg", methods.K) for each in weights)
            total += np.stack([np.append(values @ users, users.sum()) for values, users in by_user], 1)
        sums.append(total[:-1] / total[-1])
    return np.stack(sums, 1)


def one_seed(data: MemoryData, rerankers: dict, heads: dict[str, list[type[Plain]]]) -> dict[str, Floats]:
    base, shards = fitted(data, Plain), data.open_shards()
    found = {
        name: measured(data, make(base, shards)) for name, make in ({"penalty": methods.penalty} | rerankers).items()
    }
    for name, kinds in heads.items():
        points = [measured(data, methods.penalty(fitted(data, kind), shards)) for kind in kinds]
        found |= {name: np.stack([each[0] for each in points]), f"{name} + penalty": np.concatenate(points)}
    return {"base": found["penalty"][:1]} | found


def main(folder: Path) -> None:
    use_threads(1)
    print("| Log | Loss | Method | Validation, weighted | Test, weighted | Test, plain |\n|---|---|---|---|---|---|")
    for log, (path, separator) in LOGS.items():
        frame = as_frame(pd.read_csv(folder / path, sep=separator, names=["user", "item", "rating", "time"]))
        for family, (settings, rerankers, heads) in FAMILIES.items():
            config, by_seed = load_config(settings=[*_SHARED, *settings]), defaultdict(list)
            data = dataset_of(read_events(frame, config.input), config)
            for seed in range(_SEEDS):
                for name, points in one_seed(
                    replace(data, config=config.updated({"seed": seed})), rerankers, heads
                ).items():
                    by_seed[name].append(points)
            floor = _KEPT * np.mean(by_seed["base"], 0)[0, 0, 0]
            for name, seeds in by_seed.items():
                points = np.mean(seeds, 0)
                plain, weighted = points[:, 0].T
                at = np.argmax(np.where(plain >= floor, weighted, plain - 1))
                spread, note = (
                    np.std(np.array(seeds)[:, at, 1, 1], ddof=1),
                    "" if plain[at] >= floor else " (under 95%)",
                )
                cells = f"{weighted[at]:.4f}", f"{points[at, 1, 1]:.4f} ± {spread:.4f}", f"{points[at, 1, 0]:.4f}"
                print(f"| {log} | {family} | {name}{note} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
