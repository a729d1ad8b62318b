"""``python -m benchmarks.accuracy DATA WORK PEERS_PYTHON`` prints the table of docs/speed.md.

Each side trains on one thread until validation stops rising, or for 30 epochs (implicit: 300).
A curve that is in WORK is not made again.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy.curves import Split, follow
from benchmarks.chooser.bench import heading, row
from benchmarks.ours import trainer_of
from benchmarks.workloads import BPR, TOP
from tailwise.recmodels.compute.devices import use_threads
from tailwise.recmodels.data.dataset import Part, Shard
from tailwise.recmodels.data.query import user_blocks
from tailwise.recmodels.data.ragged import Ints, Ragged, offsets_of
from tailwise.recmodels.settings.evaluation import Selection
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.training import TrainSettings

_SOFTMAX = {"method": "none", "loss": "sampled_softmax", "sampler": "mixed", "negatives": 512, "dropout": 0.1}
_PLAIN = Selection(weighting="none")
OURS = {
    "rectools": {
        backbone: (
            ModelSettings(backbone=backbone, matching="cosine", temperature=0.1, max_len=50, **_SOFTMAX),
            TrainSettings(learning_rate=0.005, batch_size=256, decay_patience=1, select=_PLAIN),
        )
        for backbone in ("sasrec", "hstu")
    },
    "implicit": {
        f"bpr-{batch}-{rate}": (
            ModelSettings(backbone="mf", method="none", loss="bpr", width=BPR["width"]),
            TrainSettings(learning_rate=rate, batch_size=batch, select=_PLAIN),
        )
        for batch, rate in ((BPR["batch"], 0.001), (BPR["batch"], 0.003), (16_384, 0.003), (16_384, 0.01))
    },
}
"""For each peer, the settings among which validation chooses ours."""


def train(split: Split, file: Path, model: ModelSettings, settings: TrainSettings) -> None:
    def histories(part: str) -> Ragged:
        users, items = split.before(part)
        return Ragged(items, offsets_of(np.bincount(users)))

    seen = histories("test")
    last = seen.places == seen.lengths[seen.rows] - 1
    shard = Shard(np.arange(len(seen)), seen, last * Part.VALIDATION.value)
    trainer = trainer_of([shard], seen.values.max() + 1, model, settings)

    def lists(part: str) -> Ints:
        ranker, whole = trainer.model.ranker(), histories(part)
        blocks = ((rows, whole.take(rows)) for rows in user_blocks(shard.users, whole))
        found = np.empty((len(whole), TOP), np.int64)
        for rows, own in blocks:
            found[rows] = ranker.top(ranker.encode(rows, own), own, TOP, 0.0).items.values.reshape(-1, TOP)
        return found

    def timed() -> float:
        """Validation counts only where it sets the learning rate."""
        epoch = trainer.run_epoch()
        return epoch.seconds - (0 if settings.decay_patience else epoch.validation_seconds)

    follow(split, file, timed, lists, every=1, most=30)


def curve(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) | {"name": file.stem} for line in file.read_text().splitlines()]


def shown(title: str, point: dict[str, Any], theirs: dict[str, Any]) -> str:
    figures = f"{point['validation']:.4f}", f"{point['test']:.4f}", str(point["epoch"]), f"{point['seconds']:,.1f}"
    return row(title, point["name"], *figures, f"{point['seconds'] / theirs['seconds']:.3f}")


def main(data: Path, work: Path, peers_python: str) -> None:
    subprocess.run([peers_python, "-m", "benchmarks.accuracy.peers", data, work], check=True)
    use_threads(1)
    print(heading("Point", "Settings", "NDCG@10: validation", "Test", "Epochs", "Seconds", "Of the peer's"))
    for peer, choices in OURS.items():
        points = [point for file in work.glob(f"{peer}*.jsonl") for point in curve(file)]
        theirs = max(points, key=lambda point: point["validation"])
        for name, settings in choices.items():
            if not (work / f"{name}.jsonl").exists():
                train(Split(data), work / f"{name}.jsonl", *settings)
        print(shown(f"{peer}, at its best", theirs, theirs))
        for name in choices:
            points = curve(work / f"{name}.jsonl")
            for point in [point for point in points if point["validation"] >= theirs["validation"]][:1]:
                print(shown("Tailwise, first as good", point, theirs))
            print(shown("Tailwise, at its best", max(points, key=lambda point: point["validation"]), theirs))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3])
