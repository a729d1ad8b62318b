"""Floors and caps over live traffic that is unlike the users for whom the prices were found."""

import numpy as np
import polars as pl
import pytest

import tailwise
from tests.jobs.service import asked, serving

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ITEMS = pl.DataFrame({"sku": range(200), "supplier": ["big"] * 40 + ["small"] * 20 + ["other"] * 140})
FANS = range(30)


def shop():
    """A tenth of the users take only the big supplier's items, of which the first are everyone's favourites too."""
    rng = np.random.default_rng(0)
    rows = [(user, item) for user in FANS for item in rng.choice(40, 12, replace=False).tolist()]
    rows += [(user, item) for user in range(30, 300) for item in [*rng.integers(40, 200, 10), *rng.integers(5, size=2)]]
    return pl.DataFrame(rows, ["user", "item"], orient="row")


@pytest.fixture(scope="module")
def lake(spark, tmp_path_factory):
    settings = {"model.backbone": "itemknn", "model.method": "none", "ray.cpus": 1, "shards.at_least": 1}
    settings |= {"recommend.caps": {"supplier=big": 0.12}, "recommend.floors": {"supplier=small": 0.25}}
    root = tmp_path_factory.mktemp("limits") / "lake"
    assert tailwise.open(root, settings, spark=spark).run(shop(), items=ITEMS)["recommend"]["unmet"] == []
    return root


def shares(lists):
    items = np.array([int(item) for own in lists for item in own])
    return np.mean(items < 40), np.mean((items >= 40) & (items < 60))


@pytest.mark.parametrize("who", ["fans", "first visits"])
def test_limits_hold_and_a_page_of_one_supplier_is_not_counted(lake, who):
    model, histories = tailwise.open(lake).recommender(), dict(shop().group_by("user").agg("item").iter_rows())
    bodies = [{"history": histories[n % 30] if who == "fans" else []} for n in range(1000)]
    big, small = shares(dict(model.recommend(**body)) for body in bodies[:30])
    assert (big > 0.15, who == "fans" or small < 0.15) == (True, True)
    with serving(lake) as client:
        table = asked(client, user_id=0)
        assert shares(asked(client, filter={"supplier": "big"}) for _ in range(50))[0] == 1
        assert asked(client, user_id=0) == table
        lists = [asked(client, **body) for body in bodies]
    big, small = shares(lists)
    assert (0.11 < big < 0.13, small > 0.24, {len(own) for own in lists}) == (True, True, {10})


def test_written_lists_are_served_as_they_are_until_their_users_break_a_cap(lake):
    table = dict(pl.DataFrame(tailwise.open(lake).recommendations()).group_by("user_id").agg("item_id").iter_rows())
    with serving(lake) as client:
        users = np.random.default_rng(0).permutation(list(table)).tolist()
        assert {user: asked(client, user_id=user) for user in users} == table
        assert shares(table[str(user)] for user in FANS)[0] > 0.25
        assert shares(asked(client, user_id=n % 30) for n in range(1000))[0] < 0.14
