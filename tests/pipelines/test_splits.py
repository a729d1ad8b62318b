from collections import Counter

import pytest

from tailwise.pipelines import schemas, splits
from tailwise.pipelines.settings import SplitSettings
from tailwise.recmodels.data.dataset import Part
from tests.pipelines.frames import column, events

SKEWED = [(user, item, (user * 7 + item) % 50) for item in range(40) for user in range(400 // (item + 1))]


def parts(frame, **settings):
    settings = SplitSettings(**settings)
    return column(splits.SPLITS[settings.kind](frame, settings), "part")


def test_both_sides_number_the_parts_alike():
    assert tuple(Part) == (schemas.TRAIN, schemas.VALIDATION, schemas.TEST)


def test_leave_one_out_goes_by_time_then_sequence_then_input_order(spark):
    rows = [("a", 1, 1700000002), ("a", 2, 1700000001), ("a", 3, 1700000000)]  # equal as float32
    rows += [("b", 1, 5), ("b", 2, 5), ("b", 3, 5), ("b", 4, 5)]
    rows += [("c", 1, 5), ("c", 2, 5), ("c", 3, 5)]
    rows += [("one", 1, 1), ("two", 1, 1), ("two", 2, 2)]
    frame = events(spark, rows, sequence=[0] * 7 + [2, 3, 1] + [0] * 3)
    assert parts(frame, kind="leave_one_out") == [2, 1, 0, 0, 0, 1, 2, 1, 2, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "0000000012"),
        ({"validation_share": 0.2, "test_share": 0.3}, "0000001222"),  # the two events at 50 stay together
        ({"validation_share": 0, "test_share": 0}, "0000000000"),
        ({"validation_from": 30, "test_from": "1970-01-01T01:01:10+01:00"}, "0011111222"),
        ({"test_from": 90, "validation_share": 0.1}, "0000000012"),
    ],
)
def test_the_time_split_cuts_all_users_at_once(spark, settings, expected):
    rows = [(n % 3, n, time) for n, time in enumerate([10, 20, 30, 40, 50, 50, 60, 70, 80, 1_700_000_000])]
    assert parts(events(spark, rows), kind="time", **settings) == list(map(int, expected))


def test_per_item_gives_a_flat_test_set(spark):
    split = parts(events(spark, SKEWED), kind="per_item")
    assert Counter(item for (_, item, _), part in zip(SKEWED, split, strict=True) if part == 2) == dict.fromkeys(
        range(40), 10
    )
    assert split.count(1) / (len(split) - 400) == pytest.approx(0.3, abs=0.04)
    assert parts(events(spark, SKEWED), kind="per_item", per_item=2).count(2) == 80


def test_the_intervened_split_holds_out_rare_items_more(spark):
    split = parts(events(spark, SKEWED), kind="intervened")
    assert [split.count(part) / len(split) for part in range(3)] == pytest.approx([0.7, 0.1, 0.2], abs=0.03)
    top, rare = split[:400], split[-200:]
    assert rare.count(2) / len(rare) > 4 * top.count(2) / len(top)


def test_files_go_by_their_names_and_order_a_log_without_times(spark):
    frame = events(
        spark, [("u", n, None) for n in range(4)], source_name=["test/1.csv", "train.csv", "valid.csv", "latest"]
    )
    assert parts(frame, kind="files") == [2, 0, 1, 0]
    assert column(splits.files(frame, SplitSettings()), "sequence") == [2, 0, 1, 0]
    assert parts(frame, kind="files", test_files="*t?st", validation_files="[t]rain.*") == [0, 1, 0, 2]


@pytest.mark.parametrize("kind", ["leave_one_out", "time", "per_item", "intervened"])
def test_every_row_is_in_one_part_and_the_same_one_at_any_partition_count(spark, kind):
    frame = events(spark, SKEWED)
    split = parts(frame.coalesce(1), kind=kind)
    assert len(split) == len(SKEWED)
    assert set(split) == {0, 1, 2}
    assert parts(frame.repartition(5), kind=kind) == split


def test_the_seed_changes_a_random_split(spark):
    frame = events(spark, SKEWED)
    assert parts(frame, kind="per_item", seed=1) != parts(frame, kind="per_item")
