"""Tunes the rivals and writes their lists: ``python -m benchmarks.first_run.rivals DATA WORK [--logs ...]``.

It runs in the peers' environment. Each rival is tuned on the last tenth of the given events, and is then fitted to all
of them. That is done for two jobs: ``new`` items alone, and ``all`` items, with or without those that a user has seen.
"""

import argparse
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

from benchmarks.first_run import plain_rivals
from benchmarks.first_run.logs import LOGS, Log
from benchmarks.first_run.score import K, discoveries, is_repeat, ndcg

Settings = dict[str, Any]
_EASE_ITEMS = 20_000
_LARGE_LOG, _LARGE_LOG_EPOCHS = 200_000, 25
"""From this many events, one SASRec with a full softmax takes over an hour on a core."""
_HUGE_LOG = 1_000_000
"""From this many events, SASRec is left out: it would take hours even with a sampled softmax."""
_JUDGES = 5000
"""The most users on whom a rival is tuned."""
_EPOCHS_BETWEEN_LOOKS, _PATIENCE, _MOST_EPOCHS = 5, 3, 100


def dataset(events: pd.DataFrame, repeats: bool) -> Dataset:
    """With ``repeats``, the matrix counts a user's events with an item. Otherwise it holds ones."""
    rows = events if repeats else events.drop_duplicates(["user", "item"], keep="last")
    names = {"user": "user_id", "item": "item_id", "time": "datetime"}
    return Dataset.construct(rows.rename(columns=names).assign(weight=1.0))


def top(model: Any, data: Dataset, users: Any, hide_seen: bool) -> pd.DataFrame:
    lists = model.recommend(users, data, K, filter_viewed=hide_seen, on_unsupported_targets="ignore")
    return lists.rename(columns={"user_id": "user", "item_id": "item"})[["user", "rank", "item"]]


def bestsellers() -> Any:
    return PopularModel()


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
    yield "bestsellers", bestsellers, grid()
    yield "neighbours", neighbours, grid(similarity=["Cosine", "TFIDF", "BM25"], k=[20, 100, 500])
    yield (
        "ALS",
        als,
        grid(factors=[32, 128] if len(events) < 2 * _HUGE_LOG else [32], regularization=[0.1, 10, 100], alpha=[1, 10]),
    )
    if items <= _EASE_ITEMS:
        yield "EASE", EASEModel, grid(regularization=[5, 50, 500, 5000])
    window = int(np.clip(events.groupby("user").size().quantile(0.9), 10, 50))
    if len(events) < _LARGE_LOG:
        yield "SASRec", sasrec, grid(dropout=[0.2, 0.5], window=[window], loss=["softmax"], epochs=[_MOST_EPOCHS])
    elif len(events) < _HUGE_LOG:
        yield (
            "SASRec",
            sasrec,
            grid(dropout=[0.2], window=[window], loss=["sampled_softmax"], epochs=[_LARGE_LOG_EPOCHS]),
        )


def judged(lists: pd.DataFrame, hide_seen: bool, train: pd.DataFrame, later: pd.DataFrame) -> Settings:
    """A trial's figure for each job. Lists that may hold seen items cannot do the job ``new``."""
    new = ndcg(lists, discoveries(later, train)).mean() if hide_seen else -1.0
    return {"hide_seen": hide_seen, "all": ndcg(lists, later).mean(), "new": new}


def trials(make: Callable[..., Any], point: Settings, train: pd.DataFrame, later: pd.DataFrame) -> Iterator[Settings]:
    """The validation figures of one point. SASRec is looked at every few epochs, until it stops gaining."""
    repeated = bool(train.duplicated(["user", "item"]).any())

    def measured(model: Any, data: Dataset, settings: Settings, repeats: bool) -> list[Settings]:
        users, hides = later.user.unique(), [True, False] if repeated else [True]
        return [
            {"settings": settings, "repeats": repeats} | judged(top(model, data, users, hide), hide, train, later)
            for hide in hides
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
        curve.append(max(each["all"] for each in found))
        if len(curve) - 1 - np.argmax(curve) >= _PATIENCE:
            return


def write(folder: Path, rival: str, tried: list[Settings], lists_of: Callable[[Settings], pd.DataFrame]) -> None:
    """Write the lists of each job's best trial."""
    best, made = {job: max(tried, key=lambda trial: trial[job]) for job in ("new", "all")}, {}
    for job, trial in best.items():
        if id(trial) not in made:
            made[id(trial)] = lists_of(trial)
        made[id(trial)].to_csv(folder / f"{rival}.{job}.csv", index=False)
    (folder / f"{rival}.json").write_text(json.dumps({"chosen": best, "tried": tried}))
    print(folder.name, rival, best, file=sys.stderr, flush=True)


def write_all(log: Log, data: Path, folder: Path, prototype: Path | None, only: list[str] | None) -> None:
    given, hidden = log.cut(log.read(data))
    (train, later), users = log.cut(given), hidden.user.unique()
    later = later[later.user.isin(later.user.drop_duplicates().sample(frac=1, random_state=0)[:_JUDGES])]
    folder.mkdir(parents=True, exist_ok=True)

    def wanted(rival: str) -> bool:
        return not (folder / f"{rival}.json").exists() and (only is None or rival in only)

    for rival, (plain, points) in plain_rivals.RIVALS.items():
        if wanted(rival):
            tried = [
                {"settings": point} | judged(plain(train, later.user.unique(), hide, **point), hide, train, later)
                for point, hide in product(grid(**points), (True, False))
            ]
            write(
                folder, rival, tried, lambda best, own=plain: own(given, users, best["hide_seen"], **best["settings"])
            )
    if prototype and wanted("prototype"):
        scored = plain_rivals.prototype_scores(prototype, given, users, log.hours)
        by_hiding = {True: scored[~is_repeat(scored, given)], False: scored}
        tried = [{"hide_seen": hide, "new": hide, "all": not hide} for hide in by_hiding]  # it has no settings
        write(folder, "prototype", tried, lambda best: plain_rivals.best_first(by_hiding[best["hide_seen"]]))
    for rival, make, points in rivals(given):

        def lists_of(best: Settings, make: Callable[..., Any] = make) -> pd.DataFrame:
            whole = dataset(given, best["repeats"])
            return top(make(**best["settings"]).fit(whole), whole, users, best["hide_seen"])

        if wanted(rival):
            write(folder, rival, [trial for point in points for trial in trials(make, point, train, later)], lists_of)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--logs", nargs="+", default=list(LOGS))
    parser.add_argument("--rivals", nargs="+")
    parser.add_argument("--prototype", type=Path)
    options = parser.parse_args()
    for name in options.logs:
        write_all(LOGS[name], options.data, options.work / name, options.prototype, options.rivals)
