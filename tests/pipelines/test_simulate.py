import numpy as np
import pytest
from pyspark.sql import functions as F

from tailwise.pipelines.settings import SimulateSettings
from tailwise.pipelines.simulate import Shop

SETTINGS = SimulateSettings(users=500, items=200, events=20_001, rounds=3)


@pytest.fixture(scope="module")
def shop(spark):
    return Shop(spark, SETTINGS, seed=0)


def with_truth(shop, rows):
    joined = rows.join(shop.users(), "user_id").join(shop.items(), "item_id")
    table = joined.withColumn("on_taste", F.col("taste") == F.col("topic")).toArrow().sort_by("event_time")
    return {name: table[name].to_numpy() for name in table.column_names}


def top_tenth_share(items):
    return np.sort(np.unique(items, return_counts=True)[1])[-SETTINGS.items // 10 :].sum() / len(items)


def test_the_log_follows_taste_conformity_and_earlier_popularity(shop):
    log = with_truth(shop, shop.log())
    assert len(log["item_id"]) == SETTINGS.events
    assert top_tenth_share(log["item_id"]) > 0.4
    assert log["on_taste"][log["conformity"] < 0.2].mean() > log["on_taste"][log["conformity"] > 0.8].mean() + 0.2
    third = SETTINGS.events // 3
    assert log["quality"][-third:].mean() > log["quality"][:third].mean()  # what is chosen is shown more


def test_random_exposure_is_flat_and_liked_by_taste_and_quality_alone(shop):
    shown = with_truth(shop, shop.shown_at_random(day=2))
    assert top_tenth_share(shown["item_id"]) < 0.13
    on_taste = shown["on_taste"]
    assert shown["label"][on_taste].mean() == pytest.approx(shown["quality"][on_taste].mean(), abs=0.04)
    assert shown["label"][~on_taste].mean() < 0.03


def test_the_seed_decides_the_log(spark):
    small = SimulateSettings(users=20, items=20, events=100, rounds=2)
    first, again, other = (Shop(spark, small, seed).log().toArrow().sort_by("event_time") for seed in (1, 1, 2))
    assert first == again
    assert first != other
