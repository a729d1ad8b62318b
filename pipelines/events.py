"""New events less their duplicates, and the indices of users and items."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from tailwise.pipelines.holding import held
from tailwise.pipelines.ordering import total_before

_VALUES = ["user_id", "item_id", "event_time", "rating", "label", "sequence"]


def drop_duplicates(rows: DataFrame, earlier: DataFrame | None, ordered: bool) -> DataFrame:
    """Keep the first of rows that are equal in every value, unless ``earlier`` events already hold it.

    Rows with neither time nor sequence number (not ``ordered``) can be equal and yet be two events. Such a row is a
    duplicate only when an earlier delivery had it at the same row of a file. The result is cheap to read again, and
    does not change when ``earlier`` does.
    """
    if ordered:
        # Few rows are duplicates, so only a hash of each is shuffled, and then the rows that share theirs.
        hashed = rows.withColumn("hash", F.xxhash64(*_VALUES))
        shared = held(hashed.groupBy("hash").count().where(F.col("count") > 1).select("hash"))
        if not shared.isEmpty():
            nth = F.row_number().over(Window.partitionBy(*_VALUES).orderBy("position"))
            later = hashed.join(shared, "hash", "left_semi").withColumn("nth", nth).where(F.col("nth") > 1)
            rows = rows.join(held(later.select("position")), "position", "left_anti")
    if earlier is None:
        return rows
    keys = _VALUES if ordered else [*_VALUES, "source_row"]
    return held(rows.join(earlier, [rows[key].eqNullSafe(earlier[key]) for key in keys], "left_anti"))


def new_indices(events: DataFrame, known: DataFrame | None, kind: str) -> DataFrame:
    """Number the users or items that are not ``known`` yet, from where those end, in the order they first appear."""
    id_column, index = f"{kind}_id", f"{kind}_index"
    new = events.groupBy(id_column).agg(F.min("position").alias("first"))
    if known is not None:
        new = new.join(known, id_column, "left_anti")
    start = 0 if known is None else known.count()
    numbered = total_before(new.localCheckpoint(), "first", F.lit(1), index)
    return numbered.select(id_column, (F.col(index) + start).cast("long").alias(index))
