"""Tunes the rivals and writes their lists: ``python -m benchmarks.first_run.rivals DATA WORK [LOG ...]``.

It runs in the peers' environment. Each rival is tuned on the last tenth of the given events, with and without the
items that a user has seen, and is then fitted to all of them.
"""

import json
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from implicit import nearest_neighbours
from implicit.cpu.als import AlternatingLeastSquares
from pytorch_lightning import Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import EASEModel, ImplicitALSWrapperModel, ImplicitItemKNNWrapperModel, PopularModel, SASRecModel

from benchmarks.first_run.logs import LOGS
from benchmarks.first_run.score import K, ndcg

Settings = dict[str, Any]
_EASE_ITEMS = 20_000
_LARGE_LOG, _LARGE_LOG_EPOCHS = 200_000, 25
"""From this many events, one SASRec with a full softmax takes over an hour on a core."""
_EPOCHS_BETWEEN_LOOKS, _PATIENCE, _MOST_EPOCHS = 5, 3, 100


def dataset(events: pd.DataFrame, repeats: bool) -> Dataset:
    """With ``repeats``, the matrix counts a user's events with an item. Otherwise it holds ones."""
    rows = events if repeats else events.drop_duplicates(["user", "item"], keep="last")
    names = {"user": "user_id", "item": "item_id", "time": "datetime"}
    return Dataset.construct(rows.rename(columns=names).assign(weight=1.0))


def top(model: Any, data: Dataset, users: Any, hide_seen: bool) -> pd.DataFrame:
    lists = model.recommend(users, data, K, filter_viewed=hide_seen, on_unsupported_targets="ignore")
    return lists.rename(columns={"user_id": "user", "item_id": "item"})[["user", "rank", "item"]]


def popular(days: int | None) -> Any:
    return PopularModel(period=days and pd.Timedelta(days=days))


def als(factors: int, regularization: float, alpha: float) -> Any:
    return ImplicitALSWrapperModel(AlternatingLeastSquares(factors, regularization, alpha, random_state=0))


def neighbours(similarity: str, k: int) -> Any:
    return ImplicitItemKNNWrapperModel(getattr(nearest_neighbours, f"{similarity}Recommender")(K=k))


def quiet_trainer(epochs: int) -> Trainer:
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(max_epochs=epochs, accelerator="cpu", enable_model_summary=False, **quiet)


def sasrec(dropout: float, window: int, loss: str, epochs: int) -> Any:
    seed_everything(0, verbose=False)
    return SASRecModel(
        n_factors=64,
        n_heads=1,
        dropout_rate=dropout,
        session_max_len=window,
        loss=loss,
        n_negatives=64,
        lr=0.003,
        batch_size=64,
        get_trainer_func=quiet_trainer,
        get_trainer_func_kwargs={"epochs": epochs},
    )


def grid(**values: list[Any]) -> list[Settings]:
    return [dict(zip(values, point, strict=True)) for point in product(*values.values())]


def rivals(events: pd.DataFrame) -> Iterator[tuple[str, Callable[..., Any], list[Settings]]]:
    items = events.item.nunique()
    yield "bestsellers", popular, grid(days=[None])
    yield "most-popular", popular, grid(days=[None, 365, 90, 30, 7])
    yield "neighbours", neighbours, grid(similarity=["Cosine", "TFIDF", "BM25"], k=[20, 100, 500])
    yield "ALS", als, grid(factors=[32, 128], regularization=[0.1, 10, 100], alpha=[1, 10])
    if items <= _EASE_ITEMS:
        yield "EASE", EASEModel, grid(regularization=[5, 50, 500, 5000])
    window = int(np.clip(events.groupby("user").size().quantile(0.9), 10, 50))
    if len(events) < _LARGE_LOG:
        yield "SASRec", sasrec, grid(dropout=[0.2, 0.5], window=[window], loss=["softmax"], epochs=[_MOST_EPOCHS])
    else:
        yield (
            "SASRec",
            sasrec,
            grid(dropout=[0.2], window=[window], loss=["sampled_softmax"], epochs=[_LARGE_LOG_EPOCHS]),
        )


def trials(make: Callable[..., Any], point: Settings, train: pd.DataFrame, later: pd.DataFrame) -> Iterator[Settings]:
    """The validation figures of one point. SASRec is looked at every few epochs, until it stops gaining."""
    repeated = bool(train.duplicated(["user", "item"]).any())

    def measured(model: Any, data: Dataset, settings: Settings, repeats: bool) -> list[Settings]:
        return [
            {"settings": settings, "repeats": repeats, "hide_seen": hide}
            | {"validation": ndcg(top(model, data, later.user.unique(), hide), later).mean()}
            for hide in ([True, False] if repeated else [True])
        ]

    if make is not sasrec:
        for repeats in [False, True] if repeated else [False]:
            data = dataset(train, repeats)
            yield from measured(make(**point).fit(data), data, point, repeats)
        return
    data, model, curve = dataset(train, True), make(**point), []
    for epochs in range(_EPOCHS_BETWEEN_LOOKS, point["epochs"] + 1, _EPOCHS_BETWEEN_LOOKS):
        model.fit_partial(data, _EPOCHS_BETWEEN_LOOKS, _EPOCHS_BETWEEN_LOOKS)
        yield from (found := measured(model, data, point | {"epochs": epochs}, True))
        curve.append(max(each["validation"] for each in found))
        if len(curve) - 1 - np.argmax(curve) >= _PATIENCE:
            return


def main(data: Path, work: Path, names: list[str]) -> None:
    for name in names:
        log = LOGS[name]
        given, _ = log.cut(log.read(data))
        train, later = log.cut(given)
        (work / name).mkdir(parents=True, exist_ok=True)
        for rival, make, points in rivals(given):
            if (work / name / f"{rival}.json").exists():
                continue
            tried = [trial for point in points for trial in trials(make, point, train, later)]
            best = max(tried, key=lambda trial: trial["validation"])
            whole = dataset(given, best["repeats"])
            lists = top(make(**best["settings"]).fit(whole), whole, given.user.unique(), best["hide_seen"])
            lists.to_csv(work / name / f"{rival}.csv", index=False)
            (work / name / f"{rival}.json").write_text(json.dumps({"chosen": best, "tried": tried}))
            print(name, rival, best, file=sys.stderr, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or list(LOGS))
