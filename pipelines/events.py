"""New events less their duplicates, and the indices of users and items."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from tailwise.pipelines.hashes import repeated
from tailwise.pipelines.materializing import hold, materialize
from tailwise.pipelines.ordering import sum_before, total_before

_VALUES = ["user_id", "item_id", "event_time", "rating", "label", "sequence"]
_TWIN_SECONDS = 60


def of_delivery(rows: DataFrame, ingest_id: str, first_position: int) -> DataFrame:
    """Mark numbered rows as a delivery's, and place them after the lake's earlier ones."""
    return rows.withColumns({"position": F.col("position") + first_position, "ingest_id": F.lit(ingest_id)})


def delivered_by(*ingest_ids: str) -> Column:
    return F.col("ingest_id").isin(*ingest_ids)


def count_and_hash(rows: DataFrame) -> tuple[int, int | None]:
    """Count events, and hash them whatever their order."""
    halved = F.shiftright(F.xxhash64("user_id", "item_id", "event_time"), 32)
    count, total = rows.agg(F.count("*"), F.sum(halved)).collect()[0]
    return count, total


def drop_duplicates(rows: DataFrame, earlier: DataFrame | None, ordered: bool) -> DataFrame:
    """Keep the first of rows that are equal in every value, unless ``earlier`` events already hold it.

    Rows with neither time nor sequence number (not ``ordered``) can be equal and yet be two events. Such a row is a
    duplicate only when an earlier delivery had it at the same row of a file. The result is cheap to read again, and
    does not change when ``earlier`` does.
    """
    if ordered:
        # Few rows are duplicates, so only a hash of each is shuffled, and then the rows that share theirs.
        hashed = rows.withColumn("hash", F.xxhash64(*_VALUES))
        shared = materialize(repeated(hashed, F.col("hash")))
        if not shared.isEmpty():
            nth = F.row_number().over(
                Window.partitionBy(*_VALUES, "event_type", _is_return("weight")).orderBy("position")
            )
            later = hashed.join(shared, "hash", "left_semi").withColumn("nth", nth).where(F.col("nth") > 1)
            rows = rows.join(materialize(later.select("position")), "position", "left_anti")
    if earlier is None:
        return rows
    keys = _VALUES if ordered else [*_VALUES, "source_row"]
    # A small delivery's hashes are broadcast, and the earlier events are then not shuffled.
    earlier = earlier.withColumn("hash", F.xxhash64(*keys))
    earlier = earlier.join(rows.select(F.xxhash64(*keys).alias("hash")), "hash", "left_semi")
    return materialize(_less(rows, earlier, keys))


def drop_copies(rows: DataFrame) -> DataFrame:
    """Of files that are equal row for row, keep the first."""
    sums = rows.groupBy("source").agg(F.bit_xor(F.xxhash64(*_VALUES, "event_type", "source_row")).alias("sum"))
    firsts = sums.groupBy("sum").agg(F.min("source").alias("source"))
    return rows.join(F.broadcast(hold(firsts)), "source", "left_semi")


def differences(rows: DataFrame, earlier: DataFrame) -> tuple[DataFrame, DataFrame]:
    """What only ``rows`` has, and what only ``earlier`` has. Equal rows are matched one for one."""
    nth = F.row_number().over(Window.partitionBy(*_VALUES).orderBy("event_type", "position"))
    rows, earlier = (materialize(side.withColumn("nth", nth)) for side in (rows, earlier))
    keys = [*_VALUES, "nth"]
    lost = earlier.alias("old").join(rows.alias("new"), _alike(keys), "left_anti")
    return materialize(_less(rows, earlier, keys).drop("nth")), materialize(lost.drop("nth"))


def _less(rows: DataFrame, earlier: DataFrame, keys: list[str]) -> DataFrame:
    return rows.alias("new").join(earlier.alias("old"), _alike(keys), "left_anti")


def _alike(keys: list[str]) -> list[Column]:
    """An event that was stored without its type or its weight stands for one with any."""
    same_type = F.col("old.event_type").isNull() | F.col("old.event_type").eqNullSafe(F.col("new.event_type"))
    same_way = F.col("old.weight").isNull() | (_is_return("old.weight") == _is_return("new.weight"))
    return [*(F.col(f"new.{key}").eqNullSafe(F.col(f"old.{key}")) for key in keys), same_type, same_way]


def _is_return(weight: str) -> Column:
    """A return can bear its purchase's time, and is no duplicate of it."""
    return F.coalesce(F.col(weight) < 0, F.lit(False))


def less_logged(posted: DataFrame, logged: DataFrame) -> DataFrame:
    """Drop the posted events that a log has brought already."""
    return materialize(posted.join(_twins(posted, logged), posted["position"] == F.col("of_posted"), "left_anti"))


def in_place_of_posted(logged: DataFrame, posted: DataFrame) -> tuple[DataFrame, DataFrame]:
    """Give a log's rows the list ids of the posted events that they repeat, and give those events, which are to go."""
    twins = _twins(posted, logged)
    rows = logged.join(twins, logged["position"] == F.col("of_logged"), "left")
    rows = rows.withColumn("list_id", F.coalesce("list_id", "posted_list")).select(logged.columns)
    return rows, materialize(posted.join(twins, posted["position"] == F.col("of_posted"), "left_semi"))


def _twins(posted: DataFrame, logged: DataFrame) -> DataFrame:
    """Pair posted events with rows of a log that have their user, item and any type, and nearly their time.

    A row stands for one event at most, the nearest of those to which it is nearest.
    """
    names = {"position": "of_posted", "event_time": "posted_at", "event_type": "posted_as", "list_id": "posted_list"}
    own = posted.select("user_id", "item_id", *(F.col(name).alias(new) for name, new in names.items()))
    gap = F.abs(F.col("event_time").cast("double") - F.col("posted_at").cast("double"))
    alike = F.coalesce(F.lower("posted_as") == F.lower("event_type"), F.lit(True))
    pairs = logged.join(own, ["user_id", "item_id"]).where(alike & (gap <= _TWIN_SECONDS))
    pairs = pairs.select(gap.alias("gap"), "of_posted", F.col("position").alias("of_logged"), "posted_list")
    for side in ("of_posted", "of_logged"):
        nearest = F.row_number().over(Window.partitionBy(side).orderBy("gap", "of_posted", "of_logged"))
        pairs = pairs.withColumn("nth", nearest).where(F.col("nth") == 1)
    return materialize(pairs.select("of_posted", "of_logged", "posted_list"))


def less_forgotten(rows: DataFrame, forgotten: DataFrame, as_floats: bool = False) -> DataFrame:
    """Drop what forgotten users did before they were forgotten. With ``as_floats``, 17.0 may stand for 17."""
    user, time = F.col("user_id"), F.col("event_time")
    after = (time > F.col("forgotten_at")) & (time <= F.date_add(F.current_date(), 2))  # a wrong clock proves nothing
    floats = (F.concat(user, F.lit(".0")), user.try_cast("double").cast("string")) if as_floats else ()
    for spelt in (user, *floats):
        own = (F.sha2(spelt, 256) == F.col("user_hash")) & ~F.coalesce(after, F.lit(False))
        rows = rows.join(F.broadcast(forgotten), own, "left_anti")
    return rows


def less_their_rejects(rows: DataFrame, forgotten: DataFrame) -> DataFrame:
    """Drop the bad rows whose text names a forgotten user. Which of their cells is the user may not be known."""
    pieces = F.concat(*(F.split("raw", marks) for marks in (r'[\t,;|"]', r"""[\s,;|:"'{}\[\]]""")))
    words = rows.where("reason IS NOT NULL").select("position", F.explode(pieces).alias("word"))
    named = words.join(F.broadcast(forgotten), F.sha2(F.trim("word"), 256) == F.col("user_hash"), "left_semi")
    return rows.join(materialize(named.select("position")), "position", "left_anti")


def moved(rows: DataFrame, earlier: DataFrame) -> DataFrame:
    """Give the rows that their own file had before, if they do not lie past its earlier end."""
    earlier = earlier.join(rows.select("source").distinct(), "source", "left_semi")
    ends = earlier.groupBy("source").agg(F.max("source_row").alias("end"))
    inside = rows.join(ends, "source", "inner").where(F.col("source_row") <= F.col("end"))
    return inside.join(earlier, ["source", "user_id", "item_id"], "left_semi")


def in_name_order(events: DataFrame) -> DataFrame:
    """Give events the positions that they would have if their files had come in the order of their names."""
    first, last = F.min("position"), F.max("position")
    files = events.groupBy("source", "ingest_id").agg(first.alias("first"), (last - first + 1).alias("span"))
    shifts = files.select("source", "ingest_id", (sum_before("span", ["source", "first"]) - F.col("first")).alias("by"))
    shifted = events.join(F.broadcast(hold(shifts)), ["source", "ingest_id"], "inner")
    return shifted.withColumn("position", F.col("position") + F.col("by")).drop("by")


def new_indices(events: DataFrame, known: DataFrame | None, kind: str) -> DataFrame:
    """Number the users or items that are not ``known`` yet, from where those end, in the order they first appear."""
    id_column, index = f"{kind}_id", f"{kind}_index"
    new, start = events.groupBy(id_column).agg(F.min("position").alias("first")), 0
    if known is not None:
        new = new.join(known, id_column, "left_anti")
        start = known.agg(F.coalesce(F.max(index) + 1, F.lit(0))).collect()[0][0]
    numbered = total_before(hold(new), "first", F.lit(1), index)
    return numbered.select(id_column, (F.col(index) + start).cast("long").alias(index))
