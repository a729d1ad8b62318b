"""The contract that every backbone, method, loss and re-ranker must keep, as a check for a plug-in's own tests."""

import tempfile
import warnings

import numpy as np
import pyarrow as pa

import tailwise
from tailwise.jobs.api.settings import Settings, config_from
from tailwise.jobs.config.trees import merged, nested

__all__ = ["check_contract", "example_events"]

_USERS, _ITEMS, _TASTES, _EVENTS_EACH = 160, 64, 4, 9
_SMALL = {
    "model": {"backbone": "sasrec", "method": "none", "width": 16, "max_len": 10, "blocks": 1},
    "train": {"epochs": 20, "batch_size": 32, "learning_rate": 0.01, "select": {"weighting": "none"}},
    "split": {"kind": "leave_one_out"},
    "ray": {"cpus": 1},
}


def example_events() -> pa.Table:
    """Make a small log of ``user_id, item_id, time``. A user takes the items whose id is like theirs modulo 4."""
    rng, own = np.random.default_rng(0), _ITEMS // _TASTES
    appeal = np.linspace(2, 1, own)
    users = np.repeat(np.arange(_USERS), _EVENTS_EACH)
    taken = np.concatenate([rng.choice(own, _EVENTS_EACH, False, appeal / appeal.sum()) for _ in range(_USERS)])
    times = 1_700_000_000 + 3600 * rng.permutation(len(users))
    return pa.table({"user_id": users, "item_id": taken * _TASTES + users % _TASTES, "time": times})


def check_contract(settings: Settings) -> None:
    """Train the model of these settings on a small log, and raise ``AssertionError`` where it breaks the contract.

    It must learn its users' tastes, repeat itself from a seed, give every user a full list of finite scores with no
    seen item, answer for strangers and for empty and long histories, and be the same after ``save`` and ``load``.
    """
    asked, events = merged(_SMALL, nested(settings)), example_events()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model, again = (tailwise.fit(events, asked) for _ in range(2))
    lists = model.recommend_all(5)
    users, items, scores = (lists[name].to_numpy() for name in ("user_id", "item_id", "score"))
    seen = events["user_id"].to_numpy() * _ITEMS + events["item_id"].to_numpy()
    _require(len(lists) == 5 * _USERS and np.isfinite(scores).all(), "every user gets a full list of finite scores")
    _require(not np.isin(users * _ITEMS + items, seen).any(), "no list holds an item that its user has had")
    _require((np.diff(scores.reshape(_USERS, 5)) <= 0).all(), "scores fall with the rank")
    _require(again.recommend_all(5).equals(lists), "the same seed gives the same model")
    if config_from(None, None, asked).model.parts.learns:
        liked = np.mean(users % _TASTES == items % _TASTES)
        _require(liked > 0.4, f"it learns tastes: {liked:.0%} of its lists fit their users, and 13% would by chance")

    histories = {-1: [], -2: [0, 4, 8], -3: [0, 4, 10**6, 8], -4: list(range(_ITEMS - 5))}
    answers = model.recommend_histories(histories, 5)["item_id"].to_numpy()
    _require(len(answers) == 5 * len(histories), "a stranger gets a full list, with any history or none")
    _require(set(answers[5:10]) == set(answers[10:15]), "an unknown item in a history changes nothing")
    _require(set(answers[15:]) == set(range(_ITEMS - 5, _ITEMS)), "a history can be longer than max_len")
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        _require(tailwise.load(folder).recommend_all(5).equals(lists), "all that it has learned is in its state_dict")


def _require(holds: object, promise: str) -> None:
    if not holds:
        raise AssertionError(f"the model breaks this part of the contract: {promise}")
