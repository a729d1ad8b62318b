"""Odd and mistaken deliveries: the lake follows or refuses, and can be put right."""

import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from tailwise.jobs.operations.clean import clean
from tailwise.jobs.operations.forget import forget
from tailwise.jobs.operations.withdraw import withdraw
from tailwise.jobs.preparation.dataset import Dataset
from tailwise.jobs.preparation.ingest import ingest
from tailwise.pipelines.errors import InputError
from tests.jobs import shop
from tests.jobs.test_increments import counted, daily, events

pytestmark = pytest.mark.slow
AWKWARD = Path(__file__).parents[1] / "pipelines/awkward"


def table_of(rows):
    days = [str(time // shop.DAY) for _, _, time in rows]
    return pa.table([*map(list, zip(*rows, strict=True)), days], ["user", "item", "time", "part"])


def as_released(lake):
    """Strip the deliveries' records to what the first release wrote."""
    later = ("turn", "as_before", "float_ids", "notes")
    for key, step in lake.steps("ingest").items():
        result = {name: value for name, value in step.result.items() if name not in later}
        lake.finish("ingest", key, replace(step, result=result))


def test_a_withdrawn_delivery_leaves_no_trace_and_can_come_again(context_of, tmp_path):
    context, days = context_of(tmp_path / "lake"), [shop.rows(day, 30) for day in range(3)]
    ingest(context, shop.write(tmp_path / "0.csv", days[0]))
    wrong = shop.write(tmp_path / "1.csv", [*days[1], ("u", "i", "never")])
    ingest(context, wrong)
    later = shop.write(tmp_path / "2.csv", days[1][:5] + days[2])
    ingest(context, later)
    Path(wrong).touch()
    with pytest.raises(InputError, match=r"other input settings.*withdraw"):
        ingest(context.changed("input.user=item", "input.item=user"), wrong)
    with pytest.raises(InputError, match="no delivery"):
        withdraw(context, [str(tmp_path / "1")])

    result = withdraw(context, [wrong])
    assert ([row["events"] for row in result["withdrawn"]], result["again"]) == ([30], [later])
    assert (events(context.lake), context.lake.records("rejects")) == (sorted(days[0] + days[2]), [])
    assert daily(context.lake) == counted(days[0] + days[2])
    assert [ingest(context, file)["events"] for file in (later, wrong)] == [5, 25]
    assert events(context.lake) == sorted(days[0] + days[1] + days[2])
    assert len({row["position"] for row in context.lake.records("events")}) == 90


def test_a_folder_goes_on_after_a_quiet_night_and_a_file_in_another_encoding(context_of, tmp_path):
    context, log = context_of(tmp_path / "lake"), tmp_path / "log"
    log.mkdir()
    (log / "0.csv").write_bytes(f"user,item,time\nZoë,a,{shop.START}\n".encode("cp1252"))
    ingest(context.changed("input.encoding=cp1252"), str(log / "0.csv"))
    for name, text in (("1.csv", ""), ("2.csv", "user,item,time\n")):
        (log / name).write_text(text)
        assert "nothing to add" in ingest(context, str(log))["notes"][0]
    shop.write(log / "3.csv", [("Zoë", "b", shop.START), ("Zoë", "c", 4_100_000_000)])
    assert ingest(context, str(log))["reasons"] == {"time after input.latest": 1}
    assert [row[:2] for row in events(context.lake)] == [("Zoë", "a"), ("Zoë", "b")]


def test_a_file_without_times_may_grow_but_not_shift(context_of, tmp_path):
    context, rows = context_of(tmp_path / "lake"), [row[:2] for row in shop.rows(0, 40)]
    ingest(context, shop.write(tmp_path / "log.csv", rows, ("user", "item")))
    assert ingest(context, shop.write(tmp_path / "log.csv", rows + rows[:9], ("user", "item")))["events"] == 9
    with pytest.raises(InputError, match="now stand on other lines"):
        ingest(context, shop.write(tmp_path / "log.csv", rows[1:], ("user", "item")))


def test_a_lake_with_floats_for_ids_gains_no_second_user_and_forgets_for_good(context_of, tmp_path):
    context, start = context_of(tmp_path / "lake"), shop.START
    ingest(context, shop.write(tmp_path / "0.csv", [(u, "a", start) for u in ("17850.0", "1.2345678E7", "5.0")]))
    as_released(context.lake)
    forget(context, ["5.0", "gone"])
    pq.write_table(table_of([(u, "b", start) for u in (17850.0, 12345678.0, 5.0, 6.0)]), tmp_path / "1.parquet")
    assert ingest(context, str(tmp_path / "1.parquet"))["forgotten"] == 1
    assert [user for user, item, _ in events(context.lake) if item == "b"] == ["1.2345678E7", "17850.0", "6"]
    rows = [("17850", "c", start), ("gone", "c", 4_100_000_000), ("x", "gone", "too", "wide")]
    result = ingest(context.changed("input.max_rejected=1"), shop.write(tmp_path / "2.csv", rows))
    assert (result["forgotten"], result["rejects"]) == (2, 0)
    assert "17850.0" in result["notes"][0]


def test_a_lake_that_was_read_with_no_times_goes_on_so(context_of, tmp_path):
    context = context_of(tmp_path / "lake")
    ingest(context, shop.write(tmp_path / "0.csv", [("u", "i")], ("user", "item")))
    with pytest.raises(InputError, match=r"input\.time=false"):
        ingest(context, str(AWKWARD / "hm.csv"))
    as_released(context.lake)
    assert "t_dat is not read as the time" in ingest(context, str(AWKWARD / "hm.csv"))["notes"][0]


def test_a_log_of_one_instant_is_split_by_its_order(context_of, tmp_path):
    same = shop.write(tmp_path / "log.csv", [(user, item, shop.START) for user in "abc" for item in range(6)])
    for number, log in enumerate([same, str(AWKWARD / "one-instant.tsv")]):
        ingest(context := context_of(tmp_path / str(number)), log)
        found = Dataset(context).popularity()
        assert (found["train"], found["validation"], found["test"]) == (12, 3, 3)


def test_a_source_table_is_followed_through_a_partitions_overwrite_and_a_restored_backup(context_of, spark, tmp_path):
    context, log, days = context_of(tmp_path / "lake"), tmp_path / "log", [shop.rows(day, 10) for day in range(4)]
    write_deltalake(log, table_of(days[0] + days[1]), partition_by=["part"])
    ingest(context, str(log))
    days[1] = [(user, "corrected", time) for user, _, time in days[1]]
    writer = spark.createDataFrame(table_of(days[1])).write.format("delta").mode("overwrite")
    writer.option("partitionOverwriteMode", "dynamic").save(str(log))
    assert ingest(context, str(log))["removed"] == 10

    shutil.copytree(log, tmp_path / "backup")
    write_deltalake(log, table_of(days[2]), mode="append")
    ingest(context, str(log))
    shutil.rmtree(log)
    write_deltalake(shutil.move(tmp_path / "backup", log), table_of(days[3]), mode="append")
    with pytest.raises(InputError, match=r"lacks 10 events.*restored backup.*input\.removed"):
        ingest(context, str(log))
    ingest(context.changed("input.removed=follow"), str(log))
    assert events(context.lake) == sorted(days[0] + days[1] + days[3])


def test_nothing_is_removed_where_a_source_table_does_not_say_why_it_is_gone(context_of, tmp_path):
    context, log, rows = context_of(tmp_path / "lake"), tmp_path / "log", shop.rows(0, 30)
    for piece in (rows[:10], rows[:20]):
        write_deltalake(log, table_of(piece), mode="overwrite")
        ingest(context, str(log))
    DeltaTable(log).delete(f"time = {rows[0][2]}")
    with pytest.raises(InputError, match="overwritten by rows that the lake had"):
        ingest(context, str(log))
    assert ingest(context.changed("input.removed=follow"), str(log))["removed"] == 1

    for piece in (rows[20:25], rows[25:]):
        write_deltalake(log, table_of(piece), mode="overwrite")
    DeltaTable(log).create_checkpoint()
    for version in range(4):
        (log / f"_delta_log/{version:020}.json").unlink()
    with pytest.raises(InputError, match="log no longer says"):
        ingest(context, str(log))
    ingest(context.changed("input.removed=keep"), str(log))
    assert events(context.lake) == sorted(rows[1:20] + rows[25:])


def test_different_logs_have_different_dataset_ids_and_equal_ones_the_same(context_of, tmp_path):
    found = []
    for number, day in enumerate((0, 1, 0)):
        context = context_of(tmp_path / f"lake-{number}")
        ingest(context, shop.write(tmp_path / f"{number}.csv", shop.rows(day, 30)))
        found.append(context.dataset_id())
    assert found[0] == found[2] != found[1]


def test_after_a_clean_no_log_quotes_a_forgotten_user_and_spark_goes_on(context_of, tmp_path):
    context = context_of(tmp_path / "lake", "clean.history_hours=0", "input.max_rejected=1")
    rows = [*shop.rows(0, 30), ("zelda", "i", shop.START), ("zelda", "i", "never"), ("other", "i", "never")]
    ingest(context, shop.write(tmp_path / "0.csv", rows))

    def quoting():
        logs = list(context.lake.root.glob("*/_delta_log/0*"))
        texts = {
            file: pq.read_table(file).to_pylist() if file.suffix == ".parquet" else file.read_text() for file in logs
        }
        return {file.parts[-3] for file, text in texts.items() if "zelda" in str(text)}

    assert quoting() == {"events", "users", "rejects"}
    forget(context, ["zelda"])
    clean(context)
    assert quoting() <= {"events"}
    ingest(context, shop.write(tmp_path / "1.csv", [*shop.rows(1, 30), ("third", "i", "never")]))
    clean(context)
    assert (quoting(), len(events(context.lake)), len(context.lake.records("rejects"))) == (set(), 60, 2)


def test_clean_goes_on_when_delta_has_expired_a_pinned_version(context_of, tmp_path):
    context = context_of(tmp_path / "lake", "clean.history_hours=0")
    for day in range(2):
        ingest(context, shop.write(tmp_path / f"{day}.csv", shop.rows(day, 30)))
        Dataset(context).popularity()
    table = context.lake.table("item_popularity")
    table.create_checkpoint()
    for file in (context.lake.root / "item_popularity/_delta_log").glob(f"*{0:020}.*"):
        file.unlink()
    clean(context)
    assert context.lake.read("item_popularity", table.version(), dataset_id=context.dataset_id())
