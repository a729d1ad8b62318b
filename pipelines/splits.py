"""Each split adds the column ``part`` to events. Its result is cheap to read again.

Random splits go by hash, so no row can land in two parts.
"""

import fnmatch
from collections.abc import Callable, Sequence
from datetime import datetime

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from tailwise.pipelines.filters import ORDER
from tailwise.pipelines.materializing import materialize
from tailwise.pipelines.ordering import cuts, uniform
from tailwise.pipelines.schemas import TEST, TRAIN, VALIDATION
from tailwise.pipelines.settings import SplitSettings


def _with_part(events: DataFrame, test: Column, validation: Column) -> DataFrame:
    return events.withColumn("part", F.when(test, TEST).when(validation, VALIDATION).otherwise(TRAIN))


def _draw(settings: SplitSettings, purpose: str) -> Column:
    """The same for all of a user's events with one item, so that a repeat does not give a held-out event away."""
    return uniform(settings.seed, purpose, F.col("user_id"), F.col("item_id"))


def all_training(events: DataFrame) -> DataFrame:
    """Hold nothing out."""
    return events.withColumn("part", F.lit(TRAIN))


def leave_one_out(events: DataFrame, settings: SplitSettings) -> DataFrame:
    """A user's last event is test and the one before it validation. Users with under three only train."""
    newest_first = Window.partitionBy("user_id").orderBy(*map(F.desc, ORDER))
    events = events.withColumn("back", F.row_number().over(newest_first))
    last = F.col("back") == 1
    enough = F.when(last, F.lead("back", 2).over(newest_first)).otherwise(F.lead("back").over(newest_first)).isNotNull()
    return materialize(_with_part(events, enough & last, enough & (F.col("back") == 2)).drop("back"))


def time(events: DataFrame, settings: SplitSettings) -> DataFrame:
    """Two cuts in time, the same for all users. Events of one instant stay together."""
    return at_times(events, time_cuts(events, settings))


def at_times(events: DataFrame, starts: Sequence[float | None]) -> DataFrame:
    return events.withColumn("part", part_at(F.col("event_time"), starts))


def part_at(moment: Column, starts: Sequence[float | None]) -> Column:
    micros = F.unix_micros(moment)
    return F.when(micros >= F.lit(starts[1]), TEST).when(micros >= F.lit(starts[0]), VALIDATION).otherwise(TRAIN)


def time_cuts(events: DataFrame, settings: SplitSettings) -> list[float | None]:
    """Find the microseconds at which validation and test start."""
    micros = F.unix_micros("event_time")
    validation_share, test_share = settings.shares
    starts: list[float | None] = list(settings.starts)
    if settings.test_from is None:
        by_share = cuts(events, micros, [1 - test_share - validation_share, 1 - test_share], _between)
        starts = [starts[0] if settings.validation_from else by_share[0], by_share[1]]
    elif settings.validation_from is None:
        starts[0] = cuts(events.where(micros < F.lit(starts[1])), micros, [1 - validation_share], _between)[0]
    return starts


def _between(*micros: float) -> Column:
    return F.col("event_time").between(*(F.timestamp_micros(F.lit(each)) for each in micros))


def per_item(events: DataFrame, settings: SplitSettings) -> DataFrame:
    """Hold out equally many random events of every item for test (Xv et al. 2022), and cut the rest at random."""
    each = settings.per_item or events.groupBy("item_id").count().agg(F.min("count")).collect()[0][0] or 1
    shuffled = Window.partitionBy("item_id").orderBy(_draw(settings, "test"), "position")
    # Filtering on the row number lets Spark cut each task's rows first, so a hot item never meets in one task.
    test = events.withColumn("nth", F.row_number().over(shuffled)).where(F.col("nth") <= each)
    marked = events.join(test.select("position", "nth"), "position", "left")
    return materialize(
        _with_part(marked, F.col("nth").isNotNull(), _draw(settings, "rest") < settings.shares[0]).drop("nth")
    )


def intervened(events: DataFrame, settings: SplitSettings) -> DataFrame:
    """DICE's split: a pool is drawn with weight 1/n, capped, and divided at random among test, validation and train.

    Train gets as much of the pool as validation does.
    """
    validation, test = settings.shares
    pool = min(2 * validation + test, 1)
    weights = events.groupBy("item_id").agg((1 / F.count("*")).alias("weight"))
    cap = weights.select("weight").distinct().agg(F.percentile("weight", 0.9).alias("cap"))
    weights = weights.crossJoin(F.broadcast(cap)).select("item_id", F.least("weight", "cap").alias("weight"))
    # The smallest keys are a weighted sample without replacement (Efraimidis and Spirakis 2006).
    key = F.log(-F.log(_draw(settings, "pool")) / F.col("weight"))
    keyed = materialize(events.join(weights, "item_id", "inner").select(*events.columns, key.alias("key")))
    edge = cuts(keyed, F.col("key"), [pool])[0]
    pooled = F.lit(True) if edge is None else F.col("key") < edge
    draw = _draw(settings, "part") * pool
    return _with_part(keyed, pooled & (draw < test), pooled & (draw < test + validation)).drop("key")


def files(events: DataFrame, settings: SplitSettings) -> DataFrame:
    """The user's own split, by file name. Without times, a user's order is train, validation, test."""
    test, validation = (
        F.col("source_name").rlike("^" + fnmatch.translate(pattern).removesuffix("\\z").removesuffix("\\Z") + "$")
        for pattern in (settings.test_files, settings.validation_files)
    )
    return _with_part(events, test, validation).withColumn("sequence", F.coalesce("sequence", "part"))


def later(events: DataFrame, settings: SplitSettings, scores: DataFrame) -> DataFrame:
    """Hold out the later deliveries: half of the users' for validation, and the others' for test.

    Nothing can be measured of a user who has no ``scores``, so their later events are left out.
    """
    held, half = F.col("ingest_id").isin(list(settings.later)), F.pmod(F.xxhash64("user_id"), F.lit(2)) == 0
    judged = events.where(held).join(scores.select("user_id").distinct(), "user_id", "left_semi")
    return materialize(_with_part(events.where(~held).unionByName(judged), held & half, held))


def training_files(rows: DataFrame, settings: SplitSettings) -> DataFrame:
    """Keep the rows that ``files`` would train on."""
    return files(rows, settings).where(F.col("part") == TRAIN)


def before(rows: DataFrame, moment: datetime) -> DataFrame:
    """Keep the rows that are known to be older than a moment."""
    return rows.where(F.col("event_time") < F.lit(moment))


SPLITS: dict[str, Callable[[DataFrame, SplitSettings], DataFrame]] = {
    split.__name__: split for split in (leave_one_out, time, per_item, intervened, files)
}
