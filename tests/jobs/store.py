"""A store whose catalogue tells what its users like: each takes the items of one colour."""

import numpy as np
import polars as pl

COLOURS = ("red", "green", "blue", "black")
COUNTRIES = ("France", "Japan", "Peru", "Kenya")
SOLD, UNSOLD = 80, 8
KNN = {"model.backbone": "itemknn", "split.hold_out": False, "shards.at_least": 3}


def events(users=240, each=9, seed=0):
    rng = np.random.default_rng(seed)
    user = np.arange(users).repeat(each)
    own = rng.random(len(user)) < 0.9
    item = (20 * rng.random(len(user)) ** 2).astype(int) * 4 + np.where(own, user, rng.integers(4, size=len(user))) % 4
    time = 1_700_000_000 + seed * 10**6 + rng.permutation(len(user))
    return pl.DataFrame({"user": [f"u{n}" for n in user], "item": [f"i{n}" for n in item], "time": time})


def catalogue():
    """The last items have never been sold."""
    numbers = range(SOLD + UNSOLD)
    return pl.DataFrame(
        {
            "sku": [f"i{n}" for n in numbers],
            "title": [f"A {COLOURS[n % 4]} thing, no. {n}" for n in numbers],
            "brand": [f"b{n // 4 % 7}" for n in numbers],
            "in_stock": [n % 11 != 1 for n in numbers],
            "countries": ["France|Peru" if n % 5 == 0 else None for n in numbers],
            "kind": ["food" if n < 8 else "tool" for n in numbers],
        }
    )


def people(count=244):
    return pl.DataFrame({"user": [f"u{n}" for n in range(count)], "country": [COUNTRIES[n % 4] for n in range(count)]})


RULES = {
    "items.kinds": {"countries": "unused"},
    "rules.available": "in_stock",
    "rules.most_per": {"brand": 2},
    "rules.visible": {"countries": "country"},
    "rules.repeats": {"kind": ["food"]},
}


def number(name):
    return int(name[1:])


def as_lists(rows):
    rows = pl.DataFrame(rows).sort("user_id", "rank")
    return dict(rows.group_by("user_id").agg("item_id").iter_rows())


def check_rules(lists, log, k=10):
    seen = dict(log.group_by("user").agg("item").iter_rows())
    repeated = 0
    for user, items in lists.items():
        numbers = list(map(number, items))
        assert len(set(numbers)) == len(numbers) == k
        assert all(n % 11 != 1 for n in numbers)
        assert max(np.bincount([n // 4 % 7 for n in numbers])) <= 2
        assert number(user) % 2 == 0 or all(n % 5 for n in numbers)
        again = set(items) & set(seen.get(user, ()))
        assert all(number(item) < 8 for item in again)
        repeated += len(again)
    assert repeated
    assert any(number(item) % 5 == 0 for items in lists.values() for item in items)
