"""Lists from the index against exact ones, on trained vectors: ``python -m benchmarks.retrieval DATA WORK``.

The models are kept in WORK. Times are of one thread, and include encoding the users but not building the index.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import torch

from benchmarks.chooser.bench import heading, row
from benchmarks.faiss_cells import KINDS, FaissCells
from benchmarks.ours import epochs, trainer_of
from tailwise.recmodels.compute.devices import use_threads
from tailwise.recmodels.data.dataset import Shard
from tailwise.recmodels.data.groups import GROUPS, popularity_groups
from tailwise.recmodels.data.query import Query
from tailwise.recmodels.data.ragged import Ragged, offsets_of
from tailwise.recmodels.index.recall import widened
from tailwise.recmodels.models.model import RankingModel
from tailwise.recmodels.models.store import Stored
from tailwise.recmodels.recommender import Recommender
from tailwise.recmodels.settings.methods import DCRSettings
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.simple import BlendSettings
from tailwise.recmodels.settings.training import TrainSettings

_SIZES = {"width": 64, "blocks": 1, "max_len": 30}
MODELS = {
    "SASRec": (
        ModelSettings(method="none", loss="sampled_softmax", negatives=512, sampler="popularity", **_SIZES),
        (0, 1, 3),
    ),
    "DCR": (ModelSettings(method="dcr", dcr=DCRSettings(gamma=0.05), **_SIZES), (10,)),
}
"""Each with the values of its knob: the penalty's τ, or DCR's c."""
_BLEND = "+neighbours"
_EPOCHS = {"SASRec": 3, "DCR": 2}


def epinions(data: Path) -> Ragged:
    pairs = np.loadtxt(data / "epinions/epinions.txt", dtype=np.int64)
    return Ragged(pairs[np.argsort(pairs[:, 0], kind="stable"), 1], offsets_of(np.bincount(pairs[:, 0])))


def generated(_: Path) -> Ragged:
    """Make 5 million events of a million items in 1,000 topics. A user has three, and both follow a power law."""
    rng, users, topics = np.random.default_rng(0), 250_000, 1000
    offsets = offsets_of(1 + rng.geometric(1 / 19, users))
    owners = np.repeat(np.arange(users), np.diff(offsets))
    topic = (topics * rng.random((users, 3)) ** 2).astype(int)[owners, rng.integers(3, size=len(owners))]
    return Ragged((1000 * rng.random(len(owners)) ** 3).astype(int) * topics + topic, offsets)


LOGS = {"Epinions": epinions, "Generated": generated}


def trained(histories: Ragged, settings: ModelSettings, passes: int, file: Path) -> RankingModel:
    shard = Shard(np.arange(len(histories)), histories, np.zeros_like(histories.values))
    trainer = trainer_of(
        [shard], histories.values.max() + 1, settings, TrainSettings(learning_rate=0.003, batch_size=256)
    )
    if not file.exists():
        epoch = epochs(trainer)
        for _ in range(passes):
            epoch()
        torch.save(trainer.model.state_dict(), file)
    trainer.model.load_state_dict(torch.load(file))
    return trainer.model.eval()


def listed(recommender: Recommender, query: Query, users: int) -> tuple[float, int]:
    """Give the microseconds for each of so many users' lists, and the number of distinct items in them."""
    some, started = query.take(np.random.default_rng(1).permutation(len(query))[:users]), time.process_time()
    items = recommender.lists(some).items.values
    return 1e6 * (time.process_time() - started) / users, len(np.unique(items))


def blended(model: RankingModel, histories: Ragged) -> RankingModel:
    """Blend a trained model with item neighbours and popularity."""
    settings = replace(model.settings, blend=BlendSettings(itemknn=0.5, popularity=0.1))
    blend = RankingModel(settings, model.users, model.popularity)
    blend.take_over(model, 0)
    blend.observe([Shard(np.arange(len(histories)), histories, np.zeros_like(histories.values))])
    return blend.eval()


def main(data: Path, work: Path, only: list[str], faiss: list[str]) -> None:
    use_threads(1)
    work.mkdir(parents=True, exist_ok=True)
    groups = (f"Recall: {name}" for name in GROUPS)
    times = "Exact, µs a user", "Index", "Ratio", "Building, s"
    print(heading("Log", "Model, knob", "Items in 1,000 lists", "Cells searched", *groups, *times))
    for log, name in (case.split("/") for case in only):
        base = name.removesuffix(_BLEND)
        histories, (settings, knobs) = LOGS[log](data), MODELS[base]
        model = trained(histories, settings, _EPOCHS[base], work / f"{log}-{base}.pt")
        model, knobs = (model, knobs) if name == base else (blended(model, histories), (0,))
        recommender = Recommender(Stored(model, 0, pa.array(np.arange(len(model.counts)).astype(str))))
        for knob in knobs:
            print(row(log, f"{name}, {knob}", *measured(recommender.at(knob), histories)), flush=True)
            for kind in faiss:
                with patch("tailwise.recmodels.index.index.cells_of", partial(FaissCells, kind)):
                    print(
                        row("", f"The same, by faiss: {kind}", *measured(recommender.at(knob), histories)), flush=True
                    )


def measured(recommender: Recommender, histories: Ragged) -> list[str]:
    query = recommender.query(pa.array(np.arange(len(histories)).astype(str)), histories)
    exact, distinct = listed(recommender, query, 1000)
    started = time.process_time()
    found = widened(recommender, query, popularity_groups(recommender.catalogue.counts, 0.5, 0.2), 0.95)
    if isinstance(found, str):
        return [found]
    (index, recalls), seconds = found, time.process_time() - started
    indexed, _ = listed(recommender.within(index), query, 25_000)
    cells = ["{value:.3f} of {places:,}".format(**recalls[name]) if name in recalls else "" for name in GROUPS]
    times = f"{exact:,.0f}", f"{indexed:,.0f}", f"{exact / indexed:.1f}×", f"{seconds:.0f}"
    return [f"{distinct:,}", f"{index.probes} of {len(index.cells):,}", *cells, *times]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("work", type=Path, help="a folder for the models")
    cases = [f"{log}/{name}" for log in LOGS for name in (*MODELS, f"SASRec{_BLEND}")]
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    parser.add_argument("--faiss", nargs="+", choices=KINDS, default=[], help="also time these indexes of faiss")
    main(**vars(parser.parse_args()))
